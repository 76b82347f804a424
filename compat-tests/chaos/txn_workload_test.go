package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	paymentsTopic = "payments"
	accountsTopic = "accounts"

	compactionLag      = 3 * time.Second
	tombstoneRetention = 15 * time.Second
	txnReplayTick      = time.Second
)

// logsOf returns what each transaction of a namespace writes to.
func logsOf(namespace string) []Log {
	return []Log{
		{Partition{namespace, 0}, paymentsTopic, false},
		{Partition{namespace, 1}, paymentsTopic, false},
		{Partition{namespace, 0}, accountsTopic, true},
	}
}

// txnWorkload is the clients of transactions and of compacted topics. It shares a workload's clock and complaints.
type txnWorkload struct {
	*workload
	*txnRecorder
	logs             []Log
	plain            map[string]*kgo.Client // Each namespace's idempotent producer.
	writers, readers *crew
}

func milliseconds(d time.Duration) *string { return new(strconv.FormatInt(d.Milliseconds(), 10)) }

// startTxnWorkload creates the topics, and returns once each producer has committed and that has been read.
func startTxnWorkload(clients *workload, seed *rand.Rand, namespaces ...string) *txnWorkload {
	t := clients.t
	t.Helper()
	w := &txnWorkload{
		workload: clients, txnRecorder: newTxnRecorder(clients.now), plain: map[string]*kgo.Client{}, writers: newCrew(t), readers: newCrew(t),
	}
	random := func() *rand.Rand { return rand.New(rand.NewPCG(seed.Uint64(), 0)) }
	var producers []*txnProducer
	for _, namespace := range namespaces {
		admin := harness.Client(t, w.seeds, clientID(namespace))
		harness.CreateTopic(t, admin, paymentsTopic, 2, nil)
		harness.CreateTopic(t, admin, accountsTopic, 1, map[string]*string{
			"cleanup.policy": new("compact"), "max.compaction.lag.ms": milliseconds(compactionLag), "delete.retention.ms": milliseconds(tombstoneRetention),
		})
		admin.Close()
		w.logs = append(w.logs, logsOf(namespace)...)
		w.plain[namespace] = harness.Client(t, w.seeds, clientID(namespace), writerOptions()...)
		for _, protocol := range []string{"classic", "KIP-890"} {
			name := namespace + " " + protocol
			w.ended[name] = map[ending]int{}
			producers = append(producers, &txnProducer{txnWorkload: w, name: name, namespace: namespace, classic: protocol == "classic", random: random()})
		}
	}
	for _, producer := range producers {
		w.writers.start(producer.run)
	}
	for _, log := range w.logs {
		w.readers.start(func(ctx context.Context) { w.follow(ctx, log) })
		if log.Compacted {
			keys := random()
			w.writers.start(func(ctx context.Context) { w.produceKeys(ctx, log, keys) })
		}
	}
	w.readers.start(w.replayCommitted)
	t.Cleanup(func() {
		w.writers.stop()
		w.readers.stop()
	})
	w.awaitTransactions()
	return w
}

// readCommitted reads from an offset until it has got a record at to-1 or beyond, and reports whether it did.
func (w *txnWorkload) readCommitted(ctx context.Context, consumer string, log Log, from, to int64, more ...kgo.Opt) (*CommittedRead, bool) {
	read := &CommittedRead{Consumer: consumer, Log: log, From: from}
	more = append(more, kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{log.Topic: {log.Index: kgo.NewOffset().At(from)}}))
	return read, w.readRange(ctx, consumer+" of "+log.Topic, log.Partition, from, to, func(record *kgo.Record) { w.extend(read, record) }, more...)
}

func (w *txnWorkload) follow(ctx context.Context, log Log) {
	const noEnd = 1 << 62
	read, _ := w.readCommitted(ctx, tailConsumer, log, 0, noEnd)
	w.endRead(read)
}

// replayCommitted reads short stretches of the past, which often begin inside a transaction or a gap.
func (w *txnWorkload) replayCommitted(ctx context.Context) {
	for range ticks(ctx, txnReplayTick) {
		log := w.logs[rand.IntN(len(w.logs))]
		if _, end := w.ends(log); end > 0 {
			from := rand.Int64N(end)
			reading, cancel := context.WithTimeout(ctx, replayTimeout)
			read, _ := w.readCommitted(reading, replayConsumer, log, from, min(end, from+replayRecords), kgo.FetchMaxPartitionBytes(replayBytes))
			cancel()
			w.endRead(read)
		}
	}
}

// awaitNone fails the test, but lets it go on to the checker, unless the list of those that lag becomes empty.
func (w *workload) awaitNone(awaiting string, lagging func(context.Context) []string) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), stallLimit)
	defer cancel()
	var names []string
	for range ticks(ctx, 100*time.Millisecond) {
		if names = lagging(ctx); len(names) == 0 {
			return
		}
	}
	w.t.Errorf("at %v: %q have waited %v for %s", w.now().Round(time.Millisecond), names, stallLimit, awaiting)
}

// awaitTransactions waits until each producer has committed a new transaction, and the live consumers have passed it.
func (w *txnWorkload) awaitTransactions() {
	w.t.Helper()
	since := w.now()
	w.awaitNone("a commit", func(context.Context) []string { return w.idleSince(since) })
	w.awaitFollowers(w.writtenEnds())
}

