package kafkaproto

import (
	"cmp"
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveCreateTopics(ctx context.Context, s *scope, req *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	resp := kmsg.NewPtrCreateTopicsResponse()
	for wanted, err := range flagRepeats(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }) {
		var topic *cluster.Topic
		if err == nil {
			topic, err = createTopic(ctx, s, &wanted, req.ValidateOnly)
		}
		reply := createTopicError(wanted.Topic, err)
		if err == nil && !s.allowed(acl.DescribeConfigs, acl.Topic, wanted.Topic) {
			reply.TopicID, reply.ConfigErrorCode = topic.ID, kerr.TopicAuthorizationFailed.Code
		} else if err == nil {
			reply.TopicID, reply.NumPartitions, reply.ReplicationFactor = topic.ID, topic.Partitions, reportedReplicas
			for _, config := range s.namespace.DescribeTopicConfigs(topic.Configs) {
				if own, set := topic.Configs[config.Name]; set {
					config.Value = own // Kafka echoes it here, and tidies it only in DescribeConfigs.
				}
				reply.Configs = append(reply.Configs,
					kmsg.CreateTopicsResponseTopicConfig{Name: config.Name, Value: new(config.Value), Source: int8(config.Source)})
			}
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}

// createTopic makes up a topic's ID, as Kafka does, if it is only to validate.
func createTopic(ctx context.Context, s *scope, wanted *kmsg.CreateTopicsRequestTopic, validateOnly bool) (*cluster.Topic, error) {
	if err := cmp.Or(s.mayCreate(wanted.Topic), cluster.ValidateTopicName(wanted.Topic)); err != nil {
		return nil, err
	}
	configs, err := topicConfigs(wanted.Configs)
	var partitions int32
	if err == nil {
		partitions, err = partitionCount(s, wanted)
	}
	if err != nil {
		// A client that only makes sure of a topic carries on after this error, so it comes first.
		if _, missing := s.find(ctx, topicRef{name: wanted.Topic, cleared: true}); missing == nil {
			err = fmt.Errorf("%w: %s", cluster.ErrTopicExists, wanted.Topic)
		}
		return nil, err
	}
	spec := s.topicSpec(wanted.Topic, partitions, configs)
	if validateOnly {
		s.refresh(ctx)
		return &cluster.Topic{ID: uuid.New(), Partitions: partitions, Configs: configs}, s.server.opts.Cluster.CheckTopic(spec)
	}
	topic, err := s.server.opts.Cluster.CreateTopic(ctx, spec)
	return topic, s.changedUnless(err, "created topic %s with %d partitions and the configs %v", spec.Name, partitions, configs)
}

func topicConfigs(wanted []kmsg.CreateTopicsRequestTopicConfig) (map[string]string, error) {
	configs := make(map[string]string, len(wanted))
	for _, config := range wanted {
		if config.Value == nil {
			return nil, explain(kerr.InvalidConfig, "topic config %q cannot be null: leave it out for the default", config.Name)
		}
		configs[config.Name] = *config.Value
	}
	if err := tenancy.ValidateTopicConfigs(configs); err != nil {
		return nil, explain(kerr.InvalidConfig, "%v", err)
	}
	return configs, nil
}

// partitionCount checks replicas for sense only: the namespace's policy decides on copies,
// and the controller on owners.
func partitionCount(s *scope, wanted *kmsg.CreateTopicsRequestTopic) (int32, error) {
	assignment := wanted.ReplicaAssignment
	switch {
	case len(assignment) > 0 && (wanted.NumPartitions != -1 || wanted.ReplicationFactor != -1):
		return 0, explain(kerr.InvalidRequest, "with a replica assignment, partitions and replication factor must be -1")
	case wanted.ReplicationFactor == 0 || wanted.ReplicationFactor < -1:
		return 0, explain(kerr.InvalidReplicationFactor, "the replication factor must be positive, or -1 for the default")
	case wanted.NumPartitions == 0 || wanted.NumPartitions < -1:
		return 0, explain(kerr.InvalidPartitions, "the number of partitions must be positive, or -1 for the default")
	case wanted.NumPartitions > 0:
		return wanted.NumPartitions, nil
	case len(assignment) == 0:
		return s.namespace.Policy.DefaultPartitions, nil
	}
	assigned := make([]bool, len(assignment))
	for _, p := range assignment {
		if p.Partition < 0 || int(p.Partition) >= len(assigned) || assigned[p.Partition] {
			return 0, explain(kerr.InvalidReplicaAssignment, "the assignment must name partitions 0 to %d, once each", len(assigned)-1)
		}
		assigned[p.Partition] = true
		if err := checkReplicas(s, p.Replicas); err != nil {
			return 0, err
		}
	}
	return int32(len(assignment)), nil
}

func refuseCreateTopics(req *kmsg.CreateTopicsRequest, reason string) *kmsg.CreateTopicsResponse {
	resp := kmsg.NewPtrCreateTopicsResponse()
	for _, wanted := range req.Topics {
		resp.Topics = append(resp.Topics, createTopicError(wanted.Topic, topicRefusal(reason)))
	}
	return resp
}

func createTopicError(name string, err error) kmsg.CreateTopicsResponseTopic {
	reply := kmsg.NewCreateTopicsResponseTopic()
	reply.Topic, reply.ErrorCode, reply.ErrorMessage = name, errorCode(err), errorMessage(err)
	reply.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
	return reply
}
