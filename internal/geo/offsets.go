package geo

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
	// commitSlack is how long a commit may take to become durable after it was stamped. One that
	// takes longer is found when all are read again, every fullPassInterval.
	commitSlack      = 30 * time.Second
	fullPassInterval = 5 * time.Minute
	// maxShards bounds what a remote can make a link remember.
	maxShards       = 1024
	firstShareShard = maxShards / 2
)

// An offsetLog is one of the two that have groups' offsets. A share group's are its start offsets.
type offsetLog struct {
	topic      string
	firstShard int32
	share      bool
}

var (
	consumerLog = offsetLog{topic: cluster.OffsetsTopic}
	shareLog    = offsetLog{cluster.ShareStateTopic, firstShareShard, true}
	offsetLogs  = []offsetLog{consumerLog, shareLog}
)

func logOf(shard int32) offsetLog {
	if shard >= firstShareShard {
		return shareLog
	}
	return consumerLog
}

// A shardCursor is how far a link has followed one partition of the remote's log of group offsets.
type shardCursor struct {
	sum     uint64
	sinceMs int64     // Every commit before this has been taken, as far as it ever will be.
	dueAt   time.Time // When to ask again, even if the sum is the same.
	fullAt  time.Time // When to read them all again.
}

// errUnplaced means that a commit could not be looked at, rather than that it awaits data or a group's end.
var errUnplaced = errors.New("a partition or a coordinator is not ready")

// followOffsets reports whether any shard had changed.
func (l *link) followOffsets(ctx context.Context, n *tenancy.Namespace, reply catalogueReply) (moved bool, _ error) {
	if l.offsets == nil {
		l.offsets = map[int32]*shardCursor{}
	}
	failures := make([]error, min(len(reply.Shards), maxShards))
	var following sync.WaitGroup
	now, begun := time.Now(), map[int32]bool{}
	for i, shard := range reply.Shards[:len(failures)] {
		if shard.Index < 0 || shard.Index >= maxShards || begun[shard.Index] {
			continue
		}
		cursor := l.offsets[shard.Index]
		if begun[shard.Index] = true; cursor == nil {
			cursor = &shardCursor{}
			l.offsets[shard.Index] = cursor
		}
		if shard.Sum == 0 || shard.Sum == cursor.sum && now.Before(cursor.dueAt) {
			continue
		}
		if moved = moved || shard.Sum != cursor.sum; !now.Before(cursor.fullAt) {
			cursor.sinceMs, cursor.fullAt = 0, now.Add(fullPassInterval)
		}
		following.Go(func() {
			var unfinishedMs int64
			unfinishedMs, failures[i] = l.followShard(ctx, n, page{Shard: shard.Index, SinceMs: cursor.sinceMs})
			cursor.sum, cursor.dueAt = shard.Sum, cursor.fullAt
			cursor.sinceMs = min(reply.NowMs-commitSlack.Milliseconds(), shard.OpenMs, unfinishedMs)
			if unfinishedMs != math.MaxInt64 {
				cursor.dueAt = now
			}
		})
	}
	following.Wait()
	if err := errors.Join(failures...); err != nil {
		return moved, fmt.Errorf("group offsets: %w", err)
	}
	return moved, nil
}

// followShard returns the time of the oldest commit that is to be asked for again, or math.MaxInt64.
func (l *link) followShard(ctx context.Context, n *tenancy.Namespace, p page) (unfinishedMs int64, failure error) {
	c, err := l.client(l.id.Remote)
	for unfinishedMs = math.MaxInt64; err == nil; {
		var reply offsetsReply
		if reply, err = call[offsetsReply](ctx, c, "offsets", offsetsRequest{subjectOf(n), p}); err != nil {
			break
		}
		oldestMs, err := l.takeCommits(ctx, n, logOf(p.Shard), reply.Commits)
		if unfinishedMs = min(unfinishedMs, oldestMs); err != nil {
			failure = err
		}
		if string(reply.Next) <= string(p.After) {
			return unfinishedMs, failure
		}
		p.After = reply.Next
	}
	return p.SinceMs, err
}

// takeCommits turns the remote's commits into offsets here, and gives those to their groups.
func (l *link) takeCommits(ctx context.Context, n *tenancy.Namespace, log offsetLog, commits []commit) (unfinishedMs int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, serveTimeout)
	defer cancel()
	unfinishedMs = math.MaxInt64
	var positions []position
	var placed []commit
	for _, c := range commits {
		switch topic, found := l.options.Cluster.Topic(n.ID, c.Topic); {
		case found && !pairs(n.Geo().Mode, topic, c.Lineage) || c.Partition < 0:
		case !found || c.Partition >= topic.Partitions: // It may be on its way.
			unfinishedMs = min(unfinishedMs, c.TimeMs)
		case c.Progress == nil:
			unfinishedMs, err = min(unfinishedMs, c.TimeMs), errUnplaced
		default:
			positions = append(positions, position{Partition: cluster.PartitionID{Topic: topic.ID, Index: c.Partition}, Progress: c.Progress})
			placed = append(placed, c)
		}
	}
	byGroup := map[state.Text][]groupOffset{}
	for i, t := range askOwners(ctx, l.Service, l.methods.translate, positions) {
		c := placed[i]
		if t == nil || !t.Final {
			unfinishedMs = min(unfinishedMs, c.TimeMs)
		}
		if t == nil {
			err = errUnplaced
			continue
		}
		byGroup[c.Group] = append(byGroup[c.Group], groupOffset{c.Group, positions[i].Partition, t.Offset, c.Metadata, c.TimeMs})
	}
	busyMs, failure := l.giveToGroups(ctx, n, log, byGroup)
	return min(unfinishedMs, busyMs), errors.Join(err, failure)
}

