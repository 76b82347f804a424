package kafkaproto

import "golang.org/x/sync/errgroup"

const maxParallelLookups = 16

// lookups runs one request's questions to partitions, which may have to wait for storage.
type lookups struct {
	server *Server
	group  errgroup.Group
}

func newLookups(s *Server) *lookups {
	l := &lookups{server: s}
	l.group.SetLimit(maxParallelLookups)
	return l
}

func (l *lookups) start(look func()) {
	l.group.Go(func() error { return l.server.guarded(func() error { look(); return nil }) })
}

// wait passes a panic on to the connection's own goroutine.
func (l *lookups) wait() {
	if err := l.group.Wait(); err != nil {
		panic(err)
	}
}
