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
	surveyEvery = time.Second
	// hurriedSurveyEvery is for while a producer waits for room that the broker can make.
	hurriedSurveyEvery = 300 * time.Millisecond
	// idleCursorsEvery is how often the groups are asked about a backlog that has no quota.
	idleCursorsEvery = 10 * time.Second
	// coordinatorTimeout bounds a call to the groups' coordinators, which delays a survey.
	coordinatorTimeout = time.Second
	reliefTimeout      = 10 * time.Second

	methodCursors = "usage.cursors.v1"
	methodSkip    = "usage.skip.v1"
)

var errUncovered = errors.New("some of the groups' coordinators did not answer")

// surveying is the state of the goroutine that measures this broker's partitions.
type surveying struct {
	*Guard
	surveyor *partition.Surveyor
	// cursors keeps a namespace's last full answer, so a coordinator that moves frees no backlog.
	cursors map[tenancy.NamespaceID]partition.Cursors
	askedAt map[tenancy.NamespaceID]time.Time

	version   uint64 // Of the partitions and their settings, when they were last measured.
	restUntil time.Time
}

func (g *Guard) runSurveys() {
	s := &surveying{Guard: g, surveyor: g.options.Partitions.NewSurveyor()}
	for pause := time.Duration(0); g.sleep(pause); {
		s.refreshCursors()
		if pause = surveyEvery; s.rests() {
			s.publish(*s.survey.Load()) // Or the other brokers would forget it.
			continue
		}
		s.measure()
		p := g.plan.Load()
		if p == nil {
			continue
		}
		if slices.ContainsFunc(p.accounts, (*account).awaitsRelief) {
			pause = hurriedSurveyEvery
			g.awaitRound(g.ctx)
			p = g.plan.Load()
		}
		signal(g.reliefDue)
		s.skipBacklogs(p)
	}
}

func (a *account) awaitsRelief() bool {
	policy := &a.namespace.Policy
	return a.slowed && (a.holding.ArchivedBytes > 0 || len(a.oldest[stored]) > 0 || policy.BacklogAction == tenancy.Evict)
}

// measure reads the meters first, so that a write which the survey misses is counted as a later one.
func (s *surveying) measure() {
	s.version = s.options.Partitions.Version()
	news := survey{Admitted: map[tenancy.NamespaceID]int64{}}
	if p := s.plan.Load(); p != nil {
		for id, a := range p.byID {
			if bytes := a.meter.bytes.Load(); bytes > 0 {
				news.Admitted[id] = bytes
			}
		}
	}
	for id, bytes := range s.options.Partitions.PendingBytes() {
		news.Admitted[id] = max(0, news.Admitted[id]-bytes)
	}
	news.Holdings = s.surveyor.Survey(s.cursors)
	s.restUntil = time.Now().Add(s.restAfter(&news))
	s.publish(news)
}

func (s *surveying) publish(news survey) {
	if s.options.Archive != nil {
		news.Archive = s.options.Archive()
	}
	s.survey.Store(&news)
	s.surveys.Post(news)
}

func (g *Guard) runRelief() {
	for {
		select {
		case <-g.reliefDue:
		case <-g.ctx.Done():
			return
		}
		ctx, cancel := context.WithTimeout(g.ctx, reliefTimeout)
		freed, evicted := g.options.Partitions.Relieve(ctx)
		cancel()
		for _, bytes := range freed {
			g.metrics.freedBytes.Add(float64(bytes))
		}
		for id, bytes := range evicted {
			if gate, v := g.verdictOn(id); gate != nil && bytes > 0 {
				gate.evictedBytes.Add(bytes)
				g.sparseLog.Info().Stringer("namespace", v.namespace).Int64("bytes", bytes).Msg("evicted the oldest records for a storage quota")
			}
		}
	}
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
