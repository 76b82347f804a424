package partition_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers/file"
)

// eager compacts all that it can, within seconds.
var eager = policies{"cleanup.policy": "compact", "max.compaction.lag.ms": "1000", "delete.retention.ms": "20000"}

func (f *fixture) configure(sets ...policies) {
	f.t.Helper()
	f.check(f.broker.Cluster.UpdateTopicConfigs(f.t.Context(), f.topic.ID, func(configs map[string]string) error {
		for _, set := range sets {
			maps.Copy(configs, set)
		}
		return nil
	}))
}

func (f *fixture) batches() (all []recordbatch.Batch) {
	f.t.Helper()
	for offsets := f.offsets(); offsets.Start < offsets.End; offsets.Start = all[len(all)-1].LastOffset() + 1 {
		batches, _, err := f.partition().Read(f.t.Context(), offsets.Start, partition.Limit{Bytes: 1 << 20, AtLeastOne: true})
		f.check(err)
		all = append(all, batches...)
	}
	return all
}

// archived verifies the archive, and returns its records' offsets.
func (f *fixture) archived() (offsets []int64) {
	f.t.Helper()
	reader := archive.NewReader(file.New(f.ArchiveDir))
	partitions, err := reader.List(f.t.Context(), "acme/prod/orders")
	if f.check(err); len(partitions) != 1 || len(partitions[0].Gaps()) > 0 {
		f.t.Fatalf("the archive has gaps, or other than one partition: %+v", partitions)
	}
	for _, segment := range partitions[0].Segments {
		f.check(reader.Verify(f.t.Context(), segment))
	}
	for record, err := range reader.Records(f.t.Context(), partitions[0], archive.Filter{}) {
		f.check(err)
		offsets = append(offsets, record.Offset)
	}
	return offsets
}

func offsetsOf(records []recordbatch.Record) (offsets []int64) {
	for _, record := range records {
		offsets = append(offsets, record.Offset)
	}
	return offsets
}

// keyedModel writes keyed records, in transactions and outside, and remembers those that count.
type keyedModel struct {
	*fixture
	random    *rand.Rand
	keys      int
	producers [3]recordbatch.Producer // The first uses no transactions.
	open      [3][]recordbatch.Record
	committed map[int64]recordbatch.Record
}

func newKeyedModel(f *fixture, random *rand.Rand, keys int) *keyedModel {
	return &keyedModel{
		fixture: f, random: random, keys: keys,
		producers: [3]recordbatch.Producer{{ID: 1}, {ID: 2}, {ID: 3}}, committed: map[int64]recordbatch.Record{},
	}
}

func (m *keyedModel) step() {
	i := m.random.IntN(len(m.producers))
	if i > 0 && m.random.IntN(3) == 0 {
		m.end(i, m.random.IntN(2) == 0)
		return
	}
	records := make([]recordbatch.Record, 1+m.random.IntN(4))
	for j := range records {
		records[j] = recordbatch.Record{Timestamp: time.Now().UnixMilli() - m.random.Int64N(500), Key: fmt.Append(nil, m.random.IntN(m.keys))}
		if m.random.IntN(4) > 0 {
			records[j].Value = fmt.Appendf(nil, "%*d", m.random.IntN(6<<10), m.random.Int())
		}
	}
	options := recordbatch.BuildOptions{Producer: &m.producers[i], Transactional: i > 0}
	if m.random.IntN(5) == 0 {
		options.Codec = recordbatch.Snappy
	}
	var guard partition.TxnGuard
	if i > 0 {
		guard = (&txnProducer{m.fixture, m.producers[i]}).guard()
	}
	result, err := partition.Wait(m.t.Context(), func(done partition.AppendObserver) {
		m.partition().AppendTxn(recordbatch.Build(records, options), bookie.ClassNormal, guard, done)
	})
	m.check(err)
	m.producers[i].Sequence += int32(len(records))
	for j := range records {
		records[j].Offset = result.BaseOffset + int64(j)
	}
	if m.open[i] = append(m.open[i], records...); i == 0 {
		m.end(0, true)
	}
}

