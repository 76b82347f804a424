package usage

import (
	"math"
	"slices"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

// A namespace may write to a bookie while more is free there than
//
//	capacity × (floorPercent + spreadPercent × held / (held + share)) / 100
//
// where held and share are its tenant's. So as a disk fills, the tenant that is furthest over its
// share stops first, at no less than 75%, and each that stops leaves room for all the smaller ones.
const (
	floorPercent  = 2
	spreadPercent = 23
	// leastShares keeps a share at an eighth or more. If each of a thousand tenants had a thousandth,
	// all that store anything would be far over theirs, and would stop together.
	leastShares = 8
	// lastDiskStepShare is to a disk what lastStepPercent is to a quota.
	lastDiskStepShare = 200
)

// A disk is a bookie in one round.
type disk struct {
	id   bookie.ID
	node int32
	pool string
	// writable is false for one that is down, full or failed: writers do without it.
	up, writable, crowded, readOnly bool
	// capacityBytes is zero if the bookie has not answered since this broker started.
	capacityBytes, freeBytes int64
	// comingBytes may be on their way to it. They limit what more is admitted, and call for no relief.
	comingBytes int64
	accounts    map[bookie.Account]int64
	// archived is each namespace's part of the local store, if that shares the disk.
	archived map[tenancy.NamespaceID]int64
	// shrunkBytes is the capacity lost since that store was measured. freeBytes lacks it already.
	shrunkBytes int64

	tenants map[*scope]tenantOnDisk
	shares  *poolShares
}

type tenantOnDisk struct{ bytes, largestBytes int64 }

// poolShares describes those who divide a pool.
type poolShares struct {
	namespaces   int64
	pendingBytes int64              // Their appends that await the bookies.
	weights      map[*scope]float64 // Their hot quotas.
	totalWeight  float64
}

func (d *disk) heldBy(id tenancy.NamespaceID) int64 {
	return d.accounts[bookie.Account(id)] + d.archived[id]
}

// shareOf is an even part of the disk or, if that is more, one in proportion to the hot quotas.
func (d *disk) shareOf(tenant *scope) float64 {
	part := 1 / float64(min(max(len(d.shares.weights), 1), leastShares))
	if d.shares.totalWeight > 0 {
		part = max(part, d.shares.weights[tenant]/d.shares.totalWeight)
	}
	return part * float64(d.capacityBytes)
}

// countArchive makes the local store a part of its bookie's disk.
func (w *world) countArchive() {
	for i := range w.disks {
		// Where the store has taken all the room, the bookie is read-only and has no capacity of its own.
		if d := &w.disks[i]; w.archive != nil && d.id == w.archive.Bookie && (d.capacityBytes > 0 || d.readOnly) {
			d.shrunkBytes = max(0, w.archive.CapacityBytes-d.capacityBytes)
			d.archived = make(map[tenancy.NamespaceID]int64, len(w.archive.Bytes))
			for id, bytes := range w.archive.Bytes {
				d.archived[id] = bytes
				d.capacityBytes += bytes
			}
		}
	}
}

// oweArchive counts what the local store has taken since it was measured, and what is bound for it.
func (d *disk) oweArchive(a *account) {
	id, h := a.namespace.ID, &a.holding
	bytes := h.LocalBytes
	if a.namespace.Policy.OffloadStore == offload.LocalStore {
		bytes += max(h.HotBytes, a.used[hot]) - h.ArchivedBytes
	}
	if owed := bytes - d.archived[id]; owed > 0 {
		noticed := min(owed, d.shrunkBytes)
		d.archived[id], d.freeBytes = bytes, d.freeBytes-(owed-noticed)
		d.shrunkBytes, d.capacityBytes = d.shrunkBytes-noticed, d.capacityBytes+noticed
	}
}

type placementKey struct {
	pools    tenancy.Placement
	replicas int
}

// A placement is the bookies as the namespaces with one set of pools and copies see them.
type placement struct {
	replicas int
	// capacityBytes is what the pool can hold before replication, or zero if that is unknown.
	capacityBytes int64
	incomplete    bool // Some bookie is left out of that.
	// disks are those that new ledgers may go to, and avoided the crowded ones that they will not.
	disks   []*disk
	avoided []bookie.ID
	others  []*disk // Open ledgers may be on these too.
}

func newPlacement(w *world, namespace *tenancy.Namespace) *placement {
	replicas, likely := w.likely(namespace)
	p := &placement{replicas: replicas}
	pools, roomy := map[string]bool{}, true
	for i := range w.disks {
		if d := &w.disks[i]; slices.Contains(likely, d.id) {
			pools[d.pool], roomy = true, roomy && d.writable && !d.crowded
		}
	}
	var home, away []*disk
	for i := range w.disks {
		d := &w.disks[i]
		switch {
		case !pools[d.pool]:
			p.others = append(p.others, d)
		case roomy && d.crowded:
			p.others, p.avoided = append(p.others, d), append(p.avoided, d.id)
		default:
			p.disks = append(p.disks, d)
		}
		if d.pool == namespace.Policy.Bookies.Pool {
			home = append(home, d)
		} else if pools[d.pool] {
			away = append(away, d)
		}
	}
	if p.measure(home); p.capacityBytes == 0 {
		p.measure(away)
		p.incomplete = true
	}
	return p
}

// measure leaves out the bookies that take no writes, unless none does: the others go on without them.
func (p *placement) measure(disks []*disk) {
	var sizes, all []int64
	for _, d := range disks {
		if d.capacityBytes > 0 {
			if all = append(all, d.capacityBytes); !d.readOnly {
				sizes = append(sizes, d.capacityBytes)
			}
		}
	}
	if p.incomplete = len(sizes) < len(disks); len(sizes) == 0 {
		sizes = all
	}
	p.capacityBytes = capacityOf(sizes, p.replicas)
}

// capacityOf returns how many bytes fit disks of these sizes when each byte needs so many different
// disks. One that is larger than that is of no more use for it.
func capacityOf(sizes []int64, replicas int) int64 {
	slices.Sort(sizes)
	var total int64
	for _, size := range sizes {
		total += size
	}
	for copies := int64(min(replicas, len(sizes))); copies > 0; copies-- {
		largest := sizes[len(sizes)-1]
		if largest <= total/copies {
			return total / copies
		}
		sizes, total = sizes[:len(sizes)-1], total-largest
	}
	return 0
}

// weighDisks finds who holds each disk, and asks for relief where one is filling.
func weighDisks(w *world, p *plan) {
	pools := map[string]*poolShares{}
	for _, a := range p.accounts {
		s := obtain(pools, nil, a.namespace.Policy.Bookies.Pool)
		if s.weights == nil {
			s.weights = map[*scope]float64{}
		}
		before := s.weights[a.tenant]
		s.weights[a.tenant] = min(before+float64(a.limit[hot]), float64(min(a.tenant.limit[hot], a.placement.capacityBytes)))
		s.pendingBytes += a.pendingBytes
		s.namespaces, s.totalWeight = s.namespaces+1, s.totalWeight+s.weights[a.tenant]-before
	}
	for i := range w.disks {
		d := &w.disks[i]
		d.shares, d.tenants = obtain(pools, nil, d.pool), map[*scope]tenantOnDisk{}
		d.comingBytes += d.shares.pendingBytes
		var holders []*account
		for _, a := range p.accounts {
			if d.archived != nil {
				d.oweArchive(a)
				a.archiveBytes = d.archived[a.namespace.ID]
				a.tenant.archiveBytes += a.archiveBytes
			}
			if bytes := d.heldBy(a.namespace.ID); bytes > 0 {
				t := d.tenants[a.tenant]
				d.tenants[a.tenant], holders = tenantOnDisk{t.bytes + bytes, max(t.largestBytes, bytes)}, append(holders, a)
			}
		}
		if d.up {
			d.relieve(holders)
		}
	}
}

// relieve drops archived copies, and offloads early if that is not enough.
func (d *disk) relieve(holders []*account) {
	used := d.capacityBytes - d.freeBytes
	excess := used - percentOf(d.capacityBytes, freePercent)
	if excess <= 0 {
		return
	}
	var archived float64
	for _, a := range holders {
		if h := &a.holding; h.HotBytes > 0 {
			archived += float64(d.accounts[bookie.Account(a.namespace.ID)]) * float64(h.ArchivedBytes) / float64(h.HotBytes)
		}
	}
	for _, a := range holders {
		if archived > 0 {
			a.freePart = max(a.freePart, float64(excess)/archived)
		}
		if used-int64(archived) > percentOf(d.capacityBytes, offloadPercent) {
			a.offloadEarly(int64(d.shareOf(a.tenant)) / int64(len(a.tenant.accounts)))
		}
	}
}

// freeFor spares a tenant that writes little the guess at what is on its way, which errs high.
func (d *disk) freeFor(tenant *scope) int64 {
	if tenant.burstBytes+tenant.pendingBytes < d.capacityBytes/lastDiskStepShare {
		return d.freeBytes
	}
	return d.freeBytes - d.comingBytes
}

// room returns what a namespace may add to the disk by itself, and what it and those that are no
// further over their shares may add together.
func (d *disk) room(a *account) (alone, together int64) {
	tenant, share := d.tenants[a.tenant], d.shareOf(a.tenant)
	if tenant.largestBytes > 0 {
		// A tenant's small namespaces outlast its largest, by a margin that more of them do not widen.
		share *= 2 / (1 + float64(d.heldBy(a.namespace.ID))/float64(tenant.largestBytes))
	}
	held, spread := float64(tenant.bytes+a.tenant.pendingBytes), float64(percentOf(d.capacityBytes, spreadPercent))
	free := float64(d.freeFor(a.tenant) - percentOf(d.capacityBytes, floorPercent))
	// The tenant stops when it holds x, where free + held - x = spread × x / (x + share).
	b := spread + share - free - held
	stop := (math.Sqrt(b*b+4*max(0, free+held)*share) - b) / 2
	alone, together = int64(stop-held), int64(free-spread*held/(held+share))
	if d.archived != nil && a.namespace.Policy.OffloadStore == offload.LocalStore {
		alone /= 2 // Each byte comes to this disk twice.
	}
	return alone, together
}

// shareDisks gives the namespace its allowances on the tightest of the disks that it writes to.
func (a *account) shareDisks(brokers int) {
	v, parts := &a.verdict, int64(roomParts*brokers)
	own := allowance{meter: a.meter, base: a.base, bytes: math.MaxInt64, refusal: refusal{namespace: a.namespace, bound: disks}}
	v.pool.bytes, v.pool.refusal, v.poolMostBytes, v.privateBytes = math.MaxInt64, own.refusal, math.MaxInt64, math.MaxInt64
	consider := func(d *disk) {
		if !d.writable || d.capacityBytes == 0 {
			return
		}
		alone, together := d.room(a)
		lastStep := d.capacityBytes / lastDiskStepShare
		own.bytes, v.pool.bytes = min(own.bytes, step(alone, lastStep, brokers)), min(v.pool.bytes, step(together, lastStep, brokers))
		v.poolMostBytes = min(v.poolMostBytes, d.freeFor(a.tenant)/parts)
		v.privateBytes = min(v.privateBytes, together/parts/2/max(d.shares.namespaces, 1))
		v.pool.meter = v.meters[2]
	}
	for _, d := range a.placement.disks {
		consider(d)
	}
	for _, d := range a.placement.others {
		if !slices.Contains(a.own.Bookies, d.id) {
			continue
		}
		if consider(d); slices.Contains(a.placement.avoided, d.id) {
			a.relief.Leave = append(a.relief.Leave, d.id)
		}
	}
	if v.pool.meter != nil {
		own.refusal.full = own.bytes == 0
		v.allowances = append(v.allowances, own)
	}
}
