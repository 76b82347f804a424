package usage

import (
	"context"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	surveyEvery = time.Second
	// hurriedSurveyEvery is for while a producer waits for room that the broker can make.
	hurriedSurveyEvery = 300 * time.Millisecond
	reliefTimeout      = 10 * time.Second
)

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
