package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveDeleteTopics(ctx context.Context, s *scope, req *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	// A name in a stale cache could stand for a topic that has since been made anew.
	s.refresh(ctx)

	resp := kmsg.NewPtrDeleteTopicsResponse()
	for ref, err := range flagRepeats(topicsToDelete(req), func(ref topicRef) topicRef { return ref }) {
		if ref.byID && (ref.name != "" || ref.id == cluster.TopicID{}) {
			err = explain(kerr.InvalidRequest, "give either the topic's name or its ID")
		}
		if err == nil {
			ref, err = deleteTopic(ctx, s, ref)
		}
		resp.Topics = append(resp.Topics, deleteTopicReply(ref, err))
	}
	return resp
}

// deleteTopic returns both the name and the ID of a topic that it found.
func deleteTopic(ctx context.Context, s *scope, ref topicRef) (topicRef, error) {
	// Whoever may describe a topic is told that it is missing, with or without the right to delete it.
	ref.need, ref.cleared = acl.Describe, s.allowed(acl.Delete, acl.Cluster, acl.ClusterName)
	topic, err := s.find(ctx, ref)
	if err == nil {
		ref.need = acl.Delete
		topic, err = s.findCached(ref)
	}
	if err != nil {
		return ref, err
	}
	return topicRef{name: topic.Name, id: topic.ID}, s.changedUnless(s.server.opts.Cluster.DeleteTopic(ctx, topic.ID), "deleted topic %s", topic.Name)
}

func topicsToDelete(req *kmsg.DeleteTopicsRequest) []topicRef {
	var refs []topicRef
	for _, name := range req.TopicNames {
		refs = append(refs, topicRef{name: name})
	}
	for _, topic := range req.Topics {
		ref := topicRef{id: topic.TopicID, byID: topic.Topic == nil || topic.TopicID != [16]byte{}}
		if topic.Topic != nil {
			ref.name = *topic.Topic
		}
		refs = append(refs, ref)
	}
	return refs
}

func refuseDeleteTopics(req *kmsg.DeleteTopicsRequest, reason string) *kmsg.DeleteTopicsResponse {
	resp := kmsg.NewPtrDeleteTopicsResponse()
	for _, ref := range topicsToDelete(req) {
		resp.Topics = append(resp.Topics, deleteTopicReply(ref, topicRefusal(reason)))
	}
	return resp
}

func deleteTopicReply(ref topicRef, err error) kmsg.DeleteTopicsResponseTopic {
	reply := kmsg.DeleteTopicsResponseTopic{TopicID: ref.id, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
	if ref.name != "" || !ref.byID {
		reply.Topic = &ref.name
	}
	return reply
}
