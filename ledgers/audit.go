package ledgers

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/terrace/terrace/bookie"
)

// inspectBatch bounds the ledgers that are inspected together.
const inspectBatch = 512

// maxAuditRounds bounds how often Health goes back to a ledger whose record keeps changing.
const maxAuditRounds = 3

// Health is the state of all ledgers' copies.
type Health struct {
	// Ledgers counts all that are not deleted, and Open those of them that are not closed.
	Ledgers, Open int
	// UnderReplicated counts the ledgers that have, within reach, fewer copies of some entry than
	// they should. An open ledger is judged by its bookies, without regard to gaps.
	UnderReplicated int
	// Unavailable counts those of them that have no copy of some entry within reach.
	Unavailable int
	// Displaced counts the ledgers that have a copy in a fallback pool, or outside their pools.
	Displaced int
	// Dead counts the deleted ledgers whose bytes some bookie has yet to remove.
	Dead int
	// ByBookie counts the ledgers that depend on each bookie. A drain is done at zero.
	ByBookie map[bookie.ID]int
}

// Health reads every ledger's record, and asks the bookies what they hold. It works on any node,
// and is too costly to call more than every few seconds.
func (c *Client) Health(ctx context.Context) (Health, error) {
	ledgers, err := c.listLedgers(ctx)
	if err != nil {
		return Health{}, err
	}
	marks, _, err := c.store.List(ctx, deadPrefix)
	if err != nil {
		return Health{}, fmt.Errorf("listing dead ledgers: %w", err)
	}
	if err := c.follower.Sync(ctx); err != nil {
		return Health{}, err
	}
	report := Health{Ledgers: len(ledgers), Dead: len(marks), ByBookie: countByBookie(ledgers)}
	for _, l := range ledgers {
		if l.State != stateClosed {
			report.Open++
		}
		if c.bookies.load().displaced(c.poolsOf(l), l) {
			report.Displaced++
		}
	}
	short, err := c.findShort(ctx, ledgers)
	if err != nil {
		return Health{}, err
	}
	for _, a := range short {
		if report.UnderReplicated++; a.unavailable() {
			report.Unavailable++
		}
	}
	return report, ctx.Err()
}

// findShort returns the audits of the under-replicated ledgers. One that is deleted or moved while
// its bookies are asked seems to lack copies, so a finding counts only if the record has stayed.
func (c *Client) findShort(ctx context.Context, ledgers []*ledger) (short []audit, err error) {
	auditor := newAuditor(c)
	for round := 1; ; round++ {
		suspects := map[ID]audit{}
		for batch := range slices.Chunk(ledgers, inspectBatch) {
			for _, a := range auditor.audit(ctx, batch) {
				if a.underReplicated() {
					suspects[a.id] = a
				}
			}
		}
		if len(suspects) == 0 {
			return short, nil
		}
		current, err := c.listLedgers(ctx)
		if err != nil {
			return nil, err
		}
		ledgers = nil
		for _, l := range current {
			if a, suspect := suspects[l.id]; suspect && l.revision != a.revision && round < maxAuditRounds {
				ledgers = append(ledgers, l)
			} else if suspect {
				short = append(short, a)
			}
		}
	}
}

// Vanished reports whether a closed ledger is certainly beyond reading: every bookie is
// forgotten, or has said that it holds none of it. A restored backup can name such a ledger.
func (c *Client) Vanished(ctx context.Context, id ID) bool {
	l, err := c.load(ctx, id)
	if err != nil || l.State != stateClosed || c.knowBookies(ctx, l) != nil {
		return false
	}
	list := c.bookies.load()
	for _, holder := range l.holders() {
		if list.condition(holder) == forgotten {
			continue
		}
		if held, err := list.byID[holder].inspect(ctx, []ID{id}); err != nil || held[0].Bytes > 0 || len(held[0].Runs) > 0 {
			return false
		}
	}
	if !c.adoptCopies(ctx, l) {
		return false
	}
	after, err := c.load(ctx, id) // Repair may have moved it meanwhile.
	return err == nil && after.revision == l.revision
}

