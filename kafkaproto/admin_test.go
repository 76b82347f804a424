package kafkaproto

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
)

func editRequest(kind kmsg.ConfigResourceType, name string, edits ...configEdit) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, Configs: edits},
	}}
}

func setting(name, value string) configEdit { return configEdit{Name: name, Value: &value} }

func (c *rawClient) editConfigs(req *kmsg.IncrementalAlterConfigsRequest) int16 {
	c.t.Helper()
	return call[*kmsg.IncrementalAlterConfigsResponse](c, req).Resources[0].ErrorCode
}

func TestAlterConfigsAppliesWholeOrNotAtAll(t *testing.T) {
	b := newTestBroker(t)
	c := b.dial(t, "app")
	topic := c.createTopic("orders", 1, "retention.ms", "5000")
	stored := func() string {
		found, _ := b.Cluster.TopicByID(topic.id)
		return fmt.Sprint(found.Configs)
	}
	listEdit := func(op kmsg.IncrementalAlterConfigOp, name, value string) configEdit {
		return configEdit{Name: name, Op: op, Value: &value}
	}
	for _, step := range []struct {
		edits []configEdit
		want  *kerr.Error
		then  string
	}{
		{[]configEdit{setting("segment.ms", "9"), setting("retention.ms", "soon")}, kerr.InvalidConfig, "map[retention.ms:5000]"},
		{[]configEdit{setting("segment.ms", "9"), setting("segment.ms", "8")}, kerr.InvalidRequest, "map[retention.ms:5000]"},
		{[]configEdit{{Name: "segment.ms"}}, kerr.InvalidRequest, "map[retention.ms:5000]"},
		{[]configEdit{listEdit(kmsg.IncrementalAlterConfigOpAppend, "retention.ms", "1")}, kerr.InvalidConfig, "map[retention.ms:5000]"},
		{[]configEdit{
			listEdit(kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy", "compact,delete"),
			{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete},
		}, nil, "map[cleanup.policy:delete,compact]"},
		{[]configEdit{listEdit(kmsg.IncrementalAlterConfigOpSubtract, "cleanup.policy", "delete")}, nil, "map[cleanup.policy:compact]"},
	} {
		wantCode(t, c.editConfigs(editRequest(kmsg.ConfigResourceTypeTopic, "orders", step.edits...)), step.want)
		equal(t, "configs", stored(), step.then)
	}

	replace := &kmsg.AlterConfigsRequest{Version: 2, ValidateOnly: true, Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "orders",
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "segment.ms", Value: new("9")}},
	}}}
	for _, want := range []string{"map[cleanup.policy:compact]", "map[segment.ms:9]"} {
		wantCode(t, call[*kmsg.AlterConfigsResponse](c, replace).Resources[0].ErrorCode, nil)
		equal(t, "configs", stored(), want)
		replace.ValidateOnly = false
	}
}

func TestBrokerConfigsDoNotChange(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	removal := func(name string) configEdit { return configEdit{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete} }
	wantCode(t, c.editConfigs(editRequest(kmsg.ConfigResourceTypeBroker, "1", removal("leader.replication.throttled.rate"))), nil)
	wantCode(t, c.editConfigs(editRequest(kmsg.ConfigResourceTypeBroker, "1", removal("num.partitions"))), kerr.InvalidRequest)
	wantCode(t, c.editConfigs(editRequest(kmsg.ConfigResourceTypeBroker, "", setting("log.retention.ms", "1"))), kerr.InvalidRequest)
	wantCode(t, c.editConfigs(editRequest(kmsg.ConfigResourceTypeGroupConfig, "g", setting("a", "1"))), kerr.InvalidConfig)
}

func TestLogAppendTimeHoldsOnceItIsSet(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic := c.createTopic("orders", 1)
		old := func() []byte {
			return recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().UnixMilli() - 5000}}, recordbatch.BuildOptions{})
		}
		equal(t, "append time", c.tryProduce(produceRequest(topic, 0, old())).LogAppendTime, -1)
		wantCode(t, c.editConfigs(editRequest(kmsg.ConfigResourceTypeTopic, "orders", setting("message.timestamp.type", "LogAppendTime"))), nil)

		nowMs := time.Now().UnixMilli()
		equal(t, "append time", c.tryProduce(produceRequest(topic, 0, old())).LogAppendTime, nowMs)
		batch := recordbatch.Batch(c.fetchOne(fetchRequest(topic, 1)).RecordBatches)
		equal(t, "the batch's time", fmt.Sprint(batch.IsLogAppendTime(), batch.MaxTimestamp()), fmt.Sprint(true, nowMs))
		equal(t, "offset by time", c.listOffset("orders", 0, nowMs).Offset, 1)
	})
}

func (c *rawClient) deleteRecords(topic string, before int64) kmsg.DeleteRecordsResponseTopicPartition {
	c.t.Helper()
	return call[*kmsg.DeleteRecordsResponse](c, &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: before}}},
	}}).Topics[0].Partitions[0]
}

