package quota

import (
	"context"
	"runtime"
)

// Go's scheduler shares the processors between goroutines, and so between connections. To share them
// between namespaces, each may have only as many requests at work as there are processors.
func newProcessors() chan struct{} { return make(chan struct{}, runtime.GOMAXPROCS(0)) }

// A Shift is a request's time at work. The zero value is none.
type Shift struct{ processors chan struct{} }

// BeginShift waits until the namespace has a processor to spare. That takes no time where no other
// namespace has a connection. The shift must end before its request waits for anything.
func (c *Client) BeginShift(ctx context.Context) Shift {
	if c == nil || !c.service.crowded.Load() {
		return Shift{}
	}
	select {
	case c.own.processors <- struct{}{}:
	case <-ctx.Done():
		return Shift{}
	}
	if c.own.thronged.Load() {
		// Short shifts would never overlap. While this one stands aside, the namespace's other
		// connections leave the scheduler's queue for the channel's.
		runtime.Gosched()
	}
	return Shift{c.own.processors}
}

// End ends a shift, once.
func (s Shift) End() {
	if s.processors != nil {
		<-s.processors
	}
}
