package chaos

import "fmt"

// Log is a partition that transactions write to.
type Log struct {
	Partition
	Topic     string
	Compacted bool
}

func (l Log) String() string { return fmt.Sprintf("%s/%s[%d]", l.Namespace, l.Topic, l.Index) }

// Fate is what a producer knows of its transaction.
type Fate uint8

// A transaction is Aborted if its producer never asked to commit it, or did so only when it had been fenced. It is
// InDoubt if the request to commit got no answer, or an error.
const (
	Aborted Fate = iota
	InDoubt
	Committed
)

func (f Fate) String() string { return [...]string{"aborted", "unknown", "committed"}[f] }

// Transaction is asked to commit only if all its writes were acknowledged, some of them by a log that is not compacted.
type Transaction struct {
	Span
	Producer string
	Fate     Fate
	// A transaction commits its own index as the offset of its producer's group. Follows is the stable offset that the
	// group had when it began, or NoTransaction.
	Follows int
}

// NoTransaction marks a write by an idempotent producer.
const NoTransaction = -1

// Write is one record, given once to one producer.
type Write struct {
	Log         Log
	Transaction int // An index, or NoTransaction.
	Key         string
	Tombstone   bool
	Offset      int64 // NoOffset unless it was acknowledged.
}

// CommittedRead is what a read_committed consumer got from a log, in order, after one seek.
type CommittedRead struct {
	Consumer   string
	Log        Log
	From       int64
	Deliveries []Delivery
}

// TxnHistory is all that the clients of transactions and of compacted topics did and saw. A Record in it is the index
// of a Write.
type TxnHistory struct {
	Transactions []Transaction
	Writes       []Write
	Reads        []CommittedRead
	// Final has each log, read from its start to its end once the producers had stopped. The read of a compacted log
	// took less time than a tombstone is kept.
	Final []CommittedRead
	// Stable has the last stable offset of each log, well after every transaction should have timed out.
	Stable map[Log]int64
}
