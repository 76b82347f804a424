package kafkaproto

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func helloRequest(version int16) *kmsg.ApiVersionsRequest {
	return &kmsg.ApiVersionsRequest{Version: version, ClientSoftwareName: "test", ClientSoftwareVersion: "1.0", NodeID: -1}
}

func (b *testBroker) wantHangups(t *testing.T, reason hangup, want int) {
	t.Helper()
	equal(t, "connections closed as "+string(reason), int(testutil.ToFloat64(b.server.metrics.closed.WithLabelValues(string(reason)))), want)
}

func TestApiVersionsAdvertisesTheTable(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	for _, version := range servedVersions(kmsg.ApiVersions) {
		resp := call[*kmsg.ApiVersionsResponse](c, helloRequest(version))
		wantCode(t, resp.ErrorCode, nil)
		equal(t, "APIs", len(resp.ApiKeys), len(apiTable()))
		// librdkafka switches features on by these exact versions.
		for _, old := range []struct {
			key     kmsg.Key
			version int16
		}{{kmsg.Produce, 0}, {kmsg.Fetch, 4}, {kmsg.Fetch, 10}, {kmsg.ListOffsets, 1}, {kmsg.InitProducerID, 0}} {
			if !slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
				return k.ApiKey == old.key.Int16() && k.MinVersion <= old.version && old.version <= k.MaxVersion
			}) {
				t.Errorf("%s v%d is not advertised", old.key.Name(), old.version)
			}
		}
	}
	for _, a := range apiTable() {
		equal(t, "newest version of "+a.key.Name(), a.maxVersion, a.key.Request().MaxVersion())
	}
}

func TestTooNewApiVersionsIsAnsweredInVersionZero(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	c.send(helloRequest(99))
	c.awaited[0].response.SetVersion(0)
	resp := receive[*kmsg.ApiVersionsResponse](c)
	wantCode(t, resp.ErrorCode, kerr.UnsupportedVersion)
	equal(t, "ranges", fmt.Sprint(len(resp.ApiKeys), resp.ApiKeys[0].ApiKey, resp.ApiKeys[0].MinVersion, resp.ApiKeys[0].MaxVersion), "1 18 0 5")
	c.wantAlive()
}

func TestApiVersionsChecksTheNamespacesClusterID(t *testing.T) {
	b := newTestBroker(t)
	prod, other := b.namespace(t, "acme/prod", nil), b.namespace(t, "acme/dev", nil)
	for _, test := range []struct {
		clientID  string
		clusterID *string
		node      int32
		want      *kerr.Error
	}{
		{"acme/prod/app", &prod.ClusterID, 1, nil},
		{"acme/prod/app", &other.ClusterID, 1, kerr.RebootstrapRequired},
		{"acme/prod/app", &prod.ClusterID, 2, kerr.RebootstrapRequired},
		{"acme/prod/app", nil, 1, kerr.InvalidRequest},
		{"acme/unknown/app", &prod.ClusterID, 1, nil},
	} {
		req := helloRequest(5)
		req.ClusterID, req.NodeID = test.clusterID, test.node
		wantCode(t, call[*kmsg.ApiVersionsResponse](b.dial(t, test.clientID), req).ErrorCode, test.want)
	}
	req := helloRequest(3)
	req.ClientSoftwareName = "not a name"
	wantCode(t, call[*kmsg.ApiVersionsResponse](b.dial(t, "app"), req).ErrorCode, kerr.InvalidRequest)
}

func TestBadFrameClosesOnlyItsConnection(t *testing.T) {
	b := newTestBroker(t)
	bystander := b.dial(t, "app")
	topic := bystander.createTopic("orders", 1)

	frame := func(req kmsg.Request) []byte { return (&rawClient{clientID: "app"}).frame(req) }
	sized := func(frame []byte, size int) []byte {
		binary.BigEndian.PutUint32(frame, uint32(size))
		return frame
	}
	cutShort := frame(metadataRequest("orders"))
	oldProduce := produceRequest(topic, 0, batchOf("x"))
	oldProduce.Version = 2
	frames := map[string][]byte{
		"HTTP":            []byte("GET / HTTP/1.1\r\n\r\n"),
		"TLS":             {0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc, 3, 3},
		"empty":           {0, 0, 0, 0},
		"negative size":   {0xff, 0xff, 0xff, 0xff},
		"huge Produce":    sized(frame(produceRequest(topic, 0, nil)), maxProduceFrameBytes+1),
		"huge Metadata":   sized(frame(metadataRequest()), maxOtherFrameBytes+1),
		"unknown API":     frame(kmsg.NewPtrVoteRequest()),
		"old version":     frame(oldProduce),
		"new version":     frame(&kmsg.MetadataRequest{Version: 99}),
		"cut short":       sized(cutShort[:len(cutShort)-6], len(cutShort)-6-sizeBytes),
		"long client ID":  (&rawClient{clientID: strings.Repeat("x", maxClientIDBytes+1)}).frame(metadataRequest()),
		"lying client ID": {0, 0, 0, 10, 0, 3, 0, 0, 0, 0, 0, 1, 0, 50},
		"many topics":     frame(&kmsg.DeleteTopicsRequest{Version: 4, TopicNames: make([]string, maxAdminElements+1)}),
		"dense Produce":   frame(&kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: make([]kmsg.ProduceRequestTopic, 3000)}),
	}
	for name, frame := range frames {
		t.Run(name, func(t *testing.T) {
			c := b.dial(t, "app")
			c.write(frame)
			c.wantClosed()
		})
	}
	b.wantHangups(t, errBadRequest, len(frames))
	equal(t, "the bystander's offset", bystander.produce(topic, 0, "x"), 0)
}

