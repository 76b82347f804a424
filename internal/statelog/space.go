package statelog

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

const (
	// A log may be logSlack times what its coordinator keeps: records take more room in it than in
	// memory, and it is compacted only now and then.
	logSlack = 4
	// maxSlowdown is the longest that an append is held back. It leaves a request time for a few.
	maxSlowdown = time.Second
)

// Storage is how a namespace's storage quotas bear on its coordinators, whose writes may use the
// bookies' reserve. It must not block.
type Storage interface {
	// Charge counts bytes that a coordinator writes. It returns by how much each partition of a log
	// may grow once the namespace is out of room and, if it is, the quota that it has met.
	Charge(namespace tenancy.NamespaceID, bytes int) (spareBytes int64, full error)
}

// An Auditor is a Storage that wants to hear of the requests that were refused for want of room.
type Auditor interface {
	Refused(namespace tenancy.NamespaceID, cause error)
}

// Quotas holds a coordinator's Storage, which is made after it. The zero value limits nothing.
type Quotas struct{ storage atomic.Pointer[Storage] }

// Set applies storage quotas from here on.
func (q *Quotas) Set(storage Storage) { q.storage.Store(&storage) }

// Charge implements Storage.
func (q *Quotas) Charge(namespace tenancy.NamespaceID, bytes int) (spareBytes int64, full error) {
	if storage := q.storage.Load(); storage != nil {
		return (*storage).Charge(namespace, bytes)
	}
	return tenancy.Unlimited, nil
}

// Refuse puts a refusal for want of room in the audit log, and returns it.
func (q *Quotas) Refuse(namespace tenancy.NamespaceID, cause error) error {
	if storage := q.storage.Load(); storage != nil {
		if auditor, ok := (*storage).(Auditor); ok {
			auditor.Refused(namespace, cause)
		}
	}
	return cause
}

// Space lets one partition's coordinator go on working for a namespace that is out of room, within
// a fixed amount of disk: its state may grow only so far, and its log outrun compaction only so far.
// A coordinator asks Room before it takes a request that writes, and writes through Append.
type Space struct {
	// As last measured: the sealed part of the log, and by how much its open ledger has outgrown a
	// roll that is waiting, as all do while the metadata store is away.
	compactedBytes, dirtyBytes, overrunBytes atomic.Int64
	measuring                                atomic.Bool

	// The coordinator's lock guards how things stood when the room ran out.
	full                      bool
	keptBefore, writtenBefore int64
}

// Room is what a coordinator may still do.
type Room struct {
	// Full is nil while the namespace has room, and else says which quota it has met.
	Full error
	// LeftBytes is what remains of SpareBytes, by which the state may grow while it is full.
	// OverBytes is how far past that it has grown.
	LeftBytes, SpareBytes, OverBytes int64
	// Overdue means that writes must wait. With so much that is dirty, compaction is due, or a roll
	// and then compaction.
	Overdue bool
}

// Room takes the size of the state, and of the writes that wait. The caller holds its own lock.
func (s *Space) Room(storage Storage, namespace tenancy.NamespaceID, keptBytes, queuedBytes int64) Room {
	spare, full := storage.Charge(namespace, 0)
	wasFull := s.full
	if s.full = full != nil; !s.full {
		return Room{LeftBytes: tenancy.Unlimited, SpareBytes: spare}
	}
	compacted, dirty := s.compactedBytes.Load(), s.dirtyBytes.Load()
	if !wasFull {
		s.keptBefore, s.writtenBefore = keptBytes, compacted+dirty
	}
	room := Room{
		Full: full, SpareBytes: spare, LeftBytes: max(0, s.keptBefore+spare-keptBytes), OverBytes: max(0, keptBytes-s.keptBefore-spare),
		Overdue: dirty+s.overrunBytes.Load()+queuedBytes > 2*compacted+logSlack*spare,
	}
	if compacted > s.writtenBefore+logSlack*(s.keptBefore+spare) {
		room.LeftBytes = 0 // Keys that come and go have piled up tombstones.
	}
	return room
}

// Append returns once a batch is durable, and charges it. While the namespace is out of room
// and the log cannot roll, it waits first, so that what is left before Overdue lasts.
// The caller does not hold its own lock.
func (s *Space) Append(ctx context.Context, storage Storage, namespace tenancy.NamespaceID, log Log, batch recordbatch.Batch) error {
	if s.overrunBytes.Load() > 0 {
		s.Measure(log) // The roll has usually happened by now.
		spare, full := storage.Charge(namespace, 0)
		if delay := slowdown(s.overrunBytes.Load(), spare); full != nil && delay > 0 && !Pause(ctx, delay) {
			return context.Cause(ctx)
		}
	}
	bytes := len(batch)
	err := appendDurably(ctx, log, batch)
	_, _ = storage.Charge(namespace, bytes) // Requests ask before they write.
	s.Measure(log)
	return err
}

// slowdown rises from nothing at one spare to maxSlowdown at logSlack of them.
func slowdown(overrunBytes, spareBytes int64) time.Duration {
	part := (float64(overrunBytes)/float64(max(spareBytes, 1)) - 1) / (logSlack - 1)
	return time.Duration(min(max(part, 0), 1) * float64(maxSlowdown))
}

// Measure follows an append. The caller does not hold its own lock.
func (s *Space) Measure(log Log) {
	if p, ok := log.(*partition.Partition); ok {
		compacted, dirty := p.SealedBytes()
		s.compactedBytes.Store(compacted)
		s.dirtyBytes.Store(dirty)
		s.overrunBytes.Store(p.OverrunBytes())
	}
}

// Remeasure follows a refusal, since no append may come to show what compaction has done. It does not wait.
func (s *Space) Remeasure(running *sync.WaitGroup, log Log) {
	if s.measuring.CompareAndSwap(false, true) {
		running.Go(func() {
			s.Measure(log)
			s.measuring.Store(false)
		})
	}
}
