package archive

import (
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
)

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
	// Superseded means that it is not read: other segments have all of its offsets, or it is Disowned.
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

// Gaps returns the ranges between segments that none covers. Their records are lost, or lie in
// another store, or have yet to be uploaded. Offsets that compaction removed are not gaps, and
// nor are those that are deleted.
func (p Partition) Gaps() []Gap {
	var gaps []Gap
	spans := resolve(p.Segments)
	for i := 1; i < len(spans); i++ {
		if from := max(spans[i-1].to, p.KeptFrom); from < spans[i].from && !p.Deleted {
			gaps = append(gaps, Gap{From: from, To: spans[i].from})
		}
	}
	return gaps
}
