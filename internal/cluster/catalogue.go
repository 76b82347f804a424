package cluster

import (
	"fmt"
	"maps"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	// MaxTopicPartitions bounds the partitions of one topic.
	MaxTopicPartitions = 100_000
	// maxTopicConfigBytes bounds the names and values of a topic's configs, which live in etcd.
	maxTopicConfigBytes = 16 << 10
)

// checkForm refuses a spec that is wrong whatever the catalogue holds.
func (spec TopicSpec) checkForm() error {
	if err := ValidateTopicName(spec.Name); err != nil {
		return err
	}
	if !spec.Internal && IsReservedName(collisionName(spec.Name)) {
		return fmt.Errorf("%w %q: it is reserved for an internal topic", ErrInvalidTopic, spec.Name)
	}
	return checkConfigSize(spec.Configs)
}

func checkPartitionCount(partitions int32) error {
	if partitions < 1 || partitions > MaxTopicPartitions {
		return fmt.Errorf("%w: %d is not between 1 and %d", ErrInvalidPartitions, partitions, MaxTopicPartitions)
	}
	return nil
}

func checkConfigSize(configs map[string]string) error {
	size := 0
	for name, value := range configs {
		size += len(name) + len(value)
	}
	if size > maxTopicConfigBytes {
		return fmt.Errorf("%w: the topic's configs take %d bytes, and the limit is %d", ErrQuota, size, maxTopicConfigBytes)
	}
	return nil
}

// account is a namespace with those that share its tenant's quota, if there is one.
type account struct {
	*tenancy.Namespace
	siblings []tenancy.NamespaceID
}

// charge checks the quotas for more partitions, and returns conditions that keep the tenant's
// sum true. A tenant with more namespaces than fit in them can overshoot by what races.
func (s *state) charge(to account, added int64) (txn meta.Txn, err error) {
	const maxSiblingConds = meta.MaxTxnItems - 2
	if added == 0 {
		return txn, nil
	}
	used := s.catalogue(to.ID).partitions
	if limit := to.Policy.Quotas.Partitions; added > limit-used {
		return txn, fmt.Errorf("%w: namespace %s has %d partitions, and %d more would pass its quota.partitions of %d",
			ErrQuota, to.Namespace, used, added, limit)
	}
	for _, id := range to.siblings {
		sibling := s.catalogue(id)
		used += sibling.partitions
		if len(txn.If) < maxSiblingConds {
			txn.If = append(txn.If, meta.Cond{Key: catalogueKey(id), Revision: sibling.revision})
		}
	}
	if limit := to.Policy.TenantQuotas.Partitions; added > limit-used {
		return txn, fmt.Errorf("%w: tenant %s has %d partitions, and %d more would pass its quota.partitions of %d",
			ErrQuota, to.Tenant, used, added, limit)
	}
	return txn, nil
}

// editNames is the part of a transaction that serialises the changes to a namespace's names and
// partition counts, so that checks against the cache are exact. The key goes with the last topic.
func (s *state) editNames(namespace tenancy.NamespaceID, addedTopics int) meta.Txn {
	names, key := s.catalogue(namespace), catalogueKey(namespace)
	op := meta.Put(key, recordVersion, struct{}{})
	if len(names.topics)+addedTopics == 0 {
		op = meta.Delete(key)
	}
	return meta.Txn{If: []meta.Cond{{Key: key, Revision: names.revision}}, Then: []meta.Op{op}}
}

func (s *state) liveTopic(id TopicID) (*topicState, error) {
	t := s.topics[id]
	if t == nil || t.Deleted {
		return nil, fmt.Errorf("%w: %s", ErrUnknownTopic, id)
	}
	return t, nil
}

func (t *topicState) rewrite(edit func(*Topic)) meta.Txn {
	topic := *t.Topic
	edit(&topic)
	return meta.Txn{If: []meta.Cond{t.unchanged()}, Then: []meta.Op{putTopic(topic)}}
}

func (s *state) createTopic(payer account, topic *Topic) (meta.Txn, error) {
	if payer.Attachment.ReadOnly && !topic.Internal && !topic.ReadOnly {
		return meta.Txn{}, ErrReadOnly
	}
	names := s.catalogue(topic.Namespace)
	if other, taken := names.collisions[collisionName(topic.Name)]; other == topic.Name {
		return meta.Txn{}, fmt.Errorf("%w: %s", ErrTopicExists, topic.Name)
	} else if taken {
		return meta.Txn{}, fmt.Errorf("%w %q: it collides with topic %q, since Kafka takes '.' and '_' for the same",
			ErrInvalidTopic, topic.Name, other)
	}
	if err := checkPartitionCount(topic.Partitions); err != nil {
		return meta.Txn{}, err
	}
	txn, err := s.charge(payer, topic.charged())
	txn.Then = []meta.Op{putTopic(*topic)}
	return txn.And(s.editNames(topic.Namespace, 1)), err
}

func (s *state) growTopic(payer account, t *topicState, partitions int32) (meta.Txn, error) {
	if t.Internal {
		return meta.Txn{}, fmt.Errorf("%w: internal topic %s cannot grow", ErrInvalidPartitions, t.Name)
	}
	if t.ReadOnly {
		return meta.Txn{}, ErrReadOnly
	}
	if err := refuseIfPassive(payer.Namespace, t.Topic); err != nil {
		return meta.Txn{}, err
	}
	if partitions <= t.Partitions {
		return meta.Txn{}, fmt.Errorf("%w: topic %s has %d, so %d would not add any",
			ErrInvalidPartitions, t.Name, t.Partitions, partitions)
	}
	if err := checkPartitionCount(partitions); err != nil {
		return meta.Txn{}, err
	}
	txn, err := s.charge(payer, int64(partitions-t.Partitions))
	return txn.And(s.editNames(t.Namespace, 0)).And(t.rewrite(func(t *Topic) { t.Partitions = partitions })), err
}

// deleteTopics marks live topics of one namespace as deleted.
func (s *state) deleteTopics(topics ...*topicState) meta.Txn {
	txn := s.editNames(topics[0].Namespace, -len(topics))
	for _, t := range topics {
		txn = txn.And(t.rewrite(func(t *Topic) { t.Deleted = true }))
	}
	return txn
}

// reconfigured returns the transaction that stores what edit makes of a copy of the configs.
func (t *topicState) reconfigured(edit func(map[string]string) error) (meta.Txn, error) {
	configs := make(map[string]string, len(t.Configs))
	maps.Copy(configs, t.Configs)
	if err := edit(configs); err != nil {
		return meta.Txn{}, err
	}
	version := t.ConfigVersion
	if !maps.Equal(configs, t.Configs) {
		version++
	}
	return t.rewrite(func(t *Topic) { t.Configs, t.ConfigVersion = configs, version }), checkConfigSize(configs)
}
