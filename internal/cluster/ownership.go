package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/terrace/terrace/internal/meta"
)

// Owner returns who owns a partition, by the cache. For a moment after a failure, that may be a
// broker that Brokers no longer lists.
func (c *Cluster) Owner(partition PartitionID) (ownership Ownership, ok bool) {
	c.view.read(func(s *state) { ownership, ok = s.owner(partition) })
	return ownership, ok
}

// Confirm returns nil if the ownership stood at some moment during the call, and ErrNotOwner if
// it is over.
func (c *Cluster) Confirm(ctx context.Context, partition PartitionID, ownership Ownership) error {
	kv, err := c.store.Get(ctx, ownerKey(partition))
	if err != nil {
		return fmt.Errorf("confirming the owner of partition %s: %w", partition, err)
	}
	if kv.Revision == 0 || kv.Revision != ownership.Revision || c.superseded() {
		return fmt.Errorf("%w: %s at epoch %d", ErrNotOwner, partition, ownership.Epoch)
	}
	return nil
}

// Purged records that the owner has removed the data of a deleted topic's partition. That ends
// the ownership, and the controller drops the topic's record after the last one.
func (c *Cluster) Purged(ctx context.Context, partition PartitionID, ownership Ownership) error {
	if topic, ok := c.TopicByID(partition.Topic); ok && !topic.Deleted {
		return fmt.Errorf("partition %s cannot be purged: topic %s is not deleted", partition, topic.Name)
	}
	return c.commitAsOwner(ctx, partition, ownership, meta.Delete(ownerKey(partition)))
}

// BumpEpoch gives a partition's owner a new term, in an epoch above both its own and the one given.
// It returns ErrNotOwner if the ownership is over.
func (c *Cluster) BumpEpoch(ctx context.Context, partition PartitionID, ownership Ownership, above int32) error {
	epoch := max(ownership.Epoch, above)
	if epoch > math.MaxInt32/2 {
		return fmt.Errorf("the leader epoch %d leaves too few for partition %s", epoch, partition)
	}
	next := ownerRecord{Broker: ownership.Broker, Epoch: epoch + 1, ReassignedMs: ownership.ReassignedMs}
	return c.commitAsOwner(ctx, partition, ownership, next.put(partition))
}

func (c *Cluster) commitAsOwner(ctx context.Context, partition PartitionID, ownership Ownership, op meta.Op) error {
	err := c.commit(ctx, meta.Txn{If: []meta.Cond{Guard(partition, ownership)}, Then: []meta.Op{op}})
	if errors.Is(err, meta.ErrConflict) {
		return fmt.Errorf("%w: %s at epoch %d", ErrNotOwner, partition, ownership.Epoch)
	}
	return err
}