func (w *txnWorkload) writtenEnds() map[Log]int64 {
	ends := map[Log]int64{}
	for _, log := range w.logs {
		ends[log], _ = w.ends(log)
	}
	return ends
}

func (w *txnWorkload) awaitFollowers(ends map[Log]int64) {
	w.t.Helper()
	w.awaitNone("the read_committed consumer", func(context.Context) (lagging []string) {
		for log, end := range ends {
			if _, followed := w.ends(log); followed < end {
				lagging = append(lagging, fmt.Sprintf("%s at %d of %d", log, followed, end))
			}
		}
		return lagging
	})
}

// stopWriting ends each log with a record outside any transaction, by which a reader knows that it has got everything.
func (w *txnWorkload) stopWriting() map[Log]int64 {
	w.t.Helper()
	w.writers.stop()
	ctx, cancel := context.WithTimeout(w.t.Context(), stallLimit)
	defer cancel()
	ends := map[Log]int64{}
	for _, log := range w.logs {
		if err := w.write(ctx, w.plain[log.Namespace], Write{Log: log, Transaction: NoTransaction, Key: "end"}); err != nil {
			w.t.Errorf("ending %s: %v", log, err)
		}
		ends[log], _ = w.ends(log)
	}
	return ends
}

// stableOffsets gives the transactions that are still open the time to expire.
func (w *txnWorkload) stableOffsets(ends map[Log]int64) map[Log]int64 {
	w.t.Helper()
	stable := map[Log]int64{}
	w.awaitNone("the last stable offset", func(ctx context.Context) (lagging []string) {
		for log, end := range ends {
			listed, _ := kadm.NewClient(w.plain[log.Namespace]).ListCommittedOffsets(ctx, log.Topic) // What fails is not listed.
			if at, found := listed.Lookup(log.Topic, log.Index); found && at.Err == nil {
				stable[log] = at.Offset
			}
			if stable[log] < end {
				lagging = append(lagging, log.String())
			}
		}
		return lagging
	})
	return stable
}

// readFinally starts a compacted log again if the read took so long that it might rightly have missed a tombstone.
func (w *txnWorkload) readFinally(log Log, end int64) CommittedRead {
	w.t.Helper()
	const attempts = 3
	limit := finalReadLimit
	if log.Compacted || w.t.Failed() {
		limit = tombstoneRetention
	}
	for attempt := 1; ; attempt++ {
		ctx, cancel := context.WithTimeout(w.t.Context(), limit)
		read, whole := w.readCommitted(ctx, finalConsumer, log, 0, end)
		cancel()
		if !whole && log.Compacted && attempt < attempts {
			w.endRead(read)
			continue
		}
		if !whole {
			w.t.Errorf("%s could not be read up to offset %d within %v", log, end, limit)
		}
		return *read
	}
}

// finishTransactions stops the clients, reads everything once more, and fails the test on any anomaly.
func (w *txnWorkload) finishTransactions() {
	w.t.Helper()
	ends := w.stopWriting()
	stable := w.stableOffsets(ends)
	w.awaitFollowers(ends)
	w.readers.stop()
	var final []CommittedRead
	for _, log := range w.logs {
		final = append(final, w.readFinally(log, ends[log]))
	}

	w.txnMu.Lock()
	defer w.txnMu.Unlock()
	w.txns.Final, w.txns.Stable = final, stable
	findings, removed := CheckTransactions(w.txns)
	for _, kind := range slices.Sorted(maps.Keys(findings)) {
		w.t.Errorf("%s, %d times:\n%s", kind, findings[kind].Count, strings.Join(findings[kind].Examples, "\n"))
	}
	for producer, ended := range w.ended {
		for _, how := range []ending{byCommit, byAbort, byFence, byTimeout} {
			if ended[how] == 0 {
				w.t.Errorf("no transaction of %s was %s", producer, how)
			}
		}
	}
	if removed.Values == 0 || removed.Tombstones == 0 {
		w.t.Errorf("compaction removed too little: %+v", removed)
	}
	fates, delivered := map[Fate]int{}, map[string]int{}
	for _, txn := range w.txns.Transactions {
		fates[txn.Fate]++
	}
	for _, read := range slices.Concat(w.txns.Reads, final) {
		delivered[read.Consumer] += len(read.Deliveries)
	}
	w.t.Logf("transactions: %v\nas planned: %v\notherwise because: %v\n%d writes; delivered: %v; compacted away: %+v\nkinds of anomaly: %d",
		fates, w.ended, w.broken, len(w.txns.Writes), delivered, removed, len(findings))
}

// requireArchived makes sure that the final read of each topic needs the bucket. Its end is always on the bookies.
func (r *run) requireArchived() {
	for _, topic := range []string{paymentsTopic, accountsTopic} {
		cold := false
		for _, partition := range slices.Concat(r.describe(fastNamespace, topic), r.describe(slowNamespace, topic)) {
			for _, segment := range partition.Segments {
				cold = cold || segment.Tier == "cold"
			}
		}
		if !cold {
			r.t.Errorf("no segment of %s is only in the bucket", topic)
		}
	}
}
