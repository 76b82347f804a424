package partition

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
)

// A chain's records in etcd, under chains/<topic ID>/<partition>/:
//
//	head                     written by every change, and so their compare-and-swap
//	checkpoint               the logState at the end of the sealed segments
//	segments/<base offset>   one for each sealed segment
//	kept/<base offset>       one for each object that outlives its retention
//	dead/<name>              a ledger or an object that is to be deleted
const (
	chainsPrefix  = "chains/"
	headKey       = "head"
	checkpointKey = "checkpoint"
	segmentsKey   = "segments/"
	keptKey       = "kept/"
	deadKey       = "dead/"
	chainVersion  = 1
)

// head says where the chain starts and ends.
type head struct {
	Start int64 `json:"start"`
	// SealedEnd is where the sealed segments end and the open ledger begins.
	SealedEnd int64      `json:"sealed_end"`
	Open      ledgers.ID `json:"open,omitempty"`
	OpenedMs  int64      `json:"opened_ms,omitempty"`
	// OpenFrom is the OpenFrom of the segment that begins at SealedEnd.
	OpenFrom int64 `json:"open_from"`
	// Purged is the offset below which records were deleted on request, so that none is kept.
	Purged   int64    `json:"purged,omitempty"`
	Exported Exported `json:"exported,omitzero"`
	// Origins is the Origins of the segment that begins at SealedEnd.
	Origins string `json:"origins,omitempty"`
	// Compacted is the offset below which lie all records that compaction has removed others for.
	Compacted int64 `json:"compacted,omitempty"`
}

// checkpoint holds a snapshot or, when that is large, names a ledger whose one entry it is.
type checkpoint struct {
	Snapshot []byte     `json:"snapshot,omitempty"`
	Ledger   ledgers.ID `json:"ledger,omitempty"`
}

// segment is the offsets in [Base, End), held by a ledger, an object, or both.
type segment struct {
	Base        int64          `json:"base"`
	End         int64          `json:"end"`
	Bytes       int64          `json:"bytes"`
	MaxTimeMs   int64          `json:"max_time_ms"`
	SealedMs    int64          `json:"sealed_ms"`
	Ledger      ledgers.ID     `json:"ledger,omitempty"`
	Object      offload.Object `json:"object,omitzero"`
	OffloadedMs int64          `json:"offloaded_ms,omitempty"`
	// Aborts counts the markers here that aborted something.
	Aborts int `json:"aborts,omitempty"`
	// OpenFrom is the first offset of the oldest transaction that was open at Base, or else Base.
	OpenFrom int64 `json:"open_from"`
	OpenedMs int64 `json:"opened_ms,omitempty"`
	// Clean is the offset up to which the segment is compacted, or zero.
	Clean int64 `json:"clean,omitempty"`
	// HorizonMs is when the first of its tombstones or markers may go, or zero.
	HorizonMs int64 `json:"horizon_ms,omitempty"`
	// Replicas is the ledger.replicas that its ledger was made with. Zero is auto.
	Replicas int `json:"replicas,omitempty"`
	// DroppedMs is when retention dropped a segment whose object is kept, or zero.
	DroppedMs int64 `json:"dropped_ms,omitempty"`
	// Origins is the text of the waypoint at Base.
	Origins string `json:"origins,omitempty"`
}

func (s segment) hot() bool      { return s.Ledger != 0 }
func (s segment) archived() bool { return s.Object != offload.Object{} }

func (s segment) tier() Tier {
	switch {
	case !s.archived():
		return TierHot
	case s.hot():
		return TierBoth
	}
	return TierCold
}

func (s segment) key() string {
	if s.isKept() {
		return fmt.Sprintf("%s%020d", keptKey, s.Base)
	}
	return fmt.Sprintf("%s%020d", segmentsKey, s.Base)
}

// dead marks a ledger or an object for deletion. An upload or a checkpoint's ledger is marked
// before it is written, and unmarked when the chain adopts it, so a crash leaks neither.
type dead struct {
	Ledger ledgers.ID     `json:"ledger,omitempty"`
	Object offload.Object `json:"object,omitzero"`
	// Dropped tells an object that the chain has had, and so is dead for good, from an upload.
	Dropped bool `json:"dropped,omitempty"`
}

func (d dead) key() string {
	if d.Ledger != 0 {
		return fmt.Sprintf("%s%d", deadKey, d.Ledger)
	}
	return deadKey + d.Object.Stem[strings.LastIndexByte(d.Object.Stem, '/')+1:]
}

// holders lists what must be deleted with the segment.
func (s segment) holders() []dead {
	var holders []dead
	if s.hot() {
		holders = append(holders, dead{Ledger: s.Ledger})
	}
	if s.archived() {
		holders = append(holders, dead{Object: s.Object})
	}
	return holders
}

