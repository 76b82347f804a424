package archive

import (
	"math"
	"time"
)

// Filter selects records. Each From is included and each To is not. The zero value of a field
// is no bound. Times select record by record, since they need not rise with offsets.
type Filter struct {
	FromOffset, ToOffset int64
	FromTime, ToTime     time.Time
	// Aborted adds the records of aborted transactions, as a read_uncommitted consumer gets them.
	Aborted bool
	// Deleted adds the deleted records whose objects are still there.
	Deleted bool
	// SkipGaps passes over the partition's Gaps, each of which is otherwise an ErrDamaged.
	SkipGaps bool
}

// first returns the lowest offset of a partition that the filter admits.
func (f Filter) first(partition Partition) int64 {
	switch {
	case f.Deleted:
		return f.FromOffset
	case partition.Deleted:
		return math.MaxInt64
	}
	return max(f.FromOffset, partition.KeptFrom)
}

// Overlaps reports whether a segment's offsets, and its times from FirstTime to MaxTime, reach
// into the filter's bounds. A segment whose manifest cannot be read may, unless it begins later.
func (f Filter) Overlaps(s Segment) bool {
	if f.ToOffset != 0 && s.BaseOffset >= f.ToOffset {
		return false
	}
	return s.Err != nil || max(s.EndOffset, s.BaseOffset+1) > f.FromOffset &&
		s.manifest.MaxTimestamp >= f.fromMs() && (f.ToTime.IsZero() || s.FirstTime.Before(f.ToTime))
}

func (f Filter) admitsTime(t time.Time) bool {
	return (f.FromTime.IsZero() || !t.Before(f.FromTime)) && (f.ToTime.IsZero() || t.Before(f.ToTime))
}

// fromMs is at or below every timestamp that the filter admits.
func (f Filter) fromMs() int64 {
	if f.FromTime.IsZero() {
		return math.MinInt64
	}
	return f.FromTime.UnixMilli()
}
