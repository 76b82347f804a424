package kafkaproto

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy/acl"
)

// toHighWatermark is the offset that deletes every record.
const toHighWatermark = -1

func serveDeleteRecords(ctx context.Context, s *scope, req *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	resp := deleteRecordsError(req, nil)
	pending := newLookups(s.server)
	defer pending.wait()
	for i, topic := range req.Topics {
		for j, wanted := range topic.Partitions {
			reply := &resp.Topics[i].Partitions[j]
			p, _, err := s.partition(ctx, topicRef{name: topic.Topic, need: acl.Delete}, wanted.Partition, noEpoch)
			if reply.ErrorCode = errorCode(err); err != nil {
				continue
			}
			pending.start(func() {
				start, err := deleteRecords(ctx, p, wanted.Offset)
				err = s.changedUnless(err, "deleted the records of topic %s, partition %d, before offset %d",
					topic.Topic, wanted.Partition, cmp.Or(start, wanted.Offset))
				if reply.ErrorCode = errorCode(err); err == nil {
					reply.LowWatermark = start
				}
			})
		}
	}
	return resp
}

// deleteRecords returns the start offset, which may have been higher already.
func deleteRecords(ctx context.Context, p *partition.Partition, before int64) (int64, error) {
	if settings := p.Settings(); settings.Compact && !settings.Delete {
		return 0, kerr.PolicyViolation
	}
	if err := p.Ready(ctx); err != nil {
		return 0, err
	}
	offsets, err := p.Offsets()
	if err != nil {
		return 0, err
	}
	if before == toHighWatermark {
		before = offsets.End
	}
	if err := p.Trim(ctx, before); err != nil {
		return 0, err
	}
	return max(before, offsets.Start), nil
}

func refuseDeleteRecords(req *kmsg.DeleteRecordsRequest, _ string) *kmsg.DeleteRecordsResponse {
	return deleteRecordsError(req, kerr.TopicAuthorizationFailed)
}

// deleteRecordsError returns a reply with no start offset for any partition.
func deleteRecordsError(req *kmsg.DeleteRecordsRequest, err error) *kmsg.DeleteRecordsResponse {
	resp := kmsg.NewPtrDeleteRecordsResponse()
	for _, topic := range req.Topics {
		reply := kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic}
		for _, wanted := range topic.Partitions {
			reply.Partitions = append(reply.Partitions,
				kmsg.DeleteRecordsResponseTopicPartition{Partition: wanted.Partition, LowWatermark: -1, ErrorCode: errorCode(err)})
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}
