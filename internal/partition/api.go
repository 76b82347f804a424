// Package partition keeps Kafka partitions as chains of segments. It gives out offsets,
// deduplicates producers, serves reads from whichever tier holds them, and decides when a
// segment is sealed, compacted, offloaded and deleted. It is also both ends of replication between
// clusters, apart from the stream between them.
//
// A batch whose append succeeds is on the disks of an ack quorum, and only such batches are
// ever read. Everything exported is safe for concurrent use.
package partition

import (
	"errors"

	"github.com/terrace/terrace/offload"
)

// Errors that callers branch on.
var (
	// ErrNotOwner means that this broker does not, or may not, own the partition.
	// The outcome of an append is unknown.
	ErrNotOwner = errors.New("this broker does not own the partition")
	// ErrLoading is what calls that never wait answer until the partition is loaded.
	ErrLoading = errors.New("partition is loading")
	// ErrUnavailable refuses an append for the moment. Nothing was written.
	ErrUnavailable = errors.New("partition cannot take writes at the moment")
	// ErrNotInTail means that ReadTail cannot answer, and Read can.
	ErrNotInTail = errors.New("offset is not in the tail cache")
	// ErrOffsetOutOfRange means that the offset is before the start or after the end.
	ErrOffsetOutOfRange = errors.New("offset is out of range")
	// ErrOutOfOrderSequence refuses a batch that does not follow its producer's last one.
	ErrOutOfOrderSequence = errors.New("sequence number is out of order")
	// ErrSendAgain asks an unknown producer to retry, oldest batch first. Nothing was written.
	ErrSendAgain = errors.New("send the oldest unacknowledged batch again")
	// ErrStaleProducerEpoch refuses a batch from a producer that a newer epoch has replaced.
	ErrStaleProducerEpoch = errors.New("producer epoch is stale")
	// ErrNoStore means that the namespace has nowhere to offload to.
	ErrNoStore = errors.New("the namespace has no offload.store")
)

// Offsets bound what can be read. Start <= LastStable <= End.
type Offsets struct {
	Start int64
	// LastStable is the first offset that a read_committed consumer may not see.
	LastStable int64
	// End is the high watermark: the offset after the last durable record.
	End int64
}

// Appended says where a batch is. For a retry, that is where its first copy is.
type Appended struct {
	BaseOffset int64
	// MaxTimeMs is the batch's greatest timestamp, which on a LogAppendTime topic is the append time.
	MaxTimeMs   int64
	StartOffset int64
}

// AppendObserver learns the outcome of an append. It is called with no partition lock held,
// and must not block.
type AppendObserver interface {
	Appended(result Appended, err error)
}

// Watcher learns that a partition's offsets have moved, or that it has loaded or stopped.
// It is called with no partition lock held, and must not block. It must be comparable.
type Watcher interface {
	Changed()
}

// Limit bounds a read.
type Limit struct {
	Bytes int
	// AtLeastOne lets the first batch pass Bytes.
	AtLeastOne bool
	// Committed stops the read at the last stable offset.
	Committed bool
	// Aborted, if set, has the aborted transactions that overlap the batches appended to it.
	Aborted *[]AbortedTxn
	// origins, if set, has the origin of each batch appended to it.
	origins *[]offload.Origin
}

// Found is a record that a look-up found.
type Found struct {
	Offset int64
	TimeMs int64
	Epoch  int32
}

// NotFound is the answer when no record matches.
var NotFound = Found{Offset: -1, TimeMs: -1, Epoch: -1}

// Tiers says where the tiers meet.
type Tiers struct {
	// HotStart is the first offset from which bookies hold everything.
	HotStart int64
	// ArchivedEnd is the offset after the last archived segment, or -1 if there is none.
	ArchivedEnd int64
}

// Tier says what holds a segment.
type Tier string

// The tiers, as the API names them.
const (
	TierOpen Tier = "open" // A ledger that is still written to.
	TierHot  Tier = "hot"  // A sealed ledger.
	TierBoth Tier = "both" // An object, and a ledger that awaits the deletion lag.
	TierCold Tier = "cold" // An object alone.
	TierKept Tier = "kept" // An object that retention has dropped, and offload.keep holds.
)

// Description is a partition as its owner sees it.
type Description struct {
	Index       int32                `json:"partition"`
	Broker      int32                `json:"broker"`
	Epoch       int32                `json:"epoch"`
	StartOffset int64                `json:"start_offset"`
	EndOffset   int64                `json:"end_offset"`
	Segments    []SegmentDescription `json:"segments"`
	// Kept are the objects that offload.keep holds below StartOffset. Readers of the bucket begin
	// at ArchiveStart.
	Kept         []SegmentDescription `json:"kept,omitempty"`
	ArchiveStart int64                `json:"archive_start_offset"`
}

// LedgerText is a ledger's ID that goes into JSON as a string, since JavaScript would round the number.
type LedgerText uint64

// SegmentDescription is the offsets in [BaseOffset, EndOffset) and where they are.
type SegmentDescription struct {
	BaseOffset int64      `json:"base_offset"`
	EndOffset  int64      `json:"end_offset"`
	Bytes      int64      `json:"bytes"`
	MaxTimeMs  int64      `json:"max_time_ms" doc:"-1 if no record has a time"`
	SealedMs   int64      `json:"sealed_ms,omitempty"`
	Tier       Tier       `json:"tier"`
	Ledger     LedgerText `json:"ledger,omitempty,string" doc:"In decimal. Only the operator is shown it"`
	Store      string     `json:"store,omitempty"`
	Object     string     `json:"object,omitempty"`
	DroppedMs  int64      `json:"dropped_ms,omitempty"`
}

// Offloaded is the work that a requested offload did.
type Offloaded struct {
	Segments   int   `json:"segments"`
	Bytes      int64 `json:"bytes"`
	FreedBytes int64 `json:"freed_bytes"`
}
