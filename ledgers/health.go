package ledgers

import (
	"context"
	"fmt"
	"slices"

	"github.com/terrace/terrace/bookie"
)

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
