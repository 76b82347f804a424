package groups

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/tenancy"
)

var errNotConsumerGroup = fmt.Errorf("%w as a consumer group", ErrNotFound)

// ConsumerHeartbeat serves a member of a consumer group, and returns once all that the answer rests on
// is durable. A member that joins makes the group, or turns a classic one into a consumer group.
func (s *Service) ConsumerHeartbeat(ctx context.Context, namespace tenancy.NamespaceID, id string, req ConsumerHeartbeat) (ConsumerStanding, error) {
	if err := req.check(id); err != nil {
		return ConsumerStanding{}, err
	}
	if req.Topics != nil {
		req.Topics = slices.Clone(req.Topics)
		slices.Sort(req.Topics)
		req.Topics = slices.Compact(req.Topics)
	}
	var (
		standing ConsumerStanding
		last     *write
		pattern  string
		matches  map[string][]string
		scanned  scan
	)
	beat := func(sh *shard) (err error) {
		if standing, err = sh.consumerHeartbeat(id, req, matches); err != nil {
			return err
		}
		g := sh.groups[id]
		if last = g.lastWrite; matches != nil && g.consumer != nil {
			g.consumer.noteScan(pattern, scanned)
		}
		return nil
	}
	sh, err := s.serve(ctx, namespace, id, func(sh *shard) error {
		var live *consumerGroup
		if g := sh.groups[id]; g != nil {
			live = g.consumer
		}
		scanned.at = time.Now()
		if pattern, scanned.fingerprint = live.claimScan(scanned.at, &req); pattern != "" {
			return nil
		}
		return beat(sh)
	})
	if err == nil && pattern != "" {
		if matches, scanned.fingerprint, err = s.match(ctx, namespace, pattern, scanned.fingerprint, req.MayKnow); err == nil {
			err = sh.serve(ctx, func() error { return beat(sh) })
		}
	}
	if err == nil {
		err = sh.await(ctx, last)
	}
	if err != nil {
		return ConsumerStanding{}, err
	}
	if req.Epoch >= joinEpoch {
		standing.Interval = s.interval(s.configs.Of(namespace, id).Consumer)
	}
	return standing, nil
}

func (r *ConsumerHeartbeat) check(group string) error {
	invalid := func(reason string) error { return fmt.Errorf("%w: %s", ErrInvalidRequest, reason) }
	blank := func(text string) bool { return strings.TrimSpace(text) == "" }
	switch joining := r.Epoch == joinEpoch; {
	case blank(r.MemberID):
		return invalid("the member ID is empty")
	case blank(group):
		return invalid("the group ID is empty")
	case r.Rack != nil && blank(*r.Rack):
		return invalid("the rack is empty")
	case len(r.MemberID) > maxMemberIDBytes || len(r.InstanceID) > maxIDBytes || r.Rack != nil && len(*r.Rack) > maxIDBytes:
		return invalid(fmt.Sprintf("a member ID may have %d bytes, and an instance ID or a rack %d", maxMemberIDBytes, maxIDBytes))
	case joining && r.RebalanceTimeout == nil:
		return invalid("a member that joins must give its rebalance timeout")
	case joining && (r.Owned == nil || len(r.Owned) > 0):
		return invalid("a member that joins must give an empty list of partitions")
	case joining && r.Topics == nil && r.Pattern == nil:
		return invalid("a member that joins must give topic names or a pattern")
	case r.Epoch == awayEpoch && r.InstanceID == "":
		return invalid("only a member with an instance ID can leave with epoch -2")
	case r.Epoch < awayEpoch:
		return invalid("the member epoch is below -2")
	case r.Assignor != nil && assignors[*r.Assignor] == nil:
		return fmt.Errorf("%w %q: use %s or %s", ErrUnsupportedAssignor, *r.Assignor, uniformAssignor, rangeAssignor)
	}
	return nil
}

