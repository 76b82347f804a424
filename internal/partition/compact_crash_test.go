package partition_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/objectstore"
)

// fuse lets a number of writes to etcd and the archive take effect. The last of them, and all later
// ones, never return to a broker that is still running.
type fuse struct {
	left  atomic.Int64
	blown func()
	// late, if set, is given the last write if that is a Put, which then has yet to take effect.
	late func(put func() error)
}

func (f *fuse) write(ctx context.Context, do func() error) error {
	switch left := f.left.Add(-1); {
	case left > 0:
		return do()
	case left == 0:
		_ = do()
		f.blown()
	}
	<-ctx.Done()
	return fmt.Errorf("%w: %w", meta.ErrUnknownOutcome, ctx.Err())
}

type fusedStore struct {
	meta.Store
	fuse *fuse
}

func (s fusedStore) Commit(ctx context.Context, txn meta.Txn) (revision meta.Revision, err error) {
	err = s.fuse.write(ctx, func() (err error) {
		revision, err = s.Store.Commit(ctx, txn)
		return err
	})
	return revision, err
}

// fusedDriver skips the file store's fsyncs, which would be most of the test's time.
type fusedDriver struct {
	objectstore.Driver
	dir  string
	fuse *fuse
}

func (d fusedDriver) Put(ctx context.Context, key string, data []byte) error {
	path := filepath.Join(d.dir, key)
	put := func() error {
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
	}
	return d.fuse.write(ctx, func() error {
		if d.fuse.late != nil && d.fuse.left.Load() <= 0 {
			d.fuse.late(put)
			return nil
		}
		return put()
	})
}

func (d fusedDriver) Delete(ctx context.Context, key string) error {
	return d.fuse.write(ctx, func() error { return os.RemoveAll(filepath.Join(d.dir, key)) })
}

func (fusedDriver) Abort(context.Context, string) error { return nil }

const unlimited = 1 << 40

func newFusedFixture(t *testing.T, set policies) (*fixture, *fuse) {
	fuse := &fuse{}
	fuse.left.Store(unlimited)
	f := newFixture(t, set, func(c *partitiontest.Cluster) {
		c.WrapStore = func(store meta.Store) meta.Store { return fusedStore{store, fuse} }
		c.OpenDriver = func(context.Context, offload.StoreConfig) (objectstore.Driver, error) {
			return fusedDriver{file.New(c.ArchiveDir), c.ArchiveDir, fuse}, nil
		}
	})
	fuse.blown = f.gate.close
	return f, fuse
}

func TestCompactionSurvivesACrashAtEachStep(t *testing.T) {
	for tier, set := range map[string]policies{
		"hot":  {"ledger.max-size": "64KiB"},
		"both": {"offload.store": "local"},
		"cold": {"ledger.max-size": "64KiB", "offload.store": "local", "offload.deletion-lag": "0"},
	} {
		t.Run(tier, func(t *testing.T) {
			steps := 0
			for crashed := true; crashed && !t.Failed(); {
				steps++
				synctest.Test(t, func(t *testing.T) { crashed = crashCompaction(t, set, steps) })
			}
			if t.Logf("ended at step %d", steps); steps < 5 {
				t.Error("compaction takes more steps than that")
			}
		})
	}
}

func crashCompaction(t *testing.T, set policies, step int) (crashed bool) {
	f, fuse := newFusedFixture(t, set)
	m := newKeyedModel(f, rand.New(rand.NewPCG(1, 0)), 6)
	// This transaction begins in the first segment, and is aborted in the last.
	long := &txnProducer{f, recordbatch.Producer{ID: 9}}
	for range 2 {
		long.put(fmt.Sprintf("0=%32768d", 0))
		for range 9 {
			m.step()
		}
		f.restart()
	}
	long.end(false)
	m.end(1, false)
	m.end(2, true)
	f.restart()
	time.Sleep(2 * time.Second)
	if segments := strings.Fields(f.tiers()); len(segments) < 3 {
		t.Fatalf("the segments are only %s", segments)
	}

	fuse.left.Store(int64(step))
	f.configure(eager, policies{"delete.retention.ms": "600000"})
	time.Sleep(2 * time.Second)
	crashed = fuse.left.Load() <= 0
	f.broker.Kill()
	fuse.left.Store(unlimited)
	if f.archivedFiles() > 0 {
		offsets := f.archived()
		aborted := slices.ContainsFunc(offsets, func(offset int64) bool { return m.committed[offset].Key == nil })
		if lost := slices.ContainsFunc(live(m.records()), func(o int64) bool { return !slices.Contains(offsets, o) }); aborted || lost {
			t.Errorf("after the crash the archive has %v", offsets)
		}
	}
	f.restart()
	f.gate.open()
	m.verify()
	time.Sleep(15 * time.Second) // The controller collects dead ledgers in this time.
	m.verify()
	f.nothingLeftOver()
	if got := m.readCommitted(0, 1<<20); len(got) > m.keys {
		t.Errorf("%d records are left of %d keys", len(got), m.keys)
	}
	return crashed
}
