package stream

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

var two = []string{"a", "b"}

func (s *site) trim(offset int64) error {
	return s.at(s.topic, 0, func(p *partition.Partition) error { return p.Trim(s.world.Context(), offset) })
}

func (s *site) epoch() (epoch int32) {
	s.must(0, func(p *partition.Partition) error {
		epoch = p.Epoch()
		return nil
	})
	return epoch
}

func (s *site) awaitProblem(text string) {
	s.world.Helper()
	s.world.eventually("the problem is "+text, func() bool {
		return slices.ContainsFunc(s.statuses(), func(status Status) bool { return strings.Contains(status.Problem, text) })
	})
}

func TestASwitchKeepsProducersAndEndsTransactions(t *testing.T) {
	inWorld(t, layout{clusters: two}, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		sequenced := func(sequence int32, value string) recordbatch.Batch {
			return batchOf(recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: 7, Sequence: sequence}}, value)
		}
		a.append(0, sequenced(0, "one"))
		a.append(0, inTxn(8, 0, "open"))
		a.append(0, sequenced(1, "two"))
		w.settle()
		if got := b.offsets(0); got != (partition.Offsets{LastStable: 1, End: 3}) {
			w.Errorf("the copy has %+v", got)
		}
		_, err := b.tryAppend(0, sequenced(2, "refused"))
		for _, err := range []error{err, b.trim(1)} {
			if !errors.Is(err, cluster.ErrReadOnly) || !strings.Contains(err.Error(), "write to cluster a") {
				w.Errorf("a write to the copy: got %v", err)
			}
		}
		if err := b.endTxn(0, 8, true); !errors.Is(err, partition.ErrUnavailable) {
			w.Errorf("a marker for the copy: got %v", err)
		}

		a.follow("a", "b")
		if _, err := a.tryAppend(0, sequenced(2, "held")); !errors.Is(err, partition.ErrUnavailable) {
			w.Errorf("a write during the hand-over: got %v", err)
		}
		if ids, err := a.any().streams.Drained(w.Context(), Link{a.namespace, "b"}); len(ids) > 0 || err != nil {
			w.Errorf("drained with a transaction open: %v, %v", ids, err)
		}

		b.restart(1)
		before := a.epoch()
		w.promote("b", two...)
		if retried := b.append(0, sequenced(1, "two")); retried != 2 {
			w.Errorf("the retry is at offset %d", retried)
		}
		b.append(0, sequenced(2, "three"))
		w.eventually("the transaction is aborted", func() bool { return b.offsets(0).LastStable == 5 })
		w.settle()
		a.wantValues("one", "two", "three")
		if b.epoch() <= before || a.epoch() <= b.epoch() || a.aside(0) != nil {
			w.Errorf("the epochs are %d, %d and %d, and %q is set aside", before, b.epoch(), a.epoch(), a.aside(0))
		}
	})
}

func TestADivergedTailIsSetAsideOnce(t *testing.T) {
	inWorld(t, layout{clusters: three}, func(w *world) {
		a, b, c := w.sites["a"], w.sites["b"], w.sites["c"]
		a.put("shared")
		a.append(0, inTxn(8, 0, "committed late"))
		w.settle()
		w.cut("a", "b", true)
		w.check(a.endTxn(0, 8, true))
		a.put("in a and c")
		w.eventually("c is ahead of b", func() bool { return c.offsets(0).End == 4 })
		w.isolate("a", true)
		a.append(0, inTxn(9, 0, "aborted"))
		w.check(a.endTxn(0, 9, false))
		for range 20 { // More segments than one transaction drops, all in the bucket.
			a.put("in a")
			a.offload()
		}

		w.promote("b", "b", "c")
		w.eventually("the transaction is aborted", func() bool { return b.offsets(0).LastStable == 3 })
		b.put("new", "newer")
		if offset, final := translate(b, a, 0, 5); offset != 2 {
			w.Errorf("a commit beyond the shared history became %d (final: %v)", offset, final)
		}
		var failures atomic.Int32
		a.beforeCut.Store(new(func() error {
			failures.Add(1)
			return errors.New("not yet")
		}))
		a.follow("b", "")
		w.isolate("a", false)
		w.eventually("the cut has been put off twice", func() bool { return failures.Load() >= 2 })
		a.restart(1)
		a.beforeCut.Store(nil)
		w.settle()
		a.restart(1)

		lost := []string{"committed late", "in a and c"}
		for s, want := range map[*site][]string{a: slices.Concat(lost, slices.Repeat([]string{"in a"}, 20)), c: lost} {
			s.wantValues("shared", "new", "newer")
			events := s.reported()
			if got := s.aside(0); !slices.Equal(got, want) || len(events) != 1 || events[0].Records != int64(len(want)) || events[0].From != 1 {
				w.Errorf("%s has set aside %q, and reports %+v", s.name, got, events)
			}
		}
		w.eventually("the tail has left the bucket", func() bool {
			objects, err := filepath.Glob(filepath.Join(a.ArchiveDir, "acme/prod/topics/orders/*/0/*.log"))
			w.check(err)
			return !slices.ContainsFunc(objects, func(path string) bool { return filepath.Base(path)[:20] > fmt.Sprintf("%020d", 4) })
		})
	})
}

// dyingStore fails from the nth commit on, which it may still apply.
type dyingStore struct {
	meta.Store
	left    *atomic.Int32
	applies bool
}

