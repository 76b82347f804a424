package kafkaproto

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy/acl"
)

// autoCreateTimeout bounds all the creations of one request. The client asks again for the rest.
const autoCreateTimeout = 5 * time.Second

func (c *conn) metadata(r *request) error {
	req := r.body.(*kmsg.MetadataRequest)
	if r.scope == nil {
		return c.reply(r, refuseMetadata(c.server.opts.Cluster.Self(), c.listener, req))
	}
	return c.reply(r, serveMetadata(c.ctx, r.scope, req))
}

func serveMetadata(ctx context.Context, s *scope, req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp := kmsg.NewPtrMetadataResponse()
	answers := findMetadataTopics(ctx, s, req)

	// Brokers are listed last, so that they are no older than the topics.
	view := ownerView{scope: s, version: req.Version, live: s.server.opts.Cluster.Brokers(), reachable: s.brokers()}
	for _, b := range view.reachable {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.id, Host: b.host, Port: b.port, Rack: b.rack})
	}
	resp.ClusterID, resp.ControllerID = &s.namespace.ClusterID, s.controller(view.reachable)
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = s.clusterOperations()
	}
	for _, answer := range answers {
		topic := metadataError(answer.ref, answer.err)
		if answer.err == nil {
			topic.Topic, topic.TopicID, topic.Partitions = &answer.topic.Name, answer.topic.ID, view.partitions(answer.topic)
			topic.IsInternal = answer.topic.Internal
		}
		if req.IncludeTopicAuthorizedOperations && topic.Topic != nil && !errors.Is(answer.err, kerr.TopicAuthorizationFailed) {
			topic.AuthorizedOperations = s.authorizedOperations(acl.Topic, *topic.Topic)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// refuseMetadata has no field for the reason. It lists this broker, because Java ignores
// a reply with none, errors and all.
func refuseMetadata(self cluster.Node, listener string, req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp := kmsg.NewPtrMetadataResponse()
	if e, ok := endpointOf(self, listener); ok {
		resp.Brokers = []kmsg.MetadataResponseBroker{{NodeID: e.id, Host: e.host, Port: e.port}}
		resp.ControllerID = e.id
	}
	for _, ref := range metadataRefs(req) {
		resp.Topics = append(resp.Topics, metadataError(ref, kerr.TopicAuthorizationFailed))
	}
	return resp
}

func metadataError(ref topicRef, err error) kmsg.MetadataResponseTopic {
	topic := kmsg.NewMetadataResponseTopic()
	topic.ErrorCode, topic.TopicID = errorCode(err), ref.id
	if !ref.byID {
		topic.Topic = &ref.name
	}
	return topic
}

// metadataRefs lists the topics that a request names, each once. As in Kafka, names
// count only where no ID is given.
func metadataRefs(req *kmsg.MetadataRequest) []topicRef {
	const firstByID = 12
	hasID := func(t kmsg.MetadataRequestTopic) bool { return t.TopicID != [16]byte{} }
	byID := req.Version >= firstByID && slices.ContainsFunc(req.Topics, hasID)

	var refs []topicRef
	seen := make(map[topicRef]bool, len(req.Topics))
	for _, t := range req.Topics {
		var ref topicRef
		switch {
		case byID && !hasID(t):
			continue
		case byID:
			ref = topicRef{id: t.TopicID, byID: true}
		case t.Topic != nil:
			ref.name = *t.Topic
		}
		if !seen[ref] {
			seen[ref] = true
			refs = append(refs, ref)
		}
	}
	return refs
}

type topicAnswer struct {
	ref   topicRef
	topic *cluster.Topic
	err   error
}

func findMetadataTopics(ctx context.Context, s *scope, req *kmsg.MetadataRequest) []topicAnswer {
	var answers []topicAnswer
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, topic := range s.describableTopics() {
			answers = append(answers, topicAnswer{topic: topic})
		}
		return answers
	}

	// Versions without the field always allow it.
	create := (req.AllowAutoTopicCreation || req.Version < 4) && s.namespace.Policy.AutoCreateTopics
	ctx, cancel := context.WithTimeout(ctx, autoCreateTimeout)
	defer cancel()
	for _, ref := range metadataRefs(req) {
		ref.need = acl.Describe
		topic, err := s.find(ctx, ref)
		if isUnknownTopic(err) && !ref.byID {
			var refusal error
			if create {
				refusal = s.mayCreate(ref.name)
			}
			if refusal = cmp.Or(refusal, cluster.ValidateTopicName(ref.name)); refusal != nil {
				err = refusal
			} else if create && !cluster.IsReservedName(ref.name) {
				topic, err = autoCreate(ctx, s, ref)
			}
		}
		answers = append(answers, topicAnswer{ref, topic, err})
	}
	return answers
}

func autoCreate(ctx context.Context, s *scope, ref topicRef) (*cluster.Topic, error) {
	catalogue := s.server.opts.Cluster
	topic, err := catalogue.CreateTopic(ctx, s.topicSpec(ref.name, s.namespace.Policy.DefaultPartitions, nil))
	if errors.Is(s.changedUnless(err, "auto-created topic %s", ref.name), cluster.ErrTopicExists) {
		if topic, err = s.findCached(ref); err == nil {
			err = catalogue.AwaitOwners(ctx, topic.ID)
		}
	}
	if err == nil {
		return topic, nil
	}
	s.server.clientLog.Warn().Err(err).Stringer("namespace", s.namespace).Str("topic", ref.name).Msg("cannot auto-create a topic")
	if errorCode(err) == kerr.RequestTimedOut.Code {
		err = kerr.LeaderNotAvailable
	}
	return nil, err
}

// An ownerView describes partitions against one list of brokers.
type ownerView struct {
	scope     *scope
	version   int16
	live      []cluster.Node
	reachable []endpoint
}

// partitions gives each partition its owner as the only replica: the copies are on bookies.
func (v ownerView) partitions(topic *cluster.Topic) []kmsg.MetadataResponseTopicPartition {
	partitions := make([]kmsg.MetadataResponseTopicPartition, topic.Partitions)
	owners := make([]int32, topic.Partitions)
	for i := range partitions {
		p := &partitions[i]
		p.Partition, p.Leader, p.LeaderEpoch, p.ErrorCode = int32(i), cluster.NoNode, noEpoch, kerr.LeaderNotAvailable.Code
		owner, ok := v.scope.server.opts.Cluster.Owner(cluster.PartitionID{Topic: topic.ID, Index: p.Partition})
		if !ok || owner.Broker == cluster.NoNode {
			continue
		}
		owners[i] = owner.Broker
		p.LeaderEpoch, p.Replicas = owner.Epoch, owners[i:i+1]
		if hasBroker(v.reachable, owner.Broker) {
			p.ErrorCode, p.Leader, p.ISR = 0, owner.Broker, p.Replicas
			continue
		}
		p.OfflineReplicas = p.Replicas
		if v.version >= 6 && slices.ContainsFunc(v.live, func(n cluster.Node) bool { return n.ID == owner.Broker }) {
			p.ErrorCode = kerr.ListenerNotFound.Code
		}
	}
	return partitions
}
