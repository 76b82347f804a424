package offload

import (
	"container/list"
	"maps"
	"time"
)

const (
	// streamLife is how long a partition counts as being read after its last read.
	streamLife = 3 * time.Second
	// unreadLife is how long a piece that was read ahead is kept ahead of those that were read.
	unreadLife = 30 * time.Second
	tidyEvery  = time.Second
)

// share is one namespace's part of the cache. It is guarded by the cache's mutex.
type share struct {
	namespace string
	// The finished pieces that were asked for, least recently first, and the others, oldest first.
	read, unread           list.List
	usedBytes, unreadBytes int64
	streams                map[string]time.Time // When each partition, by its directory, was last read.
}

func (c *cache) shareOf(namespace string) *share {
	s := c.shares[namespace]
	if s == nil {
		s = &share{namespace: namespace, streams: map[string]time.Time{}}
		c.shares[namespace] = s
	}
	return s
}

// follow notes that an object's partition is being read, and returns that one's part of the room
// for reading ahead. Namespaces get equal parts, however many partitions each reads.
func (c *cache) follow(object Object) (s *share, roomBytes int64) {
	now := time.Now()
	if now.Sub(c.tidied) >= tidyEvery {
		c.tidy(now)
	}
	if s = c.shareOf(object.namespace()); len(s.streams) == 0 {
		c.active++
	}
	s.streams[object.directory()] = now
	return s, c.aheadBytes() / int64(c.active) / int64(len(s.streams))
}

// aheadBytes is half the cache. The rest is for the pieces that readers are in the middle of.
func (c *cache) aheadBytes() int64 { return c.capacity / 2 }

// tidy takes the room for reading ahead back from readers that have gone.
func (c *cache) tidy(now time.Time) {
	c.tidied, c.active = now, 0
	for namespace, s := range c.shares {
		maps.DeleteFunc(s.streams, func(_ string, last time.Time) bool { return now.Sub(last) > streamLife })
		for s.unread.Len() > 0 && (len(s.streams) == 0 || now.Sub(front(&s.unread).ended) > unreadLife) {
			c.markRead(front(&s.unread))
		}
		if len(s.streams) > 0 {
			c.active++
		} else if s.usedBytes == 0 {
			delete(c.shares, namespace)
		}
	}
}

func front(pieces *list.List) *piece { return pieces.Front().Value.(*piece) }

// victim picks a finished piece of the namespace that holds most, or nil.
func (c *cache) victim() *piece {
	var largest *share
	for _, s := range c.shares {
		if s.read.Len()+s.unread.Len() > 0 && (largest == nil || s.usedBytes > largest.usedBytes) {
			largest = s
		}
	}
	switch {
	case largest == nil:
		return nil
	case largest.read.Len() > 0:
		return front(&largest.read)
	}
	return largest.unread.Back().Value.(*piece) // The one that is needed last.
}

// startAhead starts a download that nobody waits for, and reports whether there was room. A
// namespace that took all the room while it was alone cannot keep a newcomer from its part.
func (c *cache) startAhead(s *share, j job) bool {
	limit := c.aheadBytes()
	if c.ctx.Err() != nil || s.unreadBytes+j.bytes > limit/int64(c.active) || c.unread+j.bytes > limit+limit/2 ||
		!j.slots.spare(s.namespace, c.active) {
		return false
	}
	c.start(j, true)
	return true
}
