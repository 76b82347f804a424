package kafkaproto

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestMetadataInEveryVersion(t *testing.T) {
	b := newTestBroker(t)
	c := b.dial(t, "app")
	topic := c.createTopic("orders", 2)
	for _, version := range servedVersions(kmsg.Metadata) {
		req := metadataRequest("orders", "absent", "orders", "bad name")
		if req.Version = version; version < 4 {
			req.Topics = slices.Delete(req.Topics, 1, 2)
		}
		resp := call[*kmsg.MetadataResponse](c, req)
		equal(t, "address", fmt.Sprintf("%s:%d", resp.Brokers[0].Host, resp.Brokers[0].Port), b.addr)
		equal(t, "topics", len(resp.Topics), len(req.Topics)-1)
		p := resp.Topics[0].Partitions[1]
		equal(t, "partition", fmt.Sprint(p.ErrorCode, p.Partition, p.Leader, p.Replicas, p.ISR), "0 1 1 [1] [1]")
		equal(t, "has the topic ID", resp.Topics[0].TopicID == topic.id, version >= 10)
		wantCode(t, resp.Topics[len(resp.Topics)-1].ErrorCode, kerr.InvalidTopicException)
		if version >= 4 {
			wantCode(t, resp.Topics[1].ErrorCode, kerr.UnknownTopicOrPartition)
		}

		req.Topics = []kmsg.MetadataRequestTopic{}
		equal(t, "an empty list means all", len(call[*kmsg.MetadataResponse](c, req).Topics) == 1, version == 0)
		req.Topics = nil
		equal(t, "topics for a null list", len(call[*kmsg.MetadataResponse](c, req).Topics), 1)
	}
	byID := &kmsg.MetadataRequest{Version: 12, IncludeTopicAuthorizedOperations: true, Topics: []kmsg.MetadataRequestTopic{{TopicID: topic.id}}}
	reply := call[*kmsg.MetadataResponse](c, byID).Topics[0]
	equal(t, "name and operations", fmt.Sprintf("%s %d", *reply.Topic, reply.AuthorizedOperations), "orders 3576")
}

func TestAutoCreation(t *testing.T) {
	b := newTestBroker(t)
	b.namespace(t, "acme/open", map[string]string{"topics.partitions": "3", "quota.partitions": "6"})
	b.namespace(t, "acme/strict", map[string]string{"topics.auto-create": "false"})
	ask := func(clientID, name string, version int16, allow bool) kmsg.MetadataResponseTopic {
		req := metadataRequest(name)
		req.Version, req.AllowAutoTopicCreation = version, allow
		return call[*kmsg.MetadataResponse](b.dial(t, clientID), req).Topics[0]
	}
	wantCode(t, ask("acme/open/app", "a", 4, false).ErrorCode, kerr.UnknownTopicOrPartition)
	equal(t, "partitions", len(ask("acme/open/app", "a", 4, true).Partitions), 3)
	equal(t, "partitions for a version with no flag", len(ask("acme/open/app", "b", 3, false).Partitions), 3)
	wantCode(t, ask("acme/open/app", "c", 13, true).ErrorCode, kerr.PolicyViolation)
	wantCode(t, ask("acme/strict/app", "a", 13, true).ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestTopicLifeInEveryVersion(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	for _, version := range servedVersions(kmsg.CreateTopics) {
		create := createRequest("orders", 1, "retention.ms", "5000")
		create.Version, create.Topics[0].ReplicationFactor = version, 3
		created := call[*kmsg.CreateTopicsResponse](c, create).Topics[0]
		wantCode(t, created.ErrorCode, nil)
		equal(t, "has configs", slices.ContainsFunc(created.Configs, func(c kmsg.CreateTopicsResponseTopicConfig) bool {
			return c.Name == "retention.ms" && *c.Value == "5000"
		}), version >= 5)
		wantCode(t, call[*kmsg.CreateTopicsResponse](c, create).Topics[0].ErrorCode, kerr.TopicAlreadyExists)

		grow := &kmsg.CreatePartitionsRequest{Version: version % 4, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "orders", Count: 2}}}
		wantCode(t, call[*kmsg.CreatePartitionsResponse](c, grow).Topics[0].ErrorCode, nil)
		equal(t, "first offset of a topic made anew", c.produce(testTopic{name: "orders"}, 1, "x"), 0)

		remove := &kmsg.DeleteTopicsRequest{
			Version: min(version, 6), TopicNames: []string{"orders"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("orders")}},
		}
		gone := kerr.UnknownTopicOrPartition
		if version == 7 {
			remove.Topics, gone = []kmsg.DeleteTopicsRequestTopic{{TopicID: created.TopicID}}, kerr.UnknownTopicID
		}
		removed := call[*kmsg.DeleteTopicsResponse](c, remove).Topics[0]
		wantCode(t, removed.ErrorCode, nil)
		equal(t, "name", *removed.Topic, "orders")
		wantCode(t, call[*kmsg.DeleteTopicsResponse](c, remove).Topics[0].ErrorCode, gone)
	}
}

