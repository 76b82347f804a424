package partition

import (
	"encoding/base64"
	"encoding/binary"
	"slices"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
)

const (
	// waypointEveryBytes is about what a translation reads for a consumer that keeps up.
	waypointEveryBytes = 256 << 10
	// maxWaypoints are kept of those made while appending, and maxBookmarks of those where a translation stopped.
	maxWaypoints = 64
	maxBookmarks = 8
)

// A waypoint says what lies below an offset, by origin. It spares a translation the reading of that.
type waypoint struct {
	offset, ownEnd, foreignOffsets int64
	origins                        []reach
}

// reach is the part of an originMark that moves with each batch.
type reach struct {
	cluster    uint32
	next, held int64
}

func (s *logState) waypoint() waypoint {
	w := waypoint{offset: s.next, ownEnd: s.ownEnd, foreignOffsets: s.foreignOffsets, origins: make([]reach, len(s.origins))}
	for i, m := range s.origins {
		w.origins[i] = reach{m.writer.Cluster, m.next, m.held}
	}
	return w
}

func (w *waypoint) reach(cluster uint32) *reach {
	i := slices.IndexFunc(w.origins, func(r reach) bool { return r.cluster == cluster })
	if i < 0 {
		i, w.origins = len(w.origins), append(w.origins, reach{cluster: cluster})
	}
	return &w.origins[i]
}

// pass moves the waypoint past a batch.
func (w *waypoint) pass(batch recordbatch.Batch, origin offload.Origin) {
	if w.offset = batch.LastOffset() + 1; origin.Cluster == 0 {
		w.ownEnd = w.offset
		return
	}
	r := w.reach(origin.Cluster)
	r.next, r.held = max(r.next, origin.Offset+1), origin.Offset+1
	w.foreignOffsets += int64(batch.LastOffsetDelta()) + 1
}

// within returns a copy without what the waypoint says of logs that no longer exist.
func (w waypoint) within(marks *replicaState) waypoint {
	w.origins = slices.DeleteFunc(slices.Clone(w.origins), func(r reach) bool {
		m := marks.origin(r.cluster)
		return m == nil || w.offset < m.since || w.offset == m.since && r.held > 0
	})
	return w
}

// text is a waypoint as a chain's records have it. It is empty if no other cluster has written, and
// otherwise base64 of signed varints:
//
//	own end, foreign offsets, count of origins; each: cluster, next, held
func (w waypoint) text() string {
	if len(w.origins) == 0 {
		return ""
	}
	values := []int64{w.ownEnd, w.foreignOffsets, int64(len(w.origins))}
	for _, r := range w.origins {
		values = append(values, int64(r.cluster), r.next, r.held)
	}
	var out []byte
	for _, v := range values {
		out = binary.AppendVarint(out, v)
	}
	return base64.RawStdEncoding.EncodeToString(out)
}

func parseWaypoint(text string, offset int64) (w waypoint, ok bool) {
	if text == "" {
		return waypoint{offset: offset, ownEnd: offset}, true
	}
	data, err := base64.RawStdEncoding.DecodeString(text)
	in := varints{rest: data}
	w = waypoint{offset: offset, ownEnd: in.next(), foreignOffsets: in.next()}
	for range in.count(1, maxOrigins) {
		w.origins = append(w.origins, reach{uint32(in.next()), in.next(), in.next()})
	}
	return w, err == nil && !in.malformed && len(in.rest) == 0
}

// noteWaypoint follows a batch that was sent to the open ledger. It thins the waypoints so that
// they lie further apart the older they are. The caller holds mu.
func (p *Partition) noteWaypoint(bytes int32) {
	if p.waypointBytes += int64(bytes); p.waypointBytes < waypointEveryBytes {
		return
	}
	p.waypointBytes, p.waypoints = 0, append(p.waypoints, p.state.waypoint())
	if w := p.waypoints; len(w) > maxWaypoints {
		loss := func(i int) float64 { return float64(w[i+1].offset-w[i-1].offset) / float64(p.state.next-w[i-1].offset) }
		least := 1
		for i := 2; i < len(w)-1; i++ {
			if loss(i) < loss(least) {
				least = i
			}
		}
		if w[0].offset < p.chain.SealedEnd {
			least = 0 // The segments' own will do there.
		}
		p.waypoints = slices.Delete(w, least, least+1)
	}
}

// bookmark keeps a waypoint that reading has found. It leaves out records that no consumer sees,
// so it is good for translating alone.
func (p *Partition) bookmark(w waypoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.origins = slices.Clone(w.origins)
	p.bookmarks = append(p.bookmarks[max(0, len(p.bookmarks)+1-maxBookmarks):], w)
}

// waypointsFrom lists, in no order, the durable ones from the segment that holds an offset on.
// The caller holds mu.
func (p *Partition) waypointsFrom(offset int64, bookmarks bool) []waypoint {
	found := p.wholeWaypointsFrom(offset, bookmarks)
	for i, w := range found {
		found[i] = w.within(&p.state.replicaState)
	}
	return found
}

// wholeWaypointsFrom leaves in what they say of earlier logs.
func (p *Partition) wholeWaypointsFrom(offset int64, bookmarks bool) (found []waypoint) {
	add := func(w waypoint, ok bool) {
		if ok && w.offset <= p.end {
			found = append(found, w)
		}
	}
	for _, s := range p.chain.segments[p.chain.indexFrom(offset):] {
		add(parseWaypoint(s.Origins, s.Base))
	}
	add(parseWaypoint(p.chain.Origins, p.chain.SealedEnd))
	for _, w := range p.waypoints {
		add(w, true)
	}
	for _, w := range p.bookmarks {
		add(w, bookmarks)
	}
	add(p.state.waypoint(), true)
	return found
}
