package geo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const partitions = 3

// world is three linked clusters, whose tenant acme may be in all of them. Every byte between them is recorded.
type world struct {
	a, b, c harness.Region
	links   map[[2]string][]*harness.Proxy // By who dials whom.
}

func TestRegions(t *testing.T) {
	w := startWorld(t)
	t.Run("a Java group moves", w.groupsMove)
	t.Run("schema IDs in active-passive", w.schemasFollowThePrimary)
	t.Run("schema IDs in active-active", w.schemasMerge)
	t.Run("the third cluster gets nothing", w.thirdClusterGetsNothing)
	t.Run("a store in another region is refused", w.storeElsewhereIsRefused)
	t.Run("leaving deletes nothing elsewhere", w.leavingDeletesNothingElsewhere)
}

func startWorld(t *testing.T) *world {
	region := func(name string, nodes int) harness.Region {
		r := harness.NewRegion(name, harness.NewTerrace(t, harness.Nodes(nodes)))
		for _, node := range r.Nodes {
			node.Launch(t)
		}
		return r
	}
	w := &world{a: region("a", 1), b: region("b", 3), c: region("c", 1), links: map[[2]string][]*harness.Proxy{}}
	for _, r := range w.all() {
		r.Start(t)
		r.Admin(t, "tenant", "create", "acme", "geo.allowed-clusters=a,b,c")
	}
	for _, from := range w.all() {
		for _, to := range w.all() {
			if from != to {
				w.links[[2]string{from.Name, to.Name}] = from.AddRemote(t, to, harness.ProxyOptions{Record: true})
			}
		}
	}
	return w
}

func (w *world) all() []harness.Region { return []harness.Region{w.a, w.b, w.c} }

// isolate silences a cluster's links, until the function that it returns is called or t ends.
func (w *world) isolate(t *testing.T, r harness.Region) (heal func()) {
	var cut []*harness.Proxy
	for pair, proxies := range w.links {
		if slices.Contains(pair[:], r.Name) {
			cut = append(cut, proxies...)
		}
	}
	for _, proxy := range cut {
		proxy.Cut()
	}
	heal = func() {
		for _, proxy := range cut {
			proxy.Heal()
		}
	}
	t.Cleanup(heal)
	return heal
}

// topic is one of a replicated namespace. No two of its values are the same.
type topic struct {
	t               *testing.T
	namespace, name string
	sent            int
}

// newTopic creates a namespace and a topic, in one cluster.
func newTopic(t *testing.T, r harness.Region, namespace, name string, policies ...string) *topic {
	t.Helper()
	r.Admin(t, append([]string{"namespace", "create", namespace}, policies...)...)
	topic := &topic{t: t, namespace: namespace, name: name}
	harness.CreateTopic(t, topic.client(r), name, partitions, nil)
	return topic
}

func (o *topic) clientID() string { return o.namespace + "/compat" }

func (o *topic) client(r harness.Region, options ...kgo.Opt) *kgo.Client {
	if r.Certs != nil {
		options = append(options, kgo.DialTLSConfig(r.Certs.TLS(o.t, r.Certs.OperatorDir())))
	}
	return harness.Client(o.t, r.Seeds(), o.clientID(), append(options,
		kgo.DefaultProduceTopic(o.name), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1),
		kgo.ProducerBatchCompression(kgo.NoCompression()))...)
}

// try writes count new values to each partition.
func (o *topic) try(r harness.Region, count int) (values []string, _ error) {
	client := o.client(r)
	defer client.Close()
	var records []*kgo.Record
	for i := range count * partitions {
		o.sent++
		values = append(values, fmt.Sprintf("payment-%d-of-%s", o.sent, o.namespace))
		records = append(records, &kgo.Record{Partition: int32(i % partitions), Value: []byte(values[i])})
	}
	ctx, cancel := context.WithTimeout(o.t.Context(), harness.Patience)
	defer cancel()
	return values, client.ProduceSync(ctx, records...).FirstErr()
}

func (o *topic) produce(r harness.Region, count int) []string {
	o.t.Helper()
	values, err := o.try(r, count)
	harness.Check(o.t, "producing in "+r.Name, err)
	return values
}

// awaitEnds waits until every partition ends at an offset in each of the clusters.
func (o *topic) awaitEnds(end int64, regions ...harness.Region) {
	o.t.Helper()
	for _, r := range regions {
		admin := kadm.NewClient(o.client(r))
		harness.Eventually(o.t, "the records in "+r.Name, func(ctx context.Context) error {
			ends, err := admin.ListEndOffsets(ctx, o.name)
			for index := range int32(partitions) {
				if got, _ := ends.Lookup(o.name, index); err == nil && (got.Err != nil || got.Offset != end) {
					err = fmt.Errorf("partition %d is %+v, and should end at %d", index, got, end)
				}
			}
			return err
		})
		admin.Close()
	}
}

// awaitCommits waits until a group has reached an offset in every partition of a cluster.
func (o *topic) awaitCommits(r harness.Region, group string, offset int64) {
	o.t.Helper()
	admin := kadm.NewClient(o.client(r))
	defer admin.Close()
	harness.Eventually(o.t, "the group's offsets in "+r.Name, func(ctx context.Context) error {
		commits, err := admin.FetchOffsets(ctx, group)
		for index := range int32(partitions) {
			if got, found := commits.Lookup(o.name, index); err == nil && (!found || got.At < offset) {
				err = fmt.Errorf("partition %d has %+v, and should have %d", index, got, offset)
			}
		}
		return err
	})
}

// refused runs a command that must fail, and say why in certain words.
func refused(t *testing.T, r harness.Region, words string, args ...string) {
	t.Helper()
	_, err := r.Nodes[0].CLI(args...).Output(t.Context())
	if _, output, _ := strings.Cut(fmt.Sprint(err), "\n"); !strings.Contains(output, words) {
		t.Errorf("terrace %s in %s: got %v, want a refusal with %q", strings.Join(args, " "), r.Name, err, words)
	}
}

// ask returns the status of a request's reply, and its body unless the connection was upgraded.
func ask(t *testing.T, client *http.Client, method, url, body string, header http.Header) (status int, reply string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	harness.Check(t, "making a request", err)
	request.Header, request.Close = header, header.Get("Upgrade") == ""
	response, err := client.Do(request)
	harness.Check(t, "asking", err)
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return response.StatusCode, ""
	}
	text, err := io.ReadAll(response.Body)
	harness.Check(t, "reading the reply", err)
	return response.StatusCode, string(text)
}

func (w *world) leavingDeletesNothingElsewhere(t *testing.T) {
	o := newTopic(t, w.a, "acme/leaving", "orders", "geo.clusters=a,b,c", "geo.mode=active-active")
	o.produce(w.a, 5)
	o.awaitEnds(5, w.b, w.c)

	w.a.SetPolicies(t, o.namespace, "geo.clusters=a,b")
	apart := func(s harness.GeoStatus) bool {
		return slices.ContainsFunc(s.Remotes, func(l harness.GeoLink) bool { return l.Cluster == "a" && l.State != "ok" && l.Streams == 0 })
	}
	w.c.AwaitGeoStatus(t, o.namespace, "the streams with a to end", apart)
	o.produce(w.a, 5)
	o.awaitEnds(10, w.b)

	w.a.Admin(t, "namespace", "delete", "--yes", o.namespace)
	w.b.AwaitGeoStatus(t, o.namespace, "the streams with a to end", apart)
	o.awaitEnds(10, w.b)
	o.awaitEnds(5, w.c)
}
