// Package shares delivers the records of share groups (KIP-932), and keeps track of each one until
// it is accepted, discarded or in its dead-letter topic.
//
// The owner of a partition holds a queue for each group that reads it. The queue saves itself in the
// namespace's internal topic, in the partition of its group, whichever broker owns that. Loading a
// queue begins a term there, and the saves of any earlier term are refused. No record is delivered and
// no acknowledgement confirmed before a save that shows it is on the disks of an ack quorum. So a
// deposed owner can do neither.
//
// A Service is safe for concurrent use, and a Handle is for one goroutine. The package is part of the
// Terrace server, and is not offered to other programs.
package shares

import (
	"context"
	"errors"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

// Errors that callers branch on. A broker that has lost the partition answers partition.ErrNotOwner.
var (
	// ErrNotAvailable leaves the outcome of a change unknown.
	ErrNotAvailable = errors.New("the share group's state is not available")
	// ErrStale means that a queue or a handle has a successor. Attaching again is the remedy.
	ErrStale = errors.New("the share group's state of the partition was replaced")
	// ErrNoState means that no member of the group was ever assigned the partition.
	ErrNoState = errors.New("the share group does not read this partition: join it, and subscribe to the topic")
	ErrFull    = errors.New("no room for the share group's state")

	ErrNotHeld       = errors.New("the member does not hold the record")
	ErrNeverAcquired = errors.New("the offset is past all that the group has acquired")
	ErrNoRenewals    = errors.New("the group has share.renew.acknowledge.enable=false")
)

// Verdict is what a consumer says of a record, by Kafka's number.
type Verdict int8

// The verdicts.
const (
	Gap Verdict = iota // There is no record at the offset.
	Accept
	Release
	Reject
	Renew
)

// Ack is one verdict on the offsets from First to Last, inclusive.
type Ack struct {
	First, Last int64
	Verdict     Verdict
}

// Acquired is the offsets from First to Last, inclusive, and how often each has been delivered.
type Acquired struct {
	First, Last int64
	Deliveries  int16
}

// Member is a consumer in a group. Nothing checks that it has joined, as in Kafka.
type Member struct {
	Namespace tenancy.NamespaceID
	Group, ID string
}

// Session is what a queue needs of the connection on which a member fetches.
type Session interface {
	// Changed says that Acquire may have a new answer. It must not block.
	Changed()
	// Reserve waits for the memory of a read from the bookies or the archive. Calling resize corrects
	// the amount, and with zero gives it back. Both may be called after the handle is closed.
	Reserve(ctx context.Context, bytes int) (resize func(bytes int), err error)
}

// Demand bounds what one call acquires.
type Demand struct {
	// Records is passed to finish a batch, unless Strict is set.
	Records int
	Strict  bool
	// RangeRecords is the length past which a range ends with its batch.
	RangeRecords int
	// Bytes is passed by the first batch if AtLeastOne is set. One over RoomBytes waits for memory.
	Bytes, RoomBytes int
	AtLeastOne       bool
}

// Delivery is what one call has acquired. It may be sent once its ticket has been waited for.
type Delivery struct {
	Ticket
	// Batches hold the acquired records, and may hold others. They must not be changed.
	Batches        []recordbatch.Batch
	Acquired       []Acquired
	Bytes, Records int
	// Pending says that the queue is loading or reading, and will tell the session when it has.
	Pending bool
}

// Parting is how a handle ends.
type Parting uint8

// The ways to part.
const (
	// Keep leaves the member its records, which it may still acknowledge.
	Keep Parting = iota
	// Leave releases them.
	Leave
	// Vanish is for a lost connection. It is Leave, except under order by key: the member may still
	// be at work on its records, so nobody else gets them before their locks end.
	Vanish
)

// Position is how far a group has got in a partition.
type Position struct {
	// Known says that the group has state of the partition.
	Known bool
	// Start is the first offset that is not finished. It and Lag are -1 until the group has one.
	Start, Lag int64
	// Epoch is that of the last owner to load the state.
	Epoch int32
	// Held says why dead letters are waiting, if they are.
	Held string
	// Err is why the partition's end could not be learnt.
	Err error
}
