package kafkaproto

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

// A txnClient is a transactional producer that speaks exactly one of the two protocols.
type txnClient struct {
	*rawClient
	name      string
	id        int64
	epoch     int16
	bumping   bool // KIP-890.
	sequences map[int32]int32
}

// inBothProtocols runs a test against a lone broker that has a topic of two partitions.
func inBothProtocols(t *testing.T, test func(*testing.T, *testBroker, *txnClient, testTopic)) {
	for name, bumping := range map[string]bool{"older": false, "KIP-890": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, tc *testCluster) {
				b := tc.add(t, 1)
				c := b.dial(t, "app")
				test(t, b, c.transactional("payments", bumping), c.createTopic("orders", 2))
			})
		})
	}
}

func (c *rawClient) transactional(name string, bumping bool) *txnClient {
	c.t.Helper()
	find := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: name, CoordinatorType: transactionCoordinator}
	wantCode(c.t, call[*kmsg.FindCoordinatorResponse](c, find).ErrorCode, nil)
	time.Sleep(time.Millisecond) // The broker learns that it owns the new topic.
	p := &txnClient{rawClient: c, name: name, id: -1, epoch: -1, bumping: bumping}
	wantCode(c.t, p.init(5), nil)
	return p
}

func (p *txnClient) version(older, newer int16) int16 {
	if p.bumping {
		return newer
	}
	return older
}

func (p *txnClient) become(id int64, epoch int16) {
	p.id, p.epoch, p.sequences = id, epoch, map[int32]int32{}
}

func (p *txnClient) init(version int16) int16 {
	p.t.Helper()
	resp := call[*kmsg.InitProducerIDResponse](p.rawClient, &kmsg.InitProducerIDRequest{
		Version: version, TransactionalID: &p.name, TransactionTimeoutMillis: 10_000, ProducerID: p.id, ProducerEpoch: p.epoch,
	})
	if resp.ErrorCode == 0 {
		p.become(resp.ProducerID, resp.ProducerEpoch)
	}
	return resp.ErrorCode
}

// add returns the code of each partition.
func (p *txnClient) add(version int16, verifyOnly bool, topic testTopic, indexes ...int32) string {
	p.t.Helper()
	resp := call[*kmsg.AddPartitionsToTxnResponse](p.rawClient, &kmsg.AddPartitionsToTxnRequest{
		Version: version, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic.name, Partitions: indexes}},
		Transactions: []partitionsToAdd{{
			TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, VerifyOnly: verifyOnly,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: topic.name, Partitions: indexes}},
		}},
	})
	var codes []int16
	for i := range indexes {
		if version < 4 {
			codes = append(codes, resp.Topics[0].Partitions[i].ErrorCode)
		} else {
			codes = append(codes, resp.Transactions[0].Topics[0].Partitions[i].ErrorCode)
		}
	}
	return fmt.Sprint(codes)
}

func (p *txnClient) tryWrite(version int16, topic testTopic, index int32, value string) int16 {
	p.t.Helper()
	req := produceRequest(topic, index, batchWith(recordbatch.BuildOptions{
		Producer: &recordbatch.Producer{ID: p.id, Epoch: p.epoch, Sequence: p.sequences[index]}, Transactional: true,
	}, value))
	req.Version, req.TransactionID = version, &p.name
	code := p.tryProduce(req).ErrorCode
	if code == 0 {
		p.sequences[index]++
	}
	return code
}

func (p *txnClient) write(topic testTopic, index int32, value string) {
	p.t.Helper()
	if !p.bumping {
		equal(p.t, "adding a partition", p.add(3, false, topic, index), "[0]")
	}
	wantCode(p.t, p.tryWrite(p.version(11, 13), topic, index, value), nil)
}

func (p *txnClient) addOffsets(version int16, group string) int16 {
	p.t.Helper()
	return call[*kmsg.AddOffsetsToTxnResponse](p.rawClient, &kmsg.AddOffsetsToTxnRequest{
		Version: version, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group,
	}).ErrorCode
}

func (p *txnClient) offsetRequest(version int16, group string, topic testTopic, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		Version: version, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: topic.name, TopicID: topic.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}},
		}},
	}
}

func (p *txnClient) tryOffset(req *kmsg.TxnOffsetCommitRequest) int16 {
	p.t.Helper()
	return call[*kmsg.TxnOffsetCommitResponse](p.rawClient, req).Topics[0].Partitions[0].ErrorCode
}

// sendOffset commits an offset of partition 0.
func (p *txnClient) sendOffset(group string, topic testTopic, offset int64) {
	p.t.Helper()
	if !p.bumping {
		wantCode(p.t, p.addOffsets(4, group), nil)
	}
	p.findCoordinator(6, group)
	wantCode(p.t, p.tryOffset(p.offsetRequest(p.version(4, 6), group, topic, offset)), nil)
}

func (p *txnClient) tryEnd(version int16, commit bool) int16 {
	p.t.Helper()
	resp := call[*kmsg.EndTxnResponse](p.rawClient, &kmsg.EndTxnRequest{
		Version: version, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit,
	})
	if resp.ErrorCode == 0 && version >= firstBumpingEndTxn {
		p.become(resp.ProducerID, resp.ProducerEpoch)
	}
	return resp.ErrorCode
}

func (p *txnClient) end(commit bool) {
	p.t.Helper()
	wantCode(p.t, p.tryEnd(p.version(4, 5), commit), nil)
}

func (p *txnClient) describe() describedTransaction {
	p.t.Helper()
	req := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name}}
	return call[*kmsg.DescribeTransactionsResponse](p.rawClient, req).TransactionStates[0]
}

// stableOffset returns the offset of partition 0, or the error's name, once markers have had time to land.
func (c *rawClient) stableOffset(group string, topic testTopic, requireStable bool) string {
	c.t.Helper()
	time.Sleep(time.Millisecond)
	p := call[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{
		Version: 7, Group: group, RequireStable: requireStable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic.name, Partitions: []int32{0}}},
	}).Topics[0].Partitions[0]
	if p.ErrorCode != 0 {
		return kerr.TypedErrorForCode(p.ErrorCode).Message
	}
	return fmt.Sprint(p.Offset)
}

// readCommitted returns what such a consumer sees of a partition, once markers have had time to land.
func (c *rawClient) readCommitted(topic testTopic, index int32) string {
	c.t.Helper()
	time.Sleep(time.Millisecond)
	req := fetchRequest(topic, 0)
	req.IsolationLevel, req.MaxWaitMillis, req.Topics[0].Partitions[0].Partition = 1, 0, index
	reply := c.fetchOne(req)
	wantCode(c.t, reply.ErrorCode, nil)
	var values []string
	aborted := reply.AbortedTransactions
	for data := reply.RecordBatches; len(data) > 0; {
		batch, rest, err := recordbatch.Parse(data)
		check(c.t, err)
		data = rest
		covering := slices.IndexFunc(aborted, func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return a.ProducerID == batch.ProducerID() && a.FirstOffset <= batch.BaseOffset()
		})
		switch _, err := partition.ParseMarker(batch); {
		case err == nil && covering >= 0:
			aborted = slices.Delete(aborted, covering, covering+1)
		case err != nil && covering < 0:
			values = append(values, valuesIn(c.t, batch)...)
		}
	}
	return strings.Join(values, " ")
}
