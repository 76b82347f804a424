package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// listings sends the requests that ask for everything.
func listings(s *script) {
	s.each(kmsg.Metadata, fields{"IncludeClusterAuthorizedOperations": true}, fields{"Topics": nil}, fields{"Topics": []fields{}})
	s.each(kmsg.DescribeTopicPartitions, fields{}, fields{}, fields{"Cursor": fields{"Topic": "s", "Partition": 0}})
	s.send(kmsg.DescribeLogDirs, fields{"Topics": nil})
	s.each(kmsg.ElectLeaders, fields{"Topics": nil}, fields{}, fields{"ElectionType": 1})
	s.send(kmsg.ListPartitionReassignments, fields{"Topics": nil})
	for _, kinds := range [][]int8{nil, {2}, {4}, {16, 32}, {2, 2}, {2, 3}, {0}} {
		s.send(kmsg.ListConfigResources, fields{"ResourceTypes": kinds})
	}
}

var someACL = fields{
	"ResourceType": kmsg.ACLResourceTypeTopic, "ResourceName": "orders", "Principal": "User:a", "Host": "*",
	"Operation": kmsg.ACLOperationRead, "PermissionType": kmsg.ACLPermissionTypeAllow,
}

func clusterAPIs(s *script) {
	cluster := get[string](s.must(kmsg.DescribeCluster, fields{"EndpointType": 1}), "ClusterID")
	s.each(kmsg.DescribeCluster, fields{"EndpointType": 1},
		fields{"IncludeClusterAuthorizedOperations": true, "IncludeFencedBrokers": true}, fields{"EndpointType": 2}, fields{"EndpointType": 9})

	s.each(kmsg.ApiVersions, fields{"ClientSoftwareName": "test", "ClientSoftwareVersion": "1.0"},
		fields{}, fields{"ClientSoftwareName": "two words"}, fields{"ClientSoftwareVersion": ""},
		fields{"ClusterID": cluster, "NodeID": 1}, fields{"ClusterID": cluster, "NodeID": 2}, fields{"ClusterID": "other", "NodeID": 1},
		fields{"ClusterID": cluster}, fields{"NodeID": 1})

	for _, kind := range []int{0, 1} {
		for _, key := range []string{"orders", ""} {
			s.send(kmsg.FindCoordinator, fields{"CoordinatorType": kind, "CoordinatorKey": key, "CoordinatorKeys": []string{key, "b", key}})
		}
	}
	s.send(kmsg.FindCoordinator, fields{"CoordinatorKeys": nil})
	for _, kind := range []int{2, 9} {
		s.send(kmsg.FindCoordinator, fields{"CoordinatorType": kind, "CoordinatorKey": "a", "CoordinatorKeys": "a"})
	}

	for _, key := range []kmsg.Key{kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs} {
		s.send(key, someACL)
	}
}

func metadata(s *script) {
	topic := s.topic("t", 3)
	if s.version(kmsg.Metadata) >= 4 { // Earlier versions create what is missing.
		s.each(kmsg.Metadata, fields{"IncludeTopicAuthorizedOperations": true}, fields{"Topic": s.name("missing")}, fields{"Topic": "no/slash"})
	}
	s.each(kmsg.Metadata, fields{"Topic": topic, "AllowAutoTopicCreation": true},
		fields{}, fields{"IncludeTopicAuthorizedOperations": true}, fields{"Topics": []fields{{}, {}}},
		fields{"Topic": "no/slash"}, fields{"Topic": ""}, fields{"Topic": ".."}, fields{"Topic": strings.Repeat("x", 250)})
	if s.version(kmsg.Metadata) >= 12 {
		s.each(kmsg.Metadata, fields{"Topic": nil, "IncludeTopicAuthorizedOperations": true},
			fields{"TopicID": s.topicID(topic)}, fields{"TopicID": s.topicID("missing")},
			fields{"Topics": []fields{{"TopicID": s.topicID(topic)}, {"Topic": barrierTopic}}})
	}

	made := fields{"Topic": s.name("auto"), "AllowAutoTopicCreation": true}
	s.allowing("auto-creation").send(kmsg.Metadata, made)
	s.await(kmsg.Metadata, made, func(r reply) bool { return r.code() == 0 })
	s.send(kmsg.Metadata, made)
}

