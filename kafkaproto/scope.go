package kafkaproto

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
)

// A scope is what a handler may see: one namespace, through one listener. Topics are
// found through it alone, so no name or ID can reach another namespace's, or one that
// the client may not use.
type scope struct {
	server     *Server
	namespace  *tenancy.Namespace
	listener   string
	protocol   string // The listener's security.protocol.
	clientID   string
	clientHost string           // As Kafka writes it: "/127.0.0.1".
	login      *access.Identity // Nil where no login is required.

	// Only the connection's reader uses the rest.
	api       kmsg.Key // Of the current request.
	refreshed bool     // The current request has already brought the catalogue up to date.
	principal string   // Like ownMark, worked out from login when first needed.
	ownMark   int64
	vouched   vouched
	rolesAsOf uint64 // A version of the rights in which login was known to have its roles.
}

// A topicRef is a topic as a request names it: by ID in newer versions.
type topicRef struct {
	name string
	id   cluster.TopicID
	byID bool
	// need is what the request does to the topic. With none, only an admin finds it.
	need acl.Operation
	// cleared says that the handler checks the client's rights itself.
	cleared bool
}

var errInternalTopic = explain(kerr.TopicAuthorizationFailed,
	"%s belongs to the group coordinator, and can be read but not written or changed; use the group APIs", cluster.OffsetsTopic)

// reach returns a topic that was found, unless the request may not use it.
func (s *scope) reach(ref topicRef, t *cluster.Topic) (*cluster.Topic, error) {
	if t.Internal && ref.need != acl.Describe && ref.need != acl.DescribeConfigs && ref.need != acl.Read {
		s.refused("a change to the internal topic %s", t.Name)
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

// find finds a topic by name or ID.
func (s *scope) find(ctx context.Context, ref topicRef) (*cluster.Topic, error) {
	t, err := s.findCached(ref)
	if isUnknownTopic(err) && s.refresh(ctx) {
		return s.findCached(ref)
	}
	return t, err
}

func isUnknownTopic(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

func (s *scope) mayUse(ref topicRef, name string) error {
	if ref.cleared {
		return nil
	}
	return s.may(ref.need, acl.Topic, name)
}

// recheck says whether the client may still use a topic that it found earlier.
func (s *scope) recheck(ref topicRef) error {
	s, err := s.withCurrentRoles()
	switch {
	case err != nil:
		return err
	case s.superUser():
		return nil
	case !ref.byID:
		return s.mayUse(ref, ref.name)
	}
	_, err = s.findCached(ref)
	return err
}

// withCurrentRoles is for a request that has waited, since a connection takes up new roles only
// between requests. It returns s unless they have changed.
func (s *scope) withCurrentRoles() (*scope, error) {
	if s.login == nil {
		return s, nil
	}
	version := s.server.rightsVersion()
	if version == s.rolesAsOf {
		return s, nil
	}
	login, err := s.server.opts.Access.Recheck(s.login)
	if err != nil {
		return nil, kerr.TopicAuthorizationFailed // The connection is about to be ended, which is audited.
	}
	if login.Roles(s.namespace) == s.login.Roles(s.namespace) {
		s.rolesAsOf = version
		return s, nil
	}
	changed := *s
	changed.login = login
	return &changed, nil
}

// findCached refuses a name before it looks for it, so that a refusal does not tell whether the topic exists.
func (s *scope) findCached(ref topicRef) (*cluster.Topic, error) {
	catalogue := s.server.opts.Cluster
	if ref.byID {
		if t, ok := catalogue.TopicByID(ref.id); ok && s.visible(t) {
			if err := s.mayUse(ref, t.Name); err != nil {
				return nil, err
			}
			return s.reach(ref, t)
		}
		return nil, kerr.UnknownTopicID
	}
	if err := s.mayUse(ref, ref.name); err != nil {
		return nil, err
	}
	if t, ok := catalogue.Topic(s.namespace.ID, ref.name); ok && s.visible(t) {
		return s.reach(ref, t)
	}
	return nil, kerr.UnknownTopicOrPartition
}

// listedTopics lists the namespace's topics by name, with the internal one that may be described.
func (s *scope) listedTopics() []*cluster.Topic {
	all := s.server.opts.Cluster.Topics(s.namespace.ID)
	return slices.DeleteFunc(all, func(t *cluster.Topic) bool { return !s.visible(t) })
}

// describableTopics is listedTopics, less those that the client is not to know of.
func (s *scope) describableTopics() []*cluster.Topic {
	return slices.DeleteFunc(s.listedTopics(), func(t *cluster.Topic) bool { return !s.mayKnow(t.Name) })
}

func (s *scope) mayKnow(topic string) bool { return s.allowed(acl.Describe, acl.Topic, topic) }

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
