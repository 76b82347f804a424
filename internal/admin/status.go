package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/ledgers"
)

// Status is the cluster as one node sees it, with what each broker says of itself.
type Status struct {
	Name       string       `json:"name"`
	ID         string       `json:"id"`
	Healthy    bool         `json:"healthy" doc:"There are no problems"`
	Problems   []string     `json:"problems"`
	Tenants    int          `json:"tenants"`
	Namespaces int          `json:"namespaces"`
	Topics     int          `json:"topics" doc:"Without internal ones"`
	Partitions int64        `json:"partitions" doc:"Without internal ones"`
	Nodes      []NodeStatus `json:"nodes"`
	Storage    Storage      `json:"storage"`
}

// NodeStatus is one node.
type NodeStatus struct {
	ID         int32             `json:"id"`
	Roles      []string          `json:"roles"`
	State      string            `json:"state" enum:"live,leaving,stopped,down"`
	Controller bool              `json:"controller"`
	Partitions int               `json:"partitions" doc:"Those that it owns, internal ones too"`
	Listeners  map[string]string `json:"listeners,omitempty"`
	PeerAddr   string            `json:"peer_addr"`
	HTTPAddr   string            `json:"http_addr,omitempty"`
	Rack       string            `json:"rack,omitempty"`
	Pool       string            `json:"pool,omitempty"`
	Version    string            `json:"version,omitempty" doc:"Known for brokers that answer"`
}

// brokerReport is what a broker says of itself.
type brokerReport struct {
	Version       string `json:"version"`
	MetaAvailable bool   `json:"meta_available"`
}

func (a *api) addStatus() {
	serve(a, operation{http.MethodGet, "/v1/cluster", "Get the state of every node", slowTimeout}, a.status)
	serveChange(a, operation{http.MethodDelete, "/v1/cluster/nodes/{node}", "Forget a node that is down or stopped", requestTimeout}, a.forgetNode)
}

func (a *api) forgetNode(ctx context.Context, in *forgetNodeInput) (Outcome, error) {
	nodes := a.Cluster.Nodes()
	i := slices.IndexFunc(nodes, func(node cluster.NodeStatus) bool { return node.ID == in.Node })
	switch {
	case i < 0:
		return Outcome{}, huma.Error404NotFound(fmt.Sprintf("there is no node %d: see `terrace cluster status`", in.Node))
	case serving(nodes[i]):
		return Outcome{}, huma.Error409Conflict(fmt.Sprintf("node %d is running: stop it first", in.Node))
	}
	if err := a.keepLocalStore(ctx, in); err != nil {
		return Outcome{}, err
	}
	return done("forgot node %d", in.Node), a.Cluster.ForgetNode(ctx, in.Node)
}

func (a *api) statusHere(context.Context, nothing) (brokerReport, error) {
	return brokerReport{Version: Version(), MetaAvailable: a.Store.Available()}, nil
}

func (a *api) status(ctx context.Context, _ *nothing) (Status, error) {
	status := Status{Name: a.Identity.Name, ID: a.Identity.ClusterID.String(), Problems: []string{}, Tenants: len(a.Tenancy.Tenants())}
	for _, n := range a.namespacesOf("") {
		summary := a.summariseNamespace(n)
		status.Namespaces++
		status.Topics += summary.Topics
		status.Partitions += summary.Partitions
	}
	versions := map[cluster.NodeID]string{}
	for _, answer := range askBrokers(ctx, a, methodStatus, a.statusHere) {
		versions[answer.broker] = answer.value.Version
		if answer.err != nil {
			status.problem("broker %d does not answer: %v", answer.broker, answer.err)
		} else if !answer.value.MetaAvailable {
			status.problem("broker %d cannot reach the metadata store", answer.broker)
		}
	}
	status.addNodes(a.Cluster.Nodes(), versions)
	status.addStorage(a.storage(ctx))
	status.Problems = append(status.Problems, a.poolWarnings(a.namespacesOf(""))...)
	status.Healthy = len(status.Problems) == 0
	return status, nil
}

func (s *Status) problem(format string, args ...any) {
	s.Problems = append(s.Problems, fmt.Sprintf(format, args...))
}

func (s *Status) addNodes(nodes []cluster.NodeStatus, versions map[cluster.NodeID]string) {
	controlled := false
	for _, node := range nodes {
		s.Nodes = append(s.Nodes, NodeStatus{
			ID: node.ID, Roles: node.Roles.Names(), State: string(node.State), Controller: node.Controller, Partitions: node.Partitions,
			Listeners: node.Listeners, PeerAddr: node.PeerAddr, HTTPAddr: node.HTTPAddr, Rack: node.Rack, Pool: node.Pool, Version: versions[node.ID],
		})
		controlled = controlled || node.Controller
		if !serving(node) {
			s.problem("node %d is %s", node.ID, node.State)
		}
	}
	if !controlled {
		s.problem("no broker is the controller")
	}
}

func (s *Status) addStorage(storage Storage) {
	s.Storage = storage
	s.Problems = append(s.Problems, storage.Warnings...)
	for _, b := range storage.Bookies {
		id := b.ID[:ShortIDLength]
		switch {
		case b.State == string(ledgers.BookieForgotten):
		case b.Replaced:
			s.problem("node %d has a new bookie: if the old one's disks are gone, run `terrace bookie forget %s`", b.Node, id)
		case !b.Up:
			s.problem("bookie %s of node %d is down", id, b.Node)
		case b.ReadOnly != "":
			s.problem("bookie %s of node %d is read-only: %s", id, b.Node, b.ReadOnly)
		}
	}
	if l := storage.Ledgers; l != nil && l.UnderReplicated > 0 {
		s.problem("%s under-replicated, %d unavailable", count(l.UnderReplicated, "ledger"), l.Unavailable)
	}
	if l := storage.Ledgers; l != nil && l.Displaced > 0 {
		s.problem("%s with copies in a fallback pool, or outside their pools", count(l.Displaced, "ledger"))
	}
}
