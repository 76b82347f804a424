package ledgers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

const (
	// auditInterval is how often every ledger is inspected without a reason.
	auditInterval = time.Hour
	// retryInterval is how long a ledger that could not be mended waits, unless something changes.
	retryInterval = 30 * time.Second
	// repairBatch ledgers are planned together, and maxRepairs of them mended at one time.
	repairBatch = 64
	maxRepairs  = 8
)

// repairer finds closed ledgers that lack copies, and mends them. It inspects a ledger when its
// record or pools change, when one of its bookies changes or reports damage, and otherwise seldom.
type repairer struct {
	client    *Client
	catalogue *catalogue
	limiter   *rate.Limiter

	findings map[ID]*finding
	bookies  map[bookie.ID]bookieView // As of the last pass.
	// Nothing needs doing before nextDue while the catalogue is at version and the bookies stay.
	version    uint64
	policies   uint64 // The version of the pools' policy.
	replicated bool
	nextDue    time.Time
}

// finding is what is known of a ledger.
type finding struct {
	revision meta.Revision
	pools    []string
	due      time.Time // When to look again.
	// shortSince is when it was first found under-replicated, and zero if it is not.
	shortSince time.Time
	// wanting means that it has work left, which a change in any bookie may allow.
	wanting bool
	// mended means that copies were made since it was last inspected.
	mended bool
}

// bookieView is all that repair's decisions take from a bookie.
type bookieView struct {
	condition condition
	standing  standing
	pool      string
	damaged   []ID
}

func newRepairer(c *Client, all *catalogue) *repairer {
	return &repairer{
		client: c, catalogue: all, findings: map[ID]*finding{},
		limiter: rate.NewLimiter(rate.Limit(c.options.RepairBytesPerSecond), copyBytes),
	}
}

// standingOf is always current, so that a long pass stops moving copies off a bookie that is back.
func (r *repairer) standingOf(id bookie.ID) standing {
	switch m := r.client.bookies.load().byID[id]; {
	case m == nil:
		return staying
	case m.lost(time.Now()) || m.info.Load().State == BookieDraining:
		return leaving
	case m.condition() == readOnly:
		return full
	default:
		return staying
	}
}

// lookAtBookies returns those that have changed, and the ledgers that are newly reported damaged.
func (r *repairer) lookAtBookies(list *roster) (changed map[bookie.ID]bool, damaged map[ID]bool) {
	changed, damaged = map[bookie.ID]bool{}, map[ID]bool{}
	views := make(map[bookie.ID]bookieView, len(list.members))
	for _, m := range list.members {
		// A busy bookie may be impaired every so often, which is no reason to inspect it.
		view := bookieView{max(m.condition(), impaired), r.standingOf(m.id), m.info.Load().Pool, m.health.Load().status.Damaged}
		old, known := r.bookies[m.id]
		if !known || old.condition != view.condition || old.standing != view.standing || old.pool != view.pool {
			changed[m.id] = true
		}
		for _, id := range view.damaged {
			// Damage that stays on the list may be new damage in the same ledger.
			if f := r.findings[id]; f != nil && !f.wanting || !slices.Contains(old.damaged, id) {
				damaged[id] = true
			}
		}
		views[m.id] = view
	}
	r.bookies = views
	return changed, damaged
}

