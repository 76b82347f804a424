package bookie

import (
	"container/list"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sort"
	"sync"
)

// What the cache charges for an index and for each of its spans.
const (
	indexOverheadBytes = 512
	indexSpanBytes     = 56
)

// index locates the entries in a ledger's file. It is loaded by the first read that needs it.
// Its fields are guarded by the ledger's mu.
type index struct {
	spans   []span // Their runs rise and do not overlap.
	through int64  // The length of the file that it describes.
	loading chan struct{}
}

// search returns the first span that ends after id.
func (x *index) search(id EntryID) int {
	return sort.Search(len(x.spans), func(i int) bool { return x.spans[i].To > id })
}

// extend adds spans, oldest first. A newer copy of an entry hides an older one.
func (x *index) extend(spans []span, through int64) {
	x.through = through
	for _, s := range spans {
		first := x.search(s.From)
		last := first
		for last < len(x.spans) && x.spans[last].From < s.To {
			last++
		}
		pieces := append(make([]span, 0, 3), s)
		if first < last && x.spans[first].From < s.From {
			pieces = slices.Insert(pieces, 0, x.spans[first])
			pieces[0].To = s.From
		}
		if first < last && x.spans[last-1].To > s.To {
			pieces = append(pieces, x.spans[last-1])
			pieces[len(pieces)-1].From = s.To
		}
		x.spans = slices.Replace(x.spans, first, last, pieces...)
	}
}

// loadIndex returns the ledger's index, reading it if need be. Writes go on meanwhile.
func (b *Bookie) loadIndex(ctx context.Context, l *ledger) (*index, error) {
	l.mu.Lock()
	for l.index != nil && l.index.loading != nil {
		loading := l.index.loading
		l.mu.Unlock()
		select {
		case <-loading:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		l.mu.Lock()
	}
	if x := l.index; x != nil {
		l.mu.Unlock()
		b.indexes.touch(l, x)
		return x, nil
	}
	x, lastChunk := &index{through: l.length, loading: make(chan struct{})}, l.lastChunk
	l.index = x
	l.mu.Unlock()

	loaded, err := b.readIndex(l, lastChunk)

	l.mu.Lock()
	loaded.extend(x.spans, x.through) // What was appended during the load.
	close(x.loading)
	*x = loaded
	if err != nil && l.index == x {
		l.index = nil
	}
	l.mu.Unlock()
	if err != nil {
		return nil, err
	}
	b.indexes.touch(l, x)
	return x, nil
}

// readIndex follows the chunks backwards. The entries of a chunk that cannot be read are missing
// from the result, and a read of them reports damage.
func (b *Bookie) readIndex(l *ledger, offset int64) (index, error) {
	file, err := b.files.acquire(l, false)
	if errors.Is(err, fs.ErrNotExist) {
		return index{}, nil
	}
	if err != nil {
		return index{}, err
	}
	defer b.files.release(file)
	reader, err := newFrameReader(file, ledgerFrame, b.identity.Secret, blockBytes)
	if err != nil {
		return index{}, err
	}
	var newestFirst [][]span
	for offset >= 0 {
		f, data, err := reader.table(offset, uint64(l.id))
		var table chunkTable
		if err == nil {
			table, err = parseChunkTable(f, data)
		}
		if err != nil {
			offset -= blockBytes // Look for the chunk before it.
			continue
		}
		newestFirst, offset = append(newestFirst, table.spans), table.previous
	}
	var x index
	for _, spans := range slices.Backward(newestFirst) {
		x.extend(spans, 0)
	}
	return x, nil
}

// indexCache bounds the memory of the loaded indexes, and drops the least recently used.
// Its mu is taken before a ledger's.
type indexCache struct {
	mu              sync.Mutex
	bytes, maxBytes int64
	order           list.List // Of *cachedIndex, the most recently used first.
	byLedger        map[*ledger]*list.Element
}

type cachedIndex struct {
	ledger *ledger
	bytes  int64
}

func newIndexCache(maxBytes int64) *indexCache {
	return &indexCache{maxBytes: maxBytes, byLedger: map[*ledger]*list.Element{}}
}

// touch notes that an index was used or has grown. The last one touched always stays.
func (c *indexCache) touch(l *ledger, x *index) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.mu.Lock()
	current, bytes := l.index == x && x.loading == nil, int64(indexOverheadBytes+cap(x.spans)*indexSpanBytes)
	l.mu.Unlock()
	if !current {
		return
	}
	element := c.byLedger[l]
	if element == nil {
		element = c.order.PushFront(&cachedIndex{ledger: l})
		c.byLedger[l] = element
	}
	c.order.MoveToFront(element)
	cached := element.Value.(*cachedIndex)
	c.bytes += bytes - cached.bytes
	cached.bytes = bytes
	for c.bytes > c.maxBytes && c.order.Len() > 1 {
		c.evict(c.order.Back())
	}
}

func (c *indexCache) drop(l *ledger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.byLedger[l]; element != nil {
		c.evict(element)
	}
}

func (c *indexCache) evict(element *list.Element) {
	cached := c.order.Remove(element).(*cachedIndex)
	delete(c.byLedger, cached.ledger)
	c.bytes -= cached.bytes
	cached.ledger.mu.Lock()
	cached.ledger.index = nil
	cached.ledger.mu.Unlock()
}