func topics(s *script) {
	name := s.name("a.b")
	assigned := func(assignment ...fields) fields {
		return fields{"NumPartitions": -1, "ReplicaAssignment": assignment}
	}
	s.each(kmsg.CreateTopics, newTopic(name, 2),
		fields{"Topic": ""}, fields{"Topic": "."}, fields{"Topic": "no/slash"}, fields{"Topic": strings.Repeat("x", 250)},
		fields{"NumPartitions": 0}, fields{"NumPartitions": -2}, fields{"ReplicationFactor": 0}, fields{"ReplicationFactor": -2},
		fields{"Configs": configList("no.such", "1")}, fields{"Configs": configList("retention.ms", "soon")},
		fields{"Configs": fields{"Name": "retention.ms"}}, fields{"Topics": []fields{{}, {}}}, fields{"Topics": nil},
		assigned(fields{"Partition": 0, "Replicas": 7}), assigned(fields{"Partition": 0, "Replicas": []int32{1, 1}}),
		assigned(fields{"Partition": 1, "Replicas": 1}), assigned(fields{"Partition": 0, "Replicas": nil}),
		assigned(fields{"Partition": 0, "Replicas": 1}, fields{"Partition": 0, "Replicas": 1}),
		fields{"ReplicaAssignment": fields{"Partition": 0, "Replicas": 1}},
		fields{"ValidateOnly": true}, fields{"Configs": configList("retention.ms", " 86400000")}, fields{}, fields{"ValidateOnly": true},
		fields{"NumPartitions": 0}, fields{"Configs": configList("no.such", "1")}, fields{"Topic": s.name("a_b")},
		fields{"Topic": s.name("assigned")}.with(assigned(fields{"Partition": 1, "Replicas": 1}, fields{"Partition": 0, "Replicas": 1})),
		fields{"Topic": s.name("default"), "NumPartitions": -1})
	if s.version(kmsg.CreateTopics) >= 1 {
		s.allowing("replicas").send(kmsg.CreateTopics, newTopic(s.name("wide"), 1), fields{"ReplicationFactor": 3, "ValidateOnly": true})
	}

	s.each(kmsg.CreatePartitions, fields{"Topic": name, "Count": 3, "TimeoutMillis": 60_000},
		fields{"Count": 2}, fields{"Count": 1}, fields{"Count": -1}, fields{"Topic": s.name("missing")}, fields{"Topic": "no/slash"},
		fields{"Replicas": 7}, fields{"Replicas": []int32{1, 1}}, fields{"Replicas": 1, "Count": 4}, fields{"Assignment": []fields{}},
		fields{"Topics": []fields{{}, {}}}, fields{"ValidateOnly": true}, fields{"Replicas": 1})
	described := s.newest().must(kmsg.Metadata, fields{"Topics": []fields{{"Topic": name}, {"Topic": s.name("assigned")}}})

	named := func(names ...string) fields {
		var list []fields
		for _, name := range names {
			list = append(list, fields{"Topic": name})
		}
		return fields{"TopicNames": names, "Topics": list}
	}
	if id := get[[16]byte](described, "TopicID"); s.version(kmsg.DeleteTopics) >= 6 {
		s.each(kmsg.DeleteTopics, fields{}, fields{"TopicID": s.topicID("missing")}, fields{"Topic": nil}, fields{"Topic": ""},
			fields{"Topic": name, "TopicID": id}, fields{"Topics": []fields{{"TopicID": id}, {"TopicID": id}}}, fields{"TopicID": id})
	}
	s.each(kmsg.DeleteTopics, fields{}, named(), named(s.name("missing")), named("no/slash"), named(name, name),
		named(name, s.name("assigned"), s.name("default")), named(name))
}

func partitionAdmin(s *script) {
	topic, table, missing := s.topic("t", 3), s.topic("u", 1, "cleanup.policy", "compact"), s.name("missing")
	s.fill(topic, 0, 3)
	s.fill(table, 0, 1)

	some := []fields{{"Topic": topic}, {"Topic": missing}, {"Topic": table}, {"Topic": "no/slash"}, {"Topic": topic}}
	for _, limit := range []int{-1, 1, 3, 4, 2000} {
		s.each(kmsg.DescribeTopicPartitions, fields{"Topics": some, "ResponsePartitionLimit": limit},
			fields{}, fields{"Cursor": fields{"Topic": topic, "Partition": 2}}, fields{"Cursor": fields{"Topic": topic, "Partition": 9}},
			fields{"Cursor": fields{"Topic": topic, "Partition": -1}}, fields{"Cursor": fields{"Topic": "other"}})
	}

	partitions := []fields{
		{"Partitions": []int32{0, 1}}, {"Partitions": []int32{2, 9, -1}}, {"Partitions": []int32{0, 0}}, {"Partitions": nil},
		{"Topic": missing, "Partitions": 0}, {"Topics": []fields{}},
	}
	s.each(kmsg.DescribeLogDirs, fields{"Topic": topic}, partitions...)
	s.each(kmsg.ListPartitionReassignments, fields{"Topic": topic}, partitions...)
	s.each(kmsg.ElectLeaders, fields{"Topic": topic}, partitions...)
	s.each(kmsg.ElectLeaders, fields{"Topic": topic, "Partitions": 0}, fields{"ElectionType": 1}, fields{"ElectionType": 9})
	s.each(kmsg.AlterPartitionAssignments, fields{"Topic": topic, "Partition": 0, "Replicas": 1},
		fields{}, fields{"Replicas": nil}, fields{"Replicas": []int32{}}, fields{"Replicas": 7}, fields{"Replicas": -1},
		fields{"Replicas": []int32{1, 1}}, fields{"Partition": 9}, fields{"Topic": missing},
		fields{"AllowReplicationFactorChange": false}, fields{"AllowReplicationFactorChange": false, "Replicas": []int32{1, 7}})

	s.each(kmsg.DeleteRecords, fields{"Topic": topic, "Partition": 0, "Offset": 0},
		fields{}, fields{"Offset": 3}, fields{"Offset": 1}, fields{"Offset": 99}, fields{"Offset": -2}, fields{"Partition": 1, "Offset": -1},
		fields{"Partition": 9}, fields{"Topic": missing}, fields{"Topic": table})
	s.allowing("internal-topics").send(kmsg.DeleteRecords, fields{"Topic": "__consumer_offsets", "Partition": 99})
	for _, offset := range []int{2, 3} {
		s.send(kmsg.Fetch, fetchOf(topic, offset))
	}
	s.each(kmsg.ListOffsets, fields{"ReplicaID": -1, "Topic": topic}, fields{"Timestamp": -2}, fields{"Timestamp": 0}, fields{"Timestamp": -3})
	s.send(kmsg.DeleteRecords, fields{"Topic": topic, "Offset": -1})
	s.each(kmsg.ListOffsets, fields{"ReplicaID": -1, "Topic": topic}, fields{"Timestamp": -2}, fields{"Timestamp": -1}, fields{"Timestamp": 0})
	s.allowing("deleted-greatest").send(kmsg.ListOffsets, fields{"ReplicaID": -1, "Topic": topic, "Timestamp": -3})
}
