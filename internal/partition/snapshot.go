package partition

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/terrace/terrace/bookie"
)

// Kinds of ledger entries. They are stored, so their values are fixed.
const (
	kindBatch    uint8 = 1 // A Kafka record batch.
	kindSnapshot uint8 = 2 // The logState after all earlier entries.
)

// checkKind refuses a later release's entry. It may hold records, so no reader may pass over it.
func checkKind(entry *bookie.Entry) error {
	if entry.Kind != kindBatch && entry.Kind != kindSnapshot {
		return fmt.Errorf("entry %d is of kind %d, which this release does not know", entry.ID, entry.Kind)
	}
	return nil
}

// A snapshot is a logState. Checkpoints hold the same bytes.
//
//	version (one byte: 1), then signed varints:
//	next offset, size of the largest batch, open bytes, open greatest timestamp
//	count of epochs;    each: epoch, first offset, writer's cluster and log
//	count of producers; each, by rising ID: ID, epoch, last active, last timestamp,
//	                    first offset of its transaction, 1 if that was copied,
//	                    end of its last marker, coordinator epoch, count of batches;
//	                    each, oldest first: base sequence, records, base offset, greatest timestamp
//	count of the open ledger's aborts; each: producer ID, first offset, marker's offset
//	end of the last own records, offsets that other clusters' batches took
//	count of origins;   each: cluster, log, epoch, next, held, since, rewound
//	count of remotes;   each: cluster, offset sent
const snapshotVersion = 1

var errSnapshotMalformed = errors.New("partition snapshot is malformed")

func (s *logState) encode() []byte {
	out := []byte{snapshotVersion}
	put := func(values ...int64) {
		for _, v := range values {
			out = binary.AppendVarint(out, v)
		}
	}
	put(s.next, s.largestBytes, s.openBytes, s.openMaxTimeMs, int64(len(s.epochs)))
	for _, e := range s.epochs {
		put(int64(e.epoch), e.offset, int64(e.writer.Cluster), int64(e.writer.Log))
	}
	put(int64(len(s.producers.byID)))
	for _, id := range slices.Sorted(maps.Keys(s.producers.byID)) {
		p := s.producers.byID[id]
		var copied int64
		if p.txnCopied {
			copied = 1
		}
		put(id, int64(p.epoch), p.activeMs, p.lastTimeMs, p.txnFirst, copied, p.markerEnd, int64(p.coordinatorEpoch), int64(p.count))
		for _, b := range p.batches[:p.count] {
			put(int64(b.baseSequence), int64(b.records), b.baseOffset, b.maxTimeMs)
		}
	}
	put(int64(len(s.aborted)))
	for _, txn := range s.aborted {
		put(txn.ProducerID, txn.FirstOffset, txn.LastOffset)
	}
	put(s.ownEnd, s.foreignOffsets, int64(len(s.origins)))
	for _, m := range s.origins {
		put(int64(m.writer.Cluster), int64(m.writer.Log), int64(m.epoch), m.next, m.held, m.since, m.rewound)
	}
	put(int64(len(s.sent)))
	for _, m := range s.sent {
		put(int64(m.cluster), m.offset)
	}
	return out
}

func decodeSnapshot(data []byte) (logState, error) {
	if len(data) == 0 {
		return logState{}, errSnapshotMalformed
	}
	if data[0] != snapshotVersion {
		return logState{}, fmt.Errorf("partition snapshot has format version %d, and this release reads version %d",
			data[0], snapshotVersion)
	}
	in := varints{rest: data[1:]}
	s := logState{next: in.next(), largestBytes: in.next(), openBytes: in.next(), openMaxTimeMs: in.next()}
	for range in.count(0, int64(len(data))) {
		s.epochs = append(s.epochs, epochStart{int32(in.next()), in.next(), in.writer()})
	}
	for range in.count(0, int64(len(data))) {
		p := s.producers.add(in.next())
		p.epoch, p.activeMs, p.lastTimeMs = int16(in.next()), in.next(), in.next()
		p.txnFirst, p.txnCopied, p.markerEnd, p.coordinatorEpoch = in.next(), in.count(0, 1) == 1, in.next(), int32(in.next())
		if p.inTxn() {
			s.unstable = append(s.unstable, txnSpan{p.txnFirst, noOffset})
		}
		p.count = uint8(in.count(0, rememberedBatches))
		for i := range p.count {
			p.batches[i] = sentBatch{int32(in.next()), int32(in.next()), in.next(), in.next()}
		}
	}
	slices.SortFunc(s.unstable, func(a, b txnSpan) int { return cmp.Compare(a.first, b.first) })
	for range in.count(0, int64(len(data))) {
		s.aborted = append(s.aborted, AbortedTxn{in.next(), in.next(), in.next()})
	}
	s.ownEnd, s.foreignOffsets = in.next(), in.next()
	for range in.count(0, maxOrigins) {
		s.origins = append(s.origins, originMark{in.writer(), int32(in.next()), in.next(), in.next(), in.next(), in.next()})
	}
	for range in.count(0, int64(len(data))) {
		s.sent = append(s.sent, sentMark{uint32(in.next()), in.next()})
	}
	if in.malformed || len(in.rest) > 0 {
		return logState{}, errSnapshotMalformed
	}
	return s, nil
}

// varints reads zeros once its input has proved malformed.
type varints struct {
	rest      []byte
	malformed bool
}

func (v *varints) next() int64 {
	value, n := binary.Varint(v.rest)
	if n <= 0 {
		v.malformed = true
		return 0
	}
	v.rest = v.rest[n:]
	return value
}

func (v *varints) writer() Writer { return Writer{uint32(v.next()), uint64(v.next())} }

func (v *varints) count(least, most int64) int64 {
	n := v.next()
	if n < least || n > most {
		v.malformed = true
		return 0
	}
	return n
}
