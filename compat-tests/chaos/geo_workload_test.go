package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	geoTick = 100 * time.Millisecond
	// geoGrain is the resolution of the timestamps, so that clusters often tie. It is also how fast the keys drift.
	geoGrain     = time.Second
	geoKeyWindow = 4
	abortEvery   = 4

	recordHeader = "record" // A tombstone has no value to tell it by.
	originHeader = "terrace.origin"
)

// geoWorkload is the producers of one replicated namespace: an idempotent and a transactional one in each cluster.
type geoWorkload struct {
	t         *testing.T
	namespace string
	logs      []Log
	began     time.Time
	writers   *crew
	spells    atomic.Int64

	mu      sync.Mutex
	history GeoHistory
	// settled has, for each write, the number of writes that had begun when its fate was last heard of.
	settled []int
	// wanted has the clusters whose producers start, or start again. One that runs goes on until it is refused.
	wanted  map[string]bool
	commits map[geoWriter]int
}

type geoWriter struct {
	cluster       string
	transactional bool
}

func startGeoWorkload(t *testing.T, seed *rand.Rand, namespace string, activeActive bool, regions []*geoRegion) *geoWorkload {
	w := &geoWorkload{
		t: t, namespace: namespace, logs: logsOf(namespace), began: time.Now(), writers: newCrew(t),
		history: GeoHistory{ActiveActive: activeActive}, wanted: map[string]bool{}, commits: map[geoWriter]int{},
	}
	admin := harness.Client(t, regions[0].Seeds(), clientID(namespace))
	defer admin.Close()
	harness.CreateTopic(t, admin, paymentsTopic, 2, nil)
	// Tombstones outlast any send, since a late record with an early timestamp may otherwise bring its key back.
	harness.CreateTopic(t, admin, accountsTopic, 1, map[string]*string{
		"cleanup.policy": new("compact"), "max.compaction.lag.ms": milliseconds(time.Second), "delete.retention.ms": milliseconds(2 * stallLimit),
	})
	for i, region := range regions {
		w.want(region.Name, activeActive || i == 0)
		for _, transactional := range []bool{false, true} {
			random := rand.New(rand.NewPCG(seed.Uint64(), 0))
			w.writers.start(func(ctx context.Context) { w.write(ctx, region, transactional, random) })
		}
	}
	t.Cleanup(w.writers.stop)
	return w
}

func (w *geoWorkload) want(cluster string, wanted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wanted[cluster] = wanted
}

func (w *geoWorkload) isWanted(cluster string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.wanted[cluster]
}

// write makes a new client after each error, as an application would.
func (w *geoWorkload) write(ctx context.Context, region *geoRegion, transactional bool, random *rand.Rand) {
	for range ticks(ctx, 2*geoTick) {
		if !w.isWanted(region.Name) {
			continue
		}
		err := w.spell(ctx, region, transactional, random)
		if refused := !w.history.ActiveActive && errors.Is(err, kerr.PolicyViolation); err != nil && !transactional && !refused && w.t.Context().Err() == nil {
			w.t.Errorf("an idempotent producer of %s in %s failed: %v", w.namespace, region.Name, err)
		}
	}
}

