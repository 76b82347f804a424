package partition

import (
	"cmp"
	"slices"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

// The lists in a survey share surveySlices, so that it fits a report. Each has about as many slices
// as the other two allow.
const (
	surveySlices = 16 << 10
	minSlices    = 16
	maxSlices    = 128
)

// Holding is what one namespace's partitions hold on one broker, in bytes of batches. Its JSON is
// part of the reports that brokers exchange.
type Holding struct {
	// Partitions counts those that are fully measured, without internal ones.
	Partitions   int64 `json:"partitions,omitempty"`
	StoredBytes  int64 `json:"stored,omitempty"`
	LocalBytes   int64 `json:"local,omitempty"` // The part of that in the local store.
	BacklogBytes int64 `json:"backlog,omitempty"`

	// HotBytes is on bookies. The next three are parts of it.
	HotBytes      int64 `json:"hot,omitempty"`
	ArchivedBytes int64 `json:"archived,omitempty"`
	OpenBytes     int64 `json:"open,omitempty"`
	AutoBytes     int64 `json:"auto,omitempty"` // In ledgers whose number of copies is auto.
	// CopiedBytes is the size of all copies of the other ledgers.
	CopiedBytes int64 `json:"copied,omitempty"`
	OpenLedgers int64 `json:"open_ledgers,omitempty"`
	// Deleting means that bookies hold ledgers which are no longer counted here, or soon will not be.
	Deleting bool `json:"deleting,omitempty"`

	// These are what could be evicted for each quota, oldest first. They are empty unless the
	// namespace's action is evict. Records in open ledgers are last, at Unsealed.
	OldestHot     []Slice `json:"oldest_hot,omitempty"`
	OldestStored  []Slice `json:"oldest_stored,omitempty"`
	OldestBacklog []Slice `json:"oldest_backlog,omitempty"`

	// Bookies are those of the open ledgers.
	Bookies []bookie.ID `json:"-"`
}

// Slice is bytes that were all appended by a time, in microseconds.
type Slice struct {
	ThroughUs int64 `json:"us"`
	Bytes     int64 `json:"bytes"`
}

// Unsealed is the time of records that cannot be evicted until their ledger is sealed.
const Unsealed = never

// Cursors holds, for each topic and by partition, the lowest offset that any group has committed,
// or -1 where none has.
type Cursors map[cluster.TopicID][]int64

func (c Cursors) of(id cluster.PartitionID) int64 {
	if offsets := c[id.Topic]; int(id.Index) < len(offsets) {
		return offsets[id.Index]
	}
	return -1
}

// Lower takes in one group's offset.
func (c Cursors) Lower(id cluster.PartitionID, offset int64) {
	if known := c.of(id); offset < 0 || known >= 0 && known <= offset {
		return
	}
	offsets := c[id.Topic]
	for len(offsets) <= int(id.Index) {
		offsets = append(offsets, -1)
	}
	offsets[id.Index], c[id.Topic] = offset, offsets
}

// A Surveyor measures a manager's partitions, again and again. It is for one goroutine.
type Surveyor struct {
	manager *Manager
	trails  map[*Partition]*trail // Of the partitions that have a cursor.
}

// NewSurveyor returns a surveyor that has measured nothing yet.
func (m *Manager) NewSurveyor() *Surveyor { return &Surveyor{manager: m} }

// Survey measures every namespace that has a partition here, without I/O. A namespace that is
// missing from cursors has an unknown backlog.
func (s *Surveyor) Survey(cursors map[tenancy.NamespaceID]Cursors) map[tenancy.NamespaceID]*Holding {
	holdings, trails, now := map[tenancy.NamespaceID]*Holding{}, make(map[*Partition]*trail, len(s.trails)), time.Now()
	for _, p := range s.manager.partitions.where(nil) {
		settings := p.Settings()
		namespace := settings.Topic.Namespace
		h := holdings[namespace]
		if h == nil {
			h = &Holding{}
			holdings[namespace] = h
		}
		committed, known := cursors[namespace]
		p.mu.Lock()
		h.Deleting = h.Deleting || p.doomed
		if p.loaded && !p.stopped && !p.doomed {
			p.measure(h, settings)
			cursor := committed.of(p.id)
			if unsent := p.unsent(settings.Role, settings.Remotes...); unsent < p.end && (cursor < 0 || unsent < cursor) {
				cursor = unsent // Another cluster reads as a group does.
			}
			if cursor >= 0 {
				trails[p] = cmp.Or(s.trails[p], &trail{})
				trails[p].measure(h, p, settings, cursor, now)
			}
			if !settings.Topic.Internal && (known || !LimitsBacklog(settings.Namespace)) {
				h.Partitions++
			}
		}
		p.mu.Unlock()
	}
	s.trails = trails
	var lists []*[]Slice
	for _, h := range holdings {
		for _, list := range []*[]Slice{&h.OldestHot, &h.OldestStored, &h.OldestBacklog} {
			if len(*list) > 0 {
				lists = append(lists, list)
			}
		}
	}
	for _, list := range lists {
		*list = condense(*list, int64(min(max(surveySlices/len(lists), minSlices), maxSlices)))
	}
	return holdings
}

// LimitsBacklog reports whether a namespace or its tenant has a backlog quota.
func LimitsBacklog(namespace *tenancy.Namespace) bool {
	return min(namespace.Policy.Quotas.BacklogBytes, namespace.Policy.TenantQuotas.BacklogBytes) != tenancy.Unlimited
}

// evictable is false where dropping the oldest records would lose a key's only value, a
// coordinator's state, or what belongs to another cluster.
func (s *Settings) evictable() bool { return !s.Compact && !s.Topic.Internal && !s.Topic.ReadOnly }

// measure adds the partition to a holding. The caller holds mu.
func (p *Partition) measure(h *Holding, settings *Settings) {
	open := p.openSegment()
	if p.open != nil {
		open.Replicas = p.open.replicas
		h.OpenLedgers++
		for _, id := range p.open.writer.Ensemble() {
			if !slices.Contains(h.Bookies, id) {
				h.Bookies = append(h.Bookies, id)
			}
		}
	}
	h.OpenBytes += open.Bytes
	h.add(&open)
	for _, segments := range [][]segment{p.chain.kept, p.chain.segments} {
		for i := range segments {
			h.add(&segments[i])
		}
	}
	trimmed := len(p.chain.segments) > 0 && p.chain.segments[0].End <= p.chain.Start
	h.Deleting = h.Deleting || trimmed || slices.ContainsFunc(p.chain.dead, func(d dead) bool { return !isObject(d) })

	if settings.Namespace.Policy.StorageAction != tenancy.Evict || !settings.evictable() {
		return
	}
	var oldest []Slice
	p.eachOldest(func(s segment, throughUs int64) { oldest = append(oldest, Slice{throughUs, s.Bytes}) })
	if open.Bytes > 0 {
		oldest = append(oldest, Slice{Unsealed, open.Bytes})
	}
	if h.OldestStored = append(h.OldestStored, oldest...); p.allHot() {
		h.OldestHot = append(h.OldestHot, oldest...)
	}
}

func (h *Holding) add(s *segment) {
	h.StoredBytes += s.Bytes
	if s.Object.Store == offload.LocalStore {
		h.LocalBytes += s.Bytes
	}
	if !s.hot() {
		return
	}
	h.HotBytes += s.Bytes
	h.CopiedBytes += s.Bytes * int64(s.Replicas)
	if s.Replicas == 0 {
		h.AutoBytes += s.Bytes
	}
	if s.archived() {
		h.ArchivedBytes += s.Bytes
	}
}

// allHot is false where making room on the bookies would first drop an archive, since records go
// only from the front. The caller holds mu.
func (p *Partition) allHot() bool {
	return len(p.chain.kept) == 0 && !slices.ContainsFunc(p.chain.segments, segment.archived)
}

// eachOldest visits the sealed segments in the order of eviction, with times that never fall.
// The caller holds mu.
func (p *Partition) eachOldest(visit func(s segment, throughUs int64)) {
	throughUs := int64(1)
	for _, segments := range [][]segment{p.chain.kept, p.chain.segments} {
		for _, s := range segments {
			throughUs = max(throughUs, s.SealedMs*usPerMs)
			visit(s, throughUs)
		}
	}
}

// SortSlices puts the oldest first.
func SortSlices(all []Slice) {
	slices.SortFunc(all, func(a, b Slice) int { return cmp.Compare(a.ThroughUs, b.ThroughUs) })
}

// condense sorts slices, and joins neighbours until about so many are left.
func condense(all []Slice, count int64) (joined []Slice) {
	SortSlices(all)
	var total int64
	for _, s := range all {
		total += s.Bytes
	}
	for _, s := range all {
		last := len(joined) - 1
		if last >= 0 && (joined[last].ThroughUs == s.ThroughUs || joined[last].Bytes+s.Bytes <= 2*total/count && s.ThroughUs != Unsealed) {
			joined[last] = Slice{s.ThroughUs, joined[last].Bytes + s.Bytes}
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}
