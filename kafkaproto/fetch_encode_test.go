package kafkaproto

import (
	"bytes"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

func sampleResults() []*fetchResult {
	first, second := topicRef{name: "first", id: [16]byte{1}}, topicRef{name: "second", id: [16]byte{2}}
	offsets := partition.Offsets{Start: 3, LastStable: 40, End: 50}
	with := func(r *fetchResult, sizes ...int) *fetchResult {
		for i, size := range sizes {
			r.batches = append(r.batches, bytes.Repeat([]byte{byte(i + 1)}, size))
			r.bytes += size
		}
		return r
	}
	return []*fetchResult{
		with(&fetchResult{fetchKey: fetchKey{first, 0}, offsets: offsets, aborted: []partition.AbortedTxn{{ProducerID: 7, FirstOffset: 8}, {}}}, 70, 20_000, 30_000, 90),
		{fetchKey: fetchKey{first, 1}, offsets: offsets},
		{fetchKey: fetchKey{second, 4}, code: 6, offsets: unknownOffsets, leader: &leaderHint{endpoint{id: 2}, 9}},
		{fetchKey: fetchKey{second, 5}, offsets: offsets, diverging: &epochEnd{4, 44}, leader: &leaderHint{endpoint{id: 3}, 1}},
		with(&fetchResult{fetchKey: fetchKey{first, 2}, offsets: offsets}, slices.Repeat([]int{100}, 300)...),
	}
}

func asKmsg(reply *fetchReply) *kmsg.FetchResponse {
	resp := &kmsg.FetchResponse{SessionID: reply.sessionID}
	for i, r := range reply.results {
		if i == 0 || r.topic != reply.results[i-1].topic {
			resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: r.topic.name, TopicID: r.topic.id})
		}
		p := kmsg.NewFetchResponseTopicPartition()
		p.Partition, p.ErrorCode, p.RecordBatches = r.index, r.code, append([]byte{}, slices.Concat(r.batches...)...)
		p.HighWatermark, p.LastStableOffset, p.LogStartOffset = r.offsets.End, r.offsets.LastStable, r.offsets.Start
		if reply.committed && r.code == 0 {
			p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
			for _, txn := range r.aborted {
				p.AbortedTransactions = append(p.AbortedTransactions,
					kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset})
			}
		}
		if r.leader != nil {
			p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = r.leader.id, r.leader.epoch
		}
		if r.diverging != nil {
			p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = r.diverging.epoch, r.diverging.offset
		}
		topic := &resp.Topics[len(resp.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	for _, b := range reply.brokers {
		resp.Brokers = append(resp.Brokers, kmsg.FetchResponseBroker{NodeID: b.id, Host: b.host, Port: b.port, Rack: b.rack})
	}
	return resp
}

func TestFetchEncoderAgreesWithKmsg(t *testing.T) {
	var encoder fetchEncoder
	var scratch []byte
	brokers := []endpoint{{id: 2, host: "two", port: 9092}, {id: 3, host: "three", port: 1, rack: new("east")}}
	for _, version := range servedVersions(kmsg.Fetch) {
		for i, reply := range []*fetchReply{
			{},
			{sessionID: 77, results: sampleResults(), brokers: brokers},
			{committed: true, results: sampleResults()[:3]},
		} {
			reply.version = version
			got := slices.Concat(encoder.encode(scratch[:0], 5, reply)...)
			scratch = encoder.reset()
			want := appendReply(nil, &request{api: &api{key: kmsg.Fetch}, version: version, correlationID: 5}, asKmsg(reply))
			if !bytes.Equal(got, want) {
				t.Errorf("v%d, reply %d: %d bytes differ from kmsg's %d", version, i, len(got), len(want))
			}
		}
	}
}

func TestFetchEncoderDoesNotCopyLargeBatches(t *testing.T) {
	batch := make(recordbatch.Batch, copiedBatchBytes)
	reply := &fetchReply{version: 18, results: []*fetchResult{{batches: []recordbatch.Batch{batch}, bytes: len(batch)}}}
	var encoder fetchEncoder
	if !slices.ContainsFunc(encoder.encode(nil, 1, reply), func(b []byte) bool { return &b[0] == &batch[0] }) {
		t.Fatal("the batch's own bytes are not among the buffers")
	}
}