func TestCreateTopicsErrors(t *testing.T) {
	type wanted = kmsg.CreateTopicsRequestTopic
	type assignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment
	c := newTestBroker(t).dial(t, "app")
	for name, test := range map[string]struct {
		edit func(*wanted)
		want *kerr.Error
	}{
		"bad name":      {func(w *wanted) { w.Topic = "a/b" }, kerr.InvalidTopicException},
		"reserved name": {func(w *wanted) { w.Topic = "__consumer_offsets" }, kerr.InvalidTopicException},
		"no partitions": {func(w *wanted) { w.NumPartitions = 0 }, kerr.InvalidPartitions},
		"no replicas":   {func(w *wanted) { w.ReplicationFactor = 0 }, kerr.InvalidReplicationFactor},
		"null config":   {func(w *wanted) { w.Configs[0].Value = nil }, kerr.InvalidConfig},
		"long null":     {func(w *wanted) { w.Configs[0].Name, w.Configs[0].Value = strings.Repeat("\x00", 30_000), nil }, kerr.InvalidConfig},
		"bad config":    {func(w *wanted) { w.Configs[0].Value = new("soon") }, kerr.InvalidConfig},
		"both ways":     {func(w *wanted) { w.NumPartitions, w.ReplicaAssignment = 1, assignment{{Replicas: []int32{1}}} }, kerr.InvalidRequest},
		"gap":           {func(w *wanted) { w.ReplicaAssignment = assignment{{Partition: 1, Replicas: []int32{1}}} }, kerr.InvalidReplicaAssignment},
		"no such node":  {func(w *wanted) { w.ReplicaAssignment = assignment{{Replicas: []int32{9}}} }, kerr.InvalidReplicaAssignment},
		"node twice":    {func(w *wanted) { w.ReplicaAssignment = assignment{{Replicas: []int32{1, 1}}} }, kerr.InvalidReplicaAssignment},
	} {
		for _, validateOnly := range []bool{true, false} {
			req := createRequest("orders", -1, "retention.ms", "1")
			req.Version, req.ValidateOnly = 4, validateOnly
			test.edit(&req.Topics[0])
			if reply := call[*kmsg.CreateTopicsResponse](c, req).Topics[0]; reply.ErrorCode != test.want.Code || reply.ErrorMessage == nil {
				t.Errorf("%s: got %v, want %v with a message", name, kerr.ErrorForCode(reply.ErrorCode), test.want)
			}
		}
	}
	twice := createRequest("orders", 1)
	twice.Topics = append(twice.Topics, twice.Topics...)
	replies := call[*kmsg.CreateTopicsResponse](c, twice).Topics
	equal(t, "replies", len(replies), 1)
	wantCode(t, replies[0].ErrorCode, kerr.InvalidRequest)

	trial := createRequest("orders", -1)
	trial.ValidateOnly, trial.Topics[0].ReplicaAssignment = true, assignment{{Partition: 1, Replicas: []int32{1}}, {Replicas: []int32{1}}}
	equal(t, "partitions by assignment", call[*kmsg.CreateTopicsResponse](c, trial).Topics[0].NumPartitions, 2)
	equal(t, "topics made", len(c.metadata().Topics), 0)
}

