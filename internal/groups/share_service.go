package groups

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

var (
	errNotShareGroup = fmt.Errorf("%w as a share group", ErrNotFound)
	errShareBusy     = fmt.Errorf("%w: the group's offsets are being changed", ErrNotAvailable)
)

// A shareJob is a call to ShareStates, with the writes around it. A group has one at a time.
type shareJob struct {
	done chan struct{}
	// closes says that members are kept out meanwhile.
	closes bool
}

// ShareHeartbeat serves a member of a share group, and returns once all that the answer rests on is
// durable. A member that joins makes the group.
func (s *Service) ShareHeartbeat(ctx context.Context, namespace tenancy.NamespaceID, id string, req ShareHeartbeat) (ConsumerStanding, error) {
	if err := req.check(id); err != nil {
		return ConsumerStanding{}, err
	}
	if req.Topics != nil {
		req.Topics = append([]string{}, slices.Compact(slices.Sorted(slices.Values(req.Topics)))...)
	}
	timing := s.configs.Of(namespace, id).Share
	var (
		standing ConsumerStanding
		last     *write
		job      *shareJob
	)
	sh, err := s.serve(ctx, namespace, id, func(sh *shard) (err error) {
		if standing, err = sh.shareHeartbeat(id, req, timing.SessionTimeout); err == nil {
			last, job = sh.groups[id].lastWrite, sh.groups[id].job
		}
		return err
	})
	// A short wait for new partitions' state saves the member an idle heartbeat interval.
	if err == nil && job != nil && req.Epoch != leaveEpoch && job.endsSoon(ctx) {
		err = sh.serve(ctx, func() error {
			if g := sh.groups[id]; g != nil && g.share != nil {
				standing = g.share.catchUp(req, standing)
				sh.settle(g)
				last = g.lastWrite
			}
			return nil
		})
	}
	if err == nil {
		err = sh.await(ctx, last)
	}
	if err != nil {
		return ConsumerStanding{}, err
	}
	if req.Epoch != leaveEpoch {
		standing.Interval = s.interval(timing)
	}
	return standing, nil
}

func (j *shareJob) endsSoon(ctx context.Context) bool {
	select {
	case <-j.done:
		return true
	case <-ctx.Done():
	case <-time.After(shareStateWait):
	}
	return false
}

func (r *ShareHeartbeat) check(group string) error {
	invalid := func(reason string) error { return fmt.Errorf("%w: %s", ErrInvalidRequest, reason) }
	blank := func(text string) bool { return strings.TrimSpace(text) == "" }
	switch {
	case blank(r.MemberID) || utf8.RuneCountInString(r.MemberID) > MaxShareMemberIDChars:
		return invalid(fmt.Sprintf("a member ID has from 1 to %d characters", MaxShareMemberIDChars))
	case blank(group):
		return invalid("the group ID is empty")
	case r.Rack != nil && (blank(*r.Rack) || len(*r.Rack) > maxIDBytes):
		return invalid(fmt.Sprintf("a rack has from 1 to %d bytes", maxIDBytes))
	case r.Epoch == joinEpoch && len(r.Topics) == 0:
		return invalid("a member that joins must give topic names")
	case r.Epoch < leaveEpoch:
		return invalid("the member epoch is below -1")
	}
	return nil
}

// admitShare says whether a request may change a share group, which with create it may also make.
// As in Kafka, a group of another type keeps its ID even when it is empty.
func (s *shard) admitShare(id string, create bool) error {
	switch g := s.groups[id]; {
	case g == nil && create:
		return s.admitGroup(ErrGroupFull)
	case g == nil:
		return errNotShareGroup
	case g.deleting > 0:
		return errDeleting
	case g.share == nil && g.exists():
		return fmt.Errorf("%w: its type is %s, so delete it or choose another ID", errNotShareGroup, g.summary().Type)
	case g.share == nil:
		return fmt.Errorf("%w: a write under the group's ID is on its way", ErrNotAvailable)
	case g.job != nil && g.job.closes:
		return errShareBusy
	}
	return nil
}

