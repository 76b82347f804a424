package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/peer"
)

const (
	heartbeatMethod = "cluster.heartbeat.v1"
	witnessMethod   = "cluster.witness.v1"
	// staleLimit is how long the cache may lag behind a peer's, or hear of nobody, and stay Current.
	staleLimit = time.Second
)

// heartbeat is both the call and its answer.
type heartbeat struct {
	Instance uuid.UUID     `json:"instance"`
	Revision meta.Revision `json:"revision"` // Of the last change in the sender's cache.
	CutOff   bool          `json:"cut_off,omitempty"`
}

// Current reports whether this node's cache is fit to direct clients. It is not if a peer has
// long known of a change that this node has not, or if neither etcd nor any peer can be heard.
// While etcd is away for all, nothing changes, and every cache stays current.
func (c *Cluster) Current() bool {
	now := time.Now()
	if c.superseded() || c.news.behind(c.follower.Revision(), now) {
		return false
	}
	if c.store.Available() || c.news.heardLately(now) {
		return true
	}
	alone := true
	c.view.read(func(s *state) { alone = len(s.witnesses(c.self.ID, c.self.ID)) == 0 })
	return alone
}

func (c *Cluster) ownHeartbeat() heartbeat {
	return heartbeat{Instance: c.self.Instance, Revision: c.view.revision(), CutOff: c.cutOff()}
}

func (c *Cluster) cutOff() bool { return !c.store.Available() || c.monitor.lonely() }

func (c *Cluster) answerHeartbeat(_ context.Context, call heartbeat) (heartbeat, error) {
	c.news.hear(call.Revision, c.follower.Revision(), time.Now())
	return c.ownHeartbeat(), nil
}

// answerAsWitness tries a node on behalf of one that cannot reach it.
func (c *Cluster) answerAsWitness(ctx context.Context, suspect claimRecord) (contact, error) {
	var node member
	c.view.read(func(s *state) { node = s.nodes[suspect.Node] })
	if node.claim() != suspect {
		return "", fmt.Errorf("instance %s of node %d is unknown here", suspect.Instance, suspect.Node)
	}
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	return c.sendHeartbeat(ctx, node), nil
}

func (c *Cluster) sendHeartbeat(ctx context.Context, to member) contact {
	var answer heartbeat
	err := c.peers.Call(ctx, to.PeerAddr, heartbeatMethod, c.ownHeartbeat(), &answer)
	switch {
	case errors.Is(err, peer.ErrRefused):
		return contactRefused
	case err != nil || answer.Instance != to.Instance:
		return contactNone
	}
	c.news.hear(answer.Revision, c.follower.Revision(), time.Now())
	if answer.CutOff {
		return contactCutOff
	}
	return contactAnswered
}

// askWitness returns an empty contact if the witness itself does not answer.
func (c *Cluster) askWitness(ctx context.Context, witness, suspect member) contact {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	var result contact
	if c.peers.Call(ctx, witness.PeerAddr, witnessMethod, suspect.claim(), &result) != nil {
		return ""
	}
	return result
}

// witnesses returns the serving nodes that an observer may ask about a suspect.
func (s *state) witnesses(observer, suspect NodeID) []member {
	var found []member
	for id, node := range s.nodes {
		if id != observer && id != suspect && node.State.serving() {
			if found = append(found, node); len(found) == maxWitnesses {
				break
			}
		}
	}
	return found
}

// news is what peers have said of the state's revision.
type news struct {
	mu      sync.Mutex
	heard   time.Time
	awaited meta.Revision // The oldest revision that a peer had and this node had not.
	since   time.Time
}

func (n *news) hear(theirs, ours meta.Revision, now time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.heard = now
	if n.awaited <= ours {
		n.awaited, n.since = theirs, now
	}
}

func (n *news) behind(ours meta.Revision, now time.Time) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.awaited > ours && now.Sub(n.since) >= staleLimit
}

func (n *news) heardLately(now time.Time) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return now.Sub(n.heard) < staleLimit
}