func TestCreatePartitionsAndDeleteTopicsErrors(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	topic := c.createTopic("orders", 2)
	one := []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{1}}}
	for want, wanted := range map[*kerr.Error]kmsg.CreatePartitionsRequestTopic{
		nil:                           {Topic: "orders", Count: 3, Assignment: one},
		kerr.InvalidPartitions:        {Topic: "orders", Count: 2},
		kerr.InvalidReplicaAssignment: {Topic: "orders", Count: 4, Assignment: one},
		kerr.UnknownTopicOrPartition:  {Topic: "absent", Count: 3},
	} {
		req := &kmsg.CreatePartitionsRequest{Version: 3, ValidateOnly: want == nil, Topics: []kmsg.CreatePartitionsRequestTopic{wanted}}
		wantCode(t, call[*kmsg.CreatePartitionsResponse](c, req).Topics[0].ErrorCode, want)
	}
	for _, wanted := range [][]kmsg.DeleteTopicsRequestTopic{
		{{}}, {{Topic: &topic.name, TopicID: topic.id}}, {{Topic: &topic.name}, {Topic: &topic.name}},
	} {
		wantCode(t, call[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 6, Topics: wanted}).Topics[0].ErrorCode, kerr.InvalidRequest)
	}
	equal(t, "partitions", len(c.metadata("orders").Topics[0].Partitions), 2)
}

func TestDescribeConfigs(t *testing.T) {
	b := newTestBroker(t)
	b.namespace(t, "acme/prod", map[string]string{"retention.time": "1h", "topics.partitions": "4"})
	c := b.dial(t, "acme/prod/app")
	c.createTopic("offsets", 1, "cleanup.policy", "compact")
	describe := func(version int16, kind kmsg.ConfigResourceType, name string, keys ...string) (int16, string) {
		reply := call[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{
			Version: version, IncludeSynonyms: true,
			Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}},
		}).Resources[0]
		var rows []string
		for _, config := range reply.Configs {
			rows = append(rows, fmt.Sprintf("%s=%s/%d/%d", config.Name, *config.Value, config.Source, len(config.ConfigSynonyms)))
		}
		return reply.ErrorCode, strings.Join(rows, " ")
	}
	const topic, broker = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker
	for _, version := range servedVersions(kmsg.DescribeConfigs)[1:] {
		_, rows := describe(version, topic, "offsets", "cleanup.policy", "retention.ms", "max.message.bytes", "unknown")
		equal(t, "configs", rows, "cleanup.policy=compact/1/2 max.message.bytes=1048588/5/1 retention.ms=3600000/3/1")
	}
	if _, rows := describe(0, topic, "offsets"); strings.Count(rows, "=") < 30 {
		t.Errorf("not every key is listed: %s", rows)
	}
	_, rows := describe(4, broker, "1", "node.id", "num.partitions", "log.retention.ms")
	equal(t, "broker", rows, "log.retention.ms=3600000/3/1 node.id=1/4/1 num.partitions=4/4/1")
	_, rows = describe(4, broker, "")
	equal(t, "cluster defaults", rows, "log.retention.ms=3600000/3/1")

	for _, test := range []struct {
		kind kmsg.ConfigResourceType
		name string
		want *kerr.Error
	}{
		{topic, "absent", kerr.UnknownTopicOrPartition}, {topic, "a b", kerr.InvalidTopicException},
		{broker, "2", kerr.InvalidRequest}, {kmsg.ConfigResourceTypeBrokerLogger, "1", kerr.InvalidRequest},
	} {
		code, _ := describe(4, test.kind, test.name)
		wantCode(t, code, test.want)
	}
}

func TestDescribeCluster(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b, stopped := tc.add(t, 1), tc.add(t, 2)
		namespace := b.namespace(t, "acme/prod", nil)
		check(t, stopped.Cluster.Handover(t.Context()))
		tc.Sync()
		c, req := b.dial(t, "acme/prod/app"), kmsg.NewPtrDescribeClusterRequest()
		for _, req.Version = range servedVersions(kmsg.DescribeCluster) {
			resp := call[*kmsg.DescribeClusterResponse](c, req)
			equal(t, "cluster", fmt.Sprint(resp.ClusterID, resp.ControllerID, len(resp.Brokers)), fmt.Sprint(namespace.ClusterID, 1, 1))
		}
		req.IncludeFencedBrokers, req.IncludeClusterAuthorizedOperations = true, true
		resp := call[*kmsg.DescribeClusterResponse](c, req)
		equal(t, "fenced, and operations", fmt.Sprint(resp.Brokers[0].IsFenced, resp.Brokers[1].IsFenced, resp.ClusterAuthorizedOperations), "false true 8096")
		req.EndpointType = endpointControllers
		wantCode(t, call[*kmsg.DescribeClusterResponse](c, req).ErrorCode, kerr.MismatchedEndpointType)
	})
}
