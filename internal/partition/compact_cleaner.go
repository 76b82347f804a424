package partition

import (
	"cmp"
	"maps"

	"github.com/terrace/terrace/internal/recordbatch"
)

// cleaner decides, without I/O, what one pass keeps. It first learns the dirty batches' keys, and
// then cleans all batches from the partition's start, in order.
type cleaner struct {
	keys  *keyMap
	start int64
	// self, unless zero, is this cluster's origin. The record that stays is then not a key's last, but
	// the one of highest rank, which is the same in every cluster.
	self uint32
	// mapped is where learning ended. No tombstone or marker from there on gets a horizon, because
	// what it stands for may not be gone.
	mapped int64
	// withData has the producers whose current transaction has kept a record. While unsure, a
	// segment that was passed over may hold more.
	withData map[int64]bool
	unsure   bool
}

// fork returns a cleaner that can go ahead, and be thrown away.
func (c cleaner) fork() cleaner {
	c.withData = maps.Clone(c.withData)
	return c
}

// learn notes a committed batch's keys from an offset on. If the map fills, mapped falls to there.
func (c *cleaner) learn(batch recordbatch.Batch, origin uint32, from int64) error {
	if batch.IsControl() {
		return nil
	}
	for record, err := range batch.Records() {
		if err != nil {
			return err
		}
		if record.Key != nil && record.Offset >= from && !c.keys.put(record.Key, record.Offset, c.rankOf(record, origin)) {
			c.mapped = record.Offset
			break
		}
	}
	return nil
}

func (c *cleaner) rankOf(record recordbatch.Record, origin uint32) rank {
	return rank{record.Timestamp, cmp.Or(origin, c.self)}
}

// enter comes before the first batch of each segment.
func (c *cleaner) enter(s segment) {
	if s.OpenFrom >= s.Base {
		clear(c.withData)
		c.unsure = false
	}
}

// clean returns what is left of a segment's committed batch or marker, or nil. Horizons up to expiryMs
// have passed, and one that is set here is horizonMs.
func (c *cleaner) clean(batch recordbatch.Batch, origin uint32, s segment, expiryMs, horizonMs int64) (recordbatch.Batch, error) {
	producer, expired := batch.ProducerID(), false
	switch own := batch.DeleteHorizon(); {
	case own != recordbatch.NoHorizon && batch.LastOffset() < s.Clean: // Elsewhere a producer has set it.
		horizonMs, expired = own, own <= expiryMs
	case batch.LastOffset() >= c.mapped, batch.IsControl() && (c.unsure || c.withData[producer]):
		horizonMs = recordbatch.NoHorizon
	}
	kept, err := batch.Filter(func(record recordbatch.Record) bool {
		switch {
		case record.Offset < c.start || record.Key == nil:
			return false
		case batch.IsControl():
			return !expired
		case c.self != 0 && record.Offset < c.mapped:
			// A tombstone outlasts the pass that removes what it beats, which may lie after it.
			wins, contested := c.keys.contest(record.Key, record.Offset, c.rankOf(record, origin))
			return wins && (record.Value != nil || !expired || contested)
		}
		return (record.Value != nil || !expired) && !c.keys.superseded(record.Key, record.Offset)
	}, horizonMs)
	if batch.IsControl() {
		delete(c.withData, producer)
	} else if kept != nil && batch.IsTransactional() {
		c.withData[producer] = true
	}
	return kept, err
}

// abortIndex tells aborted batches from others. It is asked in the order of their offsets.
type abortIndex map[int64][]AbortedTxn

func newAbortIndex(aborted []AbortedTxn) abortIndex {
	index := abortIndex{}
	for _, txn := range aborted {
		index[txn.ProducerID] = append(index[txn.ProducerID], txn)
	}
	return index
}

func (a abortIndex) covers(batch recordbatch.Batch) bool {
	if !batch.IsTransactional() || batch.IsControl() {
		return false
	}
	txns := a[batch.ProducerID()]
	for len(txns) > 0 && txns[0].LastOffset < batch.BaseOffset() {
		txns = txns[1:]
		a[batch.ProducerID()] = txns
	}
	return len(txns) > 0 && txns[0].FirstOffset <= batch.BaseOffset()
}
