// Package archive reads what Terrace has offloaded to a bucket or a directory, with no cluster
// running. It is the only package of Terrace that is offered to other programs, and
// docs/archive-format.md specifies what it reads.
//
// [Open] returns a [Reader], which lists the partitions, yields their committed records with each
// offset once, and verifies segments. It never writes. Every record has passed a checksum, and an
// object that cannot be read is an error that names it, never a silent hole. A Reader is safe for
// concurrent use, also beside a running cluster.
package archive

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/terrace/terrace/offload/internal/format"
)

var (
	// ErrDamaged means that an object is missing, or is not as it was written.
	ErrDamaged = format.ErrDamaged
	// ErrGone means that a cluster has replaced or deleted a segment since it was listed.
	ErrGone = format.ErrGone
)

// Bucket is where an archive lies, for a store that [Open] cannot reach. Keys are slash-separated
// and relative to the store's URL. Its methods are called concurrently.
type Bucket interface {
	// Get returns length bytes from offset on, and fewer only where the object ends.
	// For a missing object, the error matches fs.ErrNotExist.
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)

	// List yields the keys under a prefix, which is empty or ends in a slash, in any order.
	List(ctx context.Context, prefix string) iter.Seq2[string, error]
}

// Reader reads one archive.
type Reader struct {
	bucket           Bucket
	release          func() // Nil unless Open made the bucket.
	manifests, bytes atomic.Int64
}

// Progress is the work that a Reader has done since it was made.
type Progress struct {
	// Manifests counts those that List has read, and Bytes what was read of .log objects.
	Manifests, Bytes int64
}

// Progress may be called while other calls are under way, to show how far they are.
func (r *Reader) Progress() Progress { return Progress{r.manifests.Load(), r.bytes.Load()} }

// NewReader returns the reader of the archive in a bucket.
func NewReader(bucket Bucket) *Reader { return &Reader{bucket: bucket} }
