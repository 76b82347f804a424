package partition_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
)

// TestAgainstModel compares a partition with a plain slice.
func TestAgainstModel(t *testing.T) {
	forEachLayout(t, func(f *fixture, random *rand.Rand, between func(*fixture)) {
		m := &model{fixture: f, random: random}
		for range 15 {
			m.write()
			between(f)
			m.retry()
			m.read(m.random.IntN(len(m.records)))
			m.seek()
		}
		m.read(0)
	})
}

// forEachLayout runs one seeded workload under every layout. It calls between now and then.
func forEachLayout(t *testing.T, workload func(f *fixture, random *rand.Rand, between func(*fixture))) {
	seed, err := strconv.ParseUint(os.Getenv("TERRACE_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Logf("TERRACE_SEED=%d", seed)
	small := policies{"ledger.max-size": "64KiB"}
	cold := policies{"ledger.max-size": "64KiB", "offload.store": "local", "offload.deletion-lag": "0"}
	for name, layout := range map[string]struct {
		policies policies
		between  func(*fixture)
	}{
		"one ledger":            {nil, func(*fixture) {}},
		"small ledgers":         {small, func(*fixture) {}},
		"offload at once":       {cold, func(*fixture) { time.Sleep(time.Second) }},
		"restart with offload":  {cold, (*fixture).restart},
		"restart between steps": {nil, (*fixture).restart},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, layout.policies, func(c *partitiontest.Cluster) { c.TailBytes = 64 << 10 })
				workload(f, rand.New(rand.NewPCG(seed, 0)), layout.between)
			})
		})
	}
}

type model struct {
	*fixture
	random   *rand.Rand
	records  []recordbatch.Record
	sequence int32
	sent     []recordbatch.Batch // Copies of the producer's batches, at their offsets.
}

// write pipelines a few batches, whose timestamps do not rise.
func (m *model) write() {
	var appends []*pending
	first := len(m.sent)
	for range 1 + m.random.IntN(6) {
		base := len(m.records)
		for range 1 + m.random.IntN(4) {
			m.records = append(m.records, recordbatch.Record{
				Offset:    int64(len(m.records)),
				Timestamp: time.Now().UnixMilli() + int64(10*len(m.records)) - m.random.Int64N(300),
				Value:     fmt.Appendf(nil, "%*d", m.random.IntN(8<<10), len(m.records)),
			})
		}
		batch := recordbatch.Build(m.records[base:], recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: 1, Sequence: m.sequence}})
		m.sequence += batch.RecordCount()
		batch.SetBaseOffset(int64(base))
		m.sent = append(m.sent, slices.Clone(batch))
		appends = append(appends, start(m.partition(), batch))
	}
	for i, a := range appends {
		if offset, err := a.wait(m.t.Context()); err != nil || offset != m.sent[first+i].BaseOffset() {
			m.t.Fatalf("append: got offset %d, %v; want %d", offset, err, m.sent[first+i].BaseOffset())
		}
	}
}

func (m *model) retry() {
	batch := m.sent[len(m.sent)-1-m.random.IntN(min(5, len(m.sent)))]
	if offset := m.append(slices.Clone(batch)); offset != batch.BaseOffset() {
		m.t.Fatalf("retry: got offset %d, want %d", offset, batch.BaseOffset())
	}
}

func (m *model) read(from int) {
	got := m.readFrom(int64(from), m.random.IntN(100<<10))
	if !slices.EqualFunc(got, m.records[from:], func(a, b recordbatch.Record) bool {
		return a.Offset == b.Offset && a.Timestamp == b.Timestamp && bytes.Equal(a.Value, b.Value)
	}) {
		m.t.Fatalf("from offset %d: read %d records that differ from the %d written", from, len(got), len(m.records)-from)
	}
}

func (m *model) seek() {
	greatest := slices.MaxFunc(m.records, func(a, b recordbatch.Record) int { return int(a.Timestamp - b.Timestamp) })
	if found, err := m.partition().OffsetOfMaxTime(m.t.Context()); err != nil || found.Offset != greatest.Offset {
		m.t.Fatalf("greatest time: got %+v, %v; want offset %d", found, err, greatest.Offset)
	}
	for _, timeMs := range []int64{0, m.records[m.random.IntN(len(m.records))].Timestamp - m.random.Int64N(2), greatest.Timestamp + 1} {
		want := partition.NotFound
		if i := slices.IndexFunc(m.records, func(r recordbatch.Record) bool { return r.Timestamp >= timeMs }); i >= 0 {
			want = partition.Found{Offset: int64(i), TimeMs: m.records[i].Timestamp}
		}
		if found, err := m.partition().OffsetForTime(m.t.Context(), timeMs); err != nil || found != want {
			m.t.Fatalf("time %d: got %+v, %v; want %+v", timeMs, found, err, want)
		}
	}
}
