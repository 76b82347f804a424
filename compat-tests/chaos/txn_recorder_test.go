package chaos

import (
	"bytes"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// encodeWrite puts the record's number in a header, since a tombstone has no value to hold it.
func encodeWrite(record Record, write Write) *kgo.Record {
	encoded := &kgo.Record{
		Topic: write.Log.Topic, Partition: write.Log.Index, Key: []byte(write.Key),
		Headers: []kgo.RecordHeader{{Key: "record", Value: []byte(strconv.Itoa(int(record)))}},
	}
	if !write.Tombstone {
		encoded.Value = valueOf(record)
	}
	return encoded
}

func decodeWrite(got *kgo.Record, writes []Write) Record {
	if len(got.Headers) != 1 {
		return Garbled
	}
	i, err := strconv.Atoi(string(got.Headers[0].Value))
	if err != nil || i < 0 || i >= len(writes) {
		return Garbled
	}
	sent := encodeWrite(Record(i), writes[i])
	if !bytes.Equal(got.Key, sent.Key) || !bytes.Equal(got.Value, sent.Value) || (got.Value == nil) != writes[i].Tombstone {
		return Garbled
	}
	return Record(i)
}

// txnRecorder writes down the history of transactions and compacted topics.
type txnRecorder struct {
	clock func() time.Duration

	txnMu sync.Mutex
	txns  TxnHistory
	// lastCommit has when each producer's latest committed transaction began.
	lastCommit map[string]time.Duration
	// The ends of what has been acknowledged, and of what the live consumer has got.
	written, followed map[Log]int64
	keyedWrites       map[Log]int
	// ended counts each producer's transactions that went as it meant them to, and broken the errors of the others.
	ended  map[string]map[ending]int
	broken map[string]int
}

func newTxnRecorder(clock func() time.Duration) *txnRecorder {
	return &txnRecorder{
		clock: clock, lastCommit: map[string]time.Duration{}, written: map[Log]int64{}, followed: map[Log]int64{},
		keyedWrites: map[Log]int{}, ended: map[string]map[ending]int{}, broken: map[string]int{},
	}
}

func (r *txnRecorder) beginTransaction(producer string, follows int) int {
	r.txnMu.Lock()
	defer r.txnMu.Unlock()
	r.txns.Transactions = append(r.txns.Transactions, Transaction{Span: Span{Began: r.clock()}, Producer: producer, Follows: follows})
	return len(r.txns.Transactions) - 1
}

func (r *txnRecorder) endTransaction(index int, fate Fate) {
	r.txnMu.Lock()
	defer r.txnMu.Unlock()
	txn := &r.txns.Transactions[index]
	if txn.Ended, txn.Fate = r.clock(), fate; fate == Committed {
		r.lastCommit[txn.Producer] = txn.Began
	}
}

func (r *txnRecorder) beginWrite(write Write) Record {
	r.txnMu.Lock()
	defer r.txnMu.Unlock()
	write.Offset = NoOffset
	r.txns.Writes = append(r.txns.Writes, write)
	return Record(len(r.txns.Writes) - 1)
}

func (r *txnRecorder) acknowledgeWrite(record Record, offset int64) {
	r.txnMu.Lock()
	defer r.txnMu.Unlock()
	write := &r.txns.Writes[record]
	write.Offset, r.written[write.Log] = offset, max(r.written[write.Log], offset+1)
}

// extend adds a record to a read that is not yet in the history.
func (r *txnRecorder) extend(read *CommittedRead, record *kgo.Record) {
	r.txnMu.Lock()
	defer r.txnMu.Unlock()
	read.Deliveries = append(read.Deliveries, Delivery{record.Offset, decodeWrite(record, r.txns.Writes)})
	if read.Consumer == tailConsumer {
		r.followed[read.Log] = record.Offset + 1
	}
}

func (r *txnRecorder) endRead(read *CommittedRead) {
	r.txnMu.Lock()
	defer r.txnMu.Unlock()
	r.txns.Reads = append(r.txns.Reads, *read)
}

func (r *txnRecorder) ends(log Log) (written, followed int64) {
	r.txnMu.Lock()
	defer r.txnMu.Unlock()
	return r.written[log], r.followed[log]
}

// idleSince returns the producers that have committed no transaction that began after a time.
func (r *txnRecorder) idleSince(since time.Duration) (producers []string) {
	r.txnMu.Lock()
	defer r.txnMu.Unlock()
	for producer := range r.ended {
		if r.lastCommit[producer] <= since {
			producers = append(producers, producer)
		}
	}
	return producers
}
