package cluster

import (
	"context"
	"maps"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// Lineage is the same for a topic and its active-passive copies.
func (t *Topic) Lineage() TopicID {
	if t.CopyOf != uuid.Nil {
		return t.CopyOf
	}
	return t.ID
}

// Replicated reports whether the topic goes to the other clusters of its namespace, if that has any.
func (t *Topic) Replicated() bool {
	return !t.Internal && !t.Deleted && !t.ReadOnly && tenancy.Replicates(t.Configs)
}

// refuseIfPassive keeps clients from changing what follows another cluster.
func refuseIfPassive(n *tenancy.Namespace, topic *Topic) error {
	if geo := n.Geo(); geo.Passive() && topic.Replicated() {
		return tenancy.Errorf(ErrReadOnly, "namespace %s is a passive copy here: change its topics in cluster %s, or give the topic %s=false",
			n, geo.Writer(), tenancy.ConfigGeoReplicate)
	}
	return nil
}

// Followed is what a topic takes from another cluster.
type Followed struct {
	Partitions    int32
	Configs       map[string]string // The caller has validated them.
	ConfigVersion int64
}

// CreateCopy makes a topic that another cluster has, also in a passive namespace. It does not wait for owners.
func (c *Cluster) CreateCopy(ctx context.Context, namespace tenancy.NamespaceID, name string, copyOf TopicID, f Followed) error {
	spec := TopicSpec{Namespace: namespace, Name: name, Partitions: f.Partitions, Configs: f.Configs}
	if err := spec.checkForm(); err != nil {
		return err
	}
	topic := spec.topic()
	topic.CopyOf, topic.ConfigVersion = copyOf, f.ConfigVersion
	return c.changeCatalogue(ctx, namespace, func() (meta.Txn, error) { return c.planTopic(topic) })
}

// UpdateCopy gives a topic those configs and at least those partitions, unless it has changed since
// the caller saw it. It does not wait for owners.
func (c *Cluster) UpdateCopy(ctx context.Context, seen *Topic, f Followed) error {
	partitions := max(seen.Partitions, f.Partitions)
	if err := checkPartitionCount(partitions); err != nil {
		return err
	}
	if err := checkConfigSize(f.Configs); err != nil {
		return err
	}
	added := int64(partitions - seen.Partitions)
	return c.changeCatalogue(ctx, seen.Namespace, func() (txn meta.Txn, err error) {
		payer, err := c.account(seen.Namespace)
		if err == nil {
			err = c.metadataGate.Load().ask(seen, added*ownerRecordBytes+configBytes(f.Configs)-configBytes(seen.Configs))
		}
		if err != nil {
			return txn, err
		}
		c.view.read(func(s *state) {
			if t := s.topics[seen.ID]; t != nil && t.Topic == seen {
				txn, err = s.charge(payer, added)
				txn = txn.And(s.editNames(t.Namespace, 0)).And(t.rewrite(func(t *Topic) {
					t.Partitions, t.Configs, t.ConfigVersion = partitions, maps.Clone(f.Configs), f.ConfigVersion
				}))
			}
		})
		return txn, err
	})
}