// spell is the life of one client. It leaves no send or transaction half done when ctx ends.
func (w *geoWorkload) spell(ctx context.Context, region *geoRegion, transactional bool, random *rand.Rand) error {
	options := append(writerOptions(), kgo.SeedBrokers(region.Seeds()...), kgo.ClientID(clientID(w.namespace)), kgo.UnknownTopicRetries(-1),
		kgo.ProducerBatchCompression([]kgo.CompressionCodec{kgo.NoCompression(), kgo.Lz4Compression()}[random.IntN(2)]))
	if transactional {
		options = append(options, kgo.TransactionalID("teller"), kgo.TransactionTimeout(10*time.Second))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	defer context.AfterFunc(w.t.Context(), client.Close)()
	template := GeoWrite{Cluster: region.Name, Producer: fmt.Sprint(w.spells.Add(1)), Transaction: NoTransaction, Fate: InDoubt}
	for range ticks(ctx, geoTick) {
		if transactional {
			err = w.transact(client, template, random)
		} else {
			_, err = w.send(client, w.draw(template, "account", random))
		}
		if err != nil {
			return err
		}
		w.mu.Lock()
		w.commits[geoWriter{region.Name, transactional}]++
		w.mu.Unlock()
	}
	return nil
}

// draw returns a few writes for each log.
func (w *geoWorkload) draw(write GeoWrite, keys string, random *rand.Rand) (writes []GeoWrite) {
	write.TimestampMs = time.Now().Truncate(geoGrain).UnixMilli()
	for _, log := range w.logs {
		for range 1 + random.IntN(maxBurst) {
			write.Log, write.Tombstone = log, log.Compacted && random.IntN(tombstoneEvery) == 0
			write.Key = fmt.Sprint(keys, "-", int(time.Since(w.began)/geoGrain)+random.IntN(geoKeyWindow))
			writes = append(writes, write)
		}
	}
	return writes
}

// send returns the first of the writes' records, which are consecutive and of which that one names their transaction.
func (w *geoWorkload) send(client *kgo.Client, writes []GeoWrite) (first int, err error) {
	w.mu.Lock()
	first = len(w.history.Writes)
	records := make([]*kgo.Record, len(writes))
	for i, write := range writes {
		if write.Offset = NoOffset; write.Transaction != NoTransaction {
			write.Transaction = first
		}
		w.history.Writes, w.settled = append(w.history.Writes, write), append(w.settled, unsettled)
		value := valueOf(Record(first + i))
		records[i] = &kgo.Record{Topic: write.Log.Topic, Partition: write.Log.Index, Key: []byte(write.Key), Value: value, Timestamp: time.UnixMilli(write.TimestampMs)}
		if write.Tombstone {
			records[i].Value, records[i].Headers = nil, []kgo.RecordHeader{{Key: recordHeader, Value: value}}
		}
	}
	w.mu.Unlock()
	results := client.ProduceSync(w.t.Context(), records...)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, result := range results {
		i := first + slices.Index(records, result.Record)
		write := &w.history.Writes[i]
		if result.Err == nil {
			write.Offset = result.Record.Offset
		}
		if write.Transaction == NoTransaction {
			if w.settled[i] = len(w.settled); result.Err == nil {
				write.Fate = Committed
			}
		}
	}
	return first, results.FirstErr()
}

const unsettled = 1 << 62

func (w *geoWorkload) transact(client *kgo.Client, template GeoWrite, random *rand.Rand) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	template.Transaction, template.Fate = 0, Aborted
	writes, commit := w.draw(template, "transfer", random), random.IntN(abortEvery) != 0
	first, err := w.send(client, writes)
	if err != nil {
		return err
	}
	err = client.EndTransaction(w.t.Context(), kgo.TransactionEndTry(commit))
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := first; commit && i < first+len(writes); i++ {
		if w.history.Writes[i].Fate, w.settled[i] = InDoubt, len(w.settled); err == nil {
			w.history.Writes[i].Fate = Committed
		}
	}
	return err
}

// mark returns the number of writes that have begun.
func (w *geoWorkload) mark() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.settled)
}

// expose excuses a deposed cluster's writes so far, other than those that were settled before a mark.
func (w *geoWorkload) expose(cluster string, mark int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range w.history.Writes {
		if write := &w.history.Writes[i]; write.Cluster == cluster && w.settled[i] >= mark {
			write.Exposed = true
		}
	}
}

// awaitWrites waits until both producers of each of the clusters have finished some more rounds.
func (w *geoWorkload) awaitWrites(rounds int, regions ...*geoRegion) {
	w.t.Helper()
	goals := map[geoWriter]int{}
	harness.Eventually(w.t, "writes to "+w.namespace, func(context.Context) (err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, region := range regions {
			for _, writer := range []geoWriter{{region.Name, false}, {region.Name, true}} {
				if goals[writer] == 0 {
					goals[writer] = w.commits[writer] + rounds
				}
				if w.commits[writer] < goals[writer] {
					err = fmt.Errorf("%+v stands still", writer)
				}
			}
		}
		return err
	})
}

// stableEnds returns the last stable offset of each partition of the topics that a cluster has.
func (w *geoWorkload) stableEnds(ctx context.Context, region *geoRegion, topics ...string) (kadm.ListedOffsets, error) {
	client := harness.Client(w.t, region.Seeds(), clientID(w.namespace), impatience()...)
	defer client.Close()
	ends, err := kadm.NewClient(client).ListCommittedOffsets(ctx, topics...)
	if err != nil {
		return nil, err
	}
	return ends, ends.Error()
}

// read returns all that is committed in the logs, or with a suffix in what was set aside of them.
func (w *geoWorkload) read(ctx context.Context, region *geoRegion, suffix string) (map[Log][]GeoEntry, error) {
	all := map[Log][]GeoEntry{}
	for _, log := range w.logs {
		topic := log.Topic + suffix
		ends, err := w.stableEnds(ctx, region, topic)
		if suffix != "" && errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		}
		if err == nil {
			all[log], err = w.readLog(ctx, region, topic, log.Index, ends[topic][log.Index].Offset)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s%s in %s: %w", log, suffix, region.Name, err)
		}
	}
	return all, nil
}

