package offload

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/meta"
)

const (
	// gravesPrefix is followed by a store's name, a slash, and the last element of a stem.
	gravesPrefix = "graves/"
	graveVersion = 1
	// graveLife is how long a dead upload is remembered, in case its writer is still at it.
	graveLife = 7 * 24 * time.Hour
)

type grave struct {
	Object Object `json:"object"`
	DugMs  int64  `json:"dug_ms"`
}

// Grave is the record that an upload can never be adopted, and yet may still arrive: its writer
// has lost the partition, and may not know. Whoever removes the upload's mark commits this with it.
func Grave(object Object) meta.Op {
	return meta.Put(gravesPrefix+object.Store+"/"+path.Base(object.Stem), graveVersion, grave{object, time.Now().UnixMilli()})
}

// forgetGraves is for a store that is being deleted.
func (s *Service) forgetGraves(ctx context.Context, store string) error {
	records, _, err := s.options.Store.List(ctx, gravesPrefix+store+"/")
	if err != nil {
		return err
	}
	ops := make([]meta.Op, len(records))
	for i, kv := range records {
		ops[i] = meta.Delete(kv.Key)
	}
	return s.commitAll(ctx, ops)
}

func (s *Service) commitAll(ctx context.Context, ops []meta.Op) error {
	for some := range slices.Chunk(ops, meta.MaxTxnItems) {
		if _, err := s.options.Store.Commit(ctx, meta.Txn{Then: some}); err != nil {
			return err
		}
	}
	return nil
}
