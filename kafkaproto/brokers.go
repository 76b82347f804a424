package kafkaproto

import (
	"net"
	"slices"
	"strconv"

	"github.com/terrace/terrace/internal/cluster"
)

// An endpoint is a broker as the clients of one listener reach it.
type endpoint struct {
	id   cluster.NodeID
	host string
	port int32
	rack *string
}

func endpointOf(node cluster.Node, listener string) (endpoint, bool) {
	host, portText, err := net.SplitHostPort(node.Listeners[listener])
	if err != nil {
		return endpoint{}, false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return endpoint{}, false
	}
	e := endpoint{id: node.ID, host: host, port: int32(port)}
	if node.Rack != "" {
		e.rack = &node.Rack
	}
	return e, true
}

// broker returns a broker's address, unless it lacks the client's listener.
func (s *scope) broker(id cluster.NodeID) (endpoint, bool) {
	node, ok := s.server.opts.Cluster.Node(id)
	if !ok {
		return endpoint{}, false
	}
	return endpointOf(node, s.listener)
}

// brokers lists the live brokers of the namespace that have the client's listener.
func (s *scope) brokers() []endpoint {
	var reachable []endpoint
	for _, node := range s.server.opts.Cluster.BrokersFor(s.namespace) {
		if e, ok := endpointOf(node, s.listener); ok {
			reachable = append(reachable, e)
		}
	}
	return reachable
}

func hasBroker(brokers []endpoint, id cluster.NodeID) bool {
	return slices.ContainsFunc(brokers, func(e endpoint) bool { return e.id == id })
}

// controller names the broker to send admin requests to. Any broker takes them.
func (s *scope) controller(brokers []endpoint) cluster.NodeID {
	if id := s.server.opts.Cluster.Controller(); hasBroker(brokers, id) {
		return id
	}
	if len(brokers) > 0 && !hasBroker(brokers, s.self()) {
		return brokers[0].id
	}
	return s.self()
}

func (s *scope) self() cluster.NodeID { return s.server.opts.Cluster.Self().ID }

// A leaderHint tells a client where to retry without asking for metadata (KIP-951).
type leaderHint struct {
	endpoint
	epoch int32
}

// leaderHint returns a partition's owner, unless that would send the client back to a
// broker that has just lost it and has not yet learned to whom.
func (s *scope) leaderHint(id cluster.PartitionID, notLeader bool) (leaderHint, bool) {
	owner, ok := s.server.opts.Cluster.Owner(id)
	if !ok || owner.Broker == cluster.NoNode || notLeader && owner.Broker == s.self() {
		return leaderHint{}, false
	}
	e, ok := s.broker(owner.Broker)
	return leaderHint{endpoint: e, epoch: owner.Epoch}, ok
}
