package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
)

func serveCreatePartitions(ctx context.Context, s *scope, req *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	s.refresh(ctx)

	resp := kmsg.NewPtrCreatePartitionsResponse()
	for wanted, err := range flagRepeats(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }) {
		if err == nil {
			err = growTopic(ctx, s, &wanted, req.ValidateOnly)
		}
		resp.Topics = append(resp.Topics, growthReply(wanted.Topic, err))
	}
	return resp
}

func growTopic(ctx context.Context, s *scope, wanted *kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	topic, err := s.find(ctx, topicRef{name: wanted.Topic, need: acl.Alter})
	if err != nil {
		return err
	}
	if added := int(wanted.Count) - int(topic.Partitions); added > 0 && wanted.Assignment != nil && added != len(wanted.Assignment) {
		return explain(kerr.InvalidReplicaAssignment, "%d partitions are added, but %d are assigned", added, len(wanted.Assignment))
	}
	for _, assignment := range wanted.Assignment {
		if err := checkReplicas(s, assignment.Replicas); err != nil {
			return err
		}
	}
	if validateOnly {
		return s.server.opts.Cluster.CheckGrowth(topic.ID, wanted.Count)
	}
	return s.changedUnless(s.server.opts.Cluster.GrowTopic(ctx, topic.ID, wanted.Count), "grew topic %s to %d partitions", topic.Name, wanted.Count)
}

func refuseCreatePartitions(req *kmsg.CreatePartitionsRequest, reason string) *kmsg.CreatePartitionsResponse {
	resp := kmsg.NewPtrCreatePartitionsResponse()
	for _, wanted := range req.Topics {
		resp.Topics = append(resp.Topics, growthReply(wanted.Topic, topicRefusal(reason)))
	}
	return resp
}

func growthReply(name string, err error) kmsg.CreatePartitionsResponseTopic {
	return kmsg.CreatePartitionsResponseTopic{Topic: name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
}
