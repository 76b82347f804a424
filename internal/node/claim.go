package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta/etcd"
	"github.com/terrace/terrace/internal/peer"
)

// A node that began alone and has lost its disks looks, to itself, like a new one. Only its former
// cluster knows better, so each node there keeps telling every absent one whose it is.
const (
	methodClaim = "node.claim.v1"

	claimInterval = time.Second
	// claimWait is how long a node that others can reach listens for a claim before it founds a
	// cluster. On loopback it does not wait.
	claimWait = 3 * claimInterval
	// claimWindow is how long a claim still stops a node that has founded one. Later its data may
	// matter to someone, and the claim is only logged.
	claimWindow    = 10 * time.Minute
	claimLogPeriod = time.Minute

	// claimedFile, in the data directory, keeps a claimed node from serving when it is restarted.
	// Its text is for people alone.
	claimedFile = "claimed-by-another-cluster"
)

// claim says that the node at the address called is a member of a cluster. The reply is the ID of
// the cluster that it is in, if any.
type claim struct {
	Cluster uuid.UUID      `json:"cluster"`
	Node    cluster.NodeID `json:"node"`
	From    string         `json:"from"` // The claimant's peer address.
}

// vacancy is what decides the answer to a claim.
type vacancy struct {
	mu       sync.Mutex
	cluster  uuid.UUID // Zero until it is known.
	founding time.Time // When this run set out to found a cluster alone, or zero.
}

func (v *vacancy) settle(cluster uuid.UUID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.cluster = cluster
}

func oncePerClaimLogPeriod(log zerolog.Logger) zerolog.Logger {
	return log.Sample(&zerolog.BurstSampler{Burst: 1, Period: claimLogPeriod})
}

// awaitClaims starts to answer claims, and fails if the node must not found a cluster or go on with one.
func (n *Node) awaitClaims(ctx context.Context) error {
	c := &n.config
	marker := filepath.Join(c.DataDir, claimedFile)
	fresh := c.alone() && !etcd.HasMember(c.metaDir())
	if text, err := os.ReadFile(marker); err == nil && c.alone() {
		return errors.New(string(text))
	}
	if fresh {
		n.vacancy.founding = time.Now()
	}
	log := oncePerClaimLogPeriod(n.log)
	peer.HandleOpen(n.peers, methodClaim, func(_ context.Context, heard claim) (uuid.UUID, error) {
		return n.hearClaim(heard, marker, log), nil
	})
	if host, _, _ := net.SplitHostPort(n.self.PeerAddr); !fresh || isLoopback(host) {
		return nil
	}
	select {
	case err := <-n.failed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(claimWait):
		return nil
	}
}

func (n *Node) hearClaim(heard claim, marker string, log zerolog.Logger) uuid.UUID {
	v := &n.vacancy
	v.mu.Lock()
	defer v.mu.Unlock()
	if heard.Cluster == v.cluster || heard.Node != n.self.ID {
		return v.cluster
	}
	conflict := fmt.Sprintf("node %d at %s belongs to cluster %s, says %s, but %s does not hold that cluster's metadata: "+
		"if the node was wiped, empty its directories and start it with --join %[4]s, "+
		"or with `terrace meta restore` if it was etcd's only member",
		n.self.ID, n.self.PeerAddr, heard.Cluster, heard.From, n.config.DataDir)
	switch {
	case !v.founding.IsZero() && time.Since(v.founding) < claimWindow:
		v.founding = time.Time{}
		conflict += "; to run a new cluster here, stop the old one or choose another --peer-addr, and delete " + marker
		err := errors.Join(errors.New(conflict), os.MkdirAll(n.config.DataDir, 0o700), os.WriteFile(marker, []byte(conflict+"\n"), 0o600))
		select {
		case n.failed <- err:
		default:
		}
	case v.cluster != uuid.Nil:
		log.Error().Msg(conflict)
	}
	return v.cluster
}

// claimAbsentNodes calls, until the context ends, the address of each node that is down. While
// etcd is away nobody is declared down, so it calls each that could hold a member.
func (n *Node) claimAbsentNodes(ctx context.Context) error {
	caller := peer.NewCaller(peer.CallerOptions{Dial: n.dial}) // Of no cluster, so that any lets it in.
	defer caller.Close()
	log := oncePerClaimLogPeriod(n.log)
	ticker := time.NewTicker(claimInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		round, cancel := context.WithTimeout(ctx, claimInterval)
		var calls sync.WaitGroup
		for _, node := range n.cluster.Nodes() {
			if node.ID == n.self.ID || node.State == cluster.NodeLive && (!node.Roles.Meta || n.metadata.store.Available()) {
				continue
			}
			calls.Go(func() {
				var theirs uuid.UUID
				err := caller.Call(round, node.PeerAddr, methodClaim, claim{n.identity.ClusterID, node.ID, n.self.PeerAddr}, &theirs)
				if err == nil && theirs != uuid.Nil && theirs != n.identity.ClusterID {
					log.Error().Int32("node", node.ID).Str("peer", node.PeerAddr).Stringer("its_cluster", theirs).
						Msg("another cluster answers at a node's address: if the node was wiped, empty its directories and start it with --join")
				}
			})
		}
		calls.Wait()
		cancel()
	}
}