func (w *geoWorkload) consumer(region *geoRegion, topic string, index int32, from kgo.Offset, more ...kgo.Opt) *kgo.Client {
	more = append(more, kgo.FetchMaxWait(geoTick), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {index: from}}))
	return harness.Client(w.t, region.Seeds(), clientID(w.namespace), append(impatience(), more...)...)
}

// hasSince returns nil if the first record that a cluster has from an offset on was written in the origin since a mark.
func (w *geoWorkload) hasSince(ctx context.Context, region *geoRegion, log Log, offset int64, origin string, mark int) error {
	client := w.consumer(region, log.Topic, log.Index, kgo.NewOffset().At(offset), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
	defer client.Close()
	fetches := client.PollRecords(ctx, 1)
	if fetches.NumRecords() == 0 {
		return errors.Join(errors.New("it has no record there"), fetches.Err())
	}
	first := geoEntryOf(fetches.Records()[0])
	w.mu.Lock()
	defer w.mu.Unlock()
	if int(first.Record) < mark || w.history.Writes[first.Record].Cluster != origin {
		return fmt.Errorf("offset %d has record %d, which %s did not take after record %d", first.Offset, first.Record, origin, mark)
	}
	return nil
}

func (w *geoWorkload) readLog(ctx context.Context, region *geoRegion, topic string, index int32, end int64) (entries []GeoEntry, _ error) {
	client := w.consumer(region, topic, index, kgo.NewOffset().AtStart(), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	for next := int64(0); next < end; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("at offset %d of %d: %w", next, end, err)
		}
		for record := range fetches.RecordsAll() {
			if next = record.Offset + 1; !record.Attrs.IsControl() {
				entries = append(entries, geoEntryOf(record))
			}
		}
	}
	return entries, nil
}

func geoEntryOf(record *kgo.Record) GeoEntry {
	entry := GeoEntry{Delivery: Delivery{record.Offset, recordOf(record.Value)}}
	for _, header := range record.Headers {
		switch {
		case header.Key == originHeader:
			entry.Origins = append(entry.Origins, string(header.Value))
		case header.Key == recordHeader && record.Value == nil:
			entry.Record = recordOf(header.Value)
		}
	}
	return entry
}

// stop ends each log with a record that compaction keeps, so that a consumer can tell that it has read everything.
func (w *geoWorkload) stop(regions []*geoRegion) {
	w.writers.stop()
	for _, region := range regions {
		if !w.isWanted(region.Name) {
			continue
		}
		var writes []GeoWrite
		for _, log := range w.logs {
			name := "last of " + region.Name
			writes = append(writes, GeoWrite{
				Log: log, Cluster: region.Name, Producer: name, Key: name, Transaction: NoTransaction, Fate: InDoubt, TimestampMs: time.Now().UnixMilli(),
			})
		}
		_, err := w.send(harness.Client(w.t, region.Seeds(), clientID(w.namespace), writerOptions()...), writes)
		harness.Check(w.t, "the last writes", err)
	}
}

// check gives compaction the time to make the tables equal. Any other anomaly is one at once, since the status has
// said that nothing is on its way.
func (w *geoWorkload) check(regions []*geoRegion) {
	w.t.Helper()
	h := w.history
	h.Logs, h.Asides = map[string]map[Log][]GeoEntry{}, map[string]map[Log][]GeoEntry{}
	harness.Eventually(w.t, "the copies of "+w.namespace+" to be right", func(ctx context.Context) (err error) {
		for _, region := range regions {
			if h.Logs[region.Name], err = w.read(ctx, region, ""); err == nil {
				h.Asides[region.Name], err = w.read(ctx, region, ".diverged")
			}
			if err != nil {
				return err
			}
		}
		findings := CheckGeo(h)
		for kind, finding := range findings {
			if err = fmt.Errorf("%d times %s: %q", finding.Count, kind, finding.Examples); !h.ActiveActive || !slices.Contains([]Kind{Diverged, WrongValue, LostKey}, kind) {
				w.t.Fatalf("%s: %+v", w.namespace, findings)
			}
		}
		if err != nil {
			time.Sleep(geoGrain / 2)
		}
		return err
	})
	fates, aside := map[Fate]int{}, 0
	for _, write := range h.Writes {
		fates[write.Fate]++
	}
	for _, logs := range h.Asides {
		for _, entries := range logs {
			aside += len(entries)
		}
	}
	w.t.Logf("%s: records by fate: %v; %d set aside", w.namespace, fates, aside)
	if (aside > 0) == h.ActiveActive {
		w.t.Errorf("%s has %d records set aside", w.namespace, aside)
	}
}
