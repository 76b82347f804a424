package meta

import (
	"context"
	"errors"
	"fmt"
)

const sequenceVersion = 1

type sequenceRecord struct {
	Reserved uint64 `json:"reserved"` // Every number up to here is taken.
}

// Sequence gives out numbers that are unique across the cluster, from 1. It reserves them in
// blocks, so they rise within one Sequence only, and a restart leaves a gap.
type Sequence struct {
	store     Store
	key       string
	blockSize uint64

	turn      chan struct{} // A lock that a caller can stop waiting for.
	next, end uint64        // The unused part of the block.
}

// NewSequence returns the sequence stored at a key, which by convention begins "sequences/".
func NewSequence(store Store, key string, blockSize uint64) *Sequence {
	return &Sequence{store: store, key: key, blockSize: max(1, blockSize), turn: make(chan struct{}, 1)}
}

// Next returns a number that no call has returned before.
func (s *Sequence) Next(ctx context.Context) (uint64, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return 0, fmt.Errorf("reserving numbers at %s: %w", s.key, ctx.Err())
	}
	for s.next == s.end {
		if err := s.reserve(ctx); err != nil && !errors.Is(err, ErrConflict) {
			return 0, fmt.Errorf("reserving numbers at %s: %w", s.key, err)
		}
	}
	s.next++
	return s.next - 1, nil
}

func (s *Sequence) reserve(ctx context.Context) error {
	kv, err := s.store.Get(ctx, s.key)
	if err != nil {
		return err
	}
	var record sequenceRecord
	if kv.Revision != 0 {
		if err := Decode(kv, sequenceVersion, &record); err != nil {
			return err
		}
	}
	first := record.Reserved + 1
	record.Reserved += s.blockSize
	_, err = s.store.Commit(ctx, Txn{
		If:   []Cond{{Key: s.key, Revision: kv.Revision}},
		Then: []Op{Put(s.key, sequenceVersion, record)},
	})
	if err == nil {
		s.next, s.end = first, record.Reserved+1
	}
	return err
}
