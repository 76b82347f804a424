package partition

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
)

const (
	// tailSweeps is how many times the cache is swept while its budget's worth is added.
	tailSweeps = 8
	// tailIdleTime is how long a batch stays at least, and half of how long at most, when the
	// budget does not push it out. An idle partition holds no buffer.
	tailIdleTime = 30 * time.Second
	// tailOverheadBytes is roughly what a cached batch costs beside its bytes: its share of the
	// request that it arrived in, and its place in the list.
	tailOverheadBytes = 192
)

// tail is a partition's newest batches, with none missing up to its high watermark.
type tail struct {
	batches []cachedBatch
	aborted []AbortedTxn // Those whose markers are among the batches.
	listed  bool         // The cache knows of this partition.
}

type cachedBatch struct {
	batch  recordbatch.Batch
	origin offload.Origin
	stamp  int64 // The cache's clock when it was added.
}

// read appends the batches in [offset, end), and reports whether the tail reaches back that far.
func (t *tail) read(dst []recordbatch.Batch, offset, end int64, limit Limit) ([]recordbatch.Batch, bool) {
	if len(t.batches) == 0 || offset < t.batches[0].batch.BaseOffset() {
		return dst, false
	}
	first := sort.Search(len(t.batches), func(i int) bool { return t.batches[i].batch.LastOffset() >= offset })
	next := offset
	for _, cached := range t.batches[first:] {
		if cached.batch.BaseOffset() >= end || !limit.take(cached.batch) {
			break
		}
		dst, next = append(dst, cached.batch), cached.batch.LastOffset()+1
		if limit.origins != nil {
			*limit.origins = append(*limit.origins, cached.origin)
		}
	}
	if limit.Aborted != nil && next > offset {
		*limit.Aborted = overlapping(*limit.Aborted, t.aborted, offset, next)
	}
	return dst, true
}

// dropBefore forgets batches that compaction has changed.
func (t *tail) dropBefore(offset int64) {
	old := sort.Search(len(t.batches), func(i int) bool { return t.batches[i].batch.BaseOffset() >= offset })
	clear(t.batches[:old])
	t.batches = t.batches[old:]
	t.aborted = slices.DeleteFunc(t.aborted, func(txn AbortedTxn) bool { return txn.LastOffset < offset })
}

// take spends the limit on a batch, if that fits.
func (l *Limit) take(batch recordbatch.Batch) bool {
	if len(batch) > l.Bytes && !l.AtLeastOne {
		return false
	}
	l.Bytes, l.AtLeastOne = l.Bytes-len(batch), false
	return true
}

// tailCache bounds all tails together, oldest batch first. Its clock counts the bytes ever added,
// so a batch's age is a subtraction, and adding one takes no shared lock.
type tailCache struct {
	budgetBytes int64
	clock       atomic.Int64
	due         chan struct{}

	mu     sync.Mutex
	listed []*Partition
}

// add caches a batch that has become durable. The caller holds the partition's mu.
func (c *tailCache) add(p *Partition, batch recordbatch.Batch, origin offload.Origin, aborts *AbortedTxn) {
	if aborts != nil {
		p.tail.aborted = append(p.tail.aborted, *aborts)
	}
	cost := int64(len(batch)) + tailOverheadBytes
	stamp := c.clock.Add(cost)
	p.tail.batches = append(p.tail.batches, cachedBatch{batch, origin, stamp})
	if !p.tail.listed {
		p.tail.listed = true
		c.list(p)
	}
	if step := c.budgetBytes / tailSweeps; stamp/step != (stamp-cost)/step {
		select {
		case c.due <- struct{}{}:
		default:
		}
	}
}

func (c *tailCache) list(partitions ...*Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = append(c.listed, partitions...)
}

func (c *tailCache) run(ctx context.Context) {
	ticker := time.NewTicker(tailIdleTime)
	defer ticker.Stop()
	for lastTick := int64(0); ; {
		select {
		case <-c.due:
			c.evictThrough(c.clock.Load() - c.budgetBytes + c.budgetBytes/tailSweeps)
		case <-ticker.C:
			c.evictThrough(lastTick)
			lastTick = c.clock.Load()
		case <-ctx.Done():
			return
		}
	}
}

func (c *tailCache) evictThrough(stamp int64) {
	c.mu.Lock()
	listed := c.listed
	c.listed = nil
	c.mu.Unlock()

	c.list(slices.DeleteFunc(listed, func(p *Partition) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		batches := p.tail.batches
		old := sort.Search(len(batches), func(i int) bool { return batches[i].stamp > stamp })
		if old == len(batches) {
			p.tail = tail{}
			return true
		}
		clear(batches[:old])
		p.tail.batches = batches[old:]
		p.tail.aborted = slices.DeleteFunc(p.tail.aborted, func(txn AbortedTxn) bool { return txn.LastOffset < batches[old].batch.BaseOffset() })
		return false
	})...)
}
