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
	// reservedDownloads of a store's are never spent on reading ahead.
	reservedDownloads = 4
)

type pieceKey struct {
	object Object
	number int
}

// content is a checked index, or the checked batches of a block.
type content struct {
	index   *format.Index
	batches []recordbatch.Batch
	bytes   int64
}

// job says how to download a piece.
type job struct {
	key    pieceKey
	bytes  int64         // An estimate, until the content tells.
	tokens chan struct{} // The store's. The download holds one.
	run    func(context.Context) (content, error)
	then   func(content) // If set, follows a success, with the piece in the cache.
}

// piece is a download, under way or finished.
type piece struct {
	key  pieceKey
	done chan struct{} // Closed once content, err and ended are set.

	content content
	err     error
	ended   time.Time

	// Guarded by the cache's mutex.
	charged int64
	ahead   bool          // Nobody has asked for it yet.
	recency *list.Element // Nil until it is done.
}

// cache shares downloads between readers, and keeps the latest. Downloads belong to it, not to
// whoever asked first. It evicts by recency alone: a policy that admits by frequency would turn
// away exactly the blocks that were read ahead.
//
// Invariant: used passes capacity only by downloads under way and the one that finished last.
type cache struct {
	capacity int64
	metrics  *metrics
	ctx      context.Context // Of the downloads.
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex
	pieces  map[pieceKey]*piece
	recency list.List // The finished pieces, least recently used first.
	used    int64
	unread  int64 // The part of used that was read ahead and not asked for yet.
}

func newCache(capacity int64, metrics *metrics) *cache {
	c := &cache{capacity: capacity, metrics: metrics, pieces: map[pieceKey]*piece{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

func (c *cache) close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
}

// demand returns a piece that a reader needs, and starts its download if need be. It waits only
// while the store has all its downloads under way.
func (c *cache) demand(ctx context.Context, j job) (*piece, error) {
	c.mu.Lock()
	p := c.claim(j.key)
	c.mu.Unlock()
	if p != nil {
		c.metrics.cacheHits.Inc()
		return p, nil
	}
	c.metrics.cacheMisses.Inc()
	if !tryTake(j.tokens) {
		select {
		case j.tokens <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if p = c.claim(j.key); p != nil {
		<-j.tokens
		return p, nil
	}
	if c.ctx.Err() != nil {
		<-j.tokens
		return nil, errClosed
	}
	return c.start(j, false), nil
}

func tryTake(tokens chan struct{}) bool {
	select {
	case tokens <- struct{}{}:
		return true
	default:
		return false
	}
}

// claim marks a piece as wanted. It drops a failure that was not this reader's to wait for.
func (c *cache) claim(key pieceKey) *piece {
	p := c.pieces[key]
	if p == nil {
		return nil
	}
	if p.recency != nil {
		if p.err != nil && (p.ahead || time.Since(p.ended) > failureLife) {
			c.remove(p)
			return nil
		}
		c.recency.MoveToBack(p.recency)
	}
	if p.ahead {
		p.ahead = false
		c.unread -= p.charged
	}
	return p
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

// ready returns a block's batches, if they have arrived and the first fits in room bytes.
func (c *cache) ready(key pieceKey, room int) []recordbatch.Batch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.pieces[key]; p == nil || p.recency == nil || p.err != nil || len(p.content.batches[0]) > room {
		return nil
	}
	c.metrics.cacheHits.Inc()
	return c.claim(key).content.batches
}

func (c *cache) has(key pieceKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pieces[key] != nil
}

// readAhead starts a download that nobody waits for, and reports whether there was room. Such
// blocks take at most half the cache, or many readers would evict each other's before their use.
func (c *cache) readAhead(j job) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pieces[j.key] != nil {
		return true
	}
	if c.ctx.Err() != nil || c.unread+j.bytes > c.capacity/2 ||
		len(j.tokens) >= cap(j.tokens)-reservedDownloads || !tryTake(j.tokens) {
		return false
	}
	c.start(j, true)
	return true
}

// start runs a job that has its token.
func (c *cache) start(j job, ahead bool) *piece {
	p := &piece{key: j.key, done: make(chan struct{}), ahead: ahead}
	c.pieces[j.key] = p
	c.charge(p, j.bytes+pieceOverheadBytes)
	c.running.Go(func() {
		got, err := j.run(c.ctx)
		<-j.tokens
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
		p.recency = c.recency.PushBack(p)
	}
	close(p.done)
}

// charge sets what a piece that is under way costs, and evicts others to make room.
func (c *cache) charge(p *piece, bytes int64) {
	c.account(p, bytes)
	for c.used > c.capacity && c.recency.Len() > 0 {
		c.remove(c.recency.Front().Value.(*piece))
	}
}

func (c *cache) account(p *piece, bytes int64) {
	c.used += bytes - p.charged
	if p.ahead {
		c.unread += bytes - p.charged
	}
	p.charged = bytes
	c.metrics.cacheBytes.Set(float64(c.used))
}

func (c *cache) remove(p *piece) {
	if c.pieces[p.key] != p {
		return
	}
	delete(c.pieces, p.key)
	if p.recency != nil {
		c.recency.Remove(p.recency)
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
