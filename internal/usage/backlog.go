package usage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	// idleCursorsEvery is how often the groups are asked about a backlog that has no quota.
	idleCursorsEvery = 10 * time.Second
	// coordinatorTimeout bounds a call to the groups' coordinators, which delays a survey.
	coordinatorTimeout = time.Second

	methodCursors = "usage.cursors.v1"
	methodSkip    = "usage.skip.v1"
)

var errUncovered = errors.New("some of the groups' coordinators did not answer")

// coverage lists the partitions that an answer is for, by the name of their log.
type coverage map[string][]int32

// groupLogs are where a namespace keeps how far its groups have read.
var groupLogs = []string{cluster.OffsetsTopic, cluster.ShareStateTopic}

func (g *Guard) hasGroups(id tenancy.NamespaceID) bool {
	return slices.ContainsFunc(groupLogs, func(name string) bool {
		_, found := g.options.Cluster.Topic(id, name)
		return found
	})
}

// coversAll reports whether some answer is for each partition of a namespace's logs of groups.
func (g *Guard) coversAll(id tenancy.NamespaceID, answers []coverage) bool {
	for _, name := range groupLogs {
		var covered []int32
		for _, answer := range answers {
			covered = append(covered, answer[name]...)
		}
		slices.Sort(covered)
		if topic, found := g.options.Cluster.Topic(id, name); found && len(slices.Compact(covered)) != int(topic.Partitions) {
			return false
		}
	}
	return true
}

func (g *Guard) slowestHere(ctx context.Context, id tenancy.NamespaceID) (cursors partition.Cursors, covered coverage) {
	covered = coverage{}
	cursors, indexes := g.options.Groups.Slowest(ctx, id)
	if len(indexes) > 0 {
		covered[cluster.OffsetsTopic] = indexes
	}
	if g.options.Shares == nil {
		return cursors, covered
	}
	if indexes := g.options.Shares.Slowest(id, cursors); len(indexes) > 0 {
		covered[cluster.ShareStateTopic] = indexes
	}
	return cursors, covered
}

func (g *Guard) serveSkip(ctx context.Context, request skipRequest) (coverage, error) {
	covered := coverage{cluster.OffsetsTopic: g.options.Groups.Skip(ctx, request.Namespace, request.To)}
	if g.options.Shares != nil {
		covered[cluster.ShareStateTopic] = g.options.Shares.Skip(ctx, request.Namespace, request.To)
	}
	return covered, nil
}

// slowest is one broker's answer about one namespace.
type slowest struct {
	Cursors partition.Cursors `json:"cursors,omitempty"`
	Covered coverage          `json:"covered,omitempty"`
}

func (g *Guard) serveCursors(ctx context.Context, ids []tenancy.NamespaceID) (map[tenancy.NamespaceID]slowest, error) {
	answers := map[tenancy.NamespaceID]slowest{}
	for _, id := range ids {
		if cursors, covered := g.slowestHere(ctx, id); len(covered) > 0 {
			answers[id] = slowest{cursors, covered}
		}
	}
	return answers, nil
}

type skipRequest struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	To        partition.Cursors   `json:"to"`
}

// askAll calls every broker at once, and returns the answers that came in time.
func askAll[Request, Answer any](g *Guard, method string, here func(context.Context, Request) (Answer, error), request Request) []Answer {
	ctx, cancel := context.WithTimeout(g.ctx, coordinatorTimeout)
	defer cancel()
	brokers := g.options.Cluster.Brokers()
	answers := make([]Answer, len(brokers))
	var calls sync.WaitGroup
	for i, broker := range brokers {
		calls.Go(func() {
			var err error
			if broker.ID == g.options.Cluster.Self().ID {
				answers[i], err = here(ctx, request)
			} else {
				err = g.options.Caller.Call(ctx, broker.PeerAddr, method, request, &answers[i])
			}
			if err != nil {
				g.options.Log.Debug().Err(err).Int32("broker", broker.ID).Str("method", method).Msg("no answer about groups")
			}
		})
	}
	calls.Wait()
	return answers
}

// refreshCursors asks about the namespaces that have a backlog quota or partitions here. The first
// kind may be given a partition at any moment, which must not count as read.
func (s *surveying) refreshCursors() {
	p, now := s.plan.Load(), time.Now()
	if p == nil {
		return
	}
	cursors, askedAt := map[tenancy.NamespaceID]partition.Cursors{}, map[tenancy.NamespaceID]time.Time{}
	var due []tenancy.NamespaceID
	for id, a := range p.byID {
		limited := partition.LimitsBacklog(a.namespace)
		if !s.hasGroups(id) {
			cursors[id] = nil
			continue
		}
		if known, found := s.cursors[id]; found {
			cursors[id], askedAt[id] = known, s.askedAt[id]
		}
		if limited || a.own.Partitions > 0 && now.Sub(askedAt[id]) >= idleCursorsEvery {
			due = append(due, id)
		}
	}
	if s.cursors, s.askedAt = cursors, askedAt; len(due) == 0 {
		return
	}
	answers := askAll(s.Guard, methodCursors, s.serveCursors, due)
	for _, id := range due {
		lowest, covered := partition.Cursors{}, []coverage{}
		for _, answer := range answers {
			covered = append(covered, answer[id].Covered)
			for topic, offsets := range answer[id].Cursors {
				for index, offset := range offsets {
					lowest.Lower(cluster.PartitionID{Topic: topic, Index: int32(index)}, offset)
				}
			}
		}
		if s.coversAll(id, covered) {
			cursors[id], askedAt[id] = lowest, now
		}
	}
}

// skipBacklogs moves the groups of namespaces that evict past their oldest records on this broker.
func (s *surveying) skipBacklogs(p *plan) {
	// Each may wait for a coordinator, and the next survey is not to wait for them all.
	began := time.Now()
	for id, a := range p.byID {
		if a.skipThroughUs == 0 || time.Since(began) > coordinatorTimeout {
			continue
		}
		err := s.surveyor.Skip(id, a.skipThroughUs, func(to partition.Cursors) error {
			if !s.coversAll(id, askAll(s.Guard, methodSkip, s.serveSkip, skipRequest{id, to})) {
				return fmt.Errorf("%w in %v", errUncovered, coordinatorTimeout)
			}
			a.gate.skips.Add(1)
			s.sparseLog.Info().Stringer("namespace", a.namespace).Msg("moved groups past the oldest records for a backlog quota")
			return nil
		})
		if err != nil {
			s.sparseLog.Warn().Err(err).Stringer("namespace", a.namespace).Msg("cannot skip a backlog yet")
		}
	}
}
