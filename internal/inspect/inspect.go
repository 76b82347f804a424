// Package inspect looks into a namespace from any node, for the HTTP API: at its groups and their
// lag, and at its records.
//
// It changes nothing, joins no group and commits no offset. Its caller decides who may look, and it
// charges reads to the namespace's quotas. Every answer is bounded. A Service is safe for concurrent
// use. The package is not offered to other programs.
package inspect

import (
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/quota"
)

// Options is the node that a Service runs on. One that is no broker gives only the first three.
type Options struct {
	Cluster *cluster.Cluster
	Tenancy *tenancy.Registry
	Peers   *peer.Server

	Partitions *partition.Manager
	Groups     *groups.Service
	Shares     *shares.Service
	Schemas    *schemas.Service // Nil decodes nothing.
	Quotas     *quota.Service   // Nil limits nothing.
}

// A Service asks the brokers that hold what is wanted and, on a broker, answers them. It has no
// goroutines of its own.
type Service struct {
	options Options

	list     *cluster.Method[listCall, []listed]
	describe *cluster.Method[describeCall, *Group]
	ends     *cluster.Method[endsCall, []int64]
	read     *cluster.Method[readCall, readReply]

	// A read holds its namespace's turn while it waits for a quota, and then its tenant's and a slot.
	turns turns
	slots chan struct{}
}

// New starts to answer other nodes.
func New(options Options) *Service {
	s := &Service{options: options, slots: make(chan struct{}, maxReads)}
	s.list = cluster.NewMethod(options.Cluster, options.Peers, "inspect.groups.v1", s.listHere)
	s.describe = cluster.NewMethod(options.Cluster, options.Peers, "inspect.group.v1", s.describeHere)
	s.ends = cluster.NewMethod(options.Cluster, options.Peers, "inspect.ends.v1", s.endsHere)
	s.read = cluster.NewMethod(options.Cluster, options.Peers, "inspect.records.v1", s.readHere)
	return s
}
