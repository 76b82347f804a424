package schemas

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/tenancy"
)

// A world is brokers on real lower packages, with the namespace acme/prod.
type world struct {
	*testing.T
	cluster *partitiontest.Cluster
	brokers []*broker
	prod    *tenancy.Namespace
	// onCall, if set, stands between each call to another broker and its sender.
	onCall atomic.Pointer[func(method string, call func() error) error]
}

type broker struct {
	*Service
	*partitiontest.Broker
	world *world
	kill  func()
}

func inWorld(t *testing.T, brokers int32, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cluster: partitiontest.NewCluster(t, 1)}
		for id := range brokers {
			b := &broker{Broker: w.cluster.AddBroker(clustertest.Broker(id + 1)), world: w}
			b.Service = New(Options{Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions, Peers: b.Node.Server, Caller: b})
			b.kill = sync.OnceFunc(func() {
				b.Kill()
				b.Close()
			})
			t.Cleanup(b.kill)
			w.brokers = append(w.brokers, b)
		}
		w.prod = w.namespace("acme/prod")
		test(w)
	})
}

// Call implements cluster.Caller.
func (b *broker) Call(ctx context.Context, addr, method string, request, response any) error {
	call := func() error { return b.Node.Caller.Call(ctx, addr, method, request, response) }
	if hook := b.world.onCall.Load(); hook != nil {
		return (*hook)(method, call)
	}
	return call()
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) namespace(path string) *tenancy.Namespace {
	tenant, _, _ := strings.Cut(path, "/")
	if err := w.brokers[0].Tenancy.CreateTenant(w.Context(), tenant, nil); !errors.Is(err, tenancy.ErrConflict) {
		w.must(err)
	}
	n, err := w.brokers[0].Tenancy.CreateNamespace(w.Context(), path, nil)
	w.must(err)
	w.cluster.Sync()
	return n
}

// sides returns the owner of acme/prod's log, and the other brokers.
func (w *world) sides() (owner *broker, others []*broker) {
	id, _, err := w.brokers[0].logOf(w.Context(), w.prod.ID)
	w.must(err)
	ownership, _ := w.brokers[0].Cluster.Owner(id)
	for _, b := range w.brokers {
		if b.Cluster.Self().ID == ownership.Broker {
			owner = b
		} else {
			others = append(others, b)
		}
	}
	return owner, others
}

// recordOf is an Avro record with a long for each name, which has a default unless it ends in "!".
func recordOf(fields ...string) Proposal {
	for i, field := range fields {
		name, required := strings.CutSuffix(field, "!")
		if fields[i] = fmt.Sprintf(`{"name":%q,"type":"long","default":0}`, name); required {
			fields[i] = fmt.Sprintf(`{"name":%q,"type":"long"}`, name)
		}
	}
	return Proposal{Text: `{"type":"record","name":"Order","fields":[` + strings.Join(fields, ",") + `]}`}
}

// referring is a record with one field, of the type in a version of a subject.
func referring(subject string, number int32) Proposal {
	return Proposal{
		Text:       `{"type":"record","name":"Basket","fields":[{"name":"order","type":"Order"}]}`,
		References: []schema.Reference{{Name: "Order", Subject: subject, Version: number}},
	}
}

func (b *broker) add(n *tenancy.Namespace, subject string, p Proposal) Registered {
	b.world.Helper()
	r, _, err := b.Register(b.world.Context(), n, subject, p)
	b.world.must(err)
	return r
}

func (b *broker) view(n *tenancy.Namespace) *View {
	b.world.Helper()
	v, err := b.Read(b.world.Context(), n)
	b.world.must(err)
	return v
}

// purge deletes a subject for good.
func (b *broker) purge(n *tenancy.Namespace, subject string) {
	b.world.Helper()
	for _, permanent := range []bool{false, true} {
		_, err := b.DeleteSubject(b.world.Context(), n, subject, permanent)
		b.world.must(err)
	}
}

func (w *world) wantCode(err error, code Code, phrase string) {
	w.Helper()
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Code != code || !strings.Contains(refusal.Message, phrase) {
		w.Errorf("got %v, want code %d with %q", err, code, phrase)
	}
}

func (w *world) hasLog(n *tenancy.Namespace) bool {
	_, found := w.brokers[0].Cluster.Topic(n.ID, cluster.SchemasTopic)
	return found
}
