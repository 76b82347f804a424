package ledgers

import (
	"context"
	"slices"

	"github.com/terrace/terrace/bookie"
)

// mislaid reports whether every bookie of a closed ledger has answered, and some entry is on none.
func (a audit) mislaid() bool {
	silent := func(id bookie.ID) bool {
		_, answered := a.held[id]
		return !answered
	}
	return a.State == stateClosed && a.unavailable() && !slices.ContainsFunc(a.members(), silent)
}

// adoptCopies names in Others the bookies that hold some of a ledger unknown to its record, as after
// a backup from before a move is restored. It reports whether there is certainly no such bookie.
func (c *Client) adoptCopies(ctx context.Context, l *ledger) (none bool) {
	var found []bookie.ID
	none, named := true, l.holders()
	for _, m := range c.bookies.load().members {
		switch condition := m.condition(); {
		case condition == forgotten || slices.Contains(named, m.id):
		case condition == down:
			none = false
		default:
			if held, err := m.inspect(ctx, []ID{l.id}); err != nil {
				none = false
			} else if len(held[0].Runs) > 0 {
				none, found = false, append(found, m.id)
			}
		}
	}
	if _, err := c.addHolders(ctx, l, found); ignoreDeleted(err) != nil && ctx.Err() == nil {
		c.log.Warn().Err(err).Uint64("ledger", uint64(l.id)).Msg("cannot record where a ledger's copies are yet")
	}
	return none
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
