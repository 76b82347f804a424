package node

import (
	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/archiving"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
)

// fenceArchives comes before anything that writes to a store or deletes from it.
func (n *Node) fenceArchives(backend *admin.Backend) {
	backend.Stores.SetGuard(archiving.NewFence(backend.Stores, backend.Tenancy, n.identity.ClusterID).Check)
}

// startArchiving is given no partitions and no coordinator on a node that is no broker.
func (n *Node) startArchiving(backend *admin.Backend, partitions *partition.Manager, coordinator *groups.Service) *archiving.Service {
	service := archiving.New(archiving.Options{
		Store: backend.Store, Identity: n.identity, Tenancy: backend.Tenancy, Cluster: n.cluster, Stores: backend.Stores,
		Partitions: partitions, Groups: coordinator, Peers: n.peers, Caller: n.caller, Log: n.log, Metrics: n.metrics,
	})
	n.onStop(service.Close)
	return service
}
