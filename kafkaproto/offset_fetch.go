package kafkaproto

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

var noCommit = groups.Offset{Offset: -1, LeaderEpoch: -1}

type fetchedOffsets = []kmsg.OffsetFetchResponseGroupTopic

func serveOffsetFetch(ctx context.Context, s *scope, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	// With a stale catalogue a consumer would be told "no commit", or a deleted namesake's offset.
	s.refresh(ctx)
	fetch := func(asked kmsg.OffsetFetchRequestGroup) (fetchedOffsets, error) {
		if req.Version >= 9 {
			if err := s.server.opts.Groups.AdmitFetch(ctx, s.namespace.ID, asked.Group, emptyIfNull(asked.MemberID), asked.MemberEpoch); err != nil {
				return nil, err
			}
		}
		if asked.Topics == nil {
			return s.allOffsets(ctx, asked.Group)
		}
		return s.someOffsets(ctx, asked, req.Version >= 10)
	}
	return offsetFetchReply(req, func(asked kmsg.OffsetFetchRequestGroup) (fetchedOffsets, error) {
		if err := s.may(acl.Describe, acl.Group, asked.Group); err != nil {
			return nil, err
		}
		if !req.RequireStable {
			return fetch(asked)
		}
		return s.stableOffsets(ctx, asked.Group, func() (fetchedOffsets, error) { return fetch(asked) })
	})
}

func refuseOffsetFetch(req *kmsg.OffsetFetchRequest, _ string) *kmsg.OffsetFetchResponse {
	return offsetFetchReply(req, func(kmsg.OffsetFetchRequestGroup) (fetchedOffsets, error) { return nil, errGroupRefused })
}

func (s *scope) allOffsets(ctx context.Context, group string) (fetchedOffsets, error) {
	offsets, err := s.server.opts.Groups.FetchAll(ctx, s.namespace.ID, group)
	if err != nil {
		return nil, err
	}
	ids := slices.SortedFunc(maps.Keys(offsets), func(a, b cluster.PartitionID) int {
		return cmp.Or(slices.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Index, b.Index))
	})
	var topics fetchedOffsets
	for _, id := range ids {
		if len(topics) == 0 || topics[len(topics)-1].TopicID != id.Topic {
			topic, deleted := s.findCached(topicRef{id: id.Topic, byID: true, need: acl.Describe, cleared: true})
			if deleted != nil || !s.mayKnow(topic.Name) {
				continue
			}
			topics = append(topics, kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Name, TopicID: topic.ID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, fetchedOffset(id.Index, offsets[id], nil))
	}
	slices.SortFunc(topics, func(a, b kmsg.OffsetFetchResponseGroupTopic) int { return cmp.Compare(a.Topic, b.Topic) })
	return topics, nil
}

func (s *scope) someOffsets(ctx context.Context, asked kmsg.OffsetFetchRequestGroup, byID bool) (fetchedOffsets, error) {
	var ids []cluster.PartitionID
	topicIDs, topicErrs := make([]cluster.TopicID, len(asked.Topics)), make([]error, len(asked.Topics))
	for i, topic := range asked.Topics {
		// An unknown name is no error: it has no commits.
		if found, err := s.findCached(topicRef{name: topic.Topic, id: topic.TopicID, byID: byID, need: acl.Describe}); err == nil {
			topicIDs[i] = found.ID
		} else if byID || !isUnknownTopic(err) {
			topicErrs[i] = err
		}
		for _, index := range topic.Partitions {
			ids = append(ids, cluster.PartitionID{Topic: topicIDs[i], Index: index})
		}
	}
	offsets, err := s.server.opts.Groups.Fetch(ctx, s.namespace.ID, asked.Group, ids)
	if err != nil {
		return nil, err
	}
	topics := make(fetchedOffsets, len(asked.Topics))
	answered := map[cluster.PartitionID]bool{}
	for i, topic := range asked.Topics {
		topics[i].Topic, topics[i].TopicID = topic.Topic, topic.TopicID
		for _, index := range topic.Partitions {
			id := cluster.PartitionID{Topic: topicIDs[i], Index: index}
			offset, committed := offsets[id]
			if !committed {
				offset = noCommit
			}
			if !answered[id] { // Metadata is large, so it is given once.
				topics[i].Partitions = append(topics[i].Partitions, fetchedOffset(index, offset, topicErrs[i]))
				answered[id] = committed
			}
		}
	}
	return topics, nil
}

func fetchedOffset(index int32, offset groups.Offset, err error) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: index, Offset: offset.Offset, LeaderEpoch: offset.LeaderEpoch,
		Metadata: &offset.Metadata, ErrorCode: errorCode(err),
	}
}

// offsetFetchReply has each group answered in the newest layout, and converts for older versions.
func offsetFetchReply(req *kmsg.OffsetFetchRequest, fetch func(kmsg.OffsetFetchRequestGroup) (fetchedOffsets, error)) *kmsg.OffsetFetchResponse {
	resp := new(kmsg.OffsetFetchResponse)
	if req.Version >= 8 {
		for _, asked := range distinctBy(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
			topics, err := fetch(asked)
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: asked.Group, Topics: topics, ErrorCode: errorCode(err)})
		}
		return resp
	}

	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil { // Null means all, and empty means none.
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, topic := range req.Topics {
		asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: topic.Topic, Partitions: topic.Partitions}
	}
	topics, err := fetch(asked)
	if err != nil && req.Version < 2 { // There is no error for the whole reply.
		topics = make(fetchedOffsets, len(asked.Topics))
		for i, topic := range asked.Topics {
			topics[i].Topic = topic.Topic
			for _, index := range topic.Partitions {
				topics[i].Partitions = append(topics[i].Partitions, fetchedOffset(index, noCommit, err))
			}
		}
	}
	resp.ErrorCode = errorCode(err)
	for _, topic := range topics {
		older := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			older.Partitions = append(older.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, older)
	}
	return resp
}

// stableOffsets fetches offsets, and withholds those that an open transaction may yet change.
// It looks for such transactions first, so that one that ends meanwhile is not missed.
func (s *scope) stableOffsets(ctx context.Context, group string, fetch func() (fetchedOffsets, error)) (fetchedOffsets, error) {
	unstable, err := s.server.opts.Groups.Unstable(ctx, s.namespace.ID, group)
	if err != nil {
		return nil, err
	}
	topics, err := fetch()
	for _, topic := range topics {
		found, unknown := s.findCached(topicRef{name: topic.Topic, id: topic.TopicID, byID: topic.Topic == "", need: acl.Describe, cleared: true})
		for i, p := range topic.Partitions {
			if unknown == nil && p.ErrorCode == 0 && unstable[cluster.PartitionID{Topic: found.ID, Index: p.Partition}] {
				topic.Partitions[i] = fetchedOffset(p.Partition, noCommit, kerr.UnstableOffsetCommit)
			}
		}
	}
	return topics, err
}
