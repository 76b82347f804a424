package offload

import (
	"sync"
	"time"
)

// The log names a damaged object once a minute, since consumers retry without end, and this many at most.
const maxDamageLogged = 100

// damageLog remembers the keys that the log has named this minute.
type damageLog struct {
	mu    sync.Mutex
	since time.Time
	named map[string]bool
}

func (d *damageLog) isNews(key string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.since) > time.Minute {
		d.since, d.named = time.Now(), map[string]bool{}
	}
	if d.named[key] || len(d.named) >= maxDamageLogged {
		return false
	}
	d.named[key] = true
	return true
}