func TestDeleteRecordsOnlyRaisesTheStart(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	topic := c.createTopic("orders", 1)
	c.produce(topic, 0, "a", "b", "c")
	for _, step := range [][2]int64{{2, 2}, {1, 2}, {toHighWatermark, 3}} {
		equal(t, "low watermark", c.deleteRecords("orders", step[0]).LowWatermark, step[1])
		equal(t, "earliest offset", c.listOffset("orders", 0, timeEarliest).Offset, step[1])
		wantCode(t, c.fetchOne(fetchRequest(topic, 1)).ErrorCode, kerr.OffsetOutOfRange)
	}
	wantCode(t, c.deleteRecords("orders", 4).ErrorCode, kerr.OffsetOutOfRange)
	c.createTopic("table", 1, "cleanup.policy", "compact")
	wantCode(t, c.deleteRecords("table", 0).ErrorCode, kerr.PolicyViolation)
}

func TestGreatestTimeIsOfARecordThatIsLeft(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	topic, baseMs := c.createTopic("orders", 1), time.Now().UnixMilli()-1000
	for _, afterMs := range []int64{9, 3, 7, 7, 5} {
		batch := recordbatch.Build([]recordbatch.Record{{Timestamp: baseMs + afterMs}}, recordbatch.BuildOptions{})
		wantCode(t, c.tryProduce(produceRequest(topic, 0, batch)).ErrorCode, nil)
	}
	for start, want := range []int64{0, 2, 2, 3, 4, -1} {
		wantCode(t, c.deleteRecords("orders", int64(start)).ErrorCode, nil)
		equal(t, "offset of the greatest time", c.listOffset("orders", 0, timeGreatest).Offset, want)
	}
}

func TestAdminAPIsSeeOneNamespace(t *testing.T) {
	b := newTestBroker(t)
	b.namespace(t, "acme/prod", nil)
	ours, theirs := b.dial(t, "acme/prod/app"), b.dial(t, "app")
	ours.produce(ours.createTopic("orders", 2), 1, "mine")
	theirs.produce(theirs.createTopic("secret", 1), 0, "theirs")

	dir := call[*kmsg.DescribeLogDirsResponse](ours, &kmsg.DescribeLogDirsRequest{Version: 5}).Dirs[0]
	equal(t, "topics", len(dir.Topics), 1)
	sizes := dir.Topics[0].Partitions
	equal(t, "sizes", fmt.Sprint(sizes[0].Size, sizes[1].Size, dir.TotalBytes), fmt.Sprint(0, len(batchOf("mine")), -1))
	for _, req := range []kmsg.Request{
		&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 9}, &kmsg.ListConfigResourcesRequest{Version: 1}, &kmsg.ElectLeadersRequest{},
	} {
		if reply := string(call[kmsg.Response](ours, req).AppendTo(nil)); !strings.Contains(reply, "orders") || strings.Contains(reply, "secret") {
			t.Errorf("%T: got %q", req, reply)
		}
	}
	wantCode(t, ours.deleteRecords("secret", 1).ErrorCode, kerr.UnknownTopicOrPartition)
	wantCode(t, ours.editConfigs(editRequest(kmsg.ConfigResourceTypeTopic, "secret", setting("retention.ms", "1"))), kerr.UnknownTopicOrPartition)
	wantCode(t, ours.reassign("secret", 1), kerr.UnknownTopicOrPartition)
}

func TestDescribeTopicPartitionsPagesThroughEverythingOnce(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	c.createTopic("b", 3)
	c.createTopic("a", 2)
	for limit, want := range map[int32]string{0: "a0|a1|b0|b1|b2|", 2: "a0a1|b0b1|b2|", 3: "a0a1b0|b1b2|", 5: "a0a1b0b1b2|"} {
		var got strings.Builder
		for req := (&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}); got.Len() < 100; {
			resp := call[*kmsg.DescribeTopicPartitionsResponse](c, req)
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					fmt.Fprint(&got, *topic.Topic, p.Partition)
				}
			}
			got.WriteString("|")
			if req.Cursor = (*kmsg.DescribeTopicPartitionsRequestCursor)(resp.NextCursor); req.Cursor == nil {
				break
			}
		}
		equal(t, "pages", got.String(), want)
	}
}

func (c *rawClient) reassign(topic string, replicas ...int32) int16 {
	c.t.Helper()
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}},
	}
	return call[*kmsg.AlterPartitionAssignmentsResponse](c, req).Topics[0].Partitions[0].ErrorCode
}

func TestReassignmentMovesThePartitionWithItsRecords(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		first := tc.add(t, 1).dial(t, "app")
		topic := first.createTopic("orders", 1)
		first.produce(topic, 0, "a", "b")
		wantCode(t, first.deleteRecords("orders", 1).ErrorCode, nil)
		second := tc.add(t, 2).dial(t, "app")

		wantCode(t, first.reassign("orders"), kerr.NoReassignmentInProgress)
		wantCode(t, first.reassign("orders", 7), kerr.InvalidReplicaAssignment)
		wantCode(t, second.reassign("orders", 2, 1), nil)
		tc.Sync()
		equal(t, "leader", first.metadata("orders").Topics[0].Partitions[0].Leader, 2)
		wantCode(t, first.listOffset("orders", 0, timeLatest).ErrorCode, kerr.NotLeaderForPartition)
		equal(t, "next offset", second.produce(topic, 0, "c"), 2)
		equal(t, "earliest offset", second.listOffset("orders", 0, timeEarliest).Offset, 1)

		wantCode(t, first.reassign("orders", 1), kerr.PolicyViolation)
		time.Sleep(cluster.ReassignInterval)
		wantCode(t, first.reassign("orders", 1), nil)
	})
}
