package partition

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/recordbatch"
)

// Errors of transactions.
var (
	// ErrInvalidTxnState refuses a batch that does not belong to its producer's open transaction.
	ErrInvalidTxnState = errors.New("batch does not belong to an open transaction")
	// ErrCoordinatorFenced refuses a marker from a coordinator that a later one has replaced.
	ErrCoordinatorFenced = errors.New("transaction coordinator is fenced")
)

// Marker ends a producer's transaction on one partition.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	Commit           bool
	CoordinatorEpoch int32
}

// A marker is Kafka's control batch, with one record. Big-endian:
//
//	key    version (2 bytes: 0), type (2: 0 abort, 1 commit)
//	value  version (2 bytes: 0), coordinator epoch (4)
const (
	markerKeyBytes   = 4
	markerValueBytes = 6
)

// Batch encodes the marker.
func (m Marker) Batch() recordbatch.Batch {
	key := make([]byte, markerKeyBytes)
	if m.Commit {
		key[markerKeyBytes-1] = 1
	}
	value := binary.BigEndian.AppendUint32([]byte{0, 0}, uint32(m.CoordinatorEpoch))
	return recordbatch.Build([]recordbatch.Record{{Timestamp: nowMs(), Key: key, Value: value}}, recordbatch.BuildOptions{
		Producer: &recordbatch.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch, Sequence: noSequence}, Transactional: true, Control: true,
	})
}

// ParseMarker decodes a control batch.
func ParseMarker(batch recordbatch.Batch) (Marker, error) {
	for record, err := range batch.Records() {
		if err != nil || !batch.IsControl() || len(record.Key) != markerKeyBytes || len(record.Value) != markerValueBytes {
			break
		}
		if versionAndType := binary.BigEndian.Uint32(record.Key); versionAndType <= 1 {
			return Marker{batch.ProducerID(), batch.ProducerEpoch(), versionAndType == 1, int32(binary.BigEndian.Uint32(record.Value[2:]))}, nil
		}
	}
	return Marker{}, fmt.Errorf("the batch at offset %d is no transaction marker", batch.BaseOffset())
}

// TxnGuard stands for the time between two of a producer's markers.
type TxnGuard struct {
	taken bool
	// markerEnd is the offset after the producer's last marker, or zero.
	markerEnd int64
}

// TxnGuard is taken before the coordinator is asked whether this partition is in a producer's
// transaction. AppendTxn then refuses the batch if that transaction has ended meanwhile. If it is
// ongoing here, in this epoch, the coordinator need not be asked.
func (p *Partition) TxnGuard(ctx context.Context, producerID int64, epoch int16) (guard TxnGuard, ongoing bool, err error) {
	err = p.whenLoaded(ctx, func() {
		guard.taken = true
		if known := p.state.producers.byID[producerID]; known != nil {
			guard.markerEnd, ongoing = known.markerEnd, known.inTxn() && known.epoch == epoch
		}
	})
	return guard, ongoing, err
}

// AppendTxn is Append for a transactional batch. One without a sequence, as a coordinator writes
// them, is checked by its epoch alone.
func (p *Partition) AppendTxn(batch recordbatch.Batch, class bookie.Class, guard TxnGuard, done AppendObserver) {
	p.append(pendingAppend{batch: batch, class: class, done: done, claim: claim{guard: guard}})
}

// AppendMarker is Append for a marker. With no transaction open it changes only the producer's
// epoch. A bumped marker, as KIP-890 has them, ends only a transaction of an earlier epoch, so that
// a delayed copy cannot end the next.
func (p *Partition) AppendMarker(marker Marker, bumped bool, done AppendObserver) {
	p.append(pendingAppend{batch: marker.Batch(), class: bookie.ClassDrain, done: done, claim: claim{marker: true, bumped: bumped}})
}

// ProducerState is what a partition knows of a producer.
type ProducerState struct {
	ID    int64
	Epoch int16
	// The others are -1 where there is none.
	LastSequence     int32
	LastTimeMs       int64
	CoordinatorEpoch int32
	TxnFirstOffset   int64
}

// Producers lists the producers that the partition remembers, in no set order.
func (p *Partition) Producers(ctx context.Context) ([]ProducerState, error) {
	var states []ProducerState
	err := p.whenLoaded(ctx, func() {
		for id, known := range p.state.producers.byID {
			state := ProducerState{id, known.epoch, noSequence, known.lastTimeMs, known.coordinatorEpoch, known.txnFirst}
			if known.count > 0 {
				state.LastSequence = known.batches[known.count-1].lastSequence()
			}
			states = append(states, state)
		}
	})
	return states, err
}
