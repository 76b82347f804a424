package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// Topic returns a namespace's live topic of that name.
func (c *Cluster) Topic(namespace tenancy.NamespaceID, name string) (topic *Topic, ok bool) {
	c.view.read(func(s *state) { topic, ok = s.catalogue(namespace).topics[name] })
	return topic, ok
}

// TopicByID returns a topic of any namespace, a deleted one too: the caller checks both.
func (c *Cluster) TopicByID(id TopicID) (topic *Topic, ok bool) {
	c.view.read(func(s *state) {
		if t := s.topics[id]; t != nil {
			topic = t.Topic
		}
	})
	return topic, topic != nil
}

// Topics returns a namespace's live topics by name, internal ones included.
func (c *Cluster) Topics(namespace tenancy.NamespaceID) (topics []*Topic) {
	c.view.read(func(s *state) { topics = slices.Collect(maps.Values(s.catalogue(namespace).topics)) })
	slices.SortFunc(topics, func(a, b *Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics
}

// PartitionCount returns how many partitions count against the namespace's quota.
func (c *Cluster) PartitionCount(namespace tenancy.NamespaceID) (count int64) {
	c.view.read(func(s *state) { count = s.catalogue(namespace).partitions })
	return count
}

// Unpurged counts a namespace's partitions that still have a record. Those of a deleted topic count
// until its data is gone.
func (c *Cluster) Unpurged(namespace tenancy.NamespaceID) (count int) {
	c.view.read(func(s *state) { count = s.unpurged[namespace] })
	return count
}

// CheckTopic returns the error that CreateTopic would, judging by the cache.
func (c *Cluster) CheckTopic(spec TopicSpec) error {
	if err := spec.checkForm(); err != nil {
		return err
	}
	_, err := c.planCreation(spec.topic())
	return err
}

// CreateTopic returns once every partition has an owner, and this node's cache and hooks know it.
// If the context ends first, the topic may exist all the same.
func (c *Cluster) CreateTopic(ctx context.Context, spec TopicSpec) (*Topic, error) {
	if err := spec.checkForm(); err != nil {
		return nil, err
	}
	topic := spec.topic()
	if err := c.changeCatalogue(ctx, spec.Namespace, func() (meta.Txn, error) { return c.planCreation(topic) }); err != nil {
		return nil, err
	}
	if err := c.AwaitOwners(ctx, topic.ID); err != nil {
		return nil, err
	}
	if cached, ok := c.TopicByID(topic.ID); ok {
		return cached, nil
	}
	return topic, nil
}

// AwaitOwners returns once every partition of a topic in the cache has an owner, or the topic is
// deleted. It serves a caller whose CreateTopic lost a race to another's.
func (c *Cluster) AwaitOwners(ctx context.Context, id TopicID) error {
	err := c.view.await(ctx, func(s *state) bool { return s.pending[id] == nil || s.pending[id].Deleted })
	if err != nil {
		return fmt.Errorf("waiting for the controller to assign the topic's partitions: %w", err)
	}
	return nil
}

// DeleteTopic frees the topic's name at once. Its owners then remove the data, and call Purged.
func (c *Cluster) DeleteTopic(ctx context.Context, id TopicID) error {
	return c.changeTopic(ctx, id, func() (txn meta.Txn, err error) {
		c.view.read(func(s *state) {
			var t *topicState
			if t, err = s.liveTopic(id); err == nil {
				txn = s.deleteTopics(t)
			}
		})
		return txn, err
	})
}

// CheckGrowth returns the error that GrowTopic would, judging by the cache.
func (c *Cluster) CheckGrowth(id TopicID, partitions int32) error {
	_, err := c.planGrowth(id, partitions)
	return err
}

// GrowTopic raises a topic's number of partitions, and returns once the new ones have owners.
func (c *Cluster) GrowTopic(ctx context.Context, id TopicID, partitions int32) error {
	if err := c.changeTopic(ctx, id, func() (meta.Txn, error) { return c.planGrowth(id, partitions) }); err != nil {
		return err
	}
	return c.AwaitOwners(ctx, id)
}

// UpdateTopicConfigs lets edit change a copy of the topic's configs, and stores the result. It may
// call edit more than once. Validating the configs is up to edit.
func (c *Cluster) UpdateTopicConfigs(ctx context.Context, id TopicID, edit func(map[string]string) error) error {
	return c.changeTopic(ctx, id, func() (_ meta.Txn, err error) {
		var snapshot topicState
		c.view.read(func(s *state) {
			var t *topicState
			if t, err = s.liveTopic(id); err == nil {
				snapshot = *t
			}
		})
		if err != nil {
			return meta.Txn{}, err
		}
		return snapshot.reconfigured(func(configs map[string]string) error {
			if err := edit(configs); err != nil {
				return err
			}
			if n, found := c.tenancy.Namespace(snapshot.Namespace); found && tenancy.Replicates(configs) && !maps.Equal(configs, snapshot.Configs) {
				if err := refuseIfPassive(n, snapshot.Topic); err != nil {
					return err
				}
			}
			return c.metadataGate.Load().ask(snapshot.Topic, configBytes(configs)-configBytes(snapshot.Configs))
		})
	})
}

func (spec TopicSpec) topic() *Topic {
	return &Topic{
		ID: newTopicID(), Namespace: spec.Namespace, Name: spec.Name,
		Partitions: spec.Partitions, Configs: maps.Clone(spec.Configs), Internal: spec.Internal,
	}
}

// newTopicID avoids the IDs that Kafka's tools print with a leading dash, and would then take for a flag.
func newTopicID() TopicID {
	const base64Dash = 62
	for {
		if id := uuid.New(); id[0]>>2 != base64Dash {
			return id
		}
	}
}

// planCreation is for clients. It first says whether the topic exists, as one that they expect to may.
func (c *Cluster) planCreation(topic *Topic) (meta.Txn, error) {
	txn, err := c.planTopic(topic)
	if n, found := c.tenancy.Namespace(topic.Namespace); found && err == nil {
		err = refuseIfPassive(n, topic)
	}
	return txn, err
}

func (c *Cluster) planTopic(topic *Topic) (txn meta.Txn, err error) {
	payer, err := c.account(topic.Namespace)
	if err == nil {
		c.view.read(func(s *state) { txn, err = s.createTopic(payer, topic) })
	}
	if err == nil {
		err = c.metadataGate.Load().ask(topic, topic.metadataBytes())
	}
	return txn, err
}

func (c *Cluster) planGrowth(id TopicID, partitions int32) (txn meta.Txn, err error) {
	c.view.read(func(s *state) {
		var t *topicState
		if t, err = s.liveTopic(id); err != nil {
			return
		}
		var payer account
		if payer, err = c.account(t.Namespace); err == nil {
			txn, err = s.growTopic(payer, t, partitions)
		}
	})
	if t, found := c.TopicByID(id); found && err == nil {
		err = c.metadataGate.Load().ask(t, int64(partitions-t.Partitions)*ownerRecordBytes)
	}
	return txn, err
}

func (c *Cluster) account(id tenancy.NamespaceID) (account, error) {
	namespace, ok := c.tenancy.Namespace(id)
	if !ok || namespace.Deleted {
		return account{}, fmt.Errorf("%w: namespace %d is deleted or was never created", ErrUnknownNamespace, id)
	}
	found := account{Namespace: namespace}
	if namespace.Policy.TenantQuotas.Partitions != tenancy.Unlimited {
		for _, other := range c.tenancy.NamespacesOf(namespace.Tenant) {
			if other.ID != id {
				found.siblings = append(found.siblings, other.ID)
			}
		}
	}
	return found, nil
}

func (c *Cluster) changeTopic(ctx context.Context, id TopicID, plan func() (meta.Txn, error)) error {
	var namespace tenancy.NamespaceID // An unknown topic waits in any line.
	if topic, ok := c.TopicByID(id); ok {
		namespace = topic.Namespace
	}
	return c.changeCatalogue(ctx, namespace, plan)
}

// changeCatalogue lets this node's changes to one namespace take turns, since they would conflict.
func (c *Cluster) changeCatalogue(ctx context.Context, namespace tenancy.NamespaceID, plan func() (meta.Txn, error)) error {
	turn := c.catalogueTurns[uint64(namespace)%catalogueLines]
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
		return c.change(ctx, plan)
	case <-ctx.Done():
		return fmt.Errorf("waiting for other changes to the namespace's topics: %w", ctx.Err())
	}
}
