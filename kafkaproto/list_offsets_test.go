package kafkaproto

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/recordbatch"
)

func (c *rawClient) produceAt(topic testTopic, timesMs ...int64) {
	c.t.Helper()
	var records []recordbatch.Record
	for _, timeMs := range timesMs {
		records = append(records, recordbatch.Record{Timestamp: timeMs, Value: []byte("x")})
	}
	wantCode(c.t, c.tryProduce(produceRequest(topic, 0, recordbatch.Build(records, recordbatch.BuildOptions{}))).ErrorCode, nil)
}

// wantOffsets takes, for each time asked, the offset and the time to be found.
func (c *rawClient) wantOffsets(topic testTopic, want map[int64][2]int64) {
	c.t.Helper()
	for timeMs, found := range want {
		reply := c.listOffset(topic.name, 0, timeMs)
		wantCode(c.t, reply.ErrorCode, nil)
		equal(c.t, fmt.Sprint("offset and time for ", timeMs), [2]int64{reply.Offset, reply.Timestamp}, found)
	}
}

func TestListOffsetsInEveryTier(t *testing.T) {
	b := newTestBroker(t)
	b.namespace(t, "acme/prod", map[string]string{"offload.store": "local", "retention.time": "unlimited"})
	c := b.dial(t, "acme/prod/app")
	topic, none := c.createTopic("orders", 1), [2]int64{-1, -1}
	c.wantOffsets(topic, map[int64][2]int64{timeLatest: {0, -1}, timeEarliest: {0, -1}, timeGreatest: none, 0: none})

	c.produceAt(topic, 100, 300, 200)
	c.produceAt(topic, 900, 400)
	want := map[int64][2]int64{
		timeLatest: {5, -1}, timeEarliest: {0, -1}, timeGreatest: {3, 900},
		timeEarliestHot: {0, -1}, timeLatestArchived: none, timeFirstToArchive: {0, -1},
		0: {0, 100}, 200: {1, 300}, 301: {3, 900}, 900: {3, 900}, 901: none,
	}
	c.wantOffsets(topic, want)

	stored, _ := b.Cluster.TopicByID(topic.id)
	_, err := b.Partitions.Remote().Offload(t.Context(), stored, true)
	check(t, err)
	c.produceAt(topic, 500)
	want[timeLatest], want[timeEarliestHot] = [2]int64{6, -1}, [2]int64{5, -1}
	want[timeLatestArchived], want[timeFirstToArchive] = [2]int64{4, -1}, [2]int64{5, -1}
	c.wantOffsets(topic, want)
}

func TestListOffsetsErrors(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	c.produceAt(c.createTopic("orders", 1), time.Now().UnixMilli())
	ask := func(req *kmsg.ListOffsetsRequest, want *kerr.Error) {
		t.Helper()
		for _, reply := range call[*kmsg.ListOffsetsResponse](c, req).Topics[0].Partitions {
			wantCode(t, reply.ErrorCode, want)
			if want != nil {
				equal(t, "offset beside an error", reply.Offset, -1)
			}
		}
	}
	for _, version := range servedVersions(kmsg.ListOffsets) {
		for code, since := range map[int64]int16{-1: 1, -2: 1, -3: 7, -4: 8, -5: 9, -6: 11, -7: 99} {
			req := listOffsetsRequest("orders", 0, code)
			if req.Version = version; version < since {
				ask(req, kerr.UnsupportedVersion)
			} else {
				ask(req, nil)
			}
		}
	}
	ask(listOffsetsRequest("orders", 1, timeLatest), kerr.UnknownTopicOrPartition)
	req := listOffsetsRequest("orders", 0, timeLatest)
	req.Topics[0].Partitions[0].CurrentLeaderEpoch = 50
	ask(req, kerr.UnknownLeaderEpoch)
	req.Topics = append(req.Topics, req.Topics...)
	ask(req, kerr.InvalidRequest)
}
