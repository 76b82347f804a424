package usage

import (
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	// settleTime is how long the reports may take to show a change in the catalogue, and the
	// bookies a deletion.
	settleTime = 2500 * time.Millisecond
	// startPatience is how long a broker that has just started holds namespaces back whose total or
	// backlog quota it cannot check yet.
	startPatience = 10 * time.Second
	// burstDecay is what is left of a namespace's recent traffic after a round, in percent.
	burstDecay = 95
)

// A survey is what a broker tells the others about once a second.
type survey struct {
	Holdings map[tenancy.NamespaceID]*partition.Holding `json:"holdings"`
	// Admitted is where its meters stood, less what had yet to reach a ledger.
	Admitted map[tenancy.NamespaceID]int64 `json:"admitted"`
	Archive  *Archive                      `json:"archive,omitempty"`
}

// A pulse is what a broker tells the others in every round, of the namespaces that wrote lately.
type pulse struct {
	Admitted map[tenancy.NamespaceID]int64 `json:"admitted,omitempty"`
	Slowed   []tenancy.NamespaceID         `json:"slowed,omitempty"`
}

// A witness is one broker's latest word. This broker is the first of a round's.
type witness struct {
	survey
	pulse pulse
}

// Archive is the local store, where it takes its room from a bookie.
type Archive struct {
	Bookie bookie.ID `json:"bookie"`
	// Bytes is the size of each namespace's files. Those of none are under zero.
	Bytes map[tenancy.NamespaceID]int64 `json:"bytes"`
	// CapacityBytes is the bookie's when the files had those sizes, or zero if that is unknown.
	CapacityBytes int64 `json:"capacity,omitempty"`
}

// history is what rounds remember of a namespace.
type history struct {
	gate
	expected, counted int64     // Partitions, in the catalogue and in the reports.
	expectedAt        time.Time // When the first last fell.
	// changedAt is when the first last changed, and movedAt when the second did without that.
	changedAt, movedAt time.Time
	// missing stands in for the partitions that no broker has loaded.
	reported, missing byQuota
	hotBytes          int64
	deletedAt         time.Time // When hot segments were last seen to go.
	burstBytes        int64     // About the most that it has lately written between two surveys.
	unsureUntil       time.Time

	lastBase           int64 // Of its meter.
	activeAt, slowedAt time.Time
}

// An account is one namespace in one round.
type account struct {
	namespace *tenancy.Namespace
	gate      *gate
	tenant    *scope
	placement *placement
	scope     // Of the namespace alone.

	own     partition.Holding // On this broker.
	holding partition.Holding // On all, without the lists.
	oldest  [quotaCount][]partition.Slice
	slowed  bool

	verdict verdict
	relief  partition.Relief
	// freePart is how much of its archived copies it is to drop, from 0 to 1.
	freePart      float64
	skipThroughUs int64
}

// A scope is what a quota holds for: a namespace, or a tenant.
type scope struct {
	accounts []*account
	meter    *meter
	base     int64
	limit    byQuota
	auto     bool // Whether the hot limit is.
	// used counts what may still be on its way to the bookies, and certain does not.
	used, certain byQuota
	// evictable is the figure that agrees with the lists of what is oldest.
	evictable  byQuota
	burstBytes int64
	// pendingBytes awaits the bookies: on this broker, and as much again on each of the others.
	pendingBytes int64
	// archiveBytes is in the local store or bound for it, where that shares a disk.
	archiveBytes int64
	// doubtful means that some partition may be counted twice.
	doubtful bool
}

func (s *scope) include(a *account) {
	s.accounts = append(s.accounts, a)
	for q := range quotaCount {
		s.used[q] += a.used[q]
		s.certain[q] += a.certain[q]
		s.evictable[q] += a.evictable[q]
	}
	s.burstBytes += a.burstBytes
	s.pendingBytes += a.pendingBytes
	s.doubtful = s.doubtful || a.doubtful
}

