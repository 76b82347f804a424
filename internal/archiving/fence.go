package archiving

import (
	"context"
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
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
// one has attached read-only. Where an archive was restored under another name, it also keeps out
// a namespace that is given the old name, which may be another tenant's.
type Fence struct {
	stores    *offload.Service
	tenancy   *tenancy.Registry
	topics    func(cluster.TopicID) (*cluster.Topic, bool)
	clusterID uuid.UUID

	mu       sync.Mutex
	leases   map[place]lease
	attached map[place]*tenancy.Namespace
	version  uint64 // Of the tenancy that attached was made from.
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
func NewFence(stores *offload.Service, registry *tenancy.Registry, topics func(cluster.TopicID) (*cluster.Topic, bool), clusterID uuid.UUID) *Fence {
	return &Fence{stores: stores, tenancy: registry, topics: topics, clusterID: clusterID, leases: map[place]lease{}}
}

// Check returns offload.ErrForeign if a key may not be written or deleted.
func (f *Fence) Check(ctx context.Context, store, key string) error {
	dir, isClaim, ok := state.DirOf(key)
	if !ok || isClaim {
		return nil
	}
	at := place{store, dir}
	held, attached := f.recall(at)
	switch {
	case attached == nil:
	case attached.Attachment.ReadOnly:
		return fmt.Errorf("%w: %s in store %s is restored read-only here", offload.ErrForeign, dir, store)
	case f.isNamesakes(key, attached):
		return fmt.Errorf("%w: %s in store %s belongs to a restored namespace; offload this one to another store", offload.ErrForeign, dir, store)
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

// isNamesakes reports whether a key is of the namespace that has the name of another's archive.
func (f *Fence) isNamesakes(key string, attached *tenancy.Namespace) bool {
	namesake, err := f.tenancy.Lookup(dirOf(attached).String())
	parts := strings.Split(key, "/")
	if err != nil || namesake.ID == attached.ID || len(parts) < 5 {
		return false
	}
	var idText string
	switch parts[2] {
	case "state":
		return strings.HasPrefix(parts[3]+".", fmt.Sprintf("%s.%d.", f.clusterID, namesake.ID)) // In any incarnation.
	case "topics":
		idText = parts[4]
	case "parquet":
		idText = fmt.Sprintf("%.36s", path.Base(key))
	}
	id, _ := uuid.Parse(idText) // No topic has the zero ID.
	topic, known := f.topics(id)
	return known && topic.Namespace == namesake.ID
}

func (f *Fence) recall(at place) (held lease, attached *tenancy.Namespace) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if version := f.tenancy.Version(); f.attached == nil || f.version != version {
		f.attached, f.version = map[place]*tenancy.Namespace{}, version
		for _, n := range f.tenancy.Namespaces() {
			if n.Attachment.Store != "" && !n.Deleted {
				f.attached[place{n.Attachment.Store, dirOf(n)}] = n
			}
		}
	}
	return f.leases[at], f.attached[at]
}

func (f *Fence) remember(at place, held lease) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.leases) >= maxLeases {
		clear(f.leases)
	}
	f.leases[at] = held
}
