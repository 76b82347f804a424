package kafkaproto

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/tenancy"
)

// Values of schema 1, which is a string, and of an ID that nobody has.
const goodValue, badValue, unknownValue = "\x00\x00\x00\x00\x01\x02x", "\x00\x00\x00\x00\x01\x08x", "\x00\x00\x00\x00\x63\x02x"

func withSchemas(t *testing.T, c *testCluster) (*testBroker, *tenancy.Namespace) {
	c.configure = func(b *testBroker, opts *Options) {
		opts.Schemas = schemas.New(schemas.Options{
			Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions, Peers: b.Node.Server, Caller: b.Node.Caller,
		})
		t.Cleanup(opts.Schemas.Close)
	}
	b := c.add(t, 1)
	n := b.namespace(t, "acme/prod", map[string]string{tenancy.KeyValidate: "payload"})
	_, _, err := b.server.opts.Schemas.Register(t.Context(), n, "orders-value", schemas.Proposal{Text: `"string"`})
	check(t, err)
	return b, n
}

func TestSchemasValidateNamesTheRecordAndKeepsOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, cluster *testCluster) {
		b, _ := withSchemas(t, cluster)
		c := b.dial(t, "acme/prod/app")
		orders, byID := c.createTopic("orders", 1), c.createTopic("ids", 1, tenancy.KeyValidate, "id")
		tombstone := recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().UnixMilli(), Key: []byte("k")}}, recordbatch.BuildOptions{})
		for _, codec := range []recordbatch.Codec{recordbatch.None, recordbatch.Snappy} {
			send := func(topic testTopic, values ...string) kmsg.Request {
				return produceRequest(topic, 0, batchWith(recordbatch.BuildOptions{Codec: codec}, values...))
			}
			first := c.produce(orders, 0, goodValue)
			c.send(send(orders, goodValue, unknownValue), send(orders, goodValue), send(orders, goodValue, goodValue, badValue),
				send(orders, "plain"), produceRequest(orders, 0, tombstone), send(byID, badValue), send(byID, unknownValue))
			for _, want := range []struct {
				index  int32
				reason string
				offset int64
			}{
				{1, "unknown schema ID 99", -1}, {0, "", first + 1}, {2, "does not match schema 1", -1},
				{0, "names no schema", -1}, {0, "", first + 2}, {0, "", first / 3}, {0, "unknown schema ID 99", -1},
			} {
				reply := receive[*kmsg.ProduceResponse](c).Topics[0].Partitions[0]
				if equal(t, "offset", reply.BaseOffset, want.offset); want.reason == "" {
					continue
				}
				wantCode(t, reply.ErrorCode, kerr.InvalidRecord)
				named := reply.ErrorRecords[0]
				if message := *reply.ErrorMessage; named.RelativeOffset != want.index || *named.ErrorMessage != message ||
					!strings.HasPrefix(message, fmt.Sprint("record ", want.index)) || !strings.Contains(message, want.reason) {
					t.Errorf("record %d is refused with %q, want %+v", named.RelativeOffset, message, want)
				}
			}
		}

		b.namespace(t, "globex/prod", map[string]string{tenancy.KeyValidate: "id"})
		other := b.dial(t, "globex/prod/app")
		wantCode(t, other.tryProduce(produceRequest(other.createTopic("orders", 1), 0, batchOf(goodValue))).ErrorCode, kerr.InvalidRecord)
	})
}

type unreachableRegistry struct{}

func (unreachableRegistry) Call(context.Context, string, string, any, any) error {
	return errors.New("cut off")
}

func TestARetryOutlivesItsSchemaAndAnAbsentRegistryIsRetriable(t *testing.T) {
	inBubble(t, func(t *testing.T, cluster *testCluster) {
		b, n := withSchemas(t, cluster)
		c := b.dial(t, "acme/prod/app")
		orders, id := c.createTopic("orders", 1), c.producerID()
		wantCode(t, c.tryProduce(sequenced(orders, id, 0, 0, goodValue)).ErrorCode, nil)
		for _, permanent := range []bool{false, true} {
			_, err := b.server.opts.Schemas.DeleteSubject(t.Context(), n, "orders-value", permanent)
			check(t, err)
		}
		time.Sleep(6 * time.Second)
		wantCode(t, c.tryProduce(sequenced(orders, id, 0, 1, goodValue)).ErrorCode, kerr.InvalidRecord)
		equal(t, "the retry's offset", c.tryProduce(sequenced(orders, id, 0, 0, goodValue)).BaseOffset, 0)

		synctest.Wait()
		b.server.opts.Schemas = schemas.New(schemas.Options{Tenancy: b.Tenancy, Cluster: b.Cluster, Caller: unreachableRegistry{}})
		defer b.server.opts.Schemas.Close()
		reply := c.tryProduce(produceRequest(orders, 0, batchOf(goodValue)))
		if wantCode(t, reply.ErrorCode, kerr.NotEnoughReplicas); !strings.Contains(*reply.ErrorMessage, "schema registry is not available") {
			t.Error(*reply.ErrorMessage)
		}
	})
}

func TestSchemasValidateAllocatesNothingForEachBatch(t *testing.T) {
	b, n := withSchemas(t, newTestCluster(t))
	c := b.dial(t, "acme/prod/app")
	s := &scope{server: b.server, namespace: n}
	for level, wantChecker := range map[string]bool{"off": false, "id": true, "payload": true} {
		c.produce(c.createTopic(level, 1, tenancy.KeyValidate, level), 0, goodValue)
		call := &produceCall{
			pipeline: &pipeline{conn: &conn{server: b.server}}, deadline: time.Now().Add(time.Hour),
			request: request{scope: s, received: time.Now()},
		}
		a, batch := &produceAppend{call: call, reply: &kmsg.ProduceResponseTopicPartition{}}, batchOf(goodValue, goodValue, goodValue)
		var failures error
		allocations := testing.AllocsPerRun(200, func() {
			failures = errors.Join(failures, a.admit(context.Background(), topicRef{name: level}, nil, batch, nil), a.err)
		})
		if allocations != 0 || failures != nil || a.target == nil || (call.checker != nil) != wantChecker {
			t.Errorf("%s: %v allocations for a batch, with the checker %v: %v", level, allocations, call.checker, failures)
		}
	}
}