func (s *shard) consumerHeartbeat(id string, req ConsumerHeartbeat, matches map[string][]string) (standing ConsumerStanding, err error) {
	switch g := s.groups[id]; {
	case req.Epoch != joinEpoch && (g == nil || g.consumer == nil):
		return standing, errNotConsumerGroup
	case g == nil:
		if err := s.admitGroup(ErrGroupFull); err != nil {
			return standing, err
		}
	case g.deleting > 0:
		return standing, errDeleting
	case g.share != nil:
		return standing, errNotConsumerGroup
	case req.Epoch == joinEpoch:
		if err := s.admitExclusive(g, req.Identity); err != nil {
			return standing, err
		}
	}
	if err := s.checkMembership(); err != nil {
		return standing, err
	}
	g, around := s.obtain(id), s.surroundings()
	defer s.settle(g)
	around.matches = matches
	session := s.config(id).Consumer.SessionTimeout
	if g.consumer != nil {
		g.consumer.session = session
		return g.consumer.heartbeat(around, req)
	}

	upgraded, err := upgrade(g.classic, around, session)
	if err != nil {
		return standing, err
	}
	if standing, err = upgraded.heartbeat(around, req); err != nil {
		return standing, err
	}
	g.classic.abandon(ErrRebalancing)
	g.classic, g.consumer = newClassicGroup(nil, around.now), upgraded
	records := upgraded.takeChanges(id)
	if g.membership != nil || g.unsettled > 0 { // Lag monitors read this as the end of a classic group.
		records = append(records, record{group: id, kind: kindMembership, removed: true})
	}
	g.lastWrite = s.submit(&write{group: g, records: records})
	return standing, nil
}

// settleConsumer writes what a consumer group's last event has changed, which may be its type.
func (s *shard) settleConsumer(g *group) *write {
	live := g.consumer
	assigned := live.writtenHeader.assignmentEpoch != live.header.assignmentEpoch && len(live.members) > 0
	records := live.takeChanges(g.id)
	switch {
	case live.onlyClassic():
		now := time.Now()
		saved := live.downgrade(now)
		records = append(asTombstones(append(records, live.records(g.id)...)), record{group: g.id, kind: kindMembership, membership: saved})
		g.classic, g.consumer = newClassicGroup(saved, now), nil
		s.log.Info().Str("group", g.id).Msg("consumer group has only classic members left, and takes their protocol")
	case !g.classic.unused(): // A classic member is joining the empty group.
		records, g.consumer = asTombstones(live.records(g.id)), nil
	case len(records) == 0:
		return nil
	case assigned:
		s.service.metrics.rebalances.Inc()
		s.log.Info().Str("group", g.id).Int32("epoch", live.header.epoch).Int("members", len(live.members)).
			Msg("consumer group has a new target assignment")
	}
	g.lastWrite = s.submit(&write{group: g, records: records})
	return g.lastWrite
}

// DescribeConsumers returns a consumer group, or ErrNotFound, also for a group of another type.
func (s *Service) DescribeConsumers(ctx context.Context, namespace tenancy.NamespaceID, id string) (ConsumerDescription, error) {
	if id == "" {
		return ConsumerDescription{}, errEmptyGroupID
	}
	var description ConsumerDescription
	var last *write
	sh, err := s.serve(ctx, namespace, id, func(sh *shard) error {
		g := sh.groups[id]
		if g == nil || g.consumer == nil {
			return errNotConsumerGroup
		}
		description, last = g.consumer.describe(), g.lastWrite
		return nil
	})
	if err == nil {
		err = sh.await(ctx, last)
	}
	if err != nil {
		return ConsumerDescription{}, err
	}
	return description, nil
}

// AdmitFetch says whether one who claims to be a member may fetch offsets. Only consumer groups ask.
func (s *Service) AdmitFetch(ctx context.Context, namespace tenancy.NamespaceID, id, memberID string, epoch int32) error {
	if memberID == "" && epoch < 0 {
		return nil
	}
	_, err := s.serve(ctx, namespace, id, func(sh *shard) error {
		if g := sh.groups[id]; g != nil && g.consumer != nil {
			return checkEpoch(g.consumer.members[memberID], epoch)
		}
		return nil
	})
	return err
}
