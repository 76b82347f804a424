// Package harness runs Terrace, Apache Kafka, MinIO, SeaweedFS and etcd as real processes on loopback, for tests and
// benchmarks. It knows Terrace only as the built binary: bin/terrace, or the one that COMPAT_TERRACE names.
//
// Whatever it starts belongs to the T that was given. When that T ends, the processes are killed and their data is
// deleted; their logs are kept if it failed. A server that exits without being told to fails its T. On Linux the
// processes also die with a test binary that is itself killed.
//
// A function that takes a T may end it with Fatalf, so call it from that T's goroutine. Different servers may be
// used concurrently; one server is started and stopped by one goroutine at a time.
package harness

import (
	"context"
	"os"
	"time"
)

// Patience bounds each wait for something that should take a few seconds, on a machine that may be heavily loaded.
const Patience = 2 * time.Minute

const pollInterval = 50 * time.Millisecond

// T is the part of testing.TB that the harness uses. Main supplies one to a program.
type T interface {
	Cleanup(func())
	Context() context.Context
	Errorf(format string, args ...any)
	Failed() bool
	Fatalf(format string, args ...any)
	Helper()
	Logf(format string, args ...any)
}

// Check ends t if err is not nil.
func Check(t T, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}

// Eventually calls try until it returns nil, and ends t with its last error once Patience is spent.
func Eventually(t T, awaiting string, try func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	var last error
	for {
		err := try(ctx)
		if err == nil {
			return
		}
		if last == nil || ctx.Err() == nil { // An attempt that was cut short says less than the one before it.
			last = err
		}
		select {
		case <-ctx.Done():
			t.Fatalf("gave up waiting for %s: %v", awaiting, last)
		case <-time.After(pollInterval):
		}
	}
}

// TempDir makes a directory that is deleted when t ends. Its path is short enough to hold a Unix socket.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "terrace-compat-")
	Check(t, "making a directory", err)
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Errorf("deleting test data: %v", err)
		}
	})
	return dir
}
