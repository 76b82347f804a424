package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	httpTimeout = 5 * time.Second
	healthTick  = 250 * time.Millisecond
)

var crashLine = regexp.MustCompile(`(?m)^.*(panic|fatal error|DATA RACE).*$`)

// rig is a cluster as its operator sees it.
type rig struct {
	*harness.Cluster
	t       *testing.T
	network *network // Nil if the nodes reach each other directly.
	// samples has the latest metrics of each process that has run, since a restart resets them.
	samples map[int]map[string]float64
}

// newRig returns a cluster that is yet to be started, and that repairs within a second.
func newRig(t *testing.T, layout harness.Layout) *rig {
	layout.Flags = append(layout.Flags, "--repair-delay", "1s", "--memory-limit", "256MiB")
	r := &rig{Cluster: harness.NewTerrace(t, layout), t: t, samples: map[int]map[string]float64{}}
	t.Cleanup(func() {
		for _, node := range r.Nodes {
			r.checkLog(node)
		}
	})
	return r
}

func (r *rig) checkLog(node *harness.Node) {
	if line := crashLine.FindString(node.Log()); line != "" {
		r.t.Errorf("%s logged: %s", node.Name, line)
	}
}

func (r *rig) launch(nodes ...*harness.Node) {
	for _, node := range nodes {
		node.Launch(r.t)
		if r.network != nil {
			r.network.plug(node)
		}
	}
}

func (r *rig) start(nodes ...*harness.Node) {
	r.launch(nodes...)
	for _, node := range nodes {
		node.AwaitReady(r.t)
	}
}

func (r *rig) kill(node *harness.Node) {
	node.Kill(r.t)
	r.unplug(node)
}

func (r *rig) stop(node *harness.Node) {
	node.Stop(r.t)
	r.unplug(node)
}

func (r *rig) unplug(node *harness.Node) {
	if r.network != nil {
		r.network.unplug(node.ID)
	}
}

func (r *rig) others(node *harness.Node) []*harness.Node {
	return slices.DeleteFunc(slices.Clone(r.Nodes), func(other *harness.Node) bool { return other == node })
}

func getJSON(ctx context.Context, node *harness.Node, path string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, httpTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, node.URL()+path, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s answers %s: %s", node.Name, response.Status, body)
	}
	return json.NewDecoder(response.Body).Decode(into)
}

// status is what `terrace cluster status` shows.
type status struct {
	Healthy  bool
	Problems []string
	Storage  struct {
		Bookies []bookieStatus
		Ledgers struct {
			Total, Open, Dead int
			UnderReplicated   int `json:"under_replicated"`
		}
	}
}

type bookieStatus struct {
	ID       string
	Node     int
	ReadOnly string `json:"read_only"`
	Ledgers  int
}

// awaitStatus returns the first status from a node that is good.
func (r *rig) awaitStatus(node *harness.Node, awaiting string, good func(status) bool) (s status) {
	r.t.Helper()
	harness.Eventually(r.t, awaiting, func(ctx context.Context) error {
		if !node.Running() {
			r.t.Fatalf("%s has exited unasked", node.Name)
		}
		s = status{}
		err := getJSON(ctx, node, "/v1/cluster", &s)
		if err == nil && !good(s) {
			err = fmt.Errorf("%s reports %+v", node.Name, s)
			time.Sleep(healthTick) // Each status audits every ledger.
		}
		return err
	})
	return s
}

// awaitHealthy waits until each node finds no problem, which means that every ledger has all its copies.
func (r *rig) awaitHealthy() (s status) {
	r.t.Helper()
	for _, node := range r.Nodes {
		s = r.awaitStatus(node, "the cluster to be healthy", func(s status) bool { return s.Healthy })
	}
	return s
}

func (r *rig) bookieOf(node *harness.Node) bookieStatus {
	r.t.Helper()
	bookies := r.awaitHealthy().Storage.Bookies
	i := slices.IndexFunc(bookies, func(b bookieStatus) bool { return b.Node == node.ID })
	if i < 0 {
		r.t.Fatalf("%s has no bookie among %+v", node.Name, bookies)
	}
	return bookies[i]
}

// wipe kills a node of a healthy cluster and empties its directories. It returns the bookie that was there.
func (r *rig) wipe(node *harness.Node) bookieStatus {
	r.t.Helper()
	lost := r.bookieOf(node)
	r.kill(node)
	harness.Check(r.t, "wiping "+node.Name, errors.Join(os.RemoveAll(node.DataDir), os.Mkdir(node.DataDir, 0o700)))
	return lost
}

// replace follows the runbook for a node that has lost its disks.
func (r *rig) replace(node *harness.Node, lost bookieStatus) {
	r.t.Helper()
	r.start(node)
	operator, id := r.others(node)[0], strconv.Itoa(node.ID)
	operator.CLI("bookie", "forget", "--yes", lost.ID).Run(r.t)
	operator.CLI("meta", "remove", id).Run(r.t)
	operator.CLI("meta", "add", id).Run(r.t)
}

func metricsOf(ctx context.Context, node *harness.Node) (map[string]float64, error) {
	return node.Metrics(ctx, &http.Client{Timeout: httpTimeout})
}

// nodesWith counts the nodes on which a gauge has a value.
func (r *rig) nodesWith(ctx context.Context, gauge string, value float64) (count int) {
	for _, node := range r.Nodes {
		values, _ := metricsOf(ctx, node) // A node that does not answer has no gauges.
		if got, found := values[gauge]; found && got == value {
			count++
		}
	}
	return count
}

func (r *rig) awaitNoEtcd(nodes int) {
	r.t.Helper()
	harness.Eventually(r.t, "etcd to be missed", func(ctx context.Context) error {
		if count := r.nodesWith(ctx, "terrace_meta_available", 0); count < nodes {
			return fmt.Errorf("%d nodes miss it", count)
		}
		return nil
	})
}

// sample notes the metrics of the nodes that answer.
func (r *rig) sample() {
	for _, node := range r.Nodes {
		if values, err := metricsOf(r.t.Context(), node); err == nil {
			r.samples[node.PID()] = values
		}
	}
}

// total sums a counter over all processes. It misses what one counted after its last sample.
func (r *rig) total(counter string) (sum int64) {
	for _, values := range r.samples {
		sum += int64(values[counter])
	}
	return sum
}

// partitionLayout is a partition as `terrace topic describe` shows it.
type partitionLayout struct {
	Broker   int
	Segments []struct {
		Tier   string
		Ledger uint64 `json:",string"`
	}
}

func (r *rig) describe(namespace, topic string) []partitionLayout {
	r.t.Helper()
	var described struct{ Partitions []partitionLayout }
	harness.Eventually(r.t, "the segments of "+namespace, func(ctx context.Context) error {
		described.Partitions = nil
		return getJSON(ctx, r.Nodes[0], "/v1/namespaces/"+namespace+"/topics/"+topic, &described)
	})
	return described.Partitions
}

// ledgerFiles returns the paths of a node's ledger files, by ledger.
func (r *rig) ledgerFiles(node *harness.Node) map[uint64]string {
	r.t.Helper()
	paths, err := filepath.Glob(filepath.Join(node.DataDir, "ledgers", "*.ledger"))
	harness.Check(r.t, "listing ledger files", err)
	files := map[uint64]string{}
	for _, path := range paths {
		id, err := strconv.ParseUint(strings.TrimSuffix(filepath.Base(path), ".ledger"), 16, 64)
		harness.Check(r.t, "reading a ledger file's name", err)
		files[id] = path
	}
	return files
}
