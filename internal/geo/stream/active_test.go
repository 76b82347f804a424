package stream

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

var activePair = layout{clusters: two, mode: tenancy.ActiveActive}

func TestOriginsSurviveMergingAndProgressOutlivesSegments(t *testing.T) {
	inWorld(t, activePair, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.cut("a", "b", true)
		b.put("from b")
		w.cut("a", "b", false)
		w.settle()
		w.cut("a", "b", true)
		want := []string{"from b"}
		for i := range 16 {
			want = append(want, fmt.Sprint(i))
			a.put(fmt.Sprint(i))
			a.offload()
		}
		w.eventually("the objects are merged", func() bool {
			described, err := a.any().Partitions.Remote().Describe(w.Context(), a.topic)
			return err == nil && len(described[0].Segments) == 1
		})
		a.restart(1)
		w.cut("a", "b", false)
		w.settle()
		b.wantValues(want...)

		b.offload()
		w.check(b.trim(17))
		time.Sleep(2 * time.Second)
		b.restart(1)
		a.restart(1)
		a.put("last")
		w.settle()
		b.wantValues("last")
		if events := slices.Concat(a.reported(), b.reported()); len(events) > 0 {
			w.Errorf("reported %+v", events)
		}
	})
}

func TestATopicThatIsMadeAgainIsSentFromItsStart(t *testing.T) {
	inWorld(t, activePair, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		a.put("old", "older")
		w.settle()
		w.check(a.any().Cluster.DeleteTopic(w.Context(), a.topic.ID))
		a.createTopic(uuid.Nil)
		a.put("new", "newer")
		w.eventually("they arrive", func() bool { return b.offsets(0).End == 4 })
		b.restart(1)
		w.settle()
		b.wantValues("old", "older", "new", "newer")
		if offset, _ := translate(a, b, 0, 1); offset != 3 {
			w.Errorf("offset 1 became %d", offset)
		}
	})
}

func TestOriginHeaderAndGap(t *testing.T) {
	l := activePair
	l.policies = settings{"geo.origin-header": "on"}
	inWorld(t, l, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.settle()
		w.cut("a", "b", true)
		a.put("missed")
		time.Sleep(time.Millisecond) // It is sent, and lost on the way.
		a.put("missed too")
		record := recordbatch.Record{Timestamp: time.Now().UnixMilli(), Value: []byte("v"), Headers: []recordbatch.Header{{Key: "own"}}}
		a.append(0, recordbatch.Build([]recordbatch.Record{record}, recordbatch.BuildOptions{Codec: recordbatch.Snappy}))
		w.check(a.trim(2))
		w.cut("a", "b", false)
		w.settle()
		if got := b.read(0).committed; len(got) != 1 || fmt.Sprintf("%s", got[0].Headers) != "[{own } {terrace.origin a}]" || got[0].Timestamp != record.Timestamp {
			w.Errorf("got %+v", got)
		}
		if events := a.reported(); len(events) != 1 || events[0].Kind != Gap || events[0].From != 0 || events[0].Records != 2 {
			w.Errorf("reported %+v", events)
		}
	})
}

func TestAStartInsideAnOpenTransaction(t *testing.T) {
	inWorld(t, activePair, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		a.append(0, inTxn(8, 0, "deleted", "kept"))
		w.check(a.trim(1))
		time.Sleep(3 * measureEvery)
		w.check(a.endTxn(0, 8, true))
		w.settle()
		b.wantValues("deleted", "kept")
	})
}

func TestAnOlderValueFindsTheTombstoneStillThere(t *testing.T) {
	l := activePair
	l.configs = compacted
	inWorld(t, l, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.settle()
		a.refusal.Store(new(errors.New("full"))) // So only b's records are held up.
		b.set("key", "older", time.Minute)
		b.set("other", "1", 0)
		a.set("key", "", 0)
		a.offload()
		time.Sleep(12 * time.Second)
		a.refusal.Store(nil)
		w.settle()
		time.Sleep(7 * time.Second) // It has arrived, but is not yet compacted.
		a.offload()
		b.offload()
		a.awaitPairs("other=1")
		b.awaitPairs("other=1")
	})
}

