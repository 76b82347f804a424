package node

import (
	"context"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/geo"
	"github.com/terrace/terrace/kafkaproto"
	"github.com/terrace/terrace/offload"
)

// startGeo is given no services on a node that is no broker, which still answers other clusters.
func (n *Node) startGeo(ctx context.Context, backend *admin.Backend, services *kafkaproto.Options) (err error) {
	options := geo.Options{
		Store: backend.Store, Identity: n.identity, Tenancy: backend.Tenancy, Cluster: n.cluster, Schemas: backend.Schemas,
		Peers: n.peers, DialPeer: n.dial, Keyring: n.keyring, Audit: backend.Audit, Log: n.log, Metrics: n.metrics,
	}
	if services != nil {
		options.Partitions, options.Groups, options.GroupConfigs = services.Partitions, services.Groups, services.Groups.Configs()
		options.Shares = services.Shares
		options.Transactions, options.Admit, options.MemoryBytes = services.Transactions, services.Storage.Admit, n.memory.replication
	}
	if backend.Geo, err = geo.Open(ctx, options); err == nil {
		n.onStop(backend.Geo.Close)
	}
	return err
}

// storeRegion places the store that is in a node's own data directory where the cluster is.
func (n *Node) storeRegion(stores *offload.Service) func(string) string {
	return func(name string) string {
		if name == offload.LocalStore {
			return n.identity.Name
		}
		return stores.Region(name)
	}
}