// suspects returns the ledgers that need a look, and forgets those that are deleted.
func (r *repairer) suspects(now time.Time) []*ledger {
	list, version := r.client.bookies.load(), r.catalogue.currentVersion()
	changed, damaged := r.lookAtBookies(list)
	widened, policies := list.replicated != r.replicated, r.client.poolsVersion()
	if len(changed)+len(damaged) == 0 && !widened && version == r.version && policies == r.policies && now.Before(r.nextDue) {
		return nil
	}
	r.version, r.policies, r.replicated = version, policies, list.replicated

	var suspects []*ledger
	all := r.catalogue.allLedgers()
	for _, l := range all {
		f := r.findings[l.id]
		if f == nil {
			f = &finding{}
			r.findings[l.id] = f
		}
		touched := len(changed) > 0 &&
			(f.wanting || slices.ContainsFunc(l.members(), func(id bookie.ID) bool { return changed[id] }))
		repooled := !slices.Equal(f.pools, r.client.poolsOf(l))
		if touched || widened || repooled || damaged[l.id] || f.revision != l.revision || !now.Before(f.due) {
			suspects = append(suspects, l)
		}
	}
	if len(r.findings) > len(all) {
		maps.DeleteFunc(r.findings, func(id ID, _ *finding) bool {
			_, found := slices.BinarySearchFunc(all, id, func(l *ledger, id ID) int { return cmp.Compare(l.id, id) })
			return !found
		})
	}
	if len(suspects) == 0 {
		r.sumUp(now)
	}
	return suspects
}

// pass looks at the suspects and mends what it can.
func (r *repairer) pass(ctx context.Context) {
	suspects := r.suspects(time.Now())
	if len(suspects) == 0 {
		return
	}
	// All are counted before any is mended, since mending may take hours.
	var workable []*ledger
	r.auditAll(ctx, suspects, func(a audit, _ []task) { workable = append(workable, a.ledger) })
	counted := time.Time{}
	for batch := range slices.Chunk(workable, repairBatch) {
		if now := time.Now(); now.Sub(counted) >= maxRepairInterval {
			counted = now
			r.sumUp(now)
		}
		r.mendAll(ctx, batch)
	}
	r.sumUp(time.Now())
}

// mendAll plans afresh, since the ledgers may have waited long for their turn.
func (r *repairer) mendAll(ctx context.Context, batch []*ledger) {
	var group errgroup.Group
	group.SetLimit(maxRepairs)
	r.auditAll(ctx, batch, func(a audit, tasks []task) {
		f := r.findings[a.id]
		group.Go(func() error {
			var err error
			if len(tasks) > 0 {
				err = r.mend(ctx, a.ledger, tasks)
			} else {
				err = r.client.release(ctx, a.ledger, a.surplus(r.client.bookies.load()))
			}
			if err != nil {
				return fmt.Errorf("ledger %d: %w", a.id, err)
			}
			f.due, f.mended = time.Time{}, true // The next pass checks the result.
			return nil
		})
	})
	if err := group.Wait(); err != nil && ctx.Err() == nil {
		r.client.log.Warn().Err(err).Msg("cannot repair a ledger yet")
	}
}

// auditAll inspects ledgers, notes the findings, and hands over what can be done for each.
func (r *repairer) auditAll(ctx context.Context, ledgers []*ledger, each func(audit, []task)) {
	auditor, delay := newAuditor(r.client), r.client.options.RepairDelay
	for batch := range slices.Chunk(ledgers, inspectBatch) {
		for _, a := range auditor.audit(ctx, batch) {
			if ctx.Err() != nil {
				return
			}
			now, f, list := time.Now(), r.findings[a.id], r.client.bookies.load()
			f.revision, f.pools, f.due, f.mended = a.revision, a.pools, now.Add(auditInterval), false
			f.shortSince = since(f.shortSince, now, a.underReplicated())
			f.wanting = !f.shortSince.IsZero() || list.displaced(a.pools, a.ledger) || len(a.strays(list)) > 0 ||
				slices.ContainsFunc(a.members(), func(id bookie.ID) bool { return r.standingOf(id) == leaving })
			if !f.wanting || a.State != stateClosed {
				continue
			}
			if a.mislaid() {
				r.client.adoptCopies(ctx, a.ledger) // A changed record gets another audit.
			}
			overdue := !f.shortSince.IsZero() && now.Sub(f.shortSince) >= delay || r.reportedDamaged(a.ledger)
			if f.due = now.Add(retryInterval); !overdue && !f.shortSince.IsZero() {
				f.due = f.shortSince.Add(delay)
			}
			if tasks := planRepair(a, r.client.bookies.candidates(), r.standingOf, overdue); len(tasks)+len(a.surplus(list)) > 0 {
				each(a, tasks)
			}
		}
	}
}

