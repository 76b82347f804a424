package txn

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// Two brokers that cannot reach each other both keep their partitions, as long as a third reaches them. The calls of
// their transactions then go by way of that third.
const (
	methodRelay = "txn.relay"
	methodProbe = "txn.probe"
)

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

type routes struct {
	mu sync.Mutex
	to map[cluster.NodeID]*route
}

// call runs a method on another broker. A call that fails or is slow starts a search for a better route, which its
// retry then takes: it is never sent by two ways at once.
func (s *Service) call(ctx context.Context, broker cluster.NodeID, method string, request, reply any) error {
	via, abandoned := s.routeTo(broker)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(abandoned, cancel)()
	defer s.rerouteWhileSlow(ctx, broker).Stop()
	err := s.callVia(ctx, via, broker, method, request, reply)
	if err != nil || via != broker {
		s.reroute(broker)
	}
	return err
}

// rerouteWhileSlow goes on looking until a call's context ends, since one search may find nothing.
func (s *Service) rerouteWhileSlow(ctx context.Context, broker cluster.NodeID) *time.Timer {
	return time.AfterFunc(probeTimeout, func() {
		if ctx.Err() == nil {
			s.reroute(broker)
			s.rerouteWhileSlow(ctx, broker)
		}
	})
}

func (s *Service) callVia(ctx context.Context, via, broker cluster.NodeID, method string, request, reply any) error {
	node, known := s.cluster.Node(via)
	if !known {
		return fmt.Errorf("broker %d is not known", via)
	}
	if via != broker {
		encoded, err := json.Marshal(request)
		if err != nil {
			return err
		}
		method, request = methodRelay, relayCall{To: broker, Method: method, Request: encoded}
	}
	return s.caller.Call(ctx, node.PeerAddr, method, request, reply)
}

func (s *Service) serveRelay(ctx context.Context, call relayCall) (reply json.RawMessage, err error) {
	if call.Method != methodEnlist && call.Method != methodMarkers && call.Method != methodProbe {
		return nil, fmt.Errorf("method %q is not relayed", call.Method)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err = s.callVia(ctx, call.To, call.To, call.Method, call.Request, &reply)
	return reply, err
}

func serveProbe(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil }

func (s *Service) routeTo(broker cluster.NodeID) (via cluster.NodeID, abandoned context.Context) {
	s.routes.mu.Lock()
	defer s.routes.mu.Unlock()
	r := s.routes.to[broker]
	if r == nil {
		r = &route{via: broker}
		r.abandoned, r.abandon = context.WithCancel(context.Background())
		s.routes.to[broker] = r
	}
	return r.via, r.abandoned
}

// reroute looks for a way to a broker in the background, unless that was done a moment ago.
func (s *Service) reroute(broker cluster.NodeID) {
	s.mu.RLock() // Close waits for the goroutines that began before it.
	defer s.mu.RUnlock()
	s.routes.mu.Lock()
	defer s.routes.mu.Unlock()
	r := s.routes.to[broker]
	if s.shards == nil || r.probing || time.Since(r.probedAt) < probeTimeout {
		return
	}
	r.probing = true
	s.running.Go(func() {
		via, found := s.findRoute(broker)
		s.routes.mu.Lock()
		defer s.routes.mu.Unlock()
		r.probing, r.probedAt = false, time.Now()
		if found && via != r.via {
			s.troubles.Warn().Int32("broker", broker).Int32("via", via).Msg("transactions take another route to a broker")
			r.abandon()
			r.via = via
			r.abandoned, r.abandon = context.WithCancel(context.Background())
		}
	})
}

// findRoute prefers the direct way, and then the one in use.
func (s *Service) findRoute(broker cluster.NodeID) (via cluster.NodeID, found bool) {
	current, _ := s.routeTo(broker)
	var others []cluster.NodeID
	for _, node := range s.cluster.Nodes() {
		if node.Roles.Broker && node.State == cluster.NodeLive && node.ID != broker && node.ID != current && node.ID != s.cluster.Self().ID {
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
		probes.Go(func() { errs[i] = s.callVia(ctx, way, broker, methodProbe, struct{}{}, &struct{}{}) })
	}
	probes.Wait()
	for i, err := range errs {
		if err == nil {
			return ways[i], true
		}
	}
	return cluster.NoNode, false
}