// gather adds up the brokers' reports, and returns what they have admitted since making them.
func (a *account) gather(witnesses []witness) (sinceBytes int64) {
	id, sum := a.namespace.ID, &a.holding
	for i := range witnesses {
		w := &witnesses[i]
		if admitted, active := w.pulse.Admitted[id]; active {
			sinceBytes += max(0, admitted-w.Admitted[id])
		}
		h := w.Holdings[id]
		if h == nil {
			continue
		}
		if i == 0 {
			a.own = *h
		}
		sum.Partitions += h.Partitions
		sum.StoredBytes += h.StoredBytes
		sum.LocalBytes += h.LocalBytes
		sum.BacklogBytes += h.BacklogBytes
		sum.HotBytes += h.HotBytes
		sum.ArchivedBytes += h.ArchivedBytes
		sum.OpenBytes += h.OpenBytes
		sum.AutoBytes += h.AutoBytes
		sum.CopiedBytes += h.CopiedBytes
		sum.OpenLedgers += h.OpenLedgers
		sum.Deleting = sum.Deleting || h.Deleting
		for q, oldest := range [...][]partition.Slice{hot: h.OldestHot, stored: h.OldestStored, backlog: h.OldestBacklog} {
			a.oldest[q] = append(a.oldest[q], oldest...)
		}
	}
	return sinceBytes
}

// onBookies is what the bookies that are up hold of the namespace, before replication. No bookie
// has two copies of an entry, so the fullest one's figure is right even while copies are missing.
func (a *account) onBookies(w *world) int64 {
	var sum, most int64
	for i := range w.disks {
		if d := &w.disks[i]; d.up {
			bytes := d.accounts[bookie.Account(a.namespace.ID)]
			sum, most = sum+bytes, max(most, bytes)
		}
	}
	copies := float64(a.placement.replicas)
	if h := &a.holding; h.HotBytes > 0 {
		copies = float64(h.CopiedBytes+h.AutoBytes*int64(w.autoReplicas)) / float64(h.HotBytes)
	}
	return max(most, int64(float64(sum)/max(copies, 1)))
}

// measure works out the namespace's figures.
func (a *account) measure(w *world, past *history) {
	sinceBytes := a.gather(w.witnesses)
	h := &a.holding
	surveyed := byQuota{hot: h.HotBytes, stored: h.StoredBytes, backlog: h.BacklogBytes}
	var reported byQuota
	for q := range quotaCount {
		reported[q] = surveyed[q] + sinceBytes
	}
	expected := w.partitions(a.namespace.ID)
	a.used = past.bridge(w.now, reported, expected, h.Partitions)
	// One that has moved may be in two reports while another is in none, which the count hides.
	a.doubtful = h.Partitions > expected || w.now.Sub(past.movedAt) < settleTime
	a.certain, a.evictable = surveyed, surveyed
	a.verdict.unmeasured = w.now.Before(past.unsureUntil) &&
		(partition.LimitsBacklog(a.namespace) || min(a.namespace.Policy.Quotas.StoredBytes, a.namespace.Policy.TenantQuotas.StoredBytes) != tenancy.Unlimited)

	// The bookies need no stand-in for a partition that is moving, and are right sooner about a deletion.
	held := a.onBookies(w)
	a.used[hot] = max(held+w.pending[a.namespace.ID], min(a.used[hot], reported[hot]))
	a.certain[hot], a.pendingBytes = held, w.pending[a.namespace.ID]*int64(w.brokers)

	if h.Deleting || h.HotBytes < past.hotBytes {
		past.deletedAt = w.now
	}
	// Framing counts too, but while ledgers are going the bookies' figure would evict them twice.
	if w.steady && h.Partitions == expected && w.now.Sub(past.deletedAt) > settleTime {
		a.evictable[hot] = max(h.HotBytes, held)
	}
	past.hotBytes, past.burstBytes = h.HotBytes, max(sinceBytes, past.burstBytes*burstDecay/100)
	a.burstBytes = past.burstBytes
}

// bridge keeps the figures steady while partitions move: for a moment each may be in no broker's
// report, or in two.
func (past *history) bridge(now time.Time, reported byQuota, expected, counted int64) (figures byQuota) {
	if expected < past.expected {
		past.expectedAt = now
	}
	if expected != past.expected {
		past.changedAt = now
	} else if counted != past.counted && now.Sub(past.changedAt) >= settleTime {
		past.movedAt = now
	}
	deleting := now.Sub(past.expectedAt) < settleTime
	for q := range quotaCount {
		before := past.reported[q] + past.missing[q]
		switch {
		case counted > expected:
			past.missing[q] = 0
			reported[q] = min(reported[q], max(before, int64(float64(reported[q])*float64(expected)/float64(counted))))
		case counted == expected:
			past.missing[q], past.unsureUntil = 0, time.Time{}
		case counted > past.counted:
			past.missing[q] = min(past.missing[q], max(0, before-reported[q]))
		case counted < past.counted && !deleting:
			past.missing[q] = max(0, before-reported[q])
		}
		figures[q] = reported[q] + past.missing[q]
	}
	past.reported, past.expected, past.counted = reported, expected, counted
	return figures
}
