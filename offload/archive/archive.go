// Package archive reads what Terrace has offloaded to a bucket or a directory, with no cluster
// running. It is Terrace's one public Go API, and docs/archive-format.md specifies what it reads.
//
// A [Reader] lists the partitions, yields their committed records with each offset once, and
// verifies segments. It never writes. Every record has passed a checksum, and an object that
// cannot be read is an error that names it, never a silent hole. A Reader is safe for concurrent
// use, also beside a running cluster.
package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
)

var (
	// ErrDamaged means that an object is missing, or is not as it was written.
	ErrDamaged = format.ErrDamaged
	// ErrGone means that a cluster has replaced or deleted a segment since it was listed.
	ErrGone = errors.New("it was replaced or deleted after it was listed")
)

// Bucket is where an archive lies. The drivers that package offload/drivers opens are Buckets,
// for S3 and for directories. Keys are slash-separated and relative to the store's URL.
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

// Partition is what the archive holds of one partition.
type Partition struct {
	Tenant, Namespace, Topic string
	// TopicID tells a topic from an earlier one of the same name.
	TopicID uuid.UUID
	Index   int32
	// Segments are in the order of their base offsets, and may overlap: a crash can leave two
	// uploads of one range, and a merged segment lies beside those it replaces until they go.
	Segments []Segment
	// Unfinished has the keys of objects that lack a manifest, and so are not part of the archive.
	// They are being written or deleted, or a crash left them.
	Unfinished []string

	// Start is the first offset that consumers could read, as last saved. KeptFrom is the first that
	// is meant to be in the archive, which offload.keep makes lower. Records before it are deleted,
	// as are all of a Deleted topic, though their objects may not have gone yet.
	Start, KeptFrom int64
	Deleted         bool
	// StateErr names the namespace's saved state if that cannot be read. The three fields above
	// then come from an older version, or are zero.
	StateErr error
}

// Segment is a range of a partition's offsets, as its manifest describes it.
type Segment struct {
	// Stem is the key of its .log, .idx and .json objects, without the extension.
	Stem string
	// BaseOffset is the first offset of the range, and EndOffset the first after it.
	BaseOffset, EndOffset int64
	// FirstTime is that of the first batch, and MaxTime the greatest. They are zero if unknown.
	FirstTime, MaxTime time.Time
	// Records includes those of aborted transactions. Bytes is the size of the .log.
	Records, Bytes int64
	// Created is when the upload finished, and ClusterID which cluster made it.
	Created   time.Time
	ClusterID uuid.UUID
	// Superseded means that other segments are read for all of its offsets.
	Superseded bool
	// Disowned means that a cluster wrote it after another had taken over. It is never read.
	Disowned bool
	// Err is set if the manifest cannot be decoded. Only Stem and BaseOffset are known then.
	Err error

	manifest format.Manifest
}

// Gap is a range of offsets, From included and To not.
type Gap struct {
	From, To int64
}

// Record is a Kafka record. A nil Key or Value is null, which differs from empty.
// The bytes may be kept, but not written to.
type Record struct {
	Offset     int64
	Time       time.Time // Zero if the producer gave none.
	Key, Value []byte
	Headers    []Header
	Aborted    bool // Its transaction was aborted. Only Filter.Aborted yields such records.
}

// Header returns the value of the record's last header with a key, or nil.
func (r Record) Header(key string) (value []byte) {
	for _, header := range r.Headers {
		if header.Key == key {
			value = header.Value
		}
	}
	return value
}

// Header is one of a record's headers.
type Header struct {
	Key   string
	Value []byte
}

func timeOf(timestampMs int64) time.Time {
	if timestampMs == -1 {
		return time.Time{}
	}
	return time.UnixMilli(timestampMs).UTC()
}

// get reads an object that a manifest vouches for, so that its absence is damage.
func (r *Reader) get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	data, err := r.bucket.Get(ctx, key, offset, length)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	// A cluster deletes the manifest first.
	manifest := strings.TrimSuffix(key, path.Ext(key)) + format.ManifestExt
	if _, err := r.bucket.Get(ctx, manifest, 0, 1); errors.Is(err, fs.ErrNotExist) {
		return nil, objectError(key, ErrGone)
	}
	return nil, objectError(key, fmt.Errorf("%w: it is missing", ErrDamaged))
}

func objectError(key string, err error) error { return fmt.Errorf("%s: %w", key, err) }
