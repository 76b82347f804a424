package quota

import (
	"context"
	"maps"
	"math"
	"time"

	"github.com/terrace/terrace/tenancy"
)

const (
	// smoothing is roughly the number of seconds over which the rates that are shown are averaged.
	smoothing = 3
	// slightRate is shown as none.
	slightRate = 0.1
)

// A UsageReport is what a broker's clients use, whether or not it is limited. It is JSON:
//
//	{"namespaces": {ID: figures}, "tenants": {name: figures},
//	 "chains": {namespace ID: bytes in etcd}, "seats": [producers, consumers]}
//
// Figures are {"rates": as in a DemandReport, "counts": [connections, groups]}. Each of the seats
// is {topic ID: {hash of host, user and client ID: connections}}.
type UsageReport struct {
	Namespaces map[tenancy.NamespaceID]figures `json:"namespaces"`
	Tenants    map[string]figures              `json:"tenants"`
	Chains     map[tenancy.NamespaceID]int64   `json:"chains"`
	Seats      [roles]seatTable                `json:"seats"`
}

type figures struct {
	Rates  [rates]float32 `json:"rates,omitzero"`
	Counts [counts]int64  `json:"counts"`
}

func (f figures) plus(other figures) figures {
	for r := range rates {
		f.Rates[r] += other.Rates[r]
	}
	for c := range counts {
		f.Counts[c] += other.Counts[c]
	}
	return f
}

func (f figures) quotas(metadataBytes int64) tenancy.Quotas {
	used := tenancy.Quotas{MetadataBytes: metadataBytes}
	for r := range rates {
		*r.in(&used) = int64(math.Round(float64(f.Rates[r])))
	}
	for c := range counts {
		*c.in(&used) = f.Counts[c]
	}
	return used
}

// figuresHere returns what a namespace uses on this broker. The caller holds mu.
func (s *Service) figuresHere(id tenancy.NamespaceID) (f figures) {
	if a := s.accounts[holder{Namespace: id}]; a != nil {
		f.Counts = a.counts
		for r := range rates {
			f.Rates[r] = float32(a.perSecond[r])
		}
	}
	return f
}

// Usage returns what a namespace uses across the cluster of its rates, connections, groups and metadata.
func (s *Service) Usage(id tenancy.NamespaceID) tenancy.Quotas {
	if s == nil {
		return tenancy.Quotas{}
	}
	return s.usageOf(id)
}

// TenantUsage is the sum of Usage over a tenant's namespaces.
func (s *Service) TenantUsage(tenant string) tenancy.Quotas {
	if s == nil {
		return tenancy.Quotas{}
	}
	return s.usageOf(s.namespacesOf(tenant)...)
}

func (s *Service) usageOf(ids ...tenancy.NamespaceID) tenancy.Quotas {
	others := s.options.Usage.Others()
	var sum figures
	s.mu.Lock()
	for _, id := range ids {
		sum = sum.plus(s.figuresHere(id))
		for _, report := range others {
			sum = sum.plus(report.Namespaces[id])
		}
	}
	s.mu.Unlock()
	return sum.quotas(s.metadataBytes(others, ids...))
}

// measure runs once in a usageInterval.
func (s *Service) measure() {
	others := s.options.Usage.Others()
	s.brokers.Store(int32(len(others) + 1))
	writing, grouped := s.smooth()
	s.checkChains(writing, others)
	if load := s.loadGroups.Load(); load != nil {
		for _, report := range others {
			for id, f := range report.Namespaces {
				if f.Counts[groups] > 0 {
					grouped[id] = struct{}{}
				}
			}
		}
		for id := range grouped {
			(*load)(id)
		}
	}
	s.announce()
}

// smooth takes in the last interval's use, and forgets idle accounts. It returns the namespaces that
// are written to, and those that have groups here.
func (s *Service) smooth() (writing map[*account]*tenancy.Namespace, grouped map[tenancy.NamespaceID]struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	writing, grouped = map[*account]*tenancy.Namespace{}, map[tenancy.NamespaceID]struct{}{}
	maps.DeleteFunc(s.accounts, func(h holder, a *account) bool {
		for r := range rates {
			used := float64(a.used[r].Swap(0)) / usageInterval.Seconds()
			if a.perSecond[r] += (used - a.perSecond[r]) / smoothing; a.perSecond[r] < slightRate {
				a.perSecond[r] = 0
			}
		}
		if a.perSecond[produceBytes] > 0 || a.overgrown.Load() != nil {
			writing[a] = a.namespace
		}
		if h.Tenant == "" && a.counts[groups] > 0 {
			grouped[h.Namespace] = struct{}{}
		}
		return a.idle(now)
	})
	return writing, grouped
}

// announce has a report sent.
func (s *Service) announce() {
	select {
	case s.news <- struct{}{}:
	default:
	}
}

func (s *Service) reportUsage(ctx context.Context) {
	for {
		select {
		case <-s.news:
		case <-ctx.Done():
			return
		}
		report := s.usageReport()
		s.options.Usage.Post(report)
		// A long report takes longer to send, and is sent less often.
		const namespacesPerPause = 20
		if Sleep(ctx, min(newsPause*time.Duration(1+len(report.Namespaces)/namespacesPerPause), usageInterval)) != nil {
			return
		}
	}
}

func (s *Service) usageReport() UsageReport {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := UsageReport{Namespaces: map[tenancy.NamespaceID]figures{}, Tenants: map[string]figures{}, Chains: s.chains}
	for h, a := range s.accounts {
		switch {
		case h.Tenant != "":
			report.Tenants[h.Tenant] = figures{Counts: a.counts}
		case h.Clients == 0:
			report.Namespaces[h.Namespace] = s.figuresHere(h.Namespace)
		}
	}
	for r, table := range s.seats {
		report.Seats[r] = table.clone()
	}
	return report
}