func (s *shard) shareHeartbeat(id string, req ShareHeartbeat, session time.Duration) (standing ConsumerStanding, err error) {
	if err := s.admitShare(id, req.Epoch == joinEpoch); err != nil {
		return standing, err
	}
	if err := s.checkMembership(); err != nil {
		return standing, err
	}
	g, around := s.obtain(id), s.surroundings()
	defer s.settle(g)
	live := g.share
	if live == nil {
		live = newShareGroup(shareState{}, around.now)
	}
	if standing, err = live.heartbeat(around, req, session); errors.Is(err, ErrGroupFull) {
		return standing, s.seekRoom(err)
	} else if err != nil {
		return standing, err
	}
	if g.share = live; live.unready && g.job == nil && req.Epoch != leaveEpoch {
		starts := live.missingStates()
		begun := s.beginJob(g, false, func(map[cluster.TopicID]sharedTopic) {})
		s.service.running.Go(func() { s.initialize(g, begun, starts) })
	}
	return standing, nil
}

// beginJob returns the write that the job waits for. There always is one, so that its stamp is new.
func (s *shard) beginJob(g *group, closes bool, change func(map[cluster.TopicID]sharedTopic)) *write {
	g.job = &shareJob{done: make(chan struct{}), closes: closes}
	g.share.setHeader(g.share.header.withTopics(change))
	return s.settle(g)
}

// runJob makes a call once the write that began the job is durable. Only if that succeeds does it
// run finish, under the lock. It returns the group's latest write.
func (s *shard) runJob(ctx context.Context, g *group, begun *write, call func(context.Context, int64) error, finish func()) (*write, error) {
	err := s.await(ctx, begun)
	if err == nil {
		err = s.callStamped(ctx, call)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	close(g.job.done)
	if g.job = nil; s.ctx.Err() != nil {
		return nil, context.Cause(s.ctx)
	}
	if err != nil {
		return nil, err
	}
	finish()
	s.settle(g)
	return g.lastWrite, nil
}

// callStamped takes the log's end for the stamp. A deposed coordinator's is below all of its successor's.
func (s *shard) callStamped(ctx context.Context, call func(context.Context, int64) error) error {
	offsets, err := s.partition.Offsets()
	if err != nil {
		return ErrNotCoordinator
	}
	ctx, cancel := context.WithTimeout(ctx, shareStateTimeout)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	return call(ctx, offsets.End)
}

// initialize leaves a failure to the next heartbeat, which tries again.
func (s *shard) initialize(g *group, begun *write, starts map[cluster.PartitionID]int64) {
	call := func(ctx context.Context, stamp int64) error {
		return s.service.shareStates.Initialize(ctx, s.namespace, g.id, stamp, starts)
	}
	if _, err := s.runJob(s.ctx, g, begun, call, func() { g.share.initialized(starts) }); err != nil && s.ctx.Err() == nil {
		s.service.refusals.Warn().Err(err).Uint64("namespace_id", uint64(s.namespace)).Str("group", g.id).
			Msg("cannot make a share group's state, so its new partitions are not assigned yet")
	}
}

// settleShare writes what a share group's last event has changed.
func (s *shard) settleShare(g *group) *write {
	live := g.share
	assigned := len(live.members) > 0 && (live.writtenHeader == nil || live.writtenHeader.assignmentEpoch != live.header.assignmentEpoch)
	records := live.takeChanges(g.id)
	if len(records) == 0 {
		return nil
	}
	if assigned {
		s.service.metrics.rebalances.Inc()
		s.log.Info().Str("group", g.id).Int32("epoch", live.header.epoch).Int("members", len(live.members)).
			Msg("share group has a new target assignment")
	}
	g.lastWrite = s.submit(&write{group: g, records: records})
	return g.lastWrite
}

// readShare looks at a share group, and returns once what it saw is durable.
func (s *Service) readShare(ctx context.Context, namespace tenancy.NamespaceID, id string, look func(*shard, *shareGroup)) error {
	if id == "" {
		return errEmptyGroupID
	}
	var last *write
	sh, err := s.serve(ctx, namespace, id, func(sh *shard) error {
		g := sh.groups[id]
		if g == nil || g.share == nil {
			return errNotShareGroup
		}
		look(sh, g.share)
		last = g.lastWrite
		return nil
	})
	if err != nil {
		return err
	}
	return sh.await(ctx, last)
}

// DescribeShares returns a share group, or ErrNotFound, also for a group of another type.
func (s *Service) DescribeShares(ctx context.Context, namespace tenancy.NamespaceID, id string) (ShareDescription, error) {
	var description ShareDescription
	if err := s.readShare(ctx, namespace, id, func(_ *shard, g *shareGroup) { description = g.describe() }); err != nil {
		return ShareDescription{}, err
	}
	return description, nil
}
