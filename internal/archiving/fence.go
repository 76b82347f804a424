package archiving

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
	// fenceLease is how long a node goes by one look at an archive's claims. A take-over waits
	// twice that, so that the writes which began under the last lease can end too.
	fenceLease = 3 * time.Second
	// maxLeases bounds the looks that are remembered.
	maxLeases = 4096
)

// Fence keeps a node from changing an archive that another cluster has taken over, or that this
// one has attached read-only.
type Fence struct {
	stores    *offload.Service
	tenancy   *tenancy.Registry
	clusterID uuid.UUID

	mu       sync.Mutex
	leases   map[place]lease
	readOnly map[place]bool
	version  uint64 // Of the tenancy that readOnly was made from.
}

type place struct {
	store string
	dir   state.Dir
}

type lease struct {
	owner uuid.UUID
	began time.Time
}

// NewFence returns a fence, whose Check is to be the guard of the stores.
func NewFence(stores *offload.Service, registry *tenancy.Registry, clusterID uuid.UUID) *Fence {
	return &Fence{stores: stores, tenancy: registry, clusterID: clusterID, leases: map[place]lease{}}
}

// Check returns offload.ErrForeign if a key may not be written or deleted.
func (f *Fence) Check(ctx context.Context, store, key string) error {
	dir, isClaim, ok := state.DirOf(key)
	if !ok || isClaim {
		return nil
	}
	at := place{store, dir}
	held, readOnly := f.recall(at)
	if readOnly {
		return fmt.Errorf("%w: %s in store %s is restored read-only here", offload.ErrForeign, dir, store)
	}
	if time.Since(held.began) >= fenceLease {
		held.began = time.Now()
		var err error
		if held.owner, err = dir.Owner(ctx, f.stores.Bucket(store)); err != nil {
			return fmt.Errorf("looking whether %s has been taken over: %w", dir, err)
		}
		f.remember(at, held)
	}
	if held.owner != uuid.Nil && held.owner != f.clusterID {
		return fmt.Errorf("%w: cluster %s has taken over %s in store %s; offload this namespace to another store",
			offload.ErrForeign, held.owner, dir, store)
	}
	return nil
}

func (f *Fence) recall(at place) (held lease, readOnly bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if version := f.tenancy.Version(); f.readOnly == nil || f.version != version {
		f.readOnly, f.version = map[place]bool{}, version
		for _, n := range f.tenancy.Namespaces() {
			if n.Attachment.ReadOnly && !n.Deleted {
				f.readOnly[place{n.Attachment.Store, dirOf(n)}] = true
			}
		}
	}
	return f.leases[at], f.readOnly[at]
}

func (f *Fence) remember(at place, held lease) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.leases) >= maxLeases {
		clear(f.leases)
	}
	f.leases[at] = held
}
