// Package chaos runs real clients against real nodes while faults are injected, and checks what the clients saw.
//
// The checker is here, and is a pure function of a History. The clients, the faults and the runs are in the test files,
// and need Linux.
package chaos

import (
	"fmt"
	"time"
)

// Partition names a partition of the one topic that each namespace has.
type Partition struct {
	Namespace string
	Index     int32
}

func (p Partition) String() string { return fmt.Sprintf("%s[%d]", p.Namespace, p.Index) }

// Record identifies what was sent. It is the index of its Send in the History.
type Record int32

// Garbled stands for a value that is not, byte for byte, any record's.
const Garbled Record = -1

// Outcome is what a client knows of a request.
type Outcome uint8

// A request is Unknown until an answer settles it.
const (
	Unknown Outcome = iota
	Acknowledged
	Failed
)

// Span is when a request began and was answered, on one monotonic clock.
type Span struct{ Began, Ended time.Duration }

// Send is one record, given once to one producer.
type Send struct {
	Span
	Partition Partition
	Producer  string
	Outcome   Outcome
	Offset    int64 // If Acknowledged.
}

// Delivery is a record as a consumer got it.
type Delivery struct {
	Offset int64
	Record Record
}

// Read is what one consumer got from a partition, in order, between one seek or assignment and the next.
type Read struct {
	Consumer   string // The members of a group share a name.
	Partition  Partition
	From       int64
	Deliveries []Delivery
}

// Commit is one attempt, never retried, of the namespace's group to commit an offset. The members make no attempt
// below an offset that is known to be committed.
type Commit struct {
	Span
	Partition  Partition
	Generation int32
	Offset     int64
	Outcome    Outcome
}

// Lookup is the group's committed offset as a coordinator gave it, or NoOffset.
type Lookup struct {
	Span
	Partition Partition
	Offset    int64
}

// NoOffset means that nothing is committed.
const NoOffset = -1

// History is all that the clients did and saw. Nothing is compacted, expired or transactional in it, so every offset
// below a partition's end holds a record.
type History struct {
	// Sends are in the order in which they began.
	Sends []Send
	Reads []Read
	// Subscribers are the consumers that were given the time to read everything.
	Subscribers []string
	// Final has each partition, read from its start to its end once the faults and the producers had stopped.
	Final   []Read
	Commits []Commit
	Lookups []Lookup
}
