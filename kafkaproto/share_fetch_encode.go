package kafkaproto

import (
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
)

// encodeShares is encode for a ShareFetch response with no error of its own. Its versions are alike.
func (e *fetchEncoder) encodeShares(scratch []byte, correlationID, throttleMillis, lockMillis int32, call *shareCall) net.Buffers {
	e.flexible = true
	e.out = kbin.AppendInt32(appendReplyHeader(scratch, correlationID, true), throttleMillis)
	e.out = kbin.AppendCompactNullableString(kbin.AppendInt16(e.out, 0), nil)
	e.out = kbin.AppendInt32(e.out, lockMillis)
	e.length(len(call.topics))
	for _, results := range call.topics {
		e.out = append(e.out, results[0].id.Topic[:]...)
		e.length(len(results))
		for _, r := range results {
			e.sharePartition(r)
		}
		e.noTags()
	}
	e.out = appendEndpoints(e.out, call.brokers)
	e.noTags()
	return e.frame()
}

func (e *fetchEncoder) sharePartition(r *shareResult) {
	e.out = kbin.AppendInt32(e.out, r.id.Index)
	e.out = kbin.AppendCompactNullableString(kbin.AppendInt16(e.out, shareFetchCode(r.err)), r.text)
	e.out = kbin.AppendCompactNullableString(kbin.AppendInt16(e.out, ackCode(r.ackErr)), r.ackText)
	e.out = kbin.AppendInt32(kbin.AppendInt32(e.out, r.leader), r.epoch)
	e.noTags()
	e.records(r.delivery.Batches, r.delivery.Bytes)
	e.length(len(r.delivery.Acquired))
	for _, acquired := range r.delivery.Acquired {
		e.out = kbin.AppendInt64(kbin.AppendInt64(e.out, acquired.First), acquired.Last)
		e.out = kbin.AppendInt16(e.out, acquired.Deliveries)
		e.noTags()
	}
	e.noTags()
}
