package stream

import (
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/archiving"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

// refound loses the cluster, and gives its name to a new one that takes its archive over.
func (s *site) refound() {
	w, ctx, dir := s.world, s.world.Context(), s.ArchiveDir
	w.isolate(s.name, true)
	s.any().kill()
	s.Cluster = partitiontest.NewCluster(w.T, 1)
	s.ArchiveDir = dir
	s.start(1)
	s.Sync()
	b := s.any()
	configs, err := groupconfig.Open(ctx, groupconfig.Options{Store: b.Store, Tenancy: b.Tenancy})
	w.check(err)
	defer configs.Close()
	coordinator := groups.New(groups.Options{Cluster: b.Cluster, Partitions: b.Partitions, Tenancy: b.Tenancy, Configs: configs})
	defer coordinator.Close()
	restorer := archiving.New(archiving.Options{
		Store: b.Store, Identity: s.Identity, Tenancy: b.Tenancy, Cluster: b.Cluster, Stores: b.Offload,
		Partitions: b.Partitions, Groups: coordinator, Peers: b.Node.Server, Caller: b.Node.Caller,
	})
	defer restorer.Close()
	w.check(b.Tenancy.CreateTenant(ctx, "acme", settings{tenancy.KeyGeoAllowed: "a,b,c"}))
	prod := tenancy.Scope{Tenant: "acme", Namespace: "prod"}
	_, err = restorer.Restore(ctx, archiving.Request{Store: offload.LocalStore, From: prod, To: prod, TakeOver: true})
	w.check(err)
	topic, _ := b.Cluster.TopicByID(s.topic.ID)
	s.namespace, s.topic = topic.Namespace, topic
	s.follow("", "")
	w.isolate(s.name, false)
	time.Sleep(silenceTimeout + beatEvery) // The others give their streams up.
}

// putInTurn has each value written by the cluster that it begins with, and arrive everywhere.
func (w *world) putInTurn(values ...string) {
	for _, value := range values {
		w.sites[value[:1]].put(value)
		w.settle()
	}
}

func TestARestoredClusterGetsNoRecordAgain(t *testing.T) {
	l := layout{clusters: three, mode: tenancy.ActiveActive, policies: settings{"geo.origin-header": "on"}}
	inWorld(t, l, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.putInTurn("b1", "c1", "a1", "b2")
		a.offload()
		w.putInTurn("a2", "b3", "b4", "a3")
		a.offload()
		w.putInTurn("b5") // The archive lacks it.
		a.refound()
		w.settle()
		for offset := range int64(10) {
			there, _ := translate(a, b, 0, offset)
			if here, _ := translate(b, a, 0, offset); here != offset || there != offset {
				w.Errorf("offset %d became %d in a, and %d in b", offset, here, there)
			}
		}
		w.putInTurn("a4")
		a.restart(1)
		w.putInTurn("c2", "b6")
		for _, s := range w.all() {
			s.wantValues("b1", "c1", "a1", "b2", "a2", "b3", "b4", "a3", "b5", "a4", "c2", "b6")
		}
	})
}

func TestARestoredClusterSkipsNoRecord(t *testing.T) {
	t.Run("of a topic that was made again", func(t *testing.T) {
		inWorld(t, activePair, func(w *world) {
			a, b := w.sites["a"], w.sites["b"]
			w.putInTurn("b1", "b2")
			a.offload()
			w.cut("a", "b", true)
			w.check(b.any().Cluster.DeleteTopic(w.Context(), b.topic.ID))
			b.createTopic(uuid.Nil)
			b.put("new1", "new2", "new3")
			a.refound()
			w.settle()
			a.wantValues("b1", "b2", "new1", "new2", "new3")
		})
	})
	t.Run("after a gap of compaction", func(t *testing.T) {
		l := activePair
		l.configs = compacted
		inWorld(t, l, func(w *world) {
			a, b := w.sites["a"], w.sites["b"]
			w.putInTurn("b1")
			w.cut("a", "b", true)
			b.put("b2", "b3")
			a.put("a1", "a1", "a1")
			a.offload()
			w.eventually("it is compacted", func() bool { return slices.Equal(a.read(0).values(), []string{"b1", "a1"}) })
			a.offload()
			a.refound()
			w.settle()
			a.wantValues("b1", "a1", "b2", "b3")
		})
	})
	t.Run("when its last batch has expired at the origin", func(t *testing.T) {
		inWorld(t, activePair, func(w *world) {
			a, b := w.sites["a"], w.sites["b"]
			w.putInTurn("b1")
			a.offload()
			w.putInTurn("b2", "b3")
			w.check(b.trim(2))
			a.refound()
			w.settle()
			a.wantValues("b1", "b3")
		})
	})
}

func TestAConsumerThatMovesAfterARestoreSkipsNothing(t *testing.T) {
	inWorld(t, layout{clusters: three, mode: tenancy.ActiveActive}, func(w *world) {
		a, b, c := w.sites["a"], w.sites["b"], w.sites["c"]
		w.putInTurn("a1")
		b.offload()
		w.putInTurn("a2", "a3")
		a.offload()
		w.putInTurn("a4", "a5") // The archive lacks them, so their offsets are given out again.
		a.refound()
		w.putInTurn("a6")
		b.wantValues("a1", "a2", "a3", "a4", "a5", "a6")
		for _, move := range []struct {
			from, to     *site
			offset, want int64
		}{{a, b, 0, 0}, {a, b, 2, 1}, {a, b, 3, 5}, {a, b, 4, 6}, {c, b, 2, 0}, {c, b, 5, 5}, {b, a, 4, 0}, {b, a, 5, 3}, {b, a, 6, 4}} {
			if got, _ := translate(move.from, move.to, 0, move.offset); got != move.want {
				w.Errorf("offset %d of %s became %d in %s, want %d", move.offset, move.from.name, got, move.to.name, move.want)
			}
		}
	})
}
