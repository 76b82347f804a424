package kafkaproto

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy/acl"
)

// The times that stand for a place in the log.
const (
	timeLatest         = -1
	timeEarliest       = -2
	timeGreatest       = -3
	timeEarliestHot    = -4
	timeLatestArchived = -5
	timeFirstToArchive = -6
)

// timeCodeVersions has the first version of ListOffsets that knows each of them.
var timeCodeVersions = map[int64]int16{
	timeLatest: 1, timeEarliest: 1, timeGreatest: 7, timeEarliestHot: 8, timeLatestArchived: 9, timeFirstToArchive: 11,
}

func serveListOffsets(ctx context.Context, s *scope, req *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	timeout := lookupTimeout
	if req.TimeoutMillis > 0 {
		timeout = min(time.Duration(req.TimeoutMillis)*time.Millisecond, lookupTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	named := make(map[fetchKey]int)
	for i := range req.Topics {
		topic := &req.Topics[i]
		// A partition that is named twice gets one error.
		topic.Partitions = slices.DeleteFunc(topic.Partitions, func(wanted kmsg.ListOffsetsRequestTopicPartition) bool {
			key := fetchKey{topicRef{name: topic.Topic, need: acl.Describe}, wanted.Partition}
			named[key]++
			return named[key] > 1
		})
	}
	resp := listOffsetsError(req, nil)
	pending := newLookups(s.server)
	defer pending.wait()
	for i, topic := range req.Topics {
		for j, wanted := range topic.Partitions {
			reply, ref := &resp.Topics[i].Partitions[j], topicRef{name: topic.Topic, need: acl.Describe}
			p, _, err := s.partition(ctx, ref, wanted.Partition, wanted.CurrentLeaderEpoch)
			switch since, known := timeCodeVersions[wanted.Timestamp]; {
			case errors.Is(err, kerr.TopicAuthorizationFailed):
			case named[fetchKey{ref, wanted.Partition}] > 1:
				err = kerr.InvalidRequest
			case wanted.Timestamp < 0 && (!known || req.Version < since):
				err = kerr.UnsupportedVersion
			}
			if err != nil {
				reply.ErrorCode = errorCode(err)
				continue
			}
			look := func() {
				found, err := findOffset(ctx, p, wanted.Timestamp, req.IsolationLevel == readCommitted)
				reply.ErrorCode, reply.Offset, reply.Timestamp, reply.LeaderEpoch = lookupCode(err), found.Offset, found.TimeMs, found.Epoch
			}
			if _, err := p.Offsets(); err == nil && (wanted.Timestamp == timeLatest || wanted.Timestamp == timeEarliest) {
				look()
			} else {
				pending.start(look)
			}
		}
	}
	return resp
}

func lookupCode(err error) int16 {
	if errors.Is(err, context.DeadlineExceeded) {
		return kerr.RequestTimedOut.Code
	}
	return readCode(err)
}

// findOffset returns NotFound with any error.
func findOffset(ctx context.Context, p *partition.Partition, timeMs int64, committed bool) (partition.Found, error) {
	if err := p.Ready(ctx); err != nil {
		return partition.NotFound, err
	}
	offsets, err := p.Offsets()
	if err != nil {
		return partition.NotFound, err
	}
	end := offsets.End
	if committed {
		end = offsets.LastStable
	}

	var found partition.Found
	switch timeMs {
	case timeLatest:
		return partition.Found{Offset: end, TimeMs: -1, Epoch: p.Epoch()}, nil
	case timeEarliest:
		return foundAt(p, offsets.Start), nil
	case timeEarliestHot, timeLatestArchived, timeFirstToArchive:
		return findTierBoundary(ctx, p, timeMs)
	case timeGreatest:
		found, err = p.OffsetOfMaxTime(ctx)
	default:
		found, err = p.OffsetForTime(ctx, timeMs)
	}
	if err != nil || found.Offset >= end {
		return partition.NotFound, err
	}
	return found, nil
}

func findTierBoundary(ctx context.Context, p *partition.Partition, timeCode int64) (partition.Found, error) {
	tiers, err := p.Tiers(ctx)
	switch {
	case err != nil:
		return partition.NotFound, err
	case timeCode == timeEarliestHot:
		return foundAt(p, tiers.HotStart), nil
	case tiers.ArchivedEnd < 0 && timeCode == timeFirstToArchive && p.Settings().Namespace.Policy.OffloadStore != "":
		return foundAt(p, tiers.HotStart), nil
	case tiers.ArchivedEnd < 0:
		return partition.NotFound, nil
	case timeCode == timeLatestArchived:
		return foundAt(p, tiers.ArchivedEnd-1), nil
	default:
		return foundAt(p, tiers.ArchivedEnd), nil
	}
}

func foundAt(p *partition.Partition, offset int64) partition.Found {
	return partition.Found{Offset: offset, TimeMs: -1, Epoch: p.EpochAt(offset)}
}

func refuseListOffsets(req *kmsg.ListOffsetsRequest, _ string) *kmsg.ListOffsetsResponse {
	return listOffsetsError(req, kerr.TopicAuthorizationFailed)
}

// listOffsetsError returns a reply with no offset for any partition.
func listOffsetsError(req *kmsg.ListOffsetsRequest, err error) *kmsg.ListOffsetsResponse {
	resp := kmsg.NewPtrListOffsetsResponse()
	for _, topic := range req.Topics {
		reply := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, wanted := range topic.Partitions {
			reply.Partitions = append(reply.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: wanted.Partition, ErrorCode: errorCode(err), Timestamp: -1, Offset: -1, LeaderEpoch: noEpoch,
			})
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}