func TestRequestsBeforeABadFrameAreAnswered(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	topic := c.createTopic("orders", 1)
	c.write(append(c.frame(produceRequest(topic, 0, batchOf("x"))), 0, 0, 0, 0))
	wantCode(t, receive[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].ErrorCode, nil)
	c.wantClosed()
}

func TestPanicClosesOnlyItsConnection(t *testing.T) {
	b := newTestBroker(t)
	b.server.mu.Lock() // Connections start after this, and so see the change.
	b.server.apis[kmsg.DescribeCluster].serve = func(*conn, *request) error { panic("a bug") }
	b.server.mu.Unlock()

	bystander, victim := b.dial(t, "app"), b.dial(t, "app")
	victim.send(kmsg.NewPtrDescribeClusterRequest())
	victim.wantClosed()
	b.wantHangups(t, errPanic, 1)
	bystander.wantAlive()
}

func TestIdleConnectionIsClosed(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		idle, busy := b.dial(t, "app"), b.dial(t, "app")
		start := time.Now()
		time.Sleep(idleTimeout / 2)
		busy.wantAlive()
		idle.wantClosed()
		equal(t, "idle time", time.Since(start), idleTimeout)
		busy.wantAlive()
	})
}

func TestStalledFramesDoNotStarveOthers(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		tc.memoryBytes = 4 << 20
		b := tc.add(t, 1)
		b.namespace(t, "acme/prod", nil)
		neighbour, stranger := b.dial(t, "app"), b.dial(t, "acme/prod/app")
		ours, theirs := neighbour.createTopic("orders", 1), stranger.createTopic("orders", 1)
		value := strings.Repeat("x", 100<<10)
		stall := func(sentBytes int) *rawClient {
			c := b.dial(t, "app")
			c.write(c.frame(produceRequest(ours, 0, make([]byte, 1<<20)))[:sentBytes])
			synctest.Wait()
			return c
		}

		for range 20 {
			stall(100)
		}
		equal(t, "memory held for frames that were only announced", b.server.memory.produce.usedBytes(), 0)

		patient := stall(2 * readBufferBytes)
		time.Sleep(10 * paceInterval)
		b.wantHangups(t, errStalled, 0) // Nobody needs its memory yet.

		start := time.Now()
		stranger.produce(theirs, 0, value)
		neighbour.produce(ours, 0, "small")
		equal(t, "wait of another namespace, and of small requests", time.Since(start), 0)
		neighbour.produce(ours, 0, value)
		if waited := time.Since(start); waited > paceInterval {
			t.Errorf("the staller's own namespace waited %v", waited)
		}
		patient.wantClosed()
		b.wantHangups(t, errStalled, 1)
	})
}

func TestFrameLargerThanAllMemoryIsServed(t *testing.T) {
	tc := newTestCluster(t)
	tc.memoryBytes = 1 << 20
	c := tc.add(t, 1).dial(t, "app")
	topic := c.createTopic("big", 1, "max.message.bytes", "4000000")
	value := strings.Repeat("x", largeFrameBytes+1)
	c.produce(topic, 0, value)
	if values := valuesIn(t, c.fetchOne(fetchRequest(topic, 0)).RecordBatches); !slices.Equal(values, []string{value}) {
		t.Fatalf("got %d values, or a different one", len(values))
	}
}

func TestCloseFinishesProducesAndWakesPolls(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		producer, consumer, idle := b.dial(t, "app"), b.dial(t, "app"), b.dial(t, "app")
		topic := producer.createTopic("orders", 1)
		producer.produce(topic, 0, "first")
		tc.disk.holdAdds()
		producer.send(produceRequest(topic, 0, batchOf("second")))
		consumer.send(fetchRequest(topic, 1))
		synctest.Wait()

		start, closed := time.Now(), make(chan struct{})
		go func() { b.server.Close(); close(closed) }()
		wantCode(t, receive[*kmsg.FetchResponse](consumer).Topics[0].Partitions[0].ErrorCode, nil)
		idle.wantClosed()
		tc.disk.releaseAdds()
		equal(t, "offset", receive[*kmsg.ProduceResponse](producer).Topics[0].Partitions[0].BaseOffset, 1)
		<-closed
		equal(t, "time to close", time.Since(start), 0)
	})
}

func TestCloseDoesNotWaitLongForADeadDisk(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		c := b.dial(t, "app")
		topic := c.createTopic("orders", 1)
		tc.disk.holdAdds()
		c.send(produceRequest(topic, 0, batchOf(strings.Repeat("x", 2*allowanceBytes))))
		synctest.Wait()
		start := time.Now()
		b.server.Close()
		equal(t, "time to close", time.Since(start), closeGrace)
		c.wantClosed()
	})
}

func TestBrokerThatIsCutOffSendsClientsElsewhere(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		first, second := tc.add(t, 1), tc.add(t, 2)
		c := second.dial(t, "app")
		c.metadata()
		second.Store.SetAvailable(false)
		tc.Cut(first.Node, second.Node, true)
		tc.Cut(second.Node, first.Node, true)
		time.Sleep(30 * time.Second)
		c.send(metadataRequest())
		c.wantClosed()
		second.wantHangups(t, errOutOfTouch, 1)
	})
}
