package partition

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/terrace/terrace/offload"
)

const (
	// rememberedBatches is how many batches a Kafka producer may have in flight.
	rememberedBatches = 5
	// producerExpiry is Kafka's default for producer.id.expiration.ms.
	producerExpiry = 24 * time.Hour
	// maxProducers bounds a partition's memory and its checkpoint. Past it the least
	// recently active tenth is forgotten.
	maxProducers = 50_000
)

// batchHeader is what the log's state needs to know of a batch.
type batchHeader struct {
	baseOffset    int64
	records       int32 // Offsets taken, which is also sequence numbers taken.
	leaderEpoch   int32
	maxTimeMs     int64
	bytes         int32
	producerID    int64 // Negative if the producer is not idempotent.
	producerEpoch int16
	baseSequence  int32

	transactional, control bool
	// These are a marker's.
	commit           bool
	coordinatorEpoch int32

	origin offload.Origin // From the entry. It is zero for a batch that was first written here.
}

func (h batchHeader) endOffset() int64 { return h.baseOffset + int64(h.records) }

// sentBatch is one of a producer's last batches.
type sentBatch struct {
	baseSequence int32
	records      int32
	baseOffset   int64
	maxTimeMs    int64
}

// nextSequence wraps from 2^31-1 to 0.
func (b sentBatch) nextSequence() int32 {
	return (b.baseSequence + b.records) & math.MaxInt32
}

func (b sentBatch) lastSequence() int32 { return (b.nextSequence() - 1) & math.MaxInt32 }

// producer is an idempotent producer's recent past. Invariant: count <= rememberedBatches.
type producer struct {
	epoch    int16
	count    uint8
	activeMs int64 // By the broker's clock: records' timestamps are the client's to choose.
	batches  [rememberedBatches]sentBatch

	lastTimeMs       int64 // The greatest timestamp of its last batch or marker.
	txnFirst         int64 // The first offset of its open transaction, or noOffset.
	markerEnd        int64 // The offset after its last marker, or zero.
	coordinatorEpoch int32 // Of that marker, or -1.
	txnCopied        bool  // Its open transaction began in another cluster.
}

func newProducer() *producer { return &producer{txnFirst: noOffset, coordinatorEpoch: -1} }

// producers deduplicates and orders the batches of idempotent producers.
type producers struct {
	byID map[int64]*producer
	// strangers holds the lowest sequence that each unknown producer was told to send again.
	strangers map[int64]int32
}

// check returns the first copy of a retried batch, nothing for a batch that may be appended,
// or the reason for refusing it.
func (ps *producers) check(h batchHeader, c claim) (*sentBatch, error) {
	if h.producerID < 0 {
		return nil, nil
	}
	p := ps.byID[h.producerID]
	if p != nil && h.producerEpoch < p.epoch {
		return nil, fmt.Errorf("%w: producer %d sent epoch %d, and has used %d",
			ErrStaleProducerEpoch, h.producerID, h.producerEpoch, p.epoch)
	}
	expected := int32(0)
	if p != nil && h.producerEpoch == p.epoch {
		if c.bumped && !p.inTxn() && p.markerEnd > 0 {
			// Only this marker can have brought the epoch. A second copy would void the next guard.
			return &sentBatch{baseOffset: p.markerEnd - 1, maxTimeMs: p.lastTimeMs}, nil
		}
		for i := range p.count {
			sent := &p.batches[i]
			if sent.baseSequence == h.baseSequence && sent.records == h.records {
				return sent, nil
			}
			expected = sent.nextSequence()
		}
	}
	switch err := checkTxn(p, h, c); {
	case err != nil || h.transactional && h.baseSequence == noSequence:
		return nil, err
	case p == nil:
		return nil, ps.checkStranger(h)
	case h.baseSequence != expected:
		return nil, fmt.Errorf("%w: producer %d sent %d, and %d is next",
			ErrOutOfOrderSequence, h.producerID, h.baseSequence, expected)
	}
	return nil, nil
}

// checkStranger lets an unknown producer start at any sequence, as Kafka does: it may have
// expired, or the topic may have been made anew. But its earlier batch may also have failed on the
// way, and taking this one would lock that one out. Clients retry oldest first, so one refusal
// tells the cases apart.
func (ps *producers) checkStranger(h batchHeader) error {
	lowest, refused := ps.strangers[h.producerID]
	if h.baseSequence == 0 || refused && h.baseSequence == lowest {
		delete(ps.strangers, h.producerID)
		return nil
	}
	if ps.strangers == nil || len(ps.strangers) >= maxProducers {
		ps.strangers = make(map[int64]int32)
	}
	if !refused || h.baseSequence < lowest {
		ps.strangers[h.producerID] = h.baseSequence
	}
	return fmt.Errorf("%w: producer %d begins at sequence %d", ErrSendAgain, h.producerID, h.baseSequence)
}

// turnedAway notes that a batch was refused unchecked. It may have been a stranger's oldest, so
// the next to arrive proves nothing.
func (ps *producers) turnedAway(producerID int64) { delete(ps.strangers, producerID) }

// record remembers a batch that was appended.
func (ps *producers) record(h batchHeader, nowMs int64) *producer {
	p := ps.byID[h.producerID]
	if p == nil {
		p = ps.add(h.producerID)
	}
	if p.epoch != h.producerEpoch {
		p.epoch, p.count = h.producerEpoch, 0
	}
	p.activeMs, p.lastTimeMs = nowMs, h.maxTimeMs
	if h.baseSequence == noSequence {
		return p
	}
	if p.count == rememberedBatches {
		copy(p.batches[:], p.batches[1:])
		p.count--
	}
	p.batches[p.count] = sentBatch{h.baseSequence, h.records, h.baseOffset, h.maxTimeMs}
	p.count++
	return p
}

func (ps *producers) add(id int64) *producer {
	if ps.byID == nil {
		ps.byID = make(map[int64]*producer)
	}
	if len(ps.byID) >= maxProducers {
		ids := slices.SortedFunc(maps.Keys(ps.byID), func(a, b int64) int {
			return cmp.Or(cmp.Compare(ps.byID[a].activeMs, ps.byID[b].activeMs), cmp.Compare(a, b))
		})
		for _, oldest := range ids[:maxProducers/10] {
			if !ps.byID[oldest].inTxn() {
				delete(ps.byID, oldest)
			}
		}
	}
	p := newProducer()
	ps.byID[id] = p
	return p
}

// expire forgets the producers that have been silent for producerExpiry.
func (ps *producers) expire(nowMs int64) {
	maps.DeleteFunc(ps.byID, func(_ int64, p *producer) bool {
		return !p.inTxn() && nowMs-p.activeMs > producerExpiry.Milliseconds()
	})
}
