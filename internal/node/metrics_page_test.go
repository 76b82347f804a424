package node

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/certs/certstest"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/docstest"
)

// timesWithNoSeries gives the types that neither an idle node nor a name tells: a description has no type.
var timesWithNoSeries = map[string]string{
	"terrace_geo_backlog_seconds":           "gauge",
	"terrace_kafka_request_seconds":         "histogram",
	"terrace_offload_download_seconds":      "histogram",
	"terrace_partition_offload_lag_seconds": "gauge",
}

var (
	// The library shows a description's fields only as text.
	metricDescription = regexp.MustCompile(`^Desc\{fqName: "(\w+)", help: (".*"), unit: ".*", constLabels: \{(.*)\}, variableLabels: \{(.*)\}\}$`)
	labelName         = regexp.MustCompile(`(?:^|,)(\w+)`)
)

// metricType holds a metric's name to the conventions, by which it also finds the type of one that has no series.
func metricType(t *testing.T, name, gathered string) string {
	byName := "gauge"
	switch {
	case strings.HasSuffix(name, "_total"):
		byName = "counter"
	case strings.HasSuffix(name, "_seconds"):
		byName = cmp.Or(timesWithNoSeries[name], gathered)
	}
	if byName == "" {
		t.Errorf("%s has no series on an idle node: add it to timesWithNoSeries", name)
	} else if gathered != "" && gathered != byName {
		t.Errorf("%s is a %s, and has the name of a %s", name, gathered, byName)
	}
	return byName
}

func TestMetricsPage(t *testing.T) {
	loopback := Listener{Name: cluster.DefaultListener, Addr: "127.0.0.1:0"}
	n, err := Start(t.Context(), Config{
		DataDir: t.TempDir(), NodeID: 1, ClusterName: "local", Roles: cluster.Roles{Broker: true, Bookie: true, Meta: true},
		Kafka: []Listener{loopback}, HTTP: loopback, Peer: loopback, CertsDir: certstest.New(t).Dir(certs.Node, "1", "127.0.0.1"),
	}, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	families, err := n.metrics.Gather()
	if err != nil {
		t.Error(err)
	}
	descriptions := make(chan *prometheus.Desc, 10_000)
	n.metrics.Describe(descriptions)
	close(descriptions)
	if err := n.Stop(); err != nil {
		t.Error(err)
	}

	gathered, rows := map[string]string{}, map[string]string{}
	for _, family := range families {
		gathered[family.GetName()] = strings.ToLower(family.GetType().String())
	}
	for description := range descriptions {
		fields := metricDescription.FindStringSubmatch(description.String())
		if fields == nil {
			t.Fatalf("cannot read %s", description)
		}
		name := fields[1]
		if strings.HasPrefix(name, "go_") || strings.HasPrefix(name, "process_") {
			continue
		}
		help, err := strconv.Unquote(fields[2])
		if err != nil || help == "" || !strings.HasPrefix(name, "terrace_") {
			t.Fatalf("%s needs the prefix terrace_ and a help text: %v", name, err)
		}
		var labels []string
		for _, label := range labelName.FindAllStringSubmatch(fields[3]+","+fields[4], -1) {
			labels = append(labels, label[1])
		}
		rows[name] = docstest.Row(docstest.Code(name), metricType(t, name, gathered[name]), docstest.Code(labels...), help)
	}
	for name := range gathered {
		if strings.HasPrefix(name, "terrace_") && rows[name] == "" {
			t.Errorf("the collector of %s does not describe it", name)
		}
	}

	var page strings.Builder
	section := ""
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		if part := strings.Split(name, "_")[1]; part != section {
			section = part
			page.WriteString("\n## " + section + "\n\n" + docstest.Header("Metric", "Type", "Labels", "Meaning"))
		}
		page.WriteString(rows[name])
	}
	docstest.Want(t, "metrics.md", "metrics", page.String())
}
