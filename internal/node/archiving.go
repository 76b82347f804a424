package node

import (
	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/archiving"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/internal/usage"
)

// fenceArchives comes before anything that writes to a store or deletes from it.
func (n *Node) fenceArchives(backend *admin.Backend) {
	// The cluster is opened later, and before the first write.
	topics := func(id cluster.TopicID) (*cluster.Topic, bool) { return n.cluster.TopicByID(id) }
	backend.Stores.SetGuard(archiving.NewFence(backend.Stores, backend.Tenancy, topics, n.identity.ClusterID).Check)
}

// startArchiving is given no partitions and no groups on a node that is no broker. On one
// that is, it comes after guardStorage.
func (n *Node) startArchiving(backend *admin.Backend, partitions *partition.Manager, coordinator *groups.Service, queues *shares.Service) *archiving.Service {
	options := archiving.Options{
		Store: backend.Store, Identity: n.identity, Tenancy: backend.Tenancy, Cluster: n.cluster, Stores: backend.Stores,
		Partitions: partitions, Groups: coordinator, Shares: queues, Peers: n.peers, Caller: n.caller, Log: n.log, Metrics: n.metrics,
		Schemas: backend.Schemas,
	}
	if guard, isBroker := backend.Usage.(*usage.Guard); isBroker {
		options.LocalRoom = guard.LocalStoreRoom
	}
	service := archiving.New(options)
	n.onStop(service.Close)
	return service
}
