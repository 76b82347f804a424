package cluster

import (
	"context"
	"fmt"
	"maps"
	"math"

	"github.com/terrace/terrace/internal/meta"
)

// attachedEpochLift puts a restored partition's epoch above those that its former cluster gave out
// after it last wrote to the archive. Clients ignore a leader below an epoch that they have seen.
const attachedEpochLift = 1000

// AttachTopic makes a read-only topic with the ID that it has in an archive, or gives the one that
// exists the spec's configs and at least its partitions. AwaitOwners tells when those have owners.
func (c *Cluster) AttachTopic(ctx context.Context, id TopicID, spec TopicSpec) error {
	if err := spec.checkForm(); err != nil {
		return err
	}
	topic := spec.topic()
	topic.ID, topic.ReadOnly = id, true
	return c.changeCatalogue(ctx, spec.Namespace, func() (txn meta.Txn, err error) {
		payer, err := c.account(spec.Namespace)
		if err == nil {
			c.view.read(func(s *state) { txn, err = s.attachTopic(payer, topic) })
		}
		return txn, err
	})
}

func (s *state) attachTopic(payer account, topic *Topic) (meta.Txn, error) {
	t := s.topics[topic.ID]
	switch {
	case t == nil:
		txn, err := s.createTopic(payer, topic)
		txn.If = append(txn.If, meta.Cond{Key: topicKey(topic.ID)})
		return txn, err
	case t.Deleted:
		return meta.Txn{}, fmt.Errorf("%w: %s is still being deleted here: try again soon", ErrTopicExists, t.Name)
	case t.Namespace != topic.Namespace || !t.ReadOnly:
		return meta.Txn{}, fmt.Errorf("%w: this cluster has %s, with the same ID, and can have it only once", ErrTopicExists, t.Name)
	case t.Partitions >= topic.Partitions && maps.Equal(t.Configs, topic.Configs):
		return meta.Txn{}, nil
	}
	partitions := max(t.Partitions, topic.Partitions)
	if err := checkPartitionCount(partitions); err != nil {
		return meta.Txn{}, err
	}
	txn, err := s.charge(payer, int64(partitions-t.Partitions))
	return txn.And(s.editNames(t.Namespace, 0)).And(t.rewrite(func(t *Topic) { t.Partitions, t.Configs = partitions, topic.Configs })), err
}

// TakeOverTopic makes a read-only topic an ordinary one.
func (c *Cluster) TakeOverTopic(ctx context.Context, id TopicID) error {
	return c.changeTopic(ctx, id, func() (txn meta.Txn, err error) {
		c.view.read(func(s *state) {
			var t *topicState
			if t, err = s.liveTopic(id); err == nil && t.ReadOnly {
				txn = t.rewrite(func(t *Topic) { t.ReadOnly = false })
			}
		})
		return txn, err
	})
}

// AttachedTxn returns the conditions under which a read-only partition's records may be changed
// behind its owner's back, and the operation that makes the owner load them again, in an epoch
// above importedEpoch. It also reports whether the epoch is above that already.
func (c *Cluster) AttachedTxn(partition PartitionID, importedEpoch int32) (txn meta.Txn, above bool, err error) {
	c.view.read(func(s *state) {
		t := s.topics[partition.Topic]
		owner, owned := s.owner(partition)
		switch {
		case !owned || t.Deleted || !t.ReadOnly:
			err = fmt.Errorf("%w: partition %s is no longer a read-only one", meta.ErrConflict, partition)
			return
		case importedEpoch > math.MaxInt32/2:
			err = fmt.Errorf("the leader epoch %d leaves too few for partition %s", importedEpoch, partition)
			return
		}
		next := ownerRecord{Broker: owner.Broker, Epoch: owner.Epoch + 1, ReassignedMs: owner.ReassignedMs}
		if above = owner.Epoch > importedEpoch; !above {
			next.Epoch = importedEpoch + attachedEpochLift
		}
		txn = meta.Txn{If: []meta.Cond{t.unchanged(), Guard(partition, owner)}, Then: []meta.Op{next.put(partition)}}
	})
	return txn, above, err
}
