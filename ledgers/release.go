package ledgers

import (
	"context"
	"errors"
	"slices"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

// A copy that has moved to its own pool is released from the bookie that it left. A deletion can
// arrive at any time after it was sent, so that bookie is first barred from the ledger's ensembles,
// by compare-and-swap on the record whose other copies were found whole. Only the one sender lifts
// the bar, once the bookie has answered. After a failure, or a second sender, it stays for good.

// bar keeps a bookie out of a ledger's ensembles.
type bar struct {
	Bookie bookie.ID `json:"bookie"`
	// Release is the one that may lift the bar, or zero if none may.
	Release int `json:"release,omitempty"`
}

func (r *ledgerRecord) barIndex(id bookie.ID) int {
	return slices.IndexFunc(r.Bars, func(b bar) bool { return b.Bookie == id })
}

// unbarred returns the candidates, with those that are barred made unfit to be spares.
func (r *ledgerRecord) unbarred(all []candidate) []candidate {
	if len(r.Bars) == 0 {
		return all
	}
	all = slices.Clone(all)
	for i := range all {
		if r.barIndex(all[i].id) >= 0 {
			all[i].condition = forgotten
		}
	}
	return all
}

// strays returns the bookies outside the ledger's first pool, and in none of its ensembles, that
// hold some of it or may.
func (a audit) strays(list *roster) []bookie.ID {
	if a.orphan {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.Others), func(id bookie.ID) bool {
		runs, answered := a.held[id]
		return list.rank(a.pools, id) == 0 || list.condition(id) == forgotten || answered && len(runs) == 0
	})
}

// surplus returns the strays that can be released today.
func (a audit) surplus(list *roster) []bookie.ID {
	if a.State != stateClosed || a.underReplicated() {
		return nil
	}
	return slices.DeleteFunc(a.strays(list), func(id bookie.ID) bool { return len(a.held[id]) == 0 })
}

// release deletes a ledger from bookies that an audit of l found surplus. They stay in Others,
// since a stale repair may yet send them something.
func (c *Client) release(ctx context.Context, l *ledger, surplus []bookie.ID) error {
	barred := l.clone()
	barred.Releases++
	for _, id := range surplus {
		if i := barred.barIndex(id); i >= 0 {
			barred.Bars[i].Release = 0
		} else {
			barred.Bars = append(barred.Bars, bar{id, barred.Releases})
		}
	}
	var err error
	if barred.revision, err = c.store.Commit(ctx, barred.save()); errors.Is(err, meta.ErrConflict) {
		return nil // The changed record gets another audit.
	} else if err != nil {
		return err
	}
	var lifted []bar
	var failures error
	for _, id := range surplus {
		if err := c.bookies.load().byID[id].delete(ctx, []ID{l.id}, 0); err != nil {
			failures = errors.Join(failures, err)
		} else {
			lifted = append(lifted, bar{id, barred.Releases})
		}
	}
	_, err = c.update(ctx, barred, func(l *ledger) bool {
		before := len(l.Bars)
		l.Bars = slices.DeleteFunc(l.Bars, func(b bar) bool { return slices.Contains(lifted, b) })
		return len(l.Bars) < before
	})
	return errors.Join(failures, ignoreDeleted(err))
}