// remains lists the marks for a segment that leaves the chain.
func (s segment) remains() []dead {
	marks := s.holders()
	for i := range marks {
		marks[i].Dropped = isObject(marks[i])
	}
	return marks
}

// chain is a partition's records in etcd, as its owner last wrote or read them.
type chain struct {
	head
	revision         meta.Revision // Of the head. Zero until the first write.
	checkpointLedger ledgers.ID
	segments         []segment // By rising offset.
	kept             []segment // Likewise. All lie below Start, and have only an object.
	dead             []dead
}

// change is one atomic step from a chain to the next.
type change struct {
	head         head
	checkpoint   *checkpoint
	put, drop    []segment
	mark, unmark []dead
	also         []meta.Op // On records outside the chain.
}

func chainPrefix(id cluster.PartitionID) string {
	return fmt.Sprintf("%s%s/%d/", chainsPrefix, id.Topic, id.Index)
}

// unchanged holds while nobody else has written the chain.
func (c *chain) unchanged(prefix string) meta.Cond {
	return meta.Cond{Key: prefix + headKey, Revision: c.revision}
}

func (ch change) ops(prefix string) []meta.Op {
	ops := []meta.Op{meta.Put(prefix+headKey, chainVersion, ch.head)}
	if ch.checkpoint != nil {
		ops = append(ops, meta.Put(prefix+checkpointKey, chainVersion, ch.checkpoint))
	}
	for _, s := range ch.put {
		ops = append(ops, meta.Put(prefix+s.key(), chainVersion, s))
	}
	for _, s := range ch.drop {
		ops = append(ops, meta.Delete(prefix+s.key()))
	}
	for _, d := range ch.mark {
		ops = append(ops, meta.Put(prefix+d.key(), chainVersion, d))
	}
	for _, d := range ch.unmark {
		ops = append(ops, meta.Delete(prefix+d.key()))
	}
	return append(ops, ch.also...)
}

// apply follows a change that was committed at a revision.
func (c *chain) apply(ch change, revision meta.Revision) {
	c.head, c.revision = ch.head, revision
	if ch.checkpoint != nil {
		c.checkpointLedger = ch.checkpoint.Ledger
	}
	for _, s := range ch.drop {
		if list, i, found := c.placeOf(s); found {
			*list = slices.Delete(*list, i, i+1)
		}
	}
	for _, s := range ch.put {
		if list, i, found := c.placeOf(s); found {
			(*list)[i] = s
		} else {
			*list = slices.Insert(*list, i, s)
		}
	}
	c.dead = slices.DeleteFunc(append(c.dead, ch.mark...), func(d dead) bool { return slices.Contains(ch.unmark, d) })
}

// placeOf finds the list that a segment belongs in, and its base offset there or the place for it.
func (c *chain) placeOf(s segment) (list *[]segment, i int, found bool) {
	if list = &c.segments; s.isKept() {
		list = &c.kept
	}
	i, found = slices.BinarySearchFunc(*list, s.Base, func(s segment, base int64) int { return cmp.Compare(s.Base, base) })
	return list, i, found
}

// indexFrom finds the first segment that ends after an offset.
func (c *chain) indexFrom(offset int64) int {
	return sort.Search(len(c.segments), func(i int) bool { return c.segments[i].End > offset })
}

// indexOf finds the segment with a base offset, or the place for it.
func (c *chain) indexOf(base int64) (int, bool) {
	i := c.indexFrom(base)
	return i, i < len(c.segments) && c.segments[i].Base == base
}

// parseChain reads the records under a chain's prefix, which come in key order.
func parseChain(prefix string, records []meta.KV) (chain, checkpoint, error) {
	var (
		c     chain
		saved checkpoint
	)
	for _, kv := range records {
		var into any
		switch name := strings.TrimPrefix(kv.Key, prefix); {
		case name == headKey:
			c.revision, into = kv.Revision, &c.head
		case name == checkpointKey:
			into = &saved
		case strings.HasPrefix(name, segmentsKey):
			c.segments = append(c.segments, segment{})
			into = &c.segments[len(c.segments)-1]
		case strings.HasPrefix(name, keptKey):
			c.kept = append(c.kept, segment{})
			into = &c.kept[len(c.kept)-1]
		case strings.HasPrefix(name, deadKey):
			c.dead = append(c.dead, dead{})
			into = &c.dead[len(c.dead)-1]
		default:
			return chain{}, checkpoint{}, fmt.Errorf("metadata record %s is unknown to this release", kv.Key)
		}
		if err := meta.Decode(kv, chainVersion, into); err != nil {
			return chain{}, checkpoint{}, err
		}
	}
	c.checkpointLedger = saved.Ledger
	return c, saved, nil
}
