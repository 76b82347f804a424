package usage

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

const (
	mib        = 1 << 20
	modelSeeds = 2
	modelTick  = 25 * time.Millisecond
)

// A model is brokers that run the real planner and gate, each on its own beat and on reports that
// arrive late, over disks and partitions that are only numbers.
type model struct {
	t          *testing.T
	random     *rand.Rand
	now        time.Time
	brokers    []*modelBroker
	disks      []*modelDisk
	namespaces []*tenancy.Namespace
	producers  []*modelProducer
	pending    map[tenancy.NamespaceID]int64 // On each broker.
	storeDown  bool
	eager      bool // Sealed ledgers are offloaded unasked.
	// localOn is the disk that the local store shares, and measured that store as last walked.
	localOn         *modelDisk
	local, measured map[tenancy.NamespaceID]int64
	// first is when each remedy was first used.
	first map[string]time.Time
}

type modelDisk struct {
	id       bookie.ID
	pool     string
	size     int64
	accounts map[bookie.Account]int64
}

type modelLedger struct {
	bytes            int64
	disks            []*modelDisk // Nil once the hot copy is gone.
	sealed, archived bool
}

type modelBroker struct {
	planner     planner
	plan        *plan
	phase       int
	own, public witness // The others hear of it a few ticks later.
	ledgers     map[tenancy.NamespaceID][]*modelLedger
}

type modelProducer struct {
	namespace  *tenancy.Namespace
	broker     *modelBroker
	batchBytes int64
	quiet      bool // It must never be refused or throttled.
	next       time.Time
}

func newModel(t *testing.T, seed uint64, brokers int, diskMiB ...int64) *model {
	m := &model{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0),
		local: map[tenancy.NamespaceID]int64{}, first: map[string]time.Time{},
	}
	for range brokers {
		m.brokers = append(m.brokers, &modelBroker{phase: m.random.IntN(40), ledgers: map[tenancy.NamespaceID][]*modelLedger{}})
	}
	for i, size := range diskMiB {
		m.disks = append(m.disks, &modelDisk{id: bookie.ID{byte(i + 1)}, size: size * mib, accounts: map[bookie.Account]int64{}})
	}
	return m
}

func (m *model) namespace(tenant string, set ...func(*tenancy.Policy)) *tenancy.Namespace {
	quotas := tenancy.Quotas{HotBytes: tenancy.Auto, StoredBytes: tenancy.Unlimited, BacklogBytes: tenancy.Unlimited}
	n := &tenancy.Namespace{
		ID: tenancy.NamespaceID(len(m.namespaces) + 1), Tenant: tenant, Name: fmt.Sprint("n", len(m.namespaces)),
		Policy: tenancy.Policy{Quotas: quotas, TenantQuotas: quotas},
	}
	for _, change := range set {
		change(&n.Policy)
	}
	m.namespaces = append(m.namespaces, n)
	return n
}

func unbounded(p *tenancy.Policy) {
	p.Quotas.HotBytes, p.TenantQuotas.HotBytes = tenancy.Unlimited, tenancy.Unlimited
}

func storeIs(name string) func(*tenancy.Policy) {
	return func(p *tenancy.Policy) { p.OffloadStore = name }
}

// flood gives a namespace two connections to every broker, which each send a batch a tick.
func (m *model) flood(n *tenancy.Namespace, batchBytes int64) *tenancy.Namespace {
	for _, b := range slices.Concat(m.brokers, m.brokers) {
		m.producers = append(m.producers, &modelProducer{namespace: n, broker: b, batchBytes: batchBytes})
	}
	return n
}

func (m *model) quiet(n *tenancy.Namespace) {
	m.producers = append(m.producers, &modelProducer{namespace: n, broker: m.brokers[int(n.ID)%len(m.brokers)], batchBytes: 200, quiet: true})
}

func (m *model) quietTenants(count int) {
	for i := range count {
		m.quiet(m.namespace(fmt.Sprint("quiet", i)))
	}
}

