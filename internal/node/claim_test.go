package node

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/peer/peertest"
)

func TestAClaimStopsOnlyANodeThatIsFounding(t *testing.T) {
	const addr = "a.example:3181"
	old, own := uuid.UUID{1}, uuid.UUID{2}
	for name, c := range map[string]struct {
		after   time.Duration
		claim   claim
		join    []string
		stopped bool
	}{
		"before it founds":   {after: claimInterval, claim: claim{Cluster: old, Node: 1}, stopped: true},
		"soon after":         {after: time.Minute, claim: claim{Cluster: old, Node: 1}, stopped: true},
		"long after":         {after: claimWindow + time.Second, claim: claim{Cluster: old, Node: 1}},
		"of another node":    {after: claimInterval, claim: claim{Cluster: old, Node: 2}},
		"by its own cluster": {after: time.Minute, claim: claim{Cluster: own, Node: 1}},
		"with --join":        {after: claimInterval, claim: claim{Cluster: old, Node: 1}, join: []string{"b.example:3181"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			network := new(peertest.Network)
			n := &Node{
				config: Config{DataDir: t.TempDir(), Join: c.join}, self: cluster.Node{ID: 1, PeerAddr: addr},
				peers: peer.NewServer(peer.ServerOptions{}), failed: make(chan error, 1),
			}
			defer n.peers.Close()
			go func() { _ = n.peers.Serve(network.Listen(addr)) }()
			founded := make(chan error, 1)
			go func() {
				err := n.awaitClaims(t.Context())
				if err == nil {
					n.vacancy.settle(own)
				}
				founded <- err
			}()

			time.Sleep(c.after)
			caller := peer.NewCaller(peer.CallerOptions{Dial: network.Dial})
			defer caller.Close()
			c.claim.From = "b.example:3181"
			if err := caller.Call(t.Context(), addr, methodClaim, c.claim, nil); err != nil {
				t.Fatal(err)
			}
			err := <-founded
			if c.after > claimWait && len(n.failed) > 0 {
				err = <-n.failed
			}
			for _, err := range []error{err, n.awaitClaims(t.Context())} { // The second is a restart.
				if (err != nil) != c.stopped || err != nil && !strings.Contains(err.Error(), "--join b.example:3181") {
					t.Errorf("%s: got %v", name, err)
				}
			}
		})
	}
}
