package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy/access"
)

// operator types commands at real brokers, on an in-memory network and a fake clock.
type operator struct {
	*testing.T
	cluster *partitiontest.Cluster
	brokers []*partitiontest.Broker
	meta    *scriptedMeta
	stdin   string
	usage   admin.Usage // For the brokers that are added from here on.
}

// operate runs a test against a cluster that has the namespace acme/prod. Broker N serves the API
// at 127.0.0.N:9680, so the first is the default server.
func operate(t *testing.T, brokers, bookies int, test func(*operator)) {
	t.Setenv(serverVariable, "")
	synctest.Test(t, func(t *testing.T) {
		o := &operator{T: t, cluster: partitiontest.NewCluster(t, bookies), meta: &scriptedMeta{}}
		original := dialServer
		t.Cleanup(func() { dialServer = original })
		dialServer = func(ctx context.Context, _, addr string) (net.Conn, error) { return o.cluster.Network.Dial(ctx, addr) }
		for id := range int32(brokers) {
			o.addBroker(id + 1)
		}
		o.cluster.Sync()
		o.ok("tenant create acme")
		o.ok("namespace create acme/prod")
		test(o)
	})
}

func (o *operator) addBroker(id int32) {
	b := o.cluster.AddBroker(clustertest.Broker(id))
	users, err := access.Open(o.Context(), access.Options{Store: b.Store, Tenancy: b.Tenancy})
	o.check(err)
	o.Cleanup(users.Close)
	handler := admin.New(admin.Options{})
	handler.Attach(admin.Backend{
		Identity: o.cluster.Identity, Store: b.Store, Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions.Remote(),
		Stores: b.Offload, Ledgers: b.Ledgers, Meta: o.meta, PeerServer: b.Node.Server, Peers: b.Node.Caller, Access: users,
		Usage: o.usage,
	})
	o.serve(fmt.Sprintf("127.0.0.%d:9680", id), handler)
	o.brokers = append(o.brokers, b)
}

func (o *operator) serve(addr string, handler http.Handler) {
	server, listener := &http.Server{Handler: handler}, o.cluster.Network.Listen(addr)
	go func() { _ = server.Serve(listener) }()
	o.Cleanup(func() { o.check(server.Close()) })
}

func (o *operator) check(err error) {
	o.Helper()
	if err != nil {
		o.Fatal(err)
	}
}

// exec splits a command line at spaces. Two quotes stand for an empty argument.
func (o *operator) exec(line string) (stdout, stderr string, status int) {
	args := strings.Split(line, " ")
	for i := range args {
		args[i] = strings.TrimPrefix(args[i], `""`)
	}
	var out, errs strings.Builder
	status = run(o.Context(), args, strings.NewReader(o.stdin), &out, &errs)
	o.stdin = ""
	return out.String(), errs.String(), status
}

// expect checks a command's exit status, and that its output has each text, however it is aligned.
func (o *operator) expect(line string, status int, texts []string) string {
	o.Helper()
	stdout, stderr, got := o.exec(line)
	output := stdout + stderr
	if got != status {
		o.Fatalf("terrace %s: exit status %d, want %d:\n%s", line, got, status, output)
	}
	for _, text := range texts {
		if !strings.Contains(words(output), text) {
			o.Errorf("terrace %s: no %q in:\n%s", line, text, output)
		}
	}
	return output
}

func (o *operator) ok(line string, texts ...string) string {
	o.Helper()
	return o.expect(line, 0, texts)
}

func (o *operator) fails(line string, texts ...string) string {
	o.Helper()
	return o.expect(line, 1, texts)
}

func decoded[Reply any](o *operator, line string) (reply Reply) {
	o.Helper()
	stdout, stderr, status := o.exec(line + " --output json")
	if err := json.Unmarshal([]byte(stdout), &reply); err != nil || status != 0 {
		o.Fatalf("terrace %s: exit status %d, %v:\n%s%s", line, status, err, stdout, stderr)
	}
	return reply
}

// produce appends records of 1 KiB to the one partition of a topic in acme/prod, which it creates if need be.
func (o *operator) produce(name string, records int) {
	o.Helper()
	first := o.brokers[0]
	n, err := first.Tenancy.Lookup("acme/prod")
	o.check(err)
	topic, found := first.Cluster.Topic(n.ID, name)
	if !found {
		topic, err = first.Cluster.CreateTopic(o.Context(), cluster.TopicSpec{Namespace: n.ID, Name: name, Partitions: 1})
		o.check(err)
	}
	synctest.Wait()
	id := cluster.PartitionID{Topic: topic.ID}
	owner, _ := first.Cluster.Owner(id)
	p, err := o.brokers[owner.Broker-1].Partitions.Lookup(id)
	o.check(err)
	batch := make([]recordbatch.Record, records)
	for i := range batch {
		batch[i] = recordbatch.Record{Timestamp: time.Now().UnixMilli(), Value: make([]byte, 1<<10)}
	}
	_, err = p.AppendWait(o.Context(), recordbatch.Build(batch, recordbatch.BuildOptions{}), bookie.ClassNormal)
	o.check(err)
}

// scriptedMeta stands in for the embedded etcd.
type scriptedMeta struct {
	members   []admin.MetaMember
	backup    string
	backupErr error
}

func (m *scriptedMeta) Members(context.Context) ([]admin.MetaMember, error) { return m.members, nil }

func (m *scriptedMeta) Add(_ context.Context, node int32) error {
	m.members = append(m.members, admin.MetaMember{Node: node, Addr: "host:2380", Up: true, Bytes: 2048})
	return nil
}

func (m *scriptedMeta) Remove(context.Context, int32) error {
	return errors.New("it is the last member")
}

func (m *scriptedMeta) Backup(_ context.Context, to io.Writer) error {
	if m.backup != "" {
		if _, err := io.WriteString(to, m.backup); err != nil {
			return err
		}
	}
	return m.backupErr
}
