package partition_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload"
)

var coldAtOnce = policies{"ledger.max-size": "64KiB", "offload.store": "local", "offload.deletion-lag": "0"}

// crashCase is work that is cut short after each of its writes in turn.
type crashCase struct {
	set      policies
	segments int
	begin    func(*keyedModel)
	// ended says whether the next broker has finished the work.
	ended func(*keyedModel) bool
	// gone means that the records are to go, and lateWrites that the work uploads.
	gone, lateWrites bool
}

func hasTiers(want string) func(*keyedModel) bool {
	return func(m *keyedModel) bool { return m.tiers() == want }
}

func crashCases() map[string]crashCase {
	letMerge := func(m *keyedModel) {
		m.broker.Partitions.MergeAtOnce()
		m.set(policies{"ledger.max-size": "1MiB"})
	}
	return map[string]crashCase{
		"offload": {
			segments: 2, begin: func(m *keyedModel) { m.set(coldAtOnce) }, ended: hasTiers("[cold cold]"), lateWrites: true,
		},
		"hot merge":  {segments: 4, begin: letMerge, ended: hasTiers("[hot]")},
		"cold merge": {set: coldAtOnce, segments: 4, begin: letMerge, ended: hasTiers("[cold]"), lateWrites: true},
		"cold compaction": {
			set: coldAtOnce, segments: 2, lateWrites: true,
			begin: func(m *keyedModel) { m.configure(eager) },
			ended: func(m *keyedModel) bool { return len(m.readCommitted(0, 1<<20)) <= m.keys },
		},
		"retention with keep": {
			set: policies{"offload.store": "local", "offload.keep": "1s"}, segments: 2, gone: true,
			begin: func(m *keyedModel) { m.set(policies{"retention.time": "1s"}) },
			ended: func(m *keyedModel) bool { return m.tiers() == "[]" && len(m.describe().Kept) == 0 },
		},
		"topic deletion": {
			set: policies{"offload.store": "local"}, segments: 2, gone: true,
			begin: func(m *keyedModel) { m.check(m.broker.Cluster.DeleteTopic(m.t.Context(), m.topic.ID)) },
			ended: func(m *keyedModel) bool { return m.fixture.keys("chains/") == 0 },
		},
	}
}

func TestCrashAtEachStepLosesAndLeavesNothing(t *testing.T) {
	for name, c := range crashCases() {
		t.Run(name, func(t *testing.T) {
			step, swept := 0, 0
			for crashed := true; crashed && !t.Failed(); {
				step++
				var wasPut bool
				synctest.Test(t, func(t *testing.T) { crashed, wasPut, swept = c.run(t, step, true, swept) })
				if wasPut { // That write arrived after the clean-up. Now it arrives before the crash.
					synctest.Test(t, func(t *testing.T) { c.run(t, step, false, 0) })
				}
			}
			if t.Logf("ended at step %d", step); step < 5 || c.lateWrites != (swept > 0) {
				t.Errorf("after %d steps, sweeps had removed %d uploads", step, swept)
			}
		})
	}
}

func (c crashCase) run(t *testing.T, step int, late bool, sweptBefore int) (crashed, wasPut bool, swept int) {
	f, fuse := newFusedFixture(t, c.set)
	m := newKeyedModel(f, rand.New(rand.NewPCG(1, 0)), 3)
	m.writeSegments(c.segments)
	time.Sleep(2 * time.Second)
	if got := len(strings.Fields(f.tiers())); got != c.segments {
		t.Fatalf("there are %d segments, want %d", got, c.segments)
	}
	held := make(chan func() error, 1)
	if late {
		fuse.late = func(put func() error) { held <- put }
	}
	fuse.left.Store(int64(step))
	c.begin(m)
	time.Sleep(3 * time.Second)
	crashed = fuse.left.Load() <= 0
	f.broker.Kill()
	fuse.left.Store(unlimited)
	f.restart()
	f.gate.open()
	f.broker.Partitions.MergeAtOnce()
	f.set(policies{"topics.partitions": "2"}) // Any change has the partition plan again.
	if !c.gone {
		m.verify()
	}
	f.eventually("the work has ended", func() bool { return c.ended(m) })
	time.Sleep(15 * time.Second) // The controller collects dead ledgers in this time.

	if wasPut = len(held) > 0; wasPut {
		f.check((<-held)())
	}
	swept = sweptBefore + f.sweep().Removed
	if c.gone {
		if ledgers, files := f.ledgersOnBookies(), f.archivedFiles(); ledgers+files > 0 {
			t.Errorf("step %d: %d copies of ledgers and %d files are left", step, ledgers, files)
		}
		return crashed, wasPut, swept
	}
	f.nothingLeftOver()
	m.verify()
	if !f.partition().Settings().Compact {
		m.verifyAll()
	}
	return crashed, wasPut, swept
}

// writeSegments seals that many segments of more than 4 KiB. Transactions cross them, and all end.
func (m *keyedModel) writeSegments(count int) {
	for i := range count {
		for before := m.hotBytes(); m.hotBytes() < before+5<<10; {
			m.step()
		}
		if i == count-1 {
			m.end(1, false)
			m.end(2, true)
		}
		m.check(m.partition().Seal(m.t.Context()))
	}
}

func (f *fixture) hotBytes() int64 {
	bytes, err := f.partition().HotBytes(f.t.Context())
	f.check(err)
	return bytes
}

// verifyAll wants every committed record and no other, in the partition and in its archive.
func (m *keyedModel) verifyAll() {
	m.t.Helper()
	want := offsetsOf(m.records())
	if got := offsetsOf(m.readCommitted(0, 1)); !slices.Equal(got, want) {
		m.t.Errorf("read the offsets %v, want %v", got, want)
	}
	if m.archivedFiles() > 0 && !slices.Equal(m.archived(), want) {
		m.t.Errorf("the archive has %v, want %v", m.archived(), want)
	}
}

func (f *fixture) sweep() offload.Swept {
	f.t.Helper()
	swept, err := partition.Sweep(f.t.Context(), f.Store, f.broker.Offload, offload.LocalStore, 0, false)
	f.check(err)
	return swept
}

func (f *fixture) describe() partition.Description {
	f.t.Helper()
	descriptions, err := f.broker.Partitions.Remote().Describe(f.t.Context(), f.topic)
	f.check(err)
	return descriptions[0]
}
