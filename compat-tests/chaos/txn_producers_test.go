package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	txnTick    = 500 * time.Millisecond
	txnTimeout = 4 * time.Second
	// txnPatience is how long a producer stays with a transaction before it starts again as a new client.
	txnPatience = 3 * txnTimeout
	maxTxnBurst = 3

	keyedTick = 250 * time.Millisecond
	// Most writes go to a window of keys that moves on, so that later writes do not cover up a key's loss. One in
	// revisitEvery goes to any key, whose value may be archived by then.
	keyWindow      = 8
	writesPerKey   = 4
	revisitEvery   = 10
	tombstoneEvery = 4
)

// ending is what a producer means to do with a transaction.
type ending string

const (
	byCommit  ending = "committed"
	byAbort   ending = "aborted"
	byFence   ending = "fenced"
	byTimeout ending = "left to time out"
)

// endings are dealt like a pack of cards, so that a short run has each.
var endings = slices.Concat(
	slices.Repeat([]ending{byCommit}, 39), slices.Repeat([]ending{byAbort}, 16), slices.Repeat([]ending{byFence}, 4), []ending{byTimeout},
)

// txnRefusals are what a producer may be told when it is fenced, or its transaction has timed out.
var txnRefusals = []*kerr.Error{
	kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.TransactionAbortable,
	kerr.ConcurrentTransactions, kerr.OperationNotAttempted,
}

// txnProducer makes one transaction at a time, and takes a new client after any error.
type txnProducer struct {
	*txnWorkload
	name, namespace string
	classic         bool // It speaks the protocol from before KIP-890.
	random          *rand.Rand

	client *kgo.Client
	// generation is a part of the transactional ID. Nothing but its timeout ends the transaction of an earlier one.
	generation int
	// unansweredEnd is set once an EndTxn may be waiting in an abandoned connection.
	unansweredEnd, addedPartitions atomic.Bool
}

// OnBrokerE2E is a hook of the client.
func (tp *txnProducer) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, exchange kgo.BrokerE2E) {
	if key == kmsg.AddPartitionsToTxn.Int16() {
		tp.addedPartitions.Store(true)
	} else if key == kmsg.EndTxn.Int16() && exchange.Err() != nil {
		tp.unansweredEnd.Store(true)
	}
}

func (tp *txnProducer) run(ctx context.Context) {
	defer tp.disconnect()
	var pack []int
	for range ticks(ctx, txnTick) {
		if len(pack) == 0 {
			pack = tp.random.Perm(len(endings))
		}
		how := endings[pack[0]]
		attempt, cancel := context.WithTimeout(ctx, txnPatience)
		err := tp.transact(attempt, how)
		cancel()
		if err == nil {
			pack = pack[1:]
		}
		tp.count(how, err)
		// In the older protocol a late EndTxn ends the next transaction of its epoch, in Kafka too.
		if tp.unansweredEnd.Swap(false) && tp.classic || err != nil {
			tp.disconnect()
		}
	}
}

func (tp *txnProducer) count(how ending, err error) {
	code, answered := errors.AsType[*kerr.Error](err)
	if answered && !code.Retriable && !slices.Contains(txnRefusals, code) {
		tp.complain("%s got %v", tp.name, err)
	}
	tp.txnMu.Lock()
	defer tp.txnMu.Unlock()
	switch {
	case err == nil:
		tp.ended[tp.name][how]++
	case answered:
		tp.broken[code.Message]++
	default:
		tp.broken[fmt.Sprintf("%.40s", err)]++
	}
}

func (tp *txnProducer) transactionalID() string {
	return fmt.Sprintf("classic-%t-%d", tp.classic, tp.generation)
}

// versions keep the requests about offsets to those that name their topics.
func (tp *txnProducer) versions() *kversion.Versions {
	if tp.classic {
		return kversion.V3_7_0()
	}
	return kversion.V4_0_0()
}

// connect fences the producer's earlier clients.
func (tp *txnProducer) connect(ctx context.Context) (err error) {
	options := append(writerOptions(), kgo.SeedBrokers(tp.seeds...), kgo.ClientID(clientID(tp.namespace)), kgo.WithHooks(tp),
		kgo.TransactionalID(tp.transactionalID()), kgo.TransactionTimeout(txnTimeout), kgo.MaxVersions(tp.versions()))
	if tp.client, err = kgo.NewClient(options...); err == nil {
		_, _, err = tp.client.ProducerID(ctx)
	}
	return err
}