// giveToGroups returns the time of the oldest commit that a group has not taken.
func (l *link) giveToGroups(ctx context.Context, n *tenancy.Namespace, log offsetLog, byGroup map[state.Text][]groupOffset) (unfinishedMs int64, failure error) {
	unfinishedMs = math.MaxInt64
	untaken := func(offsets []groupOffset) {
		for _, o := range offsets {
			unfinishedMs = min(unfinishedMs, o.TimeMs)
		}
	}
	byBroker := map[cluster.NodeID][][]groupOffset{}
	for group, offsets := range byGroup {
		if broker, err := l.options.Groups.Find(ctx, n.ID, string(group)); err != nil {
			untaken(offsets)
			failure = err
		} else {
			byBroker[broker] = append(byBroker[broker], offsets)
		}
	}
	for broker, all := range byBroker {
		reply, err := l.methods.follow.Ask(ctx, broker, followRequest{n.ID, all, log.share})
		if err == nil && reply.Failure != "" {
			err = errors.New(reply.Failure)
		}
		if err != nil {
			failure = err
		}
		for i, offsets := range all {
			if i >= len(reply.Taken) || !reply.Taken[i] {
				untaken(offsets)
			}
		}
	}
	return unfinishedMs, failure
}

// shardDigests leaves out the shards that do not answer.
func (s *Service) shardDigests(ctx context.Context, n *tenancy.Namespace) (digests []shardDigest, failure error) {
	for _, log := range offsetLogs {
		topic, found := s.options.Cluster.Topic(n.ID, log.topic)
		for index := int32(0); found && index < topic.Partitions; index++ {
			shard := cluster.PartitionID{Topic: topic.ID, Index: index}
			if digest, err := s.methods.digest.AskOwner(ctx, shard, shardRequest{Namespace: n.ID, Log: shard, Share: log.share}); err != nil {
				failure = fmt.Errorf("group offsets: %w", err)
			} else {
				digests = append(digests, shardDigest{log.firstShard + index, digest.Sum, digest.OpenMs})
			}
		}
	}
	return digests, failure
}

func (s *Service) answerOffsets(ctx context.Context, remote string, request offsetsRequest) (reply offsetsReply, err error) {
	n, err := s.agreed(ctx, remote, request.subject)
	if err != nil {
		return reply, err
	}
	kind := logOf(request.Shard)
	log, found := s.options.Cluster.Topic(n.ID, kind.topic)
	if !found || request.Shard < 0 || request.Shard-kind.firstShard >= log.Partitions {
		return reply, nil
	}
	shard := cluster.PartitionID{Topic: log.ID, Index: request.Shard - kind.firstShard}
	// Only a primary passes on what it was given. Anywhere else that would bring back a group that was deleted.
	committed, err := s.methods.committed.AskOwner(ctx, shard, shardRequest{n.ID, shard, request.page, n.Geo().Primary == s.self, kind.share})
	if err != nil {
		return reply, err
	}
	var positions []position
	for _, o := range committed.Offsets {
		if topic, found := s.options.Cluster.TopicByID(o.Partition.Topic); found && topic.Replicated() {
			reply.Commits = append(reply.Commits, commit{o.Group, topic.Name, topic.Lineage(), o.Partition.Index, o.Metadata, o.TimeMs, nil})
			positions = append(positions, position{Partition: o.Partition, Offset: o.Offset})
		}
	}
	for i, progress := range askOwners(ctx, s, s.methods.consumed, positions) {
		reply.Commits[i].Progress = progress
	}
	reply.Next = committed.Next
	return reply, nil
}

// askOwners returns an answer for each position, which is nil where its partition's owner gave none.
func askOwners[Answer any](ctx context.Context, s *Service, method *cluster.Method[[]position, []*Answer], positions []position) []*Answer {
	byOwner := map[cluster.NodeID][]int{}
	for i, p := range positions {
		if owner, owned := s.options.Cluster.Owner(p.Partition); owned {
			byOwner[owner.Broker] = append(byOwner[owner.Broker], i)
		}
	}
	answers := make([]*Answer, len(positions))
	var asking sync.WaitGroup
	for broker, indexes := range byOwner {
		asking.Go(func() {
			request := make([]position, len(indexes))
			for i, index := range indexes {
				request[i] = positions[index]
			}
			if reply, err := method.Ask(ctx, broker, request); err == nil && len(reply) == len(indexes) {
				for i, index := range indexes {
					answers[index] = reply[i]
				}
			}
		})
	}
	asking.Wait()
	return answers
}

// rewindGroups comes before a partition is cut back. A group that had read beyond the cut would
// otherwise skip the records that take those offsets next.
func (s *Service) rewindGroups(ctx context.Context, id cluster.PartitionID, end int64) error {
	if err := s.options.Cluster.Sync(ctx); err != nil {
		return err
	}
	topic, found := s.options.Cluster.TopicByID(id.Topic)
	if !found {
		return cluster.ErrUnknownTopic
	}
	for _, kind := range offsetLogs {
		log, found := s.options.Cluster.Topic(topic.Namespace, kind.topic)
		for index := int32(0); found && index < log.Partitions; index++ {
			shard := cluster.PartitionID{Topic: log.ID, Index: index}
			if _, err := s.methods.rewind.AskOwner(ctx, shard, rewindRequest{topic.Namespace, shard, id, end, kind.share}); err != nil {
				return err
			}
		}
	}
	return nil
}