func TestTranslationReadsFromWaypoints(t *testing.T) {
	inWorld(t, activePair, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.settle()
		for i := range 40 {
			w.sites[two[i%2]].put(fmt.Sprintf("%16000d", i))
			time.Sleep(time.Millisecond)
		}
		for _, offset := range []int64{39, 3, 20, 21, 40, 0} {
			if translated, _ := translate(a, b, 0, offset); translated != offset {
				w.Errorf("offset %d became %d", offset, translated)
			}
		}
	})
}

func TestBacklogAndQuotas(t *testing.T) {
	for _, mode := range []tenancy.GeoMode{tenancy.ActivePassive, tenancy.ActiveActive} {
		inWorld(t, layout{clusters: two, mode: mode}, func(w *world) {
			a, b := w.sites["a"], w.sites["b"]
			a.put("sent")
			w.settle()
			a.offload()
			backlog := func() int64 { return a.any().Partitions.NewSurveyor().Survey(nil)[a.namespace].BacklogBytes }
			b.refusal.Store(new(errors.New("namespace acme/prod has reached its quota.storage")))
			batch := batchOf(recordbatch.BuildOptions{}, strings.Repeat("x", 1000))
			for range 5 {
				a.append(0, batch)
			}
			time.Sleep(5 * time.Second)
			a.awaitProblem("quota.storage")
			sent := a.sentBytes.Load()
			a.restart(1)
			a.awaitProblem("quota.storage")
			want := int64(5 * len(batch))
			if got := a.statuses()[0]; got.Records != 5 || got.Bytes != want || got.Age < 5*time.Second || got.Age > 10*time.Second || backlog() != want {
				w.Errorf("%v: got %+v and a backlog of %d, want %d bytes", mode, got, backlog(), want)
			}
			if wasted := a.sentBytes.Load() - sent; wasted > int64(len(batch)) || b.offsets(0).End != 1 {
				w.Errorf("%v: %d bytes went to a full namespace, which ends at %d", mode, wasted, b.offsets(0).End)
			}
			b.refusal.Store(nil)
			w.settle()
			if got := a.statuses()[0]; got.Problem != "" || got.Bytes != 0 || backlog() != 0 || b.offsets(0).End != 6 {
				w.Errorf("%v: got %+v and a backlog of %d", mode, got, backlog())
			}
		})
	}
}

// The clock is fake, so this counts round trips and not speed.
func TestTheStreamIsPipelinedAndIdlePartitionsAreSilent(t *testing.T) {
	const oneWay, partitions = 40 * time.Millisecond, 24
	inWorld(t, layout{clusters: two, partitions: partitions, oneWay: oneWay}, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.settle()
		before := a.sentBytes.Load()
		time.Sleep(3 * time.Second)
		if idle := a.sentBytes.Load() - before; idle > 200 {
			w.Errorf("%d bytes were sent for idle partitions", idle)
		}
		batch := batchOf(recordbatch.BuildOptions{}, strings.Repeat("x", 32<<10))
		for range 4 {
			for index := range int32(partitions) {
				a.must(index, func(p *partition.Partition) error {
					_, err := p.AppendWait(w.Context(), slices.Clone(batch), bookie.ClassNormal)
					return err
				})
			}
			time.Sleep(time.Millisecond)
		}
		time.Sleep(oneWay + 20*time.Millisecond)
		for index := range int32(partitions) {
			if end := b.offsets(index).End; end != 4 {
				w.Errorf("partition %d has %d batches before any could be acknowledged", index, end)
			}
		}

		w.check(a.any().Tenancy.SetGeo(w.Context(), a.namespace, func(*tenancy.Namespace) (*tenancy.GeoState, error) { return nil, nil }))
		a.put("private")
		w.eventually("nothing is left running", func() bool {
			streams := b.any().streams
			streams.mu.Lock()
			defer streams.mu.Unlock()
			return len(a.statuses())+len(streams.budgets) == 0
		})
		if end := b.offsets(0).End; end != 4 {
			w.Errorf("the former copy ends at %d", end)
		}
	})
}
