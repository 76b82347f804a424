package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/terrace/terrace/internal/meta/etcd"
	"github.com/terrace/terrace/internal/peer"
)

const (
	methodJoin  = "node.join.v1"
	methodGreet = "node.greet.v1"

	joinTimeout  = 3 * time.Second
	greetTimeout = 500 * time.Millisecond
	maxJoinPause = 3 * time.Second
)

// whereabouts tells a joining node where etcd is.
type whereabouts struct {
	Endpoints []string `json:"endpoints"`
	Embedded  bool     `json:"embedded"`
}

// askToJoin tries the peers of --join until one answers.
func (n *Node) askToJoin(ctx context.Context) (whereabouts, error) {
	for _, addr := range n.config.Join {
		if _, _, err := splitAddr("--join", addr); err != nil {
			return whereabouts{}, err
		}
	}
	caller := peer.NewCaller(peer.CallerOptions{Dial: n.dial})
	defer caller.Close()
	pauses := backoff.NewExponentialBackOff()
	pauses.MaxInterval = maxJoinPause
	return backoff.Retry(ctx, func() (where whereabouts, failures error) {
		for _, addr := range n.config.Join {
			attempt, cancel := context.WithTimeout(ctx, joinTimeout)
			err := caller.Call(attempt, addr, methodJoin, struct{}{}, &where)
			cancel()
			if err == nil {
				return where, nil
			}
			failures = errors.Join(failures, fmt.Errorf("%s: %w", addr, err))
		}
		n.log.Warn().Err(failures).Msg("waiting for a peer of --join")
		return where, failures
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
}

// checkJoinedPeers keeps a node whose directory holds a cluster of its own from running beside the
// one that it was told to join. Peers that are down prove nothing.
func (n *Node) checkJoinedPeers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	for _, addr := range n.config.Join {
		if err := n.caller.Call(ctx, addr, methodGreet, struct{}{}, nil); errors.Is(err, peer.ErrWrongCluster) {
			return fmt.Errorf("--join %s: %w than the one in %s: join with an empty --data-dir", addr, peer.ErrWrongCluster, n.config.DataDir)
		}
	}
	return nil
}

// admit tells a joining node where etcd is. A single node's member opens its ports for that.
func (n *Node) admit(ctx context.Context, _ struct{}) (whereabouts, error) {
	m := n.metadata
	if !m.embedded {
		return whereabouts{Endpoints: m.external}, nil
	}
	if member := m.runningMember(); member != nil {
		addr, err := n.memberAddr()
		if err == nil {
			err = member.Listen(ctx, addr)
		}
		if err != nil {
			return whereabouts{}, fmt.Errorf("node %d cannot open etcd to others (see its --meta-addr): %w", n.self.ID, err)
		}
	}
	listed, err := m.store.Members(ctx)
	return whereabouts{Endpoints: etcd.Endpoints(listed), Embedded: true}, err
}
