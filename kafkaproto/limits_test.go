package kafkaproto

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
)

func TestTopicLimitsHoldAtTheirEdges(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	const configBytes = 4096
	padded := func(size int) string { return "1" + strings.Repeat(" ", size-1) }
	var fourFull []string
	for _, name := range []string{"flush.ms", "flush.messages", "segment.ms", "retention.ms"} {
		fourFull = append(fourFull, name, padded(configBytes))
	}
	for _, edge := range []struct {
		within, past *kmsg.CreateTopicsRequest
		want         *kerr.Error
	}{
		{
			createRequest(strings.Repeat("x", cluster.MaxTopicNameLength), 1),
			createRequest(strings.Repeat("x", cluster.MaxTopicNameLength+1), 1), kerr.InvalidTopicException,
		},
		{createRequest("t", cluster.MaxTopicPartitions), createRequest("t", cluster.MaxTopicPartitions+1), kerr.InvalidPartitions},
		{createRequest("t", 1, "flush.ms", padded(configBytes)), createRequest("t", 1, "flush.ms", padded(configBytes+1)), kerr.InvalidConfig},
		{createRequest("t", 1, fourFull[2:]...), createRequest("t", 1, fourFull...), kerr.PolicyViolation},
	} {
		edge.within.ValidateOnly = true
		wantCode(t, call[*kmsg.CreateTopicsResponse](c, edge.within).Topics[0].ErrorCode, nil)
		wantCode(t, call[*kmsg.CreateTopicsResponse](c, edge.past).Topics[0].ErrorCode, edge.want)
	}
}

func TestAdminRequestsAreBoundedInElements(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	req := &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t", Partitions: make([]int32, maxAdminElements-1)}}}
	equal(t, "answers", len(call[*kmsg.ElectLeadersResponse](c, req).Topics[0].Partitions), maxAdminElements-1)
	req.Topics[0].Partitions = append(req.Topics[0].Partitions, 0)
	c.send(req)
	c.wantClosed()
}

// FuzzRequestsAreAnswered takes whatever decodes through to its handler. A panic there closes the connection.
func FuzzRequestsAreAnswered(f *testing.F) {
	table := apiTable()
	for i, a := range table {
		f.Add(uint8(i), uint8(0), filledRequest(a.key, a.maxVersion).AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, row, age uint8, body []byte) {
		a := table[int(row)%len(table)]
		req := a.key.Request()
		req.SetVersion(a.maxVersion - int16(age)%(a.maxVersion-a.minVersion+1))
		if w := walkBody(a, req, body); w.err != nil || w.elements > freeProduceElements || req.ReadFrom(body) != nil {
			return
		}
		if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
			return // It has no reply.
		}
		inBubble(t, func(t *testing.T, tc *testCluster) {
			b := tc.add(t, 1)
			b.namespace(t, "acme/prod", map[string]string{"quota.partitions": "100"})
			c := b.dial(t, "acme/prod/app")
			c.createTopic("text", 8) // The name and a partition of the filled requests.
			call[kmsg.Response](c, req)
		})
	})
}