// reportedDamaged tells of a loss that no restart will undo, and which so need not wait.
func (r *repairer) reportedDamaged(l *ledger) bool {
	return slices.ContainsFunc(l.members(), func(id bookie.ID) bool { return slices.Contains(r.bookies[id].damaged, l.id) })
}

// sumUp publishes the count of under-replicated ledgers, and notes when the next is due.
func (r *repairer) sumUp(now time.Time) {
	short := 0
	r.nextDue = now.Add(auditInterval)
	for _, f := range r.findings {
		if !f.shortSince.IsZero() && !f.mended {
			short++
		}
		if f.due.Before(r.nextDue) {
			r.nextDue = f.due
		}
	}
	r.client.metrics.underReplicated.Set(float64(short))
}

// mend carries out a plan. A slot changes hands only once its new bookie has every entry.
func (r *repairer) mend(ctx context.Context, l *ledger, tasks []task) error {
	c := r.client
	var targets []bookie.ID
	for _, t := range tasks {
		targets = union(targets, []bookie.ID{t.target})
	}
	planned := l
	l, err := c.addHolders(ctx, l, targets)
	if err != nil {
		return ignoreDeleted(err)
	}
	var done []task
	var failures error
	reader := newReader(c, l)
	for _, t := range tasks {
		if err := r.fill(ctx, reader, l.Account, t); err != nil {
			failures = errors.Join(failures, err)
		} else {
			done = append(done, t)
		}
	}
	// Read afresh even if no slot changes hands, to learn of a deletion meanwhile.
	if l, err = c.load(ctx, l.id); err == nil {
		_, err = c.update(ctx, l, func(l *ledger) bool { return handOver(l, planned, done) })
	}
	if errors.Is(err, ErrNotFound) {
		return c.markAgain(ctx, planned.id, targets)
	}
	return errors.Join(failures, err)
}

func ignoreDeleted(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// handOver gives slots to the spares that have been filled, unless another repairer has changed
// them since the plan was made, or may have emptied a spare. It reports whether l changed.
func handOver(l, planned *ledger, done []task) (changed bool) {
	if l.Releases != planned.Releases {
		return false
	}
	holder := func(l *ledger, t task) bookie.ID {
		if ensemble := l.Fragments[t.fragment].Ensemble; t.slot < len(ensemble) {
			return ensemble[t.slot]
		}
		return vacant
	}
	for _, t := range done {
		if holder(l, t) == holder(planned, t) && !slices.Contains(l.Fragments[t.fragment].Ensemble, t.target) {
			l.assign(t.fragment, t.slot, t.target)
			changed = true
		}
	}
	return changed
}

// fill copies a task's entries to its target, at the limited rate.
func (r *repairer) fill(ctx context.Context, reader *Reader, account bookie.Account, t task) error {
	target := r.client.bookies.load().byID[t.target]
	for _, run := range t.runs {
		for run.From < run.To {
			entries, err := reader.Read(ctx, run.From, bookie.Seek{}, copyBytes)
			if err != nil {
				return err
			}
			entries = entries[:min(len(entries), int(run.To-run.From))]
			bytes := 0
			for i := range entries {
				bytes += bookie.EntryHeaderBytes + len(entries[i].Payload)
			}
			for left := bytes; left > 0; left -= copyBytes {
				if err := r.limiter.WaitN(ctx, min(left, copyBytes)); err != nil {
					return err
				}
			}
			if err := target.copy(ctx, account, entries); err != nil {
				return err
			}
			r.client.metrics.repairedBytes.Add(float64(bytes))
			run.From += bookie.EntryID(len(entries))
		}
	}
	return nil
}
