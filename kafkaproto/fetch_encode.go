package kafkaproto

import (
	"encoding/binary"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

const (
	// A batch under copiedBatchBytes costs less to copy than to give to the kernel by itself.
	copiedBatchBytes = 512
	keptBuffers      = 256

	firstFlexibleFetch = 12
	tagDivergingEpoch  = 0
	tagCurrentLeader   = 1
	tagNodeEndpoints   = 0
)

var unknownOffsets = partition.Offsets{Start: -1, LastStable: -1, End: -1}

// A fetchReply is a successful Fetch response.
type fetchReply struct {
	version        int16
	throttleMillis int32
	sessionID      int32
	committed      bool
	results        []*fetchResult // Neighbours of one topic share its entry in the response.
	brokers        []endpoint
}

// A fetchResult is one partition of a reply.
type fetchResult struct {
	fetchKey
	code      int16
	offsets   partition.Offsets
	batches   []recordbatch.Batch
	bytes     int // Of batches.
	aborted   []partition.AbortedTxn
	diverging *epochEnd
	leader    *leaderHint
}

type epochEnd struct {
	epoch  int32
	offset int64
}

// A fetchEncoder writes a reply as a list of buffers among which the batches stand
// uncopied. kmsg's encoder, against which it is tested, copies them.
type fetchEncoder struct {
	flexible bool
	out      []byte
	splices  []splice
	buffers  net.Buffers
}

// A splice is a batch that belongs at a position of out.
type splice struct {
	at    int
	batch []byte
}

// encode returns the whole frame, which is good until reset. It appends to scratch.
func (e *fetchEncoder) encode(scratch []byte, correlationID int32, reply *fetchReply) net.Buffers {
	e.flexible = reply.version >= firstFlexibleFetch
	e.out = appendReplyHeader(scratch, correlationID, e.flexible)
	e.out = kbin.AppendInt32(e.out, reply.throttleMillis)
	if reply.version >= 7 {
		e.out = kbin.AppendInt16(e.out, 0)
		e.out = kbin.AppendInt32(e.out, reply.sessionID)
	}
	topics := 0
	for rest := reply.results; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	e.length(topics)
	for rest := reply.results; len(rest) > 0; {
		n := sameTopic(rest)
		e.topic(reply, rest[:n])
		rest = rest[n:]
	}
	if e.flexible {
		e.endpoints(reply.brokers)
	}
	return e.frame()
}

// frame puts the batches in their places, and the size in front.
func (e *fetchEncoder) frame() net.Buffers {
	size, from := len(e.out)-sizeBytes, 0
	for _, s := range e.splices {
		if s.at > from {
			e.buffers = append(e.buffers, e.out[from:s.at])
		}
		e.buffers = append(e.buffers, s.batch)
		size, from = size+len(s.batch), s.at
	}
	if from < len(e.out) {
		e.buffers = append(e.buffers, e.out[from:])
	}
	binary.BigEndian.PutUint32(e.out, uint32(size))
	return e.buffers
}

// reset lets go of the batches, and gives the scratch buffer back.
func (e *fetchEncoder) reset() (scratch []byte) {
	scratch = e.out
	e.out, e.splices, e.buffers = nil, emptied(e.splices), emptied(e.buffers)
	if cap(e.buffers) > keptBuffers {
		e.splices, e.buffers = nil, nil
	}
	return scratch
}

// sameTopic counts the leading results that have the first one's topic.
func sameTopic(results []*fetchResult) int {
	n := 1
	for n < len(results) && results[n].topic == results[0].topic {
		n++
	}
	return n
}

// length writes the length of an array or of bytes. -1 is null.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.out = kbin.AppendUvarint(e.out, uint32(n+1))
	} else {
		e.out = kbin.AppendInt32(e.out, int32(n))
	}
}

func (e *fetchEncoder) topic(reply *fetchReply, results []*fetchResult) {
	switch topic := results[0].topic; {
	case fetchesByID(reply.version):
		e.out = append(e.out, topic.id[:]...)
	case e.flexible:
		e.out = kbin.AppendCompactString(e.out, topic.name)
	default:
		e.out = kbin.AppendString(e.out, topic.name)
	}
	e.length(len(results))
	for _, result := range results {
		e.partition(reply, result)
	}
	e.noTags()
}

func (e *fetchEncoder) noTags() {
	if e.flexible {
		e.out = append(e.out, 0)
	}
}

func (e *fetchEncoder) partition(reply *fetchReply, r *fetchResult) {
	e.out = kbin.AppendInt32(e.out, r.index)
	e.out = kbin.AppendInt16(e.out, r.code)
	e.out = kbin.AppendInt64(e.out, r.offsets.End)
	e.out = kbin.AppendInt64(e.out, r.offsets.LastStable)
	if reply.version >= 5 {
		e.out = kbin.AppendInt64(e.out, r.offsets.Start)
	}
	// Kafka's list is empty rather than null for a partition that it does not know.
	if reply.committed && r.code == 0 || r.code == kerr.UnknownTopicOrPartition.Code || r.code == kerr.UnknownTopicID.Code {
		e.length(len(r.aborted))
		for _, txn := range r.aborted {
			e.out = kbin.AppendInt64(kbin.AppendInt64(e.out, txn.ProducerID), txn.FirstOffset)
			e.noTags()
		}
	} else {
		e.length(-1)
	}
	if reply.version >= 11 {
		e.out = kbin.AppendInt32(e.out, -1) // No preferred read replica.
	}
	e.records(r.batches, r.bytes)
	if e.flexible {
		e.partitionTags(r)
	}
}

func (e *fetchEncoder) records(batches []recordbatch.Batch, bytes int) {
	e.length(bytes) // Never null, which librdkafka rejects.
	for _, batch := range batches {
		if len(batch) < copiedBatchBytes && len(e.out) < keptBufferBytes/2 {
			e.out = append(e.out, batch...)
		} else {
			e.splices = append(e.splices, splice{len(e.out), batch})
		}
	}
}

// partitionTags writes each tag as its number, its size, and a struct with no tags of its own.
func (e *fetchEncoder) partitionTags(r *fetchResult) {
	countAt := len(e.out)
	e.out = append(e.out, 0)
	if r.diverging != nil {
		e.out[countAt]++
		e.out = append(e.out, tagDivergingEpoch, 4+8+1)
		e.out = append(kbin.AppendInt64(kbin.AppendInt32(e.out, r.diverging.epoch), r.diverging.offset), 0)
	}
	if r.leader != nil {
		e.out[countAt]++
		e.out = append(e.out, tagCurrentLeader, 4+4+1)
		e.out = append(kbin.AppendInt32(kbin.AppendInt32(e.out, r.leader.id), r.leader.epoch), 0)
	}
}

// endpoints writes the response's own tags.
func (e *fetchEncoder) endpoints(brokers []endpoint) {
	if len(brokers) == 0 {
		e.out = append(e.out, 0)
		return
	}
	value := appendEndpoints(nil, brokers)
	e.out = append(e.out, 1, tagNodeEndpoints)
	e.out = append(kbin.AppendUvarint(e.out, uint32(len(value))), value...)
}

func appendEndpoints(dst []byte, brokers []endpoint) []byte {
	dst = kbin.AppendCompactArrayLen(dst, len(brokers))
	for _, b := range brokers {
		dst = kbin.AppendInt32(dst, b.id)
		dst = kbin.AppendCompactString(dst, b.host)
		dst = kbin.AppendInt32(dst, b.port)
		dst = append(kbin.AppendCompactNullableString(dst, b.rack), 0)
	}
	return dst
}
