package usage

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/tenancy"
)

const (
	// heldThrottle is how long a producer that is out of room waits between two attempts.
	heldThrottle = time.Second
	// verdictLifetime keeps a broker that was stalled from using room that the others have since filled.
	verdictLifetime = 2 * time.Second
)

// A meter counts the bytes that this broker has let through for a namespace, a tenant or a pool.
type meter struct{ bytes atomic.Int64 }

// An allowance is what may pass a meter until the next round.
type allowance struct {
	meter       *meter
	base, bytes int64 // The meter stood at base when the round began.
	refusal     refusal
}

func (a *allowance) spent() int64 { return a.meter.bytes.Load() - a.base }

// A verdict is a round's decision on one namespace. It never changes.
type verdict struct {
	namespace *tenancy.Namespace
	at        time.Time
	meters    [3]*meter // The namespace's, its tenant's and its pool's.
	// Each of these may be overdrawn by one batch, or a large batch could never pass.
	allowances []allowance
	// pool is shared with the other namespaces on the same disks. Not even one batch passes
	// poolMostBytes, and the namespace's first privateBytes pass whatever the others have taken.
	pool                        allowance
	poolMostBytes, privateBytes int64
	base                        int64 // Of the namespace's meter.
	unmeasured                  bool
	spareBytes                  int64 // For each partition of a coordinator's log.
}

// admit decides on a batch, and counts it if it passes. Past half of an allowance the producer is
// told to wait for the next round, so that few ever meet the other half's end.
func (v *verdict) admit(bytes int64) (throttle time.Duration, refused *refusal) {
	for i := range v.allowances {
		a := &v.allowances[i]
		spent := a.spent()
		if spent >= a.bytes && (refused == nil || a.refusal.outranks(refused)) {
			refused = &a.refusal
		}
		if spent+bytes > a.bytes/2 {
			throttle = roundEvery
		}
	}
	if refused == nil && v.pool.meter != nil && v.meters[0].bytes.Load()-v.base+bytes > v.privateBytes {
		spent := v.pool.spent()
		if spent >= v.pool.bytes || spent+bytes > v.poolMostBytes {
			refused = &v.pool.refusal
		}
		if spent+bytes > v.pool.bytes/2 {
			throttle = roundEvery
		}
	}
	switch {
	case refused == nil:
		v.count(bytes)
	case refused.full:
		throttle = heldThrottle
	default:
		throttle = roundEvery
	}
	return throttle, refused
}

func (v *verdict) count(bytes int64) {
	for _, m := range v.meters {
		m.bytes.Add(bytes)
	}
}

// met returns the gravest bound that the namespace has reached, if any.
func (v *verdict) met() (gravest *refusal) {
	for i := range v.allowances {
		if r := &v.allowances[i].refusal; r.full && (gravest == nil || r.outranks(gravest)) {
			gravest = r
		}
	}
	return gravest
}

// outOfRoom leaves the backlog out, which commits are the way to reduce.
func (v *verdict) outOfRoom() error {
	for i := range v.allowances {
		if a := &v.allowances[i]; a.refusal.bound != backlog && a.spent() >= a.bytes {
			return &a.refusal
		}
	}
	return nil
}

// covers reports whether the verdict was reached under the policies that a namespace has.
func (v *verdict) covers(namespace *tenancy.Namespace) bool {
	if v.namespace == namespace {
		return true
	}
	a, b := &v.namespace.Policy, &namespace.Policy
	return a.Quotas == b.Quotas && a.TenantQuotas == b.TenantQuotas && a.Bookies == b.Bookies &&
		a.StorageAction == b.StorageAction && a.BacklogAction == b.BacklogAction
}

// A gate is what lasts of a namespace on this broker from round to round.
type gate struct {
	meter     meter
	throttled atomic.Bool // Since the last round.
	// refused counts batches by bound, and paused those of a paused namespace.
	refused [disks + 1]atomic.Int64
	paused  atomic.Int64
	// What evicting has done: the bytes dropped, and the times that groups were moved.
	evictedBytes, skips atomic.Int64
}

// Admit decides on a batch before it has offsets. The producer is to be throttled for the time
// returned, whether or not there is an error. Admit waits, for one round, only when the namespace
// is new, its quotas have just changed, or the broker has stalled. A nil Guard admits everything.
func (g *Guard) Admit(namespace *tenancy.Namespace, bytes int) (throttle time.Duration, err error) {
	if g == nil {
		return 0, nil
	}
	gate, v := g.verdictOn(namespace.ID)
	if namespace.Policy.Paused {
		if gate != nil {
			gate.paused.Add(1)
		}
		g.options.Audit.QuotaRefusal(namespace, nil, "", errPaused)
		return heldThrottle, errPaused
	}
	if g.outdated(v, namespace) {
		g.awaitRound(g.ctx)
		gate, v = g.verdictOn(namespace.ID)
	}
	if v == nil || v.unmeasured {
		return roundEvery, errUnmeasured
	}
	throttle, refused := v.admit(int64(bytes) + bookie.EntryHeaderBytes)
	if throttle > 0 {
		gate.throttled.Store(true)
	}
	if refused == nil {
		return throttle, nil
	}
	gate.refused[refused.bound].Add(1)
	g.options.Audit.QuotaRefusal(namespace, nil, "", refused)
	if refused.final {
		throttle = roundEvery // The producer is to hear of it soon.
	}
	return throttle, refused
}

// AdmitDeadLetters is Admit without quota.backlog. A record is backlog until its dead letter is written,
// so holding that back would keep the quota full for ever.
func (g *Guard) AdmitDeadLetters(namespace *tenancy.Namespace, bytes int) error {
	gate, v := g.verdictOn(namespace.ID)
	if v == nil || v.unmeasured || namespace.Policy.Paused || g.outdated(v, namespace) {
		_, err := g.Admit(namespace, bytes)
		return err
	}
	lenient := *v
	lenient.allowances = slices.DeleteFunc(slices.Clone(v.allowances), func(a allowance) bool { return a.refusal.bound == backlog })
	_, refused := lenient.admit(int64(bytes) + bookie.EntryHeaderBytes)
	if refused == nil {
		return nil
	}
	gate.refused[refused.bound].Add(1)
	g.options.Audit.QuotaRefusal(namespace, nil, "", refused)
	return refused
}

// outdated reports whether a round would give a better verdict than one, which may be nil.
func (g *Guard) outdated(v *verdict, namespace *tenancy.Namespace) bool {
	if v != nil && v.covers(namespace) {
		return time.Since(v.at) > verdictLifetime
	}
	current, known := g.tenancy.Namespace(namespace.ID)
	return known && !current.Deleted && (v == nil || !v.covers(current))
}

// Charge implements statelog.Storage.
func (g *Guard) Charge(namespace tenancy.NamespaceID, bytes int) (spareBytes int64, full error) {
	_, v := g.verdictOn(namespace)
	if v == nil {
		return tenancy.Unlimited, nil
	}
	if bytes > 0 {
		v.count(int64(bytes) + bookie.EntryHeaderBytes)
	}
	return v.spareBytes, v.outOfRoom()
}

// Refused implements statelog.Auditor.
func (g *Guard) Refused(id tenancy.NamespaceID, cause error) {
	if namespace, found := g.tenancy.Namespace(id); found {
		g.options.Audit.QuotaRefusal(namespace, nil, "", cause)
	}
}

func (g *Guard) verdictOn(id tenancy.NamespaceID) (*gate, *verdict) {
	if p := g.plan.Load(); p != nil {
		if a := p.byID[id]; a != nil {
			return a.gate, &a.verdict
		}
	}
	return nil, nil
}
