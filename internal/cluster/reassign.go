package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/meta"
)

// ReassignInterval is how long a partition rests after Reassign has moved it. Each move costs a
// ledger's recovery and some writes to etcd, which all tenants share.
const ReassignInterval = time.Minute

// ErrBrokerNotLive refuses to give a partition to a broker that could not serve it.
var ErrBrokerNotLive = errors.New("the broker is not live")

// Reassign makes a broker the owner of a partition, in a new epoch unless it is the owner already.
// The controller then stops evening out that topic's counts, until every such partition has moved
// on for a failure, a stop or its traffic. Too soon after the last time, the error is ErrQuota.
func (c *Cluster) Reassign(ctx context.Context, partition PartitionID, to NodeID) error {
	return c.change(ctx, func() (txn meta.Txn, err error) {
		c.view.read(func(s *state) { txn, err = s.reassign(partition, to, c.zoneOf, time.Now()) })
		return txn, err
	})
}

func (s *state) reassign(partition PartitionID, to NodeID, z zoning, now time.Time) (meta.Txn, error) {
	t, err := s.liveTopic(partition.Topic)
	if err != nil {
		return meta.Txn{}, err
	}
	from, assigned := s.owner(partition)
	// Another node's clock wrote the time, and may be far ahead.
	rested := now.Sub(time.UnixMilli(from.ReassignedMs)).Abs()
	switch {
	case !assigned:
		return meta.Txn{}, fmt.Errorf("%w: %s has no partition %d", ErrUnknownTopic, t.Name, partition.Index)
	case !slices.Contains(s.liveBrokers(), to):
		return meta.Txn{}, fmt.Errorf("%w: %d", ErrBrokerNotLive, to)
	case from.Broker == to:
		return meta.Txn{}, nil
	case !slices.Contains(s.byPool(s.liveBrokers()).serving(z.of(t.Topic)), to):
		return meta.Txn{}, fmt.Errorf("%w in the namespace's pool (placement.brokers): %d", ErrBrokerNotLive, to)
	case rested < ReassignInterval:
		return meta.Txn{}, fmt.Errorf("%w: a partition may be reassigned once in %s: try again in %s",
			ErrQuota, ReassignInterval, (ReassignInterval - rested).Round(time.Second))
	}
	return meta.Txn{
		If:   []meta.Cond{t.unchanged(), s.nodes[to].unchanged(), Guard(partition, from)},
		Then: []meta.Op{ownerRecord{Broker: to, Epoch: from.Epoch + 1, ReassignedMs: now.UnixMilli()}.put(partition)},
	}, nil
}

// placedByHand reports whether evening out the topic could undo a reassignment.
func (t *topicState) placedByHand() bool {
	return slices.ContainsFunc(t.owners, func(o Ownership) bool { return o.ReassignedMs != 0 })
}