func sum[K comparable](bytes map[K]int64) (total int64) {
	for _, part := range bytes {
		total += part
	}
	return total
}

func (m *model) status(d *modelDisk) bookie.Status {
	s := bookie.Status{CapacityBytes: d.size, UsedBytes: sum(d.accounts)}
	if d == m.localOn {
		s.CapacityBytes -= sum(m.measured)
	}
	s.FreeBytes = s.CapacityBytes - s.UsedBytes
	return s
}

// place picks three disks of the pool, those with the most room that are not crowded first.
func (m *model) place(n *tenancy.Namespace) []*modelDisk {
	pool := slices.DeleteFunc(slices.Clone(m.disks), func(d *modelDisk) bool { return d.pool != n.Policy.Bookies.Pool })
	weight := func(d *modelDisk) int64 {
		if s := m.status(d); !ledgers.Crowded(s) {
			return s.FreeBytes
		}
		return 0
	}
	slices.SortStableFunc(pool, func(a, b *modelDisk) int { return cmp.Compare(weight(b), weight(a)) })
	return pool[:min(len(pool), 3)]
}

func (m *model) run(d time.Duration) {
	m.t.Helper()
	for tick := range int(d / modelTick) {
		m.now = m.now.Add(modelTick)
		if tick%40 == 0 {
			m.measured = maps.Clone(m.local)
		}
		for _, b := range m.brokers {
			beat := tick + b.phase
			if beat%40 == 0 {
				m.survey(b)
			}
			if beat%10 == 0 || b.plan == nil || len(b.plan.accounts) < len(m.namespaces) {
				m.round(b)
			}
			if beat%10 == 3 {
				b.public = b.own
			}
			if beat%40 == 5 {
				m.relieve(b)
			}
		}
		for _, i := range m.random.Perm(len(m.producers)) {
			m.produce(m.producers[i])
		}
		for i, disk := range m.disks {
			if used := sum(disk.accounts); used >= disk.size || disk == m.localOn && used+sum(m.local) >= disk.size {
				m.t.Fatalf("disk %d is full: %v, and %v in the local store", i, disk.accounts, m.local)
			}
		}
	}
}

func (m *model) note(remedy string) {
	if m.first[remedy].IsZero() {
		m.first[remedy] = m.now
	}
}

func (m *model) produce(p *modelProducer) {
	if m.now.Before(p.next) {
		return
	}
	n, b := p.namespace, p.broker
	a := b.plan.byID[n.ID]
	throttle, refused := a.verdict.admit(p.batchBytes)
	if p.quiet && (refused != nil || throttle > 0) {
		m.t.Fatalf("quiet namespace %v was throttled for %v: %v", n, throttle, refused)
	}
	if p.next = m.now.Add(throttle); refused != nil {
		if refused.full {
			m.note("hold")
		}
		return
	}
	chain := b.ledgers[n.ID]
	if len(chain) == 0 || chain[len(chain)-1].sealed {
		chain = append(chain, &modelLedger{disks: m.place(n)})
		b.ledgers[n.ID] = chain
	}
	open := chain[len(chain)-1]
	for _, d := range open.disks {
		d.accounts[bookie.Account(n.ID)] += p.batchBytes
	}
	open.bytes += p.batchBytes
	open.sealed = open.bytes >= a.relief.LedgerBytes
}

func (m *model) survey(b *modelBroker) {
	s := survey{Holdings: map[tenancy.NamespaceID]*partition.Holding{}, Admitted: map[tenancy.NamespaceID]int64{}}
	for _, n := range m.namespaces {
		h := &partition.Holding{Partitions: 1}
		for _, l := range b.ledgers[n.ID] {
			if h.StoredBytes += l.bytes; l.archived && n.Policy.OffloadStore == offload.LocalStore {
				h.LocalBytes += l.bytes
			}
			if l.disks != nil {
				h.HotBytes, h.AutoBytes = h.HotBytes+l.bytes, h.AutoBytes+l.bytes
			}
			if l.disks != nil && l.archived {
				h.ArchivedBytes += l.bytes
			}
			if !l.sealed {
				h.OpenBytes, h.OpenLedgers = l.bytes, 1
				for _, d := range l.disks {
					h.Bookies = append(h.Bookies, d.id)
				}
			}
		}
		h.BacklogBytes, s.Holdings[n.ID] = h.StoredBytes, h
		if past := b.planner.histories[n.ID]; past != nil {
			s.Admitted[n.ID] = past.meter.bytes.Load()
		}
	}
	if m.localOn != nil && b == m.brokers[0] {
		s.Archive = &Archive{Bookie: m.localOn.id, Bytes: m.measured, CapacityBytes: m.status(m.localOn).CapacityBytes}
	}
	b.own.survey = s
}

