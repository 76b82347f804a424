package usage

import (
	"slices"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/tenancy"
)

// These are percentages of a hot quota, and likewise of a bookie's capacity.
const (
	// Above freePercent, archived segments lose their hot copies without the deletion lag.
	freePercent = 60
	// If more than offloadPercent would still be left, ledgers are sealed and offloaded early.
	offloadPercent = ledgers.CrowdedPercent
)

const (
	// Eviction begins at evictPercent of a quota. It makes room for evictBursts times what was lately
	// written between two surveys, within these percentages.
	evictPercent     = 95
	evictBursts      = 8
	leastRoomPercent = 10
	mostRoomPercent  = 50
	// openShare is the part of a quota that open ledgers may hold together.
	openShare = 4
	// earlySealShare is the part of a quota or a share that is worth sealing for an early offload.
	earlySealShare = 64
)

func percentOf(bytes, percent int64) int64 { return int64(float64(bytes) * float64(percent) / 100) }

// relieve makes room under a scope's quotas: first in the ways that lose nothing, then by eviction
// where that is the action.
func (s *scope) relieve() {
	var hotBytes, archived, open, openLedgers int64
	for _, a := range s.accounts {
		h := &a.holding
		hotBytes, archived, open, openLedgers = hotBytes+h.HotBytes, archived+h.ArchivedBytes, open+h.OpenBytes, openLedgers+h.OpenLedgers
	}
	used, limit := s.used[hot], s.limit[hot]
	crowded := open > min(limit, s.limit[stored])/openShare || used > limit/2 && open > hotBytes/openShare
	for _, a := range s.accounts {
		if excess := used - percentOf(limit, freePercent); excess > 0 && archived > 0 {
			a.freePart = max(a.freePart, float64(excess)/float64(archived))
		}
		if used-archived > percentOf(limit, offloadPercent) {
			a.offloadEarly(limit / int64(len(s.accounts)))
		}
		if crowded {
			a.seal(open / max(openLedgers, 1) / 2)
		}
	}
	for q := hot; q < disks; q++ {
		s.evict(q)
	}
}

// seal has the open ledgers sealed that hold so much.
func (a *account) seal(bytes int64) {
	if bytes = max(bytes, 1); a.relief.SealBytes == 0 || bytes < a.relief.SealBytes {
		a.relief.SealBytes = bytes
	}
}

// offloadEarly seals only once the store has taken most of what was sealed before. So a store that
// is down does not cost etcd a ledger a second.
func (a *account) offloadEarly(shareBytes int64) {
	if a.namespace.Policy.OffloadStore == "" {
		return
	}
	a.relief.Offload = true
	if h := &a.holding; h.OpenBytes > shareBytes/earlySealShare && 2*h.OpenBytes > h.HotBytes-h.ArchivedBytes {
		a.seal(h.OpenBytes / max(h.OpenLedgers, 1) / 2)
	}
}

// evict picks the time through which the scope's oldest records go. Every broker picks the same one
// from the same reports, and picking it again from reports that are out of date drops nothing more.
func (s *scope) evict(q bound) {
	used, limit := s.evictable[q], s.limit[q]
	if limit == tenancy.Unlimited || used < percentOf(limit, evictPercent) || s.doubtful {
		return
	}
	evicting := slices.DeleteFunc(slices.Clone(s.accounts), func(a *account) bool {
		return q.action(&a.namespace.Policy) != tenancy.Evict
	})
	var oldest []partition.Slice
	var kept int64
	for _, a := range s.accounts {
		if q == hot && s.auto && a.placement.incomplete {
			return
		}
		kept += [...]int64{hot: a.holding.HotBytes, stored: a.holding.StoredBytes, backlog: a.holding.BacklogBytes}[q]
		if q == hot {
			kept, used = kept-a.holding.ArchivedBytes, used-a.holding.ArchivedBytes // Those copies go first.
		}
	}
	for _, a := range evicting {
		oldest = append(oldest, a.oldest[q]...)
	}
	for _, slice := range oldest {
		kept -= slice.Bytes
	}
	if kept >= limit || used < percentOf(limit, evictPercent) {
		return // Dropping all that may be dropped would not make room, or is not needed.
	}
	room := min(max(evictBursts*s.burstBytes, percentOf(limit, leastRoomPercent)), percentOf(limit, mostRoomPercent))
	throughUs, unsealed := cutoff(oldest, used-max(limit-room, kept+(limit-kept)/2))
	for _, a := range evicting {
		through := [...]*int64{hot: &a.relief.EvictHotUs, stored: &a.relief.EvictStoredUs, backlog: &a.skipThroughUs}[q]
		if *through = max(*through, throughUs); unsealed {
			a.seal(1)
		}
	}
}

// cutoff returns the time through which slices hold so many bytes, and whether some of those have
// yet to be sealed.
func cutoff(oldest []partition.Slice, bytes int64) (throughUs int64, unsealed bool) {
	partition.SortSlices(oldest)
	for _, slice := range oldest {
		if bytes <= 0 {
			break
		}
		if slice.ThroughUs == partition.Unsealed {
			return throughUs, true
		}
		throughUs, bytes = slice.ThroughUs, bytes-slice.Bytes
	}
	return throughUs, false
}
