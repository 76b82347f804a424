// Package objectstore is what offload asks of a store, and how a store is described. It is not
// offered to other programs.
//
// When a driver's write or delete returns nil, it is durable and visible to every later read.
// After an error it may or may not have happened. Drivers are safe for concurrent use.
package objectstore

import (
	"context"
	"errors"
	"iter"
)

// MinPartBytes is the least that a part may hold, unless it is the last.
const MinPartBytes = 5 << 20

// Driver is one store. Keys are slash-separated paths below the store's URL. An error names the
// object, and matches fs.ErrNotExist if that is missing, or fs.ErrPermission if access is refused.
type Driver interface {
	// Get returns length bytes from offset on, and fewer only where the object ends.
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)

	// List yields the keys under a prefix, which is empty or ends in a slash, in no set order.
	// It ends after an error.
	List(ctx context.Context, prefix string) iter.Seq2[string, error]

	// Put writes a whole object, which appears all at once.
	Put(ctx context.Context, key string, data []byte) error

	// Begin starts to write an object in parts.
	Begin(ctx context.Context, key string) (Upload, error)

	// Unfinished yields the keys under a prefix that have unfinished uploads, as List does. A key
	// may come more than once.
	Unfinished(ctx context.Context, prefix string) iter.Seq2[string, error]

	// Abort discards the parts of every unfinished upload to a key. There may be none.
	Abort(ctx context.Context, key string) error

	// Delete removes an object. It may be missing.
	Delete(ctx context.Context, key string) error

	// Close drops idle connections. Calls that are under way still finish.
	Close()
}

// Holdings is what a store is paid to keep under a prefix.
type Holdings struct {
	Objects int
	Bytes   int64
	// OldVersions are those that a versioned bucket keeps of deleted and overwritten objects,
	// with its delete markers.
	OldVersions int
	OldBytes    int64
}

// Count adds one version of an object.
func (h *Holdings) Count(bytes int64, current bool) {
	if current {
		h.Objects, h.Bytes = h.Objects+1, h.Bytes+bytes
	} else {
		h.OldVersions, h.OldBytes = h.OldVersions+1, h.OldBytes+bytes
	}
}

// Measurer is a Driver that can tell its holdings.
type Measurer interface {
	Measure(ctx context.Context, prefix string) (Holdings, error)
}

// Upload is an unfinished object, which no read or listing shows.
type Upload interface {
	// Put writes a part. Parts may be written in any order, and at once.
	Put(ctx context.Context, part Part) error

	// Complete makes the object appear, once every Put has returned nil.
	Complete(ctx context.Context) error
}

// Part is a piece of an object.
type Part struct {
	Number int   // From 1.
	Offset int64 // The bytes in the parts before it.
	Data   []byte
}

// PutInOnePart is Driver.Put for a driver whose uploads cost no more than that.
func PutInOnePart(ctx context.Context, d Driver, key string, data []byte) error {
	upload, err := d.Begin(ctx, key)
	if err != nil {
		return err
	}
	if err = upload.Put(ctx, Part{Number: 1, Data: data}); err == nil {
		err = upload.Complete(ctx)
	}
	if err != nil {
		return errors.Join(err, d.Abort(context.WithoutCancel(ctx), key))
	}
	return nil
}
