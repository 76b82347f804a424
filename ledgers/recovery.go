package ledgers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/terrace/terrace/bookie"
)

// Recover takes a ledger from its writer and closes it, or finds it closed. The result holds every
// entry that was or ever will be confirmed, and perhaps some after those. Recoveries may race, and
// all return the same end. It waits, until the context ends, for as many bookies as it needs and
// for no others.
func (c *Client) Recover(ctx context.Context, id ID) (*Reader, error) {
	began := time.Now()
	l, err := c.load(ctx, id)
	if err != nil {
		return nil, err
	}
	// From here on the writer can neither change the ensemble nor close.
	l, err = c.update(ctx, l, func(l *ledger) bool {
		if l.State != stateOpen {
			return false
		}
		l.State = stateRecovering
		return true
	})
	if err == nil {
		err = c.knowBookies(ctx, l)
	}
	if err != nil {
		return nil, err
	}
	if l.State == stateClosed {
		return newReader(c, l), nil
	}

	r := &recovery{client: c, id: id, account: l.Account, stored: l, local: l.clone(), source: l.lastFragment()}
	if l, err = r.run(ctx); err != nil {
		if errors.Is(err, ErrNotFound) {
			err = errors.Join(err, c.markAgain(ctx, id, r.local.holders()))
		}
		return nil, err
	}
	c.metrics.recoverySeconds.Observe(time.Since(began).Seconds())
	return newReader(c, l), c.knowBookies(ctx, l)
}

// recovery is one attempt to close a ledger.
type recovery struct {
	client  *Client
	id      ID
	account bookie.Account
	// stored and local belong to the goroutine that called Recover.
	stored *ledger
	// local has this recovery's ensemble changes. They reach the store only with the close: a rival
	// that read from a spare would be told that confirmed entries never existed.
	local *ledger
	// source is the writer's last fragment, which alone is fenced and read.
	source fragment
}

func (r *recovery) run(ctx context.Context) (*ledger, error) {
	confirmed, err := r.fence(ctx)
	if err != nil {
		return nil, err
	}
	next := recoveryStart(r.source, confirmed)
	for {
		entries, from, err := r.read(ctx, next)
		if err != nil {
			return nil, err
		}
		if len(entries) == 0 {
			break
		}
		if err := r.writeBack(ctx, entries, from); err != nil {
			return nil, err
		}
		next += bookie.EntryID(len(entries))
	}
	return r.client.update(ctx, r.stored, func(l *ledger) bool {
		if l.State == stateClosed {
			return false // A rival was first, and its end stands.
		}
		holders := union(l.holders(), r.local.holders())
		l.Fragments = r.local.clone().Fragments
		l.setHolders(holders)
		l.close(next - 1)
		return true
	})
}

// askSource starts a call to each bookie of the writer's last ensemble.
func askSource[T any](r *recovery, calls *fanOut[T], do func(context.Context, *member) (T, error)) veto {
	list := r.client.bookies.load()
	for slot, id := range r.source.Ensemble {
		if id != vacant {
			calls.insist(slot, func(ctx context.Context) (T, error) { return do(ctx, list.byID[id]) })
		}
	}
	return newVeto(r.source.Ensemble, r.stored.AckQuorum)
}

// forgotten is asked again after each failed attempt, so that Forget frees a recovery that waits.
func (r *recovery) forgotten() (gone slots) {
	list := r.client.bookies.load()
	for slot, id := range r.source.Ensemble {
		if list.condition(id) == forgotten {
			gone.add(slot)
		}
	}
	return gone
}

// fence returns, once the writer can confirm no more, the last entry known to be confirmed.
func (r *recovery) fence(ctx context.Context) (bookie.EntryID, error) {
	calls := newFanOut[bookie.EntryID](ctx, r.client)
	defer calls.stop()
	veto := askSource(r, calls, func(ctx context.Context, m *member) (bookie.EntryID, error) {
		return call(ctx, m, requestTimeout, func(ctx context.Context, s bookie.Service) (bookie.EntryID, error) {
			return s.Fence(ctx, r.id)
		})
	})
	confirmed := bookie.NoEntry
	for !veto.settled(r.forgotten()) {
		a, ok := calls.next(nil)
		if !ok {
			return 0, calls.failure(fmt.Sprintf("fencing ledger %d", r.id))
		}
		if a.err == nil {
			veto.onAnswer(a.index)
			confirmed = max(confirmed, a.value)
		}
	}
	return confirmed, nil
}

