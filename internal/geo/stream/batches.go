package stream

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

const (
	// OriginHeader names, with geo.origin-header, the cluster that a replicated record came from.
	OriginHeader = "terrace.origin"
	// holdPatience is how long a stream waits for room in the namespace's quotas. Then its sessions
	// end, and their successors send nothing until there is room.
	holdPatience = 2 * time.Second
	// batchOverheadBytes is roughly what a batch that awaits the bookies costs beside its bytes.
	batchOverheadBytes = 512
)

// readBatch appends a batch, or drops it if the session is nil or fails. It never waits for the
// append, but does wait for memory, and for quotas.
func (in *inbound) readBatch(f frame, r *receiving) error {
	writer, sourceEnd, err := in.wire.readBatchPrefix()
	if err != nil {
		return err
	}
	bytes := f.bytes - batchPrefixBytes
	a := &arrival{in: in, session: r, credit: creditFor(bytes)}
	if r != nil {
		r.intake.Saw(sourceEnd)
		err = in.admit(r, bytes)
	}
	if r == nil || err != nil {
		a.Appended(partition.Appended{}, err)
		_, err = in.wire.in.Discard(bytes)
		return err
	}
	if err := a.reserve(bytes); err != nil {
		return err
	}
	data := make([]byte, bytes) // It goes on to the bookies and the tail cache, uncopied.
	if _, err := io.ReadFull(in.wire.in, data); err != nil {
		a.Appended(partition.Appended{}, err)
		return err
	}
	in.receivedBytes.Add(float64(bytes))
	batch, err := in.prepare(r, data)
	if err != nil {
		a.Appended(partition.Appended{}, fmt.Errorf("the batch that was sent is refused: %w", err))
		return nil
	}
	a.end = batch.LastOffset() + 1
	r.intake.Append(batch, writer, a)
	return nil
}

func (in *inbound) admit(r *receiving, bytes int) error {
	admit := in.service.options.Admit
	if admit == nil {
		return nil
	}
	if time.Now().Before(in.refusedUntil) {
		return in.refusal
	}
	for began := time.Now(); ; {
		throttle, err := admit(r.target.Settings().Namespace, bytes)
		if err != nil && time.Since(began) >= holdPatience {
			in.refusal, in.refusedUntil = err, time.Now().Add(holdPatience)
			return err
		}
		if err == nil {
			return sleep(in.ctx, throttle)
		}
		if err := sleep(in.ctx, max(throttle, firstPause)); err != nil {
			return err
		}
	}
}

// prepare checks a batch, and adds the origin header if that is asked for and the batch has room for it.
func (in *inbound) prepare(r *receiving, data []byte) (recordbatch.Batch, error) {
	batch, err := recordbatch.CheckStored(data)
	if err != nil || r.mirror || !r.target.Settings().Namespace.Policy.Geo.OriginHeader {
		return batch, err
	}
	marked, err := batch.WithHeader(recordbatch.Header{Key: OriginHeader, Value: []byte(in.Remote)})
	if errors.Is(err, recordbatch.ErrTooLarge) || len(marked) > bookie.MaxPayloadBytes {
		return batch, nil
	}
	return marked, err
}

// An arrival is a batch from the time that its frame begins until it is durable or dropped.
type arrival struct {
	in                  *inbound
	session             *receiving // Nil if that had ended.
	end, credit, memory int64
}

// reserve lets a batch that is larger than its namespace's budget have all of that.
func (a *arrival) reserve(bytes int) error {
	in := a.in
	memory := min(int64(bytes)+batchOverheadBytes, in.service.options.MemoryBytes/2)
	if err := in.budget.Acquire(in.ctx, memory); err != nil {
		return err
	}
	if err := in.service.memory.Acquire(in.ctx, memory); err != nil {
		in.budget.Release(memory)
		return err
	}
	a.memory = memory
	return nil
}

// Appended implements partition.AppendObserver.
func (a *arrival) Appended(_ partition.Appended, err error) {
	in, r := a.in, a.session
	in.service.memory.Release(a.memory)
	in.budget.Release(a.memory)
	if err != nil {
		in.fail(r, err) // No later batch of the session is appended, so none can leave a hole.
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.credit += a.credit; r != nil && err == nil {
		r.acked = max(r.acked, a.end)
	}
	in.tell(r)
}
