package node

import (
	"context"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/offload/drivers/lent"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	localStoreKey     = "local-store"
	localStoreVersion = 1
)

// localStoreRecord says whose archive/ is the store called local. That is the node which began
// alone, also after others have joined it.
type localStoreRecord struct {
	Node int32 `json:"node"`
}

// findLocalStore sets the options up for the local store, if the cluster has one.
func (n *Node) findLocalStore(ctx context.Context, options *offload.Options) error {
	store, home := n.metadata.store, localStoreRecord{Node: n.self.ID}
	kv, err := store.Get(ctx, localStoreKey)
	switch {
	case err != nil:
	case kv.Revision != 0:
		err = meta.Decode(kv, localStoreVersion, &home)
	case n.config.alone():
		_, err = store.Commit(ctx, meta.Txn{If: []meta.Cond{{Key: localStoreKey}}, Then: []meta.Op{meta.Put(localStoreKey, localStoreVersion, home)}})
	default:
		return nil
	}
	if err != nil {
		return err
	}
	options.LocalDir = n.config.archiveDir()
	if home.Node == n.self.ID {
		lent.Serve(n.peers, options.LocalDir)
		return nil
	}
	options.OpenDriver = func(ctx context.Context, config offload.StoreConfig) (objectstore.Driver, error) {
		if config.Name != offload.LocalStore {
			return drivers.Open(ctx, config)
		}
		return lent.New(func(ctx context.Context, method string, request, response any) error {
			return n.call(ctx, home.Node, method, request, response)
		}), nil
	}
	return nil
}