func (tp *txnProducer) disconnect() {
	if tp.client != nil {
		tp.client.Close()
		tp.client = nil
	}
}

func (tp *txnProducer) transact(ctx context.Context, how ending) error {
	if tp.client == nil {
		if err := tp.connect(ctx); err != nil {
			return err
		}
	}
	client := tp.client
	follows, err := tp.stableOffset(ctx)
	if err != nil {
		return err
	}
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	txn, fate := tp.beginTransaction(tp.name, int(follows)), Aborted
	defer func() { tp.endTransaction(txn, fate) }()
	// With two rounds, a transaction can have another's records, or the end of a ledger, inside it.
	for range 1 + tp.random.IntN(2) {
		if err := tp.writeEverywhere(ctx, client, txn); err != nil {
			return err
		}
	}
	if err := tp.sendOffset(ctx, txn); err != nil {
		return err
	}
	if tp.addedPartitions.Load() != tp.classic {
		tp.complain("%s speaks the other protocol", tp.name)
	}
	switch how {
	case byCommit:
		fate = InDoubt
		err := client.EndTransaction(ctx, kgo.TryCommit)
		if err == nil {
			fate = Committed
		}
		return err
	case byAbort:
		return client.EndTransaction(ctx, kgo.TryAbort)
	case byFence:
		return tp.fence(ctx, txn)
	default:
		tp.disconnect()
		tp.generation++
		return nil
	}
}

// fence starts a successor, and then has the former client write or commit as if it had not noticed.
func (tp *txnProducer) fence(ctx context.Context, txn int) error {
	zombie := tp.client
	defer zombie.Close()
	if err := tp.connect(ctx); err != nil {
		return err
	}
	if tp.random.IntN(2) == 0 {
		_ = tp.writeEverywhere(ctx, zombie, txn) // Refused or not, these must never be read, or hold a reader up.
	} else if zombie.EndTransaction(ctx, kgo.TryCommit) == nil {
		tp.complain("%s committed transaction %d after it was fenced", tp.name, txn)
	}
	return nil
}

func (tp *txnProducer) writeEverywhere(ctx context.Context, client *kgo.Client, txn int) error {
	var writes []Write
	for _, log := range logsOf(tp.namespace) {
		if log.Compacted {
			writes = append(writes, tp.keyedWrite(log, txn, tp.random))
		} else {
			writes = append(writes, slices.Repeat([]Write{{Log: log, Transaction: txn}}, 1+tp.random.IntN(maxTxnBurst))...)
		}
	}
	return tp.write(ctx, client, writes...)
}

func writerOptions() []kgo.Opt {
	return append(impatience(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProduceRequestTimeout(brokerTimeout),
		kgo.StopProducerOnDataLossDetected(),
	)
}

func (w *txnWorkload) keyedWrite(log Log, txn int, random *rand.Rand) Write {
	w.txnMu.Lock()
	defer w.txnMu.Unlock()
	w.keyedWrites[log]++
	oldest := w.keyedWrites[log] / writesPerKey
	key := oldest + random.IntN(keyWindow)
	if random.IntN(revisitEvery) == 0 {
		key = random.IntN(oldest + 1)
	}
	return Write{Log: log, Transaction: txn, Key: fmt.Sprint("account-", key), Tombstone: random.IntN(tombstoneEvery) == 0}
}

// write returns nil once all are acknowledged.
func (w *txnWorkload) write(ctx context.Context, client *kgo.Client, writes ...Write) error {
	results := make(chan error, len(writes))
	for _, write := range writes {
		record := w.beginWrite(write)
		client.Produce(w.t.Context(), encodeWrite(record, write), func(sent *kgo.Record, err error) {
			if err == nil {
				w.acknowledgeWrite(record, sent.Offset)
			}
			results <- err
		})
	}
	for range writes {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-results:
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// produceKeys writes to a compacted log outside transactions. It retries for ever, so none of its writes may fail.
func (w *txnWorkload) produceKeys(ctx context.Context, log Log, random *rand.Rand) {
	for range ticks(ctx, keyedTick) {
		if err := w.write(ctx, w.plain[log.Namespace], w.keyedWrite(log, NoTransaction, random)); err != nil && ctx.Err() == nil {
			w.complain("a write to %s failed: %v", log, err)
		}
	}
}
