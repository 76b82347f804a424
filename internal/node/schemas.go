package node

import (
	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/schemas"
)

// startSchemas is given no partitions on a node that is no broker.
func (n *Node) startSchemas(backend *admin.Backend, partitions *partition.Manager) *schemas.Service {
	backend.Schemas = schemas.New(schemas.Options{
		Tenancy: backend.Tenancy, Cluster: n.cluster, Partitions: partitions, Peers: n.peers, Caller: n.caller,
		MemoryBytes: n.memory.schemas, Log: n.log, Metrics: n.metrics,
	})
	n.onStop(backend.Schemas.Close)
	return backend.Schemas
}
