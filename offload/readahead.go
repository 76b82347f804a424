package offload

import "github.com/terrace/terrace/offload/internal/format"

const (
	// A reader that has jumped, and may jump again, is read ahead of by one block. Each time that it
	// uses what was read ahead the window grows fourfold, maxDepth times at most.
	maxDepth = 3
	// noDepth is for fetching the very block that a reader has jumped to.
	noDepth = -1
	// maxAheadBytes keeps one partition at several hundred MB/s from a store that is 30 ms away.
	maxAheadBytes = 64 << 20
	// maxRangeBytes is the most that one request reads ahead. A request costs MinIO as much CPU as
	// sending nearly 3 MiB does, and S3 bills each.
	maxRangeBytes = 8 << 20
	// FollowingObjects is how many later objects a read has use for.
	FollowingObjects = 4
)

// window is the stretch ahead of a reader that is to be in the cache.
type window struct {
	share      *share
	depth      int   // Of the pieces that it starts.
	bytes      int64 // Its length.
	rangeBytes int64
	covered    int64 // How much of it is in the cache, or on its way.
}

// readAhead fills the window that begins at a block, and runs on into the following objects.
func (r *reader) readAhead(index *format.Index, from, depth int) {
	c := r.service.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	s, room := c.follow(r.object)
	w := window{share: s, depth: min(depth+1, maxDepth)}
	// The window also spans the rest of the range that the reader is in, which takes none of the room.
	w.bytes = max(format.BlockBytes, min(format.BlockBytes<<(2*max(depth, 0)), maxAheadBytes, room+room/3))
	w.rangeBytes = min(w.bytes/2, maxRangeBytes)
	if !r.fill(&w, index, from) || depth == noDepth {
		return
	}
	for _, object := range r.following {
		_, upload, err := format.ParseStem(object.Stem)
		if err != nil || object.Store != r.object.Store || w.covered >= w.bytes {
			return
		}
		next := &reader{service: r.service, store: r.store, object: object, upload: upload}
		p := c.pieces[pieceKey{object, indexPiece}]
		switch {
		case p == nil:
			if !c.startAhead(s, next.indexJob(func(got content) { next.readAhead(got.index, 0, 0) })) {
				return
			}
			w.covered += format.BlockBytes
		case p.place == nil || p.err != nil:
			w.covered += format.BlockBytes
		case !next.fill(&w, p.content.index, 0):
			return
		}
	}
}

// fill starts the downloads that a window lacks in one object, and reports whether it reached that
// object's end. A range waits until all of it is in the window, so that ranges stay large. The
// caller holds the cache's mutex.
func (r *reader) fill(w *window, index *format.Index, number int) bool {
	c, blocks := r.service.cache, index.Blocks
	for number < len(blocks) {
		if w.covered >= w.bytes {
			return false
		}
		if c.pieces[pieceKey{r.object, number}] != nil {
			w.covered += int64(blocks[number].Length)
			number++
			continue
		}
		end := number + 1
		for end < len(blocks) && c.pieces[pieceKey{r.object, end}] == nil &&
			blocks[end].End()-int64(blocks[number].Position) <= w.rangeBytes {
			end++
		}
		j := r.blocksJob(index, number, end, w.depth)
		if w.covered > 0 && w.covered+j.bytes > w.bytes || !c.startAhead(w.share, j) {
			return false
		}
		w.covered, number = w.covered+j.bytes, end
	}
	return true
}
