// Package txn coordinates Kafka's transactions.
//
// Each namespace has an internal topic. A transactional ID belongs to one of its partitions, and is
// served by the broker that owns that partition, once it has replayed it. No answer rests on a
// change that is not on the disks of an ack quorum. Once an outcome is there it stands: this
// coordinator or a later one writes its markers, however long that takes.
//
// A commit under KIP-890 waits for three writes in turn: the partitions, the records and the
// outcome. Its markers are written beside the next transaction's partitions, and the record that
// they have landed is left out if another follows soon.
//
// A Service is safe for concurrent use. It runs goroutines only while it replays or writes.
package txn

import (
	"errors"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// Errors that callers branch on. Most are one of Kafka's.
var (
	// ErrNotCoordinator and ErrNotAvailable leave the outcome of a request unknown.
	ErrNotCoordinator = errors.New("this broker does not coordinate the transactional ID")
	ErrNotAvailable   = errors.New("the transaction coordinator is not available")
	ErrLoading        = errors.New("the transaction coordinator is loading")
	ErrConcurrent     = errors.New("the previous transaction's markers are still being written")

	ErrInvalidID        = errors.New("invalid transactional ID")
	ErrInvalidTimeout   = errors.New("invalid transaction timeout")
	ErrNotFound         = errors.New("the transactional ID does not exist")
	ErrWrongProducer    = errors.New("the producer ID is not that of the transactional ID")
	ErrFenced           = errors.New("a later producer has the transactional ID, or the transaction timed out")
	ErrInvalidState     = errors.New("the transaction is not open, or has ended the other way")
	ErrNotInTransaction = errors.New("the partition or group was not added to an open transaction")
	ErrFull             = errors.New("no room for the transaction")
)

// Producer is one holder of a transactional ID.
type Producer struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

// NoProducer is how Kafka writes that there is none.
var NoProducer = Producer{ID: -1, Epoch: -1}

// Participant is something that a transaction writes to, and that needs its marker.
type Participant struct {
	// Partition is a topic's, or else the one that holds the group's offsets.
	Partition cluster.PartitionID
	Group     string
}

// Enlistment puts participants in a producer's transaction, which it begins if need be.
type Enlistment struct {
	TransactionalID string
	Producer        Producer
	Participants    []Participant
	// VerifyOnly asks whether they are in it already, and changes nothing.
	VerifyOnly bool
}

// State is a transactional ID's state, by Kafka's name.
type State string

// The states.
const (
	Empty          State = "Empty"
	Ongoing        State = "Ongoing"
	PrepareCommit  State = "PrepareCommit" // The outcome is durable, and its markers are being written.
	PrepareAbort   State = "PrepareAbort"
	CompleteCommit State = "CompleteCommit"
	CompleteAbort  State = "CompleteAbort"
)

// Description is a transactional ID as an operator sees it.
type Description struct {
	TransactionalID string
	Producer        Producer
	State           State
	Timeout         time.Duration
	// StartMs is when the last transaction began, or -1.
	StartMs int64
	// Participants are sorted and shared: do not change them.
	Participants []Participant
}