func (c *Client) listLedgers(ctx context.Context) ([]*ledger, error) {
	all, _, err := c.store.List(ctx, ledgerPrefix)
	if err != nil {
		return nil, fmt.Errorf("listing ledgers: %w", err)
	}
	ledgers := make([]*ledger, len(all))
	for i, kv := range all {
		if ledgers[i], err = decodeLedger(kv); err != nil {
			return nil, err
		}
	}
	return ledgers, nil
}

func countByBookie(ledgers []*ledger) map[bookie.ID]int {
	counts := map[bookie.ID]int{}
	for _, l := range ledgers {
		for _, id := range l.members() {
			counts[id]++
		}
	}
	return counts
}

// audit is a ledger with what its bookies hold of it. Its methods do no I/O.
type audit struct {
	*ledger
	replicated bool
	pools      []string // Where it belongs today.
	// orphan means that its account is not known, so pools may be out of date and is no reason to move.
	orphan bool
	// held has the runs of each bookie that answered.
	held map[bookie.ID][]bookie.Run
}

// width returns the number of copies that a fragment should have.
func (r *ledgerRecord) width(index int, replicated bool) int {
	width := len(r.Fragments[index].Ensemble)
	if r.Auto && replicated {
		return max(width, autoReplicas)
	}
	return width
}

// missing returns what a bookie lacks of a closed ledger's fragment. Of an open one, it lacks nothing.
func (a audit) missing(index int, id bookie.ID) []bookie.Run {
	if a.State != stateClosed {
		return nil
	}
	return subtract([]bookie.Run{a.span(index, a.Last)}, a.held[id])
}

func (a audit) underReplicated() bool {
	for index, f := range a.Fragments {
		whole := 0
		for _, id := range f.Ensemble {
			if _, answered := a.held[id]; answered && len(a.missing(index, id)) == 0 {
				whole++
			}
		}
		if whole < a.width(index, a.replicated) {
			return true
		}
	}
	return false
}

func (a audit) unavailable() bool {
	if a.State != stateClosed {
		return len(a.held) == 0
	}
	return len(a.unreachable(bookie.Run{From: 0, To: a.Last + 1})) > 0
}

// unreachable returns the entries of a run that no bookie within reach has.
func (a audit) unreachable(run bookie.Run) []bookie.Run {
	rest := subtract([]bookie.Run{run}, nil)
	for _, runs := range a.held {
		rest = subtract(rest, runs)
	}
	return rest
}

// subtract returns the entries of wanted that are not in held. All three are in rising order.
func subtract(wanted, held []bookie.Run) []bookie.Run {
	var rest []bookie.Run
	for _, run := range wanted {
		for _, h := range held {
			if h.To <= run.From || h.From >= run.To {
				continue
			}
			if h.From > run.From {
				rest = append(rest, bookie.Run{From: run.From, To: h.From})
			}
			run.From = h.To
		}
		if run.From < run.To {
			rest = append(rest, run)
		}
	}
	return rest
}

// auditor makes one round of audits, in which it waits for no bookie twice.
type auditor struct {
	client *Client
	failed map[bookie.ID]bool
}

func newAuditor(c *Client) *auditor { return &auditor{client: c, failed: map[bookie.ID]bool{}} }

// audit asks all the holders of some ledgers at once.
func (r *auditor) audit(ctx context.Context, ledgers []*ledger) []audit {
	list := r.client.bookies.load()
	audits := make([]audit, len(ledgers))
	questions := map[bookie.ID][]int{}
	for i, l := range ledgers {
		audits[i] = audit{ledger: l, replicated: list.replicated, held: map[bookie.ID][]bookie.Run{}}
		audits[i].pools, audits[i].orphan = r.client.lookUpPools(l)
		for _, id := range l.holders() {
			if list.condition(id) < down && !r.failed[id] {
				questions[id] = append(questions[id], i)
			}
		}
	}
	var group sync.WaitGroup
	var mu sync.Mutex
	for holder, indexes := range questions {
		group.Go(func() {
			ids := make([]ID, len(indexes))
			for i, index := range indexes {
				ids[i] = ledgers[index].id
			}
			holdings, err := list.byID[holder].inspect(ctx, ids)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				r.failed[holder] = true
				return
			}
			for i, index := range indexes {
				audits[index].held[holder] = holdings[i].Runs
			}
		})
	}
	group.Wait()
	return audits
}