// read returns a run of entries and the bookie that has them, or none if the ledger ends before.
func (r *recovery) read(ctx context.Context, from bookie.EntryID) ([]bookie.Entry, bookie.ID, error) {
	calls := newFanOut[bookie.ReadResult](ctx, r.client)
	defer calls.stop()
	// The read fences too. Otherwise a bookie that the fence has not reached could deny the entry,
	// and then accept it and complete the writer's quorum.
	request := bookie.ReadRequest{Ledger: r.id, From: from, To: math.MaxInt64, MaxBytes: copyBytes, Fence: true}
	veto := askSource(r, calls, func(ctx context.Context, m *member) (bookie.ReadResult, error) {
		return m.read(ctx, request)
	})
	for !veto.settled(r.forgotten()) {
		switch a, ok := calls.next(nil); {
		case !ok:
			return nil, vacant, calls.failure(fmt.Sprintf("recovering entry %d of ledger %d", from, r.id))
		case a.err != nil:
		case len(a.value.Entries) > 0:
			return a.value.Entries, r.source.Ensemble[a.index], nil
		default:
			veto.onAnswer(a.index)
		}
	}
	if !veto.proven() {
		r.client.log.Error().Uint64("ledger", uint64(r.id)).Int64("entry", int64(from)).
			Msg("closing a ledger without its forgotten bookies: entries from this one on may be lost")
	}
	return nil, vacant, nil
}

// writeBack returns once an ack quorum has the entries, which one bookie is known to have.
func (r *recovery) writeBack(ctx context.Context, entries []bookie.Entry, holder bookie.ID) error {
	calls := newFanOut[bookie.ID](ctx, r.client)
	defer calls.stop()
	asked, have := []bookie.ID{holder}, []bookie.ID{holder}
	review := time.NewTicker(maxBackoff)
	defer review.Stop()
	for {
		ensemble, list := r.local.lastFragment().Ensemble, r.client.bookies.load()
		copies, hopes := 0, 0
		for _, id := range ensemble {
			if slices.Contains(have, id) {
				copies++
			} else if condition := list.condition(id); condition == healthy || condition == unknown {
				hopes++
			}
			if list.condition(id) != forgotten && !slices.Contains(asked, id) {
				asked = append(asked, id)
				calls.insist(len(asked), func(ctx context.Context) (bookie.ID, error) {
					return id, r.copyTo(ctx, list.byID[id], entries)
				})
			}
		}
		if copies >= r.stored.AckQuorum {
			return nil
		}
		if copies+hopes < r.stored.AckQuorum {
			if replaced, err := r.replaceOne(ctx, entries[0].ID, have); err != nil {
				return err
			} else if replaced {
				continue
			}
		}
		if a, ok := calls.next(review.C); ok && a.err == nil {
			have = append(have, a.value)
		} else if calls.ctx.Err() != nil {
			return calls.failure(fmt.Sprintf("writing back entry %d of ledger %d", entries[0].ID, r.id))
		}
	}
}

// copyTo makes one attempt, and sees it through even if recovery has moved on without it: by then
// the ledger may be deleted, and a copy that lands after the deletion would stay for ever.
func (r *recovery) copyTo(wanted context.Context, m *member, entries []bookie.Entry) error {
	c := r.client
	err := m.copy(c.tasks.ctx, r.account, entries)
	if wanted.Err() == nil || m == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.tasks.ctx, requestTimeout)
	defer cancel()
	if _, loadErr := c.load(ctx, r.id); errors.Is(loadErr, ErrNotFound) {
		if err := c.markAgain(ctx, r.id, []bookie.ID{m.id}); err != nil && c.tasks.ctx.Err() == nil {
			c.log.Warn().Err(err).Uint64("ledger", uint64(r.id)).Stringer("bookie", m.id).
				Msg("a bookie may keep some entries of a deleted ledger")
		}
	}
	return err
}

// replaceOne gives a spare the slot of the least fit bookie that lacks the entries from first on.
func (r *recovery) replaceOne(ctx context.Context, first bookie.EntryID, have []bookie.ID) (bool, error) {
	ensemble, list := r.local.lastFragment().Ensemble, r.client.bookies.load()
	slot, worst := -1, healthy
	for i, id := range ensemble {
		if condition := list.condition(id); condition > worst && !slices.Contains(have, id) {
			slot, worst = i, condition
		}
	}
	if slot < 0 {
		return false, nil
	}
	spare, found := pickSpare(r.client.bookies.candidates(), r.client.poolsOf(r.local), ensemble, slot)
	if !found {
		return false, nil
	}
	stored, err := r.client.addHolders(ctx, r.stored, []bookie.ID{spare})
	if err != nil {
		return false, err
	}
	r.stored = stored
	r.local.replace(first, slot, spare)
	return true, nil
}