func (m *keyedModel) end(i int, commit bool) {
	if i > 0 {
		(&txnProducer{m.fixture, m.producers[i]}).end(commit)
	}
	for _, record := range m.open[i] {
		if commit {
			m.committed[record.Offset] = record
		}
	}
	m.open[i] = nil
}

// live returns the offsets of each key's last record, unless that is a tombstone.
func live(records []recordbatch.Record) []int64 {
	last := map[string]int64{}
	for _, record := range records {
		if last[string(record.Key)] = record.Offset; record.Value == nil {
			delete(last, string(record.Key))
		}
	}
	return slices.Sorted(maps.Values(last))
}

func (m *keyedModel) records() (records []recordbatch.Record) {
	for _, offset := range slices.Sorted(maps.Keys(m.committed)) {
		records = append(records, m.committed[offset])
	}
	return records
}

func (m *keyedModel) want() []int64 {
	stable := m.offsets().LastStable
	return live(slices.DeleteFunc(m.records(), func(record recordbatch.Record) bool { return record.Offset >= stable }))
}

// verify holds at any moment: what is read was committed, and gives each key its right value.
func (m *keyedModel) verify() {
	m.t.Helper()
	got := m.readCommitted(0, m.random.IntN(100<<10))
	for _, record := range got {
		if !reflect.DeepEqual(record, m.committed[record.Offset]) {
			m.t.Fatalf("the record at offset %d was not committed so", record.Offset)
		}
	}
	if got, want := live(got), m.want(); !slices.Equal(got, want) {
		m.t.Fatalf("the keys' values are at %v, want %v", got, want)
	}
}

// verifyFinal holds once all is compacted and every horizon has passed.
func (m *keyedModel) verifyFinal() {
	m.t.Helper()
	m.verify()
	var got []int64
	for _, batch := range m.batches() {
		for record, err := range batch.Records() {
			if m.check(err); !batch.IsControl() {
				got = append(got, record.Offset)
			}
		}
	}
	want := m.want()
	if !slices.Equal(got, want) {
		m.t.Fatalf("records are left at %v, want %v", got, want)
	}
	from := m.random.Int64N(m.offsets().End)
	if got := offsetsOf(m.readCommitted(from, 1)); !slices.Equal(got, slices.DeleteFunc(slices.Clone(want), func(o int64) bool { return o < from })) {
		m.t.Fatalf("from offset %d: read %v of %v", from, got, want)
	}
	m.nothingLeftOver()
	if m.archivedFiles() > 0 && !slices.Equal(m.archived(), want) {
		m.t.Fatalf("the archive has %v, want %v", m.archived(), want)
	}
}

// nothingLeftOver finds no mark, ledger or object beside the chain's segments.
func (f *fixture) nothingLeftOver() {
	f.t.Helper()
	tiers := []byte(f.tiers())
	count := func(tier partition.Tier) int { return bytes.Count(tiers, []byte(tier)) }
	ledgers := count(partition.TierHot) + count(partition.TierBoth) + count(partition.TierOpen)
	objects := count(partition.TierCold) + count(partition.TierBoth)
	if marks := f.keys("chains/" + f.id().String() + "/dead/"); marks > 0 || f.ledgersOnBookies() != 3*ledgers || f.archivedFiles() != 3*objects {
		f.t.Fatalf("for %s there are %d marks, %d copies of ledgers and %d files", tiers, marks, f.ledgersOnBookies(), f.archivedFiles())
	}
}

func TestCompactionAgainstModel(t *testing.T) {
	forEachLayout(t, func(f *fixture, random *rand.Rand, between func(*fixture)) {
		if random.IntN(2) == 0 {
			f.CompactionBytes = 500 // Eight keys a pass.
			f.restart()
		}
		f.configure(eager, policies{"delete.retention.ms": "2000"})
		m := newKeyedModel(f, random, 25)
		for step := range 90 {
			if m.step(); step%9 == 8 {
				time.Sleep(time.Duration(random.IntN(2500)) * time.Millisecond)
				between(f)
				m.verify()
			}
		}
		m.end(1, true)
		m.end(2, false)
		time.Sleep(40 * time.Second)
		m.verifyFinal()
	})
}
