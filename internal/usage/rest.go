package usage

import (
	"slices"
	"time"

	"github.com/terrace/terrace/internal/partition"
)

// A survey visits every partition, and so does the relief that follows it. While nothing is written
// the figures can only fall, so a broker with many partitions repeats its last report for a while.
const (
	// defaultRestPerPartition is longer than surveyEvery from 10,000 partitions on.
	defaultRestPerPartition = 100 * time.Microsecond
	maxRest                 = 10 * time.Second
)

// quiet reports whether no broker has lately admitted or throttled a write, and nothing in a plan
// waits for the next survey.
func quiet(w *world, p *plan) bool {
	writes := func(w witness) bool { return len(w.pulse.Admitted) > 0 || len(w.pulse.Slowed) > 0 }
	return !slices.ContainsFunc(w.witnesses, writes) && !slices.ContainsFunc(p.accounts, func(a *account) bool {
		moving := a.doubtful || a.holding.Partitions != w.partitions(a.namespace.ID)
		// A backlog grows with no write when a group goes back.
		return moving || a.holding.Deleting || a.verdict.met() != nil || a.makesRoom() || partition.LimitsBacklog(a.namespace)
	})
}

func (a *account) makesRoom() bool {
	r := &a.relief
	return a.freePart > 0 || r.Offload || r.SealBytes > 0 || len(r.Leave) > 0 || r.EvictHotUs > 0 || r.EvictStoredUs > 0
}

// restAfter returns how long a survey may stand in a quiet cluster.
func (s *surveying) restAfter(news *survey) time.Duration {
	var partitions int64
	for _, h := range news.Holdings {
		partitions += h.Partitions
	}
	return min(time.Duration(partitions)*s.options.restPerPartition, maxRest)
}

// rests reports whether the last survey still stands.
func (s *surveying) rests() bool {
	p := s.plan.Load()
	if p == nil || !p.quiet || !time.Now().Before(s.restUntil) || s.options.Partitions.Version() != s.version {
		return false
	}
	admitted := s.survey.Load().Admitted // The plan may be older than the latest write.
	return !slices.ContainsFunc(p.accounts, func(a *account) bool { return a.meter.bytes.Load() != admitted[a.namespace.ID] })
}
