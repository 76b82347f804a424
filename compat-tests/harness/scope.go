package harness

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// Main runs a program's body as if it were a test, and returns its exit status. An interrupt ends the T's context.
func Main(body func(T)) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if !run(ctx, func(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }, body) {
		return 1
	}
	return 0
}

// Within runs body under a T of its own, so that what it starts is gone when it returns. Its failure ends t.
func Within(t T, name string, body func(T)) {
	t.Helper()
	if !run(t.Context(), t.Logf, body) {
		t.Fatalf("%s failed", name)
	}
}

// scope is a T outside the testing package.
type scope struct {
	ctx    context.Context
	logf   func(format string, args ...any)
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

func run(ctx context.Context, logf func(string, ...any), body func(T)) (passed bool) {
	ctx, cancel := context.WithCancel(ctx)
	s := &scope{ctx: ctx, logf: logf}
	// Fatalf ends its goroutine, so the body and each clean-up get their own.
	isolated := func(f func()) {
		var wg sync.WaitGroup
		wg.Go(f)
		wg.Wait()
	}
	isolated(func() { body(s) })
	cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		isolated(cleanup)
	}
	return !s.Failed()
}

func (s *scope) Context() context.Context        { return s.ctx }
func (s *scope) Failed() bool                    { return s.failed.Load() }
func (s *scope) Helper()                         {}
func (s *scope) Logf(format string, args ...any) { s.logf(format, args...) }

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.logf(format, args...)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}
