package ledgers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

// placementPatience is how long Create waits for bookies that may be just coming up.
const placementPatience = time.Second

// Create opens a new ledger, in one transaction with the caller's. The function with may be nil,
// and may be called again with another ID. The error is meta.ErrConflict only if the caller's
// conditions failed.
func (c *Client) Create(ctx context.Context, spec Spec, observer Observer, with func(ID) meta.Txn) (*Writer, error) {
	draft, err := c.draftPatiently(ctx, spec)
	if err != nil {
		return nil, err
	}
	if _, err := c.transact(ctx, nil, draft, with); err != nil {
		return nil, err
	}
	return newWriter(c, draft, observer), nil
}

// Close ends the ledger at its last entry, in one transaction with the caller's. Every entry must
// have been confirmed. Whatever the outcome, the writer takes no more entries.
//
// The error is ErrFenced if the ledger is being recovered or is closed already, and otherwise
// meta.ErrConflict if the caller's conditions failed. After meta.ErrUnknownOutcome, Recover settles
// the ledger.
func (w *Writer) Close(ctx context.Context, with meta.Txn) (meta.Revision, error) {
	if err := w.seal(ctx); err != nil {
		return 0, err
	}
	return w.client.transact(ctx, w, nil, func(ID) meta.Txn { return with })
}

// Roll is Close and Create in one transaction. ErrNotEnoughBookies comes before anything is sent,
// and leaves the writer usable.
func (w *Writer) Roll(ctx context.Context, spec Spec, observer Observer, with func(next ID) meta.Txn) (*Writer, error) {
	draft, err := w.client.draft(spec)
	if err != nil {
		return nil, err
	}
	if err := w.seal(ctx); err != nil {
		return nil, err
	}
	if _, err := w.client.transact(ctx, w, draft, with); err != nil {
		return nil, err
	}
	return newWriter(w.client, draft, observer), nil
}

// draft places a ledger that has no ID yet.
func (c *Client) draft(spec Spec) (*ledger, error) {
	replicas, ackQuorum, err := spec.shape(c.bookies.load().replicated)
	if err != nil {
		return nil, err
	}
	pools, err := c.poolsFor(spec)
	if err != nil {
		return nil, err
	}
	all := c.bookies.candidates()
	for i := range all {
		if spec.Drain && all[i].condition == readOnly && all[i].freeBytes == 0 {
			all[i].condition = draining // It will do as a last resort.
		}
	}
	ensemble, err := place(all, pools, replicas, ackQuorum)
	if err != nil {
		return nil, err
	}
	return &ledger{ledgerRecord: ledgerRecord{
		State: stateOpen, Account: spec.Account, AckQuorum: ackQuorum, Auto: spec.Replicas == 0,
		Pools: storedPools(pools), Last: bookie.NoEntry, Fragments: []fragment{{Ensemble: ensemble}},
	}}, nil
}

// Likely returns how many copies a new ledger would have, and the bookies that it would most
// likely be given. There may be fewer of those.
func (c *Client) Likely(spec Spec) (replicas int, ensemble []bookie.ID) {
	replicas, _, err := spec.shape(c.bookies.load().replicated)
	if err != nil {
		return max(1, spec.Replicas), nil
	}
	pools, err := c.poolsFor(spec)
	if err != nil {
		return replicas, nil
	}
	all := c.bookies.candidates()
	for i := range all {
		all[i].luck = 1
	}
	for range replicas {
		if chosen, found := pick(all, pools, ensemble, down); found {
			ensemble = append(ensemble, chosen.id)
		}
	}
	return replicas, ensemble
}

// Shape says what a Spec's Replicas and AckQuorum come to today, or zeroes if they cannot be had.
func (c *Client) Shape(replicas, ackQuorum int) (int, int) {
	replicas, ackQuorum, _ = Spec{Replicas: replicas, AckQuorum: ackQuorum}.shape(c.bookies.load().replicated)
	return replicas, ackQuorum
}

// draftPatiently has the bookies polled afresh before it gives up.
func (c *Client) draftPatiently(ctx context.Context, spec Spec) (*ledger, error) {
	deadline := time.After(placementPatience)
	for {
		changed := c.bookies.nextChange()
		draft, err := c.draft(spec)
		if !errors.Is(err, ErrNotEnoughBookies) {
			return draft, err
		}
		for _, m := range c.bookies.load().members {
			if !m.condition().writable() {
				m.nudge()
			}
		}
		select {
		case <-changed:
		case <-deadline:
			return nil, err
		case <-ctx.Done():
			return nil, err
		}
	}
}

// seal stops appends, and waits for an ensemble change that is under way.
func (w *Writer) seal(ctx context.Context) error {
	w.mu.Lock()
	if w.state == writerOpen {
		w.state = writerSealed
	}
	state, unconfirmed, change := w.state, w.window.entries.count, w.change
	w.mu.Unlock()
	switch {
	case state != writerSealed:
		return w.errFenced()
	case unconfirmed > 0:
		return fmt.Errorf("ledger %d cannot be closed with %d entries unconfirmed", w.ID(), unconfirmed)
	case change == nil:
		return nil
	}
	select {
	case <-change.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("closing ledger %d: %w", w.ID(), ctx.Err())
	}
}

// transact closes a sealed writer's ledger, creates a drafted one, or both, together with the
// caller's transaction. It fills in the draft's ID and revision.
func (c *Client) transact(ctx context.Context, closing *Writer, draft *ledger, with func(ID) meta.Txn) (meta.Revision, error) {
	for {
		var txn meta.Txn
		var closed *ledger
		var next ticket
		var err error
		if closing != nil {
			closed = closing.reader.ledger.Load().clone()
			closed.close(closing.reader.Last())
			txn = closed.save()
		}
		if draft != nil {
			if next, err = c.ids.next(ctx); err != nil {
				return 0, err
			}
			draft.id = next.id
			txn = txn.And(draft.save()).And(meta.Txn{If: []meta.Cond{next.guard}})
		}
		if with != nil {
			txn = txn.And(with(next.id))
		}

		revision, err := c.store.Commit(ctx, txn)
		if err == nil {
			if draft != nil {
				draft.revision = revision
			}
			if closing != nil {
				closed.revision = revision
				closing.onClosed(closed)
			}
			return revision, nil
		}
		if errors.Is(err, meta.ErrConflict) {
			err = c.explainConflict(ctx, closing, next)
		}
		if err != nil {
			return 0, err
		}
	}
}

// explainConflict returns nil if one of this package's own conditions was merely out of date.
// Revisions only rise, so a condition that holds now held then, and the blame is the caller's.
func (c *Client) explainConflict(ctx context.Context, closing *Writer, next ticket) error {
	if closing != nil {
		current, err := c.load(ctx, closing.ID())
		if errors.Is(err, ErrNotFound) || err == nil && current.State != stateOpen {
			closing.Abandon()
			return closing.errFenced()
		}
		if err != nil {
			return err
		}
		if closing.reader.ledger.Swap(current).revision != current.revision {
			return nil
		}
	}
	if next.id != 0 {
		if stale, err := c.ids.stale(ctx, next); stale || err != nil {
			return err
		}
	}
	return meta.ErrConflict
}

func (w *Writer) onClosed(l *ledger) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state = writerClosed
	w.window.entries = ring[pending]{}
	w.reader.ledger.Store(l)
	w.reader.writing.Store(false)
	for _, r := range w.replicas {
		if r != nil {
			r.trim()
		}
	}
}
