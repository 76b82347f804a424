package kafkaproto

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDescribeClusterShowsNoOtherPool(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		shared := tc.add(t, 1)
		tc.pool = "gold"
		gold := tc.add(t, 2)
		tc.add(t, 3)
		shared.namespace(t, "bank/prod", map[string]string{"placement.brokers": "gold"})
		tc.Sync()
		listed := func(clientID string) (brokers string) {
			req := &kmsg.DescribeClusterRequest{Version: 2, EndpointType: endpointBrokers, IncludeFencedBrokers: true}
			for _, b := range call[*kmsg.DescribeClusterResponse](shared.dial(t, clientID), req).Brokers {
				brokers += fmt.Sprint(b.NodeID, ":", b.IsFenced, " ")
			}
			return brokers
		}
		equal(t, "the shared pool", listed("app"), "1:false ")
		equal(t, "the gold pool", listed("bank/prod/app"), "2:false 3:false ")

		gold.Kill()
		time.Sleep(time.Minute) // Its lease ends.
		equal(t, "the shared pool, later", listed("app"), "1:false ")
		equal(t, "the gold pool, later", listed("bank/prod/app"), "2:true 3:false ")
	})
}

func TestAMarkerAtTheWrongBrokerSendsTheClientToLookAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		owner := tc.add(t, 1).dial(t, "app")
		owner.createTopic("orders", 1)
		tc.pool = "idle"
		req := &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []askedMarker{{
			ProducerID: 7, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "orders", Partitions: []int32{0}}},
		}}}
		tc.add(t, 2).dial(t, "app").mustFail(req, kerr.UnknownTopicOrPartition)
		owner.mustSucceed(req)
	})
}
