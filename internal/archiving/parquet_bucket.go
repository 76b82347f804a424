package archiving

import (
	"context"
	"errors"

	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/objectstore"
	"github.com/terrace/terrace/tenancy"
)

var errNoRoom = errors.New("the tenant has no room left on the local store's disk: delete records, offload to another store, or set offload.parquet=off")

// pacedBucket writes one round's files on a namespace's terms.
type pacedBucket struct {
	objectstore.Driver
	stores *offload.Service
	name   string
	terms  offload.Terms
	// room is nil for a store that is on none of the cluster's disks. A compressed batch can be
	// a thousand times larger as Parquet, so holding producers back would not keep one from filling.
	room func() int64
	// leftBytes counts what the round writes, which room is slow to show.
	leftBytes int64
}

func (s *Service) newPacedBucket(n *tenancy.Namespace) *pacedBucket {
	store := n.Policy.OffloadStore
	b := &pacedBucket{
		Driver: s.options.Stores.Bucket(store), stores: s.options.Stores, name: store, terms: s.options.Partitions.UploadTerms(n),
		leftBytes: tenancy.Unlimited,
	}
	if store == offload.LocalStore && s.options.LocalRoom != nil {
		b.room = func() int64 { return s.options.LocalRoom(n.ID) / int64(max(1, len(s.options.Cluster.Brokers()))) }
	}
	return b
}

func (b *pacedBucket) Put(ctx context.Context, key string, data []byte) error {
	if b.room != nil {
		if b.leftBytes = min(b.leftBytes, b.room()); int64(len(data)) > b.leftBytes {
			return errNoRoom
		}
		b.leftBytes -= int64(len(data))
	}
	return b.stores.Put(ctx, b.terms, b.name, key, data)
}