func (s dyingStore) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	left := s.left.Add(-1)
	if left > 0 {
		return s.Store.Commit(ctx, txn)
	}
	if left == 0 && s.applies {
		_, _ = s.Store.Commit(ctx, txn)
	}
	return 0, meta.ErrUnknownOutcome
}

func TestACutSurvivesACrashAtEachCommit(t *testing.T) {
	for step, crashed := int32(0), true; crashed && !t.Failed(); step++ {
		var left atomic.Int32
		left.Store(math.MaxInt32)
		dying := func(s *site) {
			if s.name == "a" {
				s.WrapStore = func(store meta.Store) meta.Store { return dyingStore{store, &left, step%2 == 1} }
			}
		}
		inWorld(t, layout{clusters: two, prepare: dying}, func(w *world) {
			a, b := w.sites["a"], w.sites["b"]
			a.put("shared")
			w.settle()
			w.promote("b", "b")
			a.put("diverged")
			a.offload()
			a.put("diverged too")
			b.put("new")
			left.Store(step/2 + 1)
			a.follow("b", "")
			time.Sleep(time.Second)
			a.any().kill()
			crashed = left.Swap(math.MaxInt32) <= 0
			a.start(1)
			w.eventually("the copy follows", func() bool { return slices.Equal(a.read(0).values(), []string{"shared", "new"}) })
			if got := a.aside(0); !slices.Equal(got, []string{"diverged", "diverged too"}) || step == 0 && !crashed {
				w.Errorf("step %d (crashed: %v): set aside %q", step, crashed, got)
			}
		})
	}
}

func TestAValueThatTheTailReplacedComesBack(t *testing.T) {
	inWorld(t, layout{clusters: two, configs: compacted}, func(w *world) {
		a := w.sites["a"]
		a.set("key", "shared", 0)
		a.set("other", "shared", 0)
		w.settle()
		w.isolate("a", true)
		a.set("key", "diverged", 0)
		a.offload()
		a.awaitPairs("key=diverged", "other=shared")
		w.promote("b", two...)
		w.isolate("a", false)
		w.settle()
		a.awaitPairs("key=shared", "other=shared")
		if got := a.aside(0); !slices.Equal(got, []string{"diverged"}) {
			w.Errorf("set aside %q", got)
		}
	})
}

func TestACopyGetsGapsAndMissesNoTombstone(t *testing.T) {
	inWorld(t, layout{clusters: two, configs: compacted}, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		a.set("gone", "1", 0)
		a.append(0, inTxn(8, 0, "aborted"))
		w.settle()
		w.isolate("a", true)
		w.check(a.endTxn(0, 8, false))
		a.set("kept", "1", 0)
		a.set("gone", "", 0)
		a.set("kept", "2", 0)
		a.offload()
		a.awaitPairs("gone=", "kept=2")
		time.Sleep(10 * time.Second) // Far beyond delete.retention.ms.
		a.awaitPairs("gone=", "kept=2")

		w.isolate("a", false)
		w.settle()
		if got := b.read(0); got.LastStable != 6 || len(got.committed) != 3 || got.committed[2].Offset != 5 {
			w.Errorf("the copy has %+v and %+v", got.Offsets, got.committed)
		}
		b.offload()
		a.awaitPairs("kept=2")
		b.awaitPairs("kept=2")
	})
}

func TestTheStartFollowsAndAGapIsReported(t *testing.T) {
	inWorld(t, layout{clusters: two}, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		follows := func() {
			w.Helper()
			w.settle()
			w.eventually("the copy has the same offsets", func() bool { return b.offsets(0) == a.offsets(0) })
		}
		a.append(0, batchOf(recordbatch.BuildOptions{}, "0", "1"))
		a.append(0, inTxn(8, 0, "2"))
		w.settle()
		w.check(a.trim(1))
		follows()

		w.isolate("a", true)
		w.check(a.endTxn(0, 8, false))
		a.put("4")
		a.append(0, batchOf(recordbatch.BuildOptions{}, "5", "6"))
		w.check(a.trim(6))
		w.isolate("a", false)
		follows()
		b.wantValues("6")

		w.isolate("a", true)
		a.put("7")
		w.check(a.trim(8))
		w.isolate("a", false)
		follows()
		a.put("8")
		b.restart(1)
		follows()
		events := a.reported()
		if len(events) != 2 || events[0].Kind != Gap || [4]int64{events[0].From, events[0].To, events[1].From, events[1].To} != [4]int64{3, 5, 7, 8} || b.aside(0) != nil {
			w.Errorf("reported %+v, and set aside %q", events, b.aside(0))
		}
	})
}

func TestAStrangerIsNeverSpliced(t *testing.T) {
	inWorld(t, layout{clusters: two}, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		a.put("first")
		w.settle()
		w.check(a.any().Cluster.DeleteTopic(w.Context(), a.topic.ID))
		a.createTopic(uuid.Nil)
		a.put("second", "third")
		a.awaitProblem("different topics called orders")
		b.wantValues("first")
	})
}

func TestADeposedPrimaryIsRefused(t *testing.T) {
	inWorld(t, layout{clusters: two}, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		a.put("first")
		w.settle()
		w.promote("b", "b")
		a.put("unaware")
		a.awaitProblem("which is the primary")
		b.wantValues("first")
	})
}
