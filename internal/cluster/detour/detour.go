// Package detour carries calls between two brokers that cannot reach each other by way of a third.
// Both keep their partitions as long as a third reaches them, so nothing else would end such a cut.
//
// It stores nothing, and a Router is safe for concurrent use. The package is part of the Terrace
// server, and is not offered to other programs.
package detour

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/peer"
)

const (
	// probeTimeout is how long a call may take before other routes are tried, and how long those get.
	probeTimeout    = 500 * time.Millisecond
	maxRelaysProbed = 3
)

// Options configure a Router.
type Options struct {
	// Service begins the names of the router's own two methods. Methods are the only others that it relays.
	Service string
	Methods []string
	// Timeout bounds a call.
	Timeout time.Duration
	Cluster *cluster.Cluster
	Peers   *peer.Server
	Caller  cluster.Caller
	Log     zerolog.Logger
}

// A Router makes one service's calls to other brokers, and relays theirs.
type Router struct {
	options      Options
	relay, probe string
	searching    sync.WaitGroup

	mu     sync.Mutex
	to     map[cluster.NodeID]*route
	closed bool
}

// A relayCall is another call, for a broker that its sender cannot reach.
type relayCall struct {
	To      cluster.NodeID  `json:"to"`
	Method  string          `json:"method"`
	Request json.RawMessage `json:"request"`
}

// A route is the way to one broker.
type route struct {
	via      cluster.NodeID // The broker itself, or one that relays.
	probedAt time.Time
	probing  bool
	// abandoned ends when via changes, and with it the calls that took the old way.
	abandoned context.Context
	abandon   context.CancelFunc
}

// New returns a router, which relays from then on.
func New(options Options) *Router {
	r := &Router{options: options, relay: options.Service + ".relay.v1", probe: options.Service + ".probe.v1", to: map[cluster.NodeID]*route{}}
	peer.Handle(options.Peers, r.relay, r.serveRelay)
	peer.Handle(options.Peers, r.probe, func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })
	return r
}

// Close waits for the searches that have begun, and lets no other begin.
func (r *Router) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.searching.Wait()
}

// Call runs a method on another broker. A call that fails or is slow starts a search for a better route, which its
// retry then takes: it is never sent by two ways at once.
func (r *Router) Call(ctx context.Context, broker cluster.NodeID, method string, request, reply any) error {
	via, abandoned := r.Route(broker)
	ctx, cancel := context.WithTimeout(ctx, r.options.Timeout)
	defer cancel()
	defer context.AfterFunc(abandoned, cancel)()
	defer r.rerouteWhileSlow(ctx, broker).Stop()
	err := r.callVia(ctx, via, broker, method, request, reply)
	if err != nil || via != broker {
		r.reroute(broker)
	}
	return err
}

// rerouteWhileSlow goes on looking until a call's context ends, since one search may find nothing.
func (r *Router) rerouteWhileSlow(ctx context.Context, broker cluster.NodeID) *time.Timer {
	return time.AfterFunc(probeTimeout, func() {
		if ctx.Err() == nil {
			r.reroute(broker)
			r.rerouteWhileSlow(ctx, broker)
		}
	})
}

func (r *Router) callVia(ctx context.Context, via, broker cluster.NodeID, method string, request, reply any) error {
	node, known := r.options.Cluster.Node(via)
	if !known {
		return fmt.Errorf("broker %d is not known", via)
	}
	if via != broker {
		encoded, err := json.Marshal(request)
		if err != nil {
			return err
		}
		method, request = r.relay, relayCall{To: broker, Method: method, Request: encoded}
	}
	return r.options.Caller.Call(ctx, node.PeerAddr, method, request, reply)
}

func (r *Router) serveRelay(ctx context.Context, call relayCall) (reply json.RawMessage, err error) {
	if call.Method != r.probe && !slices.Contains(r.options.Methods, call.Method) {
		return nil, fmt.Errorf("method %q is not relayed", call.Method)
	}
	ctx, cancel := context.WithTimeout(ctx, r.options.Timeout)
	defer cancel()
	err = r.callVia(ctx, call.To, call.To, call.Method, call.Request, &reply)
	return reply, err
}

// Route returns the broker that gets the calls for another, and a context that ends when that changes.
func (r *Router) Route(broker cluster.NodeID) (via cluster.NodeID, abandoned context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	way := r.to[broker]
	if way == nil {
		way = &route{via: broker}
		way.abandoned, way.abandon = context.WithCancel(context.Background())
		r.to[broker] = way
	}
	return way.via, way.abandoned
}

// reroute looks for a way to a broker in the background, unless that was done a moment ago.
func (r *Router) reroute(broker cluster.NodeID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	way := r.to[broker]
	if r.closed || way.probing || time.Since(way.probedAt) < probeTimeout {
		return
	}
	way.probing = true
	r.searching.Go(func() {
		via, found := r.findRoute(broker)
		r.mu.Lock()
		defer r.mu.Unlock()
		way.probing, way.probedAt = false, time.Now()
		if found && via != way.via {
			r.options.Log.Warn().Str("service", r.options.Service).Int32("broker", broker).Int32("via", via).Msg("calls take another route to a broker")
			way.abandon()
			way.via = via
			way.abandoned, way.abandon = context.WithCancel(context.Background())
		}
	})
}

// findRoute prefers the direct way, and then the one in use.
func (r *Router) findRoute(broker cluster.NodeID) (via cluster.NodeID, found bool) {
	current, _ := r.Route(broker)
	self := r.options.Cluster.Self().ID
	var others []cluster.NodeID
	for _, node := range r.options.Cluster.Nodes() {
		if node.Roles.Broker && node.State == cluster.NodeLive && node.ID != broker && node.ID != current && node.ID != self {
			others = append(others, node.ID)
		}
	}
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	ways := []cluster.NodeID{broker}
	if current != broker {
		ways = append(ways, current)
	}
	ways = append(ways, others[:min(len(others), maxRelaysProbed)]...)

	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	errs := make([]error, len(ways))
	var probes sync.WaitGroup
	for i, way := range ways {
		probes.Go(func() { errs[i] = r.callVia(ctx, way, broker, r.probe, struct{}{}, &struct{}{}) })
	}
	probes.Wait()
	for i, err := range errs {
		if err == nil {
			return ways[i], true
		}
	}
	return cluster.NoNode, false
}
