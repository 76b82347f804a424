package kafkaproto

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

// A scope is what a handler may see: one namespace, through one listener. Topics are
// found through it alone, so no name or ID can reach another namespace's, or the
// records of an internal one.
type scope struct {
	server     *Server
	namespace  *tenancy.Namespace
	listener   string
	clientID   string
	clientHost string // As Kafka writes it: "/127.0.0.1".

	// refreshed says that the current request has already brought the catalogue
	// up to date. Only the connection's reader uses it.
	refreshed bool
}

// A topicRef is a topic as a request names it: by ID in newer versions.
type topicRef struct {
	name string
	id   cluster.TopicID
	byID bool
	// describing says that the request neither reads the topic's records nor changes anything.
	describing bool
}

var errInternalTopic = explain(kerr.TopicAuthorizationFailed,
	"%s belongs to the group coordinator, and can only be described; use the group APIs to read offsets", cluster.OffsetsTopic)

// reach returns a topic that was found, unless the request may not use it.
func (r topicRef) reach(t *cluster.Topic) (*cluster.Topic, error) {
	if t.Internal && !r.describing {
		return nil, errInternalTopic
	}
	return t, nil
}

func (s *scope) visible(t *cluster.Topic) bool {
	return t.Namespace == s.namespace.ID && t.Listed()
}

// refresh brings the catalogue up to date, once in a request. It reports whether
// looking again may help.
func (s *scope) refresh(ctx context.Context) bool {
	if s.refreshed {
		return false
	}
	s.refreshed = true
	s.server.freshCluster.refresh(ctx)
	return true
}

// topic finds a topic by name.
func (s *scope) topic(ctx context.Context, name string) (*cluster.Topic, error) {
	return s.find(ctx, topicRef{name: name})
}

// find finds a topic by name or ID.
func (s *scope) find(ctx context.Context, ref topicRef) (*cluster.Topic, error) {
	t, err := s.findCached(ref)
	if err != nil && s.refresh(ctx) {
		return s.findCached(ref)
	}
	return t, err
}

func (s *scope) findCached(ref topicRef) (*cluster.Topic, error) {
	catalogue := s.server.opts.Cluster
	if ref.byID {
		if t, ok := catalogue.TopicByID(ref.id); ok && s.visible(t) {
			return ref.reach(t)
		}
		return nil, kerr.UnknownTopicID
	}
	if t, ok := catalogue.Topic(s.namespace.ID, ref.name); ok && s.visible(t) {
		return ref.reach(t)
	}
	return nil, kerr.UnknownTopicOrPartition
}

// listedTopics lists the namespace's topics by name, with the internal one that may be described.
func (s *scope) listedTopics() []*cluster.Topic {
	all := s.server.opts.Cluster.Topics(s.namespace.ID)
	return slices.DeleteFunc(all, func(t *cluster.Topic) bool { return !s.visible(t) })
}

// partitionID finds a partition, wherever it is owned.
func (s *scope) partitionID(ctx context.Context, ref topicRef, index int32) (cluster.PartitionID, error) {
	t, err := s.find(ctx, ref)
	if err == nil && index >= t.Partitions && s.refresh(ctx) {
		t, err = s.findCached(ref)
	}
	if err != nil {
		return cluster.PartitionID{}, err
	}
	if index < 0 || index >= t.Partitions {
		return cluster.PartitionID{}, kerr.UnknownTopicOrPartition
	}
	return cluster.PartitionID{Topic: t.ID, Index: index}, nil
}

// noEpoch is the leader epoch of a client that does not ask for the check.
const noEpoch = -1

// partition finds a partition that this broker owns in the epoch that the client
// expects. The ID is set whenever the partition exists.
func (s *scope) partition(ctx context.Context, ref topicRef, index, epoch int32) (*partition.Partition, cluster.PartitionID, error) {
	id, err := s.partitionID(ctx, ref, index)
	if err != nil {
		return nil, id, err
	}
	p, err := s.server.opts.Partitions.Lookup(id)
	if err != nil {
		return nil, id, err
	}
	return p, id, checkEpoch(p, epoch)
}

func checkEpoch(p *partition.Partition, epoch int32) error {
	switch {
	case epoch == noEpoch || epoch == p.Epoch():
		return nil
	case epoch < p.Epoch():
		return kerr.FencedLeaderEpoch
	default:
		return kerr.UnknownLeaderEpoch
	}
}

// topicSpec describes a new topic of this namespace.
func (s *scope) topicSpec(name string, partitions int32, configs map[string]string) cluster.TopicSpec {
	return cluster.TopicSpec{Namespace: s.namespace.ID, Name: name, Partitions: partitions, Configs: configs}
}