func (m *model) round(b *modelBroker) {
	b.own.pulse = b.planner.begin(m.now)
	w := &world{
		now: m.now, brokers: len(m.brokers), namespaces: m.namespaces, witnesses: []witness{b.own}, steady: true, autoReplicas: min(len(m.disks), 3),
		pending:    m.pending,
		partitions: func(tenancy.NamespaceID) int64 { return int64(len(m.brokers)) },
		likely: func(n *tenancy.Namespace) (replicas int, ids []bookie.ID) {
			for _, d := range m.place(n) {
				ids = append(ids, d.id)
			}
			return len(ids), ids
		},
	}
	for _, other := range m.brokers {
		if other != b {
			w.witnesses = append(w.witnesses, other.public)
		}
	}
	for _, d := range m.disks {
		s := m.status(d)
		w.disks = append(w.disks, disk{
			id: d.id, pool: d.pool, up: true, writable: true, crowded: ledgers.Crowded(s),
			capacityBytes: s.CapacityBytes, freeBytes: s.FreeBytes, accounts: maps.Clone(d.accounts),
		})
	}
	for _, witness := range w.witnesses {
		w.archive = cmp.Or(witness.Archive, w.archive)
	}
	b.plan = b.planner.decide(w)
}

func (m *model) relieve(b *modelBroker) {
	for _, a := range b.plan.accounts {
		n, order := a.namespace, a.relief
		for _, l := range b.ledgers[n.ID] {
			leaves := slices.ContainsFunc(l.disks, func(d *modelDisk) bool { return slices.Contains(order.Leave, d.id) })
			switch {
			case !l.sealed:
				l.sealed = leaves || order.SealBytes > 0 && l.bytes >= order.SealBytes
			case !l.archived && n.Policy.OffloadStore != "" && !m.storeDown && (m.eager || order.Offload):
				if l.archived = true; n.Policy.OffloadStore == offload.LocalStore {
					m.local[n.ID] += l.bytes
				}
				if !m.eager {
					m.note("offload")
				}
			case l.archived && l.disks != nil && order.FreeBytes > 0:
				for _, d := range l.disks {
					d.accounts[bookie.Account(n.ID)] -= l.bytes
				}
				l.disks, order.FreeBytes = nil, order.FreeBytes-l.bytes
				m.note("free")
			}
		}
	}
}

// written is all that some namespaces have had admitted.
func (m *model) written(namespaces ...*tenancy.Namespace) (bytes int64) {
	for _, b := range m.brokers {
		for _, n := range namespaces {
			for _, l := range b.ledgers[n.ID] {
				bytes += l.bytes
			}
		}
	}
	return bytes
}

func (m *model) wantMiB(least, most float64, namespaces ...*tenancy.Namespace) {
	m.t.Helper()
	if got := float64(m.written(namespaces...)) / mib; got < least || got > most {
		m.t.Errorf("%v wrote %.1f MiB, want %v to %v", namespaces, got, least, most)
	}
}

func (m *model) wantHeld(n *tenancy.Namespace, want bound) {
	m.t.Helper()
	for _, b := range m.brokers {
		if met := b.plan.byID[n.ID].verdict.met(); met == nil || met.bound != want {
			m.t.Errorf("%v has met %v, want %v", n, met, want)
		}
	}
}
