package quota

import (
	"slices"
	"time"
)

// maxDemands bounds a report. Those of clients are the first to be left out, and then hold for each broker.
const maxDemands = 20_000

// A DemandReport says how much of each limited rate a broker has just used. It is JSON:
//
//	[{"of": {"t": tenant} or {"n": namespace ID} or {"n": namespace ID, "c": hash of a client quota's names},
//	  "rates": [produce bytes, produce records, fetch bytes, fetch records, requests]}]
//
// A rate is by the second, or -1 if the broker used its whole share.
type DemandReport []demand

type demand struct {
	Of    holder         `json:"of"`
	Rates [rates]float32 `json:"rates"`
}

// fairShare is what a broker may use of a limit: all that the others leave, and at least as much as
// any of them. It does not depend on the broker's own demand, so load that moves here is served at
// once, and the others make way when they hear of it. It sorts the demands.
func fairShare(limit float64, others []float64) float64 {
	slices.Sort(others)
	sharers := float64(len(others) + 1)
	for _, used := range others {
		if used != hungry && used < limit/sharers {
			limit, sharers = limit-used, sharers-1
		}
	}
	return limit / sharers
}

// divide gives every bucket its share, and tells the other brokers of the demand here. It reports
// whether there is any: they must also hear, once, that it has ended.
func (s *Service) divide(demanded bool) bool {
	others := map[holder][]*demand{}
	for _, report := range s.options.Demand.Others() {
		for i := range report {
			others[report[i].Of] = append(others[report[i].Of], &report[i])
		}
	}
	report := s.reshare(others)
	if len(report) > 0 || demanded {
		s.options.Demand.Post(report)
	}
	return len(report) > 0
}

func (s *Service) reshare(others map[holder][]*demand) DemandReport {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, brokers := time.Now(), int(s.brokers.Load())
	var report, ofClients DemandReport
	var used []float64
	for h, a := range s.accounts {
		if latest, _ := s.options.Tenancy.Namespace(a.namespace.ID); latest != a.namespace || h.Clients != 0 && a.rules != s.rules.of(h.Namespace) {
			s.updateLimits(a, now)
		}
		own := demand{Of: h}
		for r := range rates {
			if a.buckets[r].limit.Load() == 0 {
				continue
			}
			used = used[:0]
			for _, other := range others[h] {
				used = append(used, float64(other.Rates[r]))
			}
			own.Rates[r] = float32(a.buckets[r].reshare(used, brokers, now))
		}
		switch {
		case own.Rates == [rates]float32{}:
		case h.Clients != 0:
			ofClients = append(ofClients, own)
		default:
			report = append(report, own)
		}
	}
	report = append(report, ofClients...)
	return report[:min(len(report), maxDemands)]
}
