package node

import (
	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/inspect"
	"github.com/terrace/terrace/internal/signals"
	"github.com/terrace/terrace/kafkaproto"
)

// startInspecting lets the API look at groups and records. On a node that is no broker, services has only ACLs.
func (n *Node) startInspecting(backend *admin.Backend, services kafkaproto.Options) {
	backend.ACLs = services.ACLs
	backend.Inspect = inspect.New(inspect.Options{
		Cluster: n.cluster, Tenancy: backend.Tenancy, Peers: n.peers, Partitions: services.Partitions,
		Groups: services.Groups, Shares: services.Shares, Schemas: services.Schemas, Quotas: services.Quotas,
	})
}

// startSignals starts the node's history. The bookie may be nil.
func (n *Node) startSignals(backend *admin.Backend, local *bookie.Bookie, journal *signals.Journal) {
	options := signals.Options{Cluster: n.cluster, Store: backend.Store, Peers: n.peers, Caller: n.caller}
	if local != nil {
		options.Bookie, options.BookieID, options.Journal = local.Status, local.ID(), journal
	}
	if n.config.Roles.Broker {
		options.Usage = backend.Usage
	}
	backend.Signals = signals.New(options)
	n.onStop(backend.Signals.Close)
}
