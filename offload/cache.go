package offload

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
)

const (
	// indexPiece stands for an object's index among the numbers of its blocks.
	indexPiece = -1
	// pieceOverheadBytes is what a piece costs besides its data, so that tiny ones are bounded too.
	pieceOverheadBytes = 512
	// failureLife is how long a failed download waits for its reader to come back and learn of it.
	failureLife = 5 * time.Second
)

type pieceKey struct {
	object Object
	number int
}

// content is a checked index, or the checked batches of each of a run of blocks.
type content struct {
	index  *format.Index
	blocks [][]recordbatch.Batch
	bytes  int64
}

// job says how to download a piece.
type job struct {
	key   pieceKey // Of its first block.
	count int      // Of its blocks, or one for an index.
	bytes int64    // An estimate, until the content tells.
	// depth is how many rounds of reading ahead, each of which was used, have led to it.
	depth int
	slots *slots // The store's. The download holds one.
	run   func(context.Context) (content, error)
	then  func(content) // If set, follows a success, with the piece in the cache.
}

// piece is a download, under way or finished.
type piece struct {
	key          pieceKey
	count, depth int
	owner        *share
	done         chan struct{} // Closed once content, err and ended are set.

	content content
	err     error
	ended   time.Time

	// Guarded by the cache's mutex.
	charged int64
	ahead   bool          // Nobody has asked for it yet.
	place   *list.Element // In one of its owner's lists. Nil until it is done.
}

// cache shares downloads between readers, and keeps the latest. Downloads belong to it, not to
// whoever asked first. It evicts by recency, from the namespace that holds most: a policy that
// admits by frequency would turn away exactly the blocks that were read ahead.
//
// Invariant: used passes capacity only by downloads under way and the one that finished last.
type cache struct {
	capacity int64
	metrics  *metrics
	ctx      context.Context // Of the downloads.
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu     sync.Mutex
	pieces map[pieceKey]*piece // A piece is there under each of its blocks.
	shares map[string]*share   // By namespace.
	used   int64
	unread int64 // The part of used that was read ahead and not asked for yet.
	active int   // The shares that have readers.
	tidied time.Time
}

func newCache(capacity int64, metrics *metrics) *cache {
	c := &cache{capacity: capacity, metrics: metrics, pieces: map[pieceKey]*piece{}, shares: map[string]*share{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

func (c *cache) close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
}

// get returns a piece that a reader needs, if it is there or on its way.
func (c *cache) get(key pieceKey) *piece {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.claim(key)
	if p != nil {
		c.metrics.cacheHits.Inc()
	}
	return p
}

// demand starts the download of a piece that get did not find. It waits only while the store has
// all its downloads under way.
func (c *cache) demand(ctx context.Context, j job) (*piece, error) {
	c.metrics.cacheMisses.Inc()
	namespace := j.key.object.namespace()
	if err := j.slots.acquire(ctx, namespace); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.claim(j.key); p != nil {
		j.slots.release(namespace)
		return p, nil
	}
	if c.ctx.Err() != nil {
		j.slots.release(namespace)
		return nil, errClosed
	}
	return c.start(j, false), nil
}

// claim marks a piece as wanted. It drops a failure that was not this reader's to wait for.
func (c *cache) claim(key pieceKey) *piece {
	p := c.pieces[key]
	switch {
	case p == nil:
	case p.place == nil:
		c.markRead(p)
	case p.err != nil && (p.ahead || time.Since(p.ended) > failureLife):
		c.remove(p)
		return nil
	case p.ahead:
		c.markRead(p)
	default:
		p.owner.read.MoveToBack(p.place)
	}
	return p
}

// markRead ends a piece's time as one that was read ahead.
func (c *cache) markRead(p *piece) {
	if !p.ahead {
		return
	}
	p.ahead = false
	c.unread -= p.charged
	p.owner.unreadBytes -= p.charged
	if p.place != nil {
		p.owner.unread.Remove(p.place)
		p.place = p.owner.read.PushBack(p)
	}
}

// wait returns a piece's content. A failure is dropped once it has been told, so the next
// reader tries again.
func (c *cache) wait(ctx context.Context, p *piece) (content, error) {
	select {
	case <-p.done:
	default:
		select {
		case <-p.done:
		case <-ctx.Done():
			return content{}, ctx.Err()
		}
	}
	if p.err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.remove(p)
	}
	return p.content, p.err
}

// batches returns those of one of a finished piece's blocks.
func (p *piece) batches(number int) []recordbatch.Batch { return p.content.blocks[number-p.key.number] }

// ready returns a block's piece, if that has arrived and the first batch fits in room bytes.
func (c *cache) ready(key pieceKey, room int) *piece {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.pieces[key]; p == nil || p.place == nil || p.err != nil || len(p.batches(key.number)[0]) > room {
		return nil
	}
	c.metrics.cacheHits.Inc()
	return c.claim(key)
}

func (c *cache) has(key pieceKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pieces[key] != nil
}

// start runs a job that has its slot, and none of whose blocks is in the cache.
func (c *cache) start(j job, ahead bool) *piece {
	owner := c.shareOf(j.key.object.namespace())
	p := &piece{key: j.key, count: j.count, depth: j.depth, owner: owner, done: make(chan struct{}), ahead: ahead}
	for i := range p.count {
		c.pieces[pieceKey{p.key.object, p.key.number + i}] = p
	}
	c.charge(p, j.bytes+pieceOverheadBytes)
	c.running.Go(func() {
		got, err := j.run(c.ctx)
		j.slots.release(owner.namespace)
		c.finish(p, got, err)
		if err == nil && j.then != nil {
			j.then(got)
		}
	})
	return p
}

func (c *cache) finish(p *piece, got content, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.content, p.err, p.ended = got, err, time.Now()
	if c.pieces[p.key] == p {
		c.charge(p, got.bytes+pieceOverheadBytes)
		p.place = p.list().PushBack(p)
	}
	close(p.done)
}

func (p *piece) list() *list.List {
	if p.ahead {
		return &p.owner.unread
	}
	return &p.owner.read
}

// charge sets what a piece that is under way costs, and evicts others to make room.
func (c *cache) charge(p *piece, bytes int64) {
	c.account(p, bytes)
	for c.used > c.capacity {
		victim := c.victim()
		if victim == nil {
			return
		}
		c.remove(victim)
	}
}

func (c *cache) account(p *piece, bytes int64) {
	more := bytes - p.charged
	c.used += more
	p.owner.usedBytes += more
	if p.ahead {
		c.unread += more
		p.owner.unreadBytes += more
	}
	p.charged = bytes
	c.metrics.cacheBytes.Set(float64(c.used))
}

func (c *cache) remove(p *piece) {
	if c.pieces[p.key] != p {
		return
	}
	for i := range p.count {
		delete(c.pieces, pieceKey{p.key.object, p.key.number + i})
	}
	if p.place != nil {
		p.list().Remove(p.place)
	}
	c.account(p, 0)
}

// forget drops all of an object.
func (c *cache) forget(object Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, p := range c.pieces {
		if key.object == object {
			c.remove(p)
		}
	}
}
