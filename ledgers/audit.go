package ledgers

import (
	"context"
	"sync"

	"github.com/terrace/terrace/bookie"
)

// inspectBatch bounds the ledgers that are inspected together.
const inspectBatch = 512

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
