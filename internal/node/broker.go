package node

import (
	"context"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/kafkaproto"
	"github.com/terrace/terrace/tenancy/acl"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

// startBroker starts the node's part in the cluster and, if it has that role, all that serves Kafka clients.
func (n *Node) startBroker(ctx context.Context, backend *admin.Backend, archive func() *usage.Archive) (err error) {
	services := kafkaproto.Options{
		Tenancy: backend.Tenancy, Cluster: n.cluster, MemoryBytes: n.memory.requests, Log: n.log, Metrics: n.metrics,
	}
	if services.ACLs, err = n.openACLs(ctx, backend); err != nil {
		return err
	}
	if !n.config.Roles.Broker {
		backend.Partitions = partition.NewRemote(backend.Store, n.cluster, n.caller)
		backend.Usage = usage.Remote{Cluster: n.cluster, Caller: n.caller}
		n.startSchemas(backend, nil)
		backend.Archiving = n.startArchiving(backend, nil, nil, nil)
		n.startInspecting(backend, services)
		n.cluster.Start(cluster.Hooks{})
		return n.startGeo(ctx, backend, nil)
	}
	groupConfigs, err := n.openGroupConfigs(ctx, backend)
	if err != nil {
		return err
	}
	services.Partitions = n.startPartitions(backend)
	if services.Quotas, err = n.openQuotas(ctx, backend, services.Partitions, services.ACLs, groupConfigs); err != nil {
		return err
	}
	services.Groups = groups.New(groups.Options{
		Cluster: n.cluster, Partitions: services.Partitions, Tenancy: backend.Tenancy, Quotas: services.Quotas,
		Configs: groupConfigs, Log: n.log, Metrics: n.metrics,
	})
	n.onStop(services.Groups.Close)
	services.Quotas.CountGroupsWith(services.Groups.Load)
	services.Transactions = txn.New(txn.Options{
		Cluster: n.cluster, Partitions: services.Partitions, Groups: services.Groups, Peers: n.peers, Caller: n.caller,
		Log: n.log, Metrics: n.metrics,
	})
	n.onStop(services.Transactions.Close)
	services.Schemas = n.startSchemas(backend, services.Partitions)
	services.Shares = n.startShares(services)
	services.Storage = n.guardStorage(backend, services, archive)
	services.Schemas.SetStorage(services.Storage)
	backend.Archiving = n.startArchiving(backend, services.Partitions, services.Groups, services.Shares)
	n.startInspecting(backend, services)
	if err := n.startGeo(ctx, backend, &services); err != nil {
		return err
	}

	server := kafkaproto.NewServer(n.withLogins(backend, services))
	n.onStop(server.Close)
	for name, socket := range n.sockets.kafka {
		n.run(func() error { return server.Serve(name, socket) })
	}
	return nil
}

func (n *Node) startPartitions(backend *admin.Backend) *partition.Manager {
	partitions := partition.NewManager(partition.Options{
		Store: backend.Store, Cluster: n.cluster, Tenancy: backend.Tenancy, Ledgers: backend.Ledgers, Offload: backend.Stores,
		Peers: n.peers, Caller: n.caller, TailBytes: n.memory.tail, PendingBytes: n.memory.pending, Log: n.log, Metrics: n.metrics,
		CompactionBytes: n.memory.keyMaps,
	})
	n.onStop(partitions.Close)
	backend.Partitions = partitions.Remote()
	hooks := partitions.Hooks()
	hooks.Lead = backend.Ledgers.Maintain
	n.cluster.Start(hooks)
	return partitions
}

func (n *Node) openACLs(ctx context.Context, backend *admin.Backend) (*acl.Registry, error) {
	acls, err := acl.Open(ctx, acl.Options{Store: backend.Store, Tenancy: backend.Tenancy, Log: n.log})
	if err == nil {
		n.onStop(acls.Close)
	}
	return acls, err
}

func (n *Node) openGroupConfigs(ctx context.Context, backend *admin.Backend) (*groupconfig.Registry, error) {
	configs, err := groupconfig.Open(ctx, groupconfig.Options{Store: backend.Store, Tenancy: backend.Tenancy, Log: n.log})
	if err == nil {
		n.onStop(configs.Close)
	}
	return configs, err
}

// startSchemas is given no partitions on a node that is no broker.
func (n *Node) startSchemas(backend *admin.Backend, partitions *partition.Manager) *schemas.Service {
	backend.Schemas = schemas.New(schemas.Options{
		Tenancy: backend.Tenancy, Cluster: n.cluster, Partitions: partitions, Peers: n.peers, Caller: n.caller,
		MemoryBytes: n.memory.schemas, Log: n.log, Metrics: n.metrics,
	})
	n.onStop(backend.Schemas.Close)
	return backend.Schemas
}

// guardStorage starts the broker's part in storage quotas. The function may be nil.
func (n *Node) guardStorage(backend *admin.Backend, services kafkaproto.Options, archive func() *usage.Archive) *usage.Guard {
	guard := usage.New(usage.Options{
		Tenancy: backend.Tenancy, Cluster: n.cluster, Ledgers: backend.Ledgers, Partitions: services.Partitions, Groups: services.Groups,
		Transactions: services.Transactions, Shares: services.Shares, Peers: n.peers, Caller: n.caller, Rates: services.Quotas, Archive: archive,
		Audit: backend.Audit, Log: n.log, Metrics: n.metrics,
	})
	n.onStop(guard.Close)
	backend.Usage = guard
	return guard
}
