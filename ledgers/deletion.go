package ledgers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

const (
	// MaxDelete bounds the ledgers of one Delete, which leaves half a transaction to its caller.
	MaxDelete = 16
	// maxQueuedMarks bounds the marks that wait for the client that set them. Maintain finds the rest.
	maxQueuedMarks = 4096
	// collectBatch bounds the marks that are collected together.
	collectBatch = 256
)

// deadMark is a deadRecord at a revision.
type deadMark struct {
	id       ID
	account  bookie.Account
	holders  []bookie.ID
	revision meta.Revision
}

func decodeMark(kv meta.KV) (deadMark, error) {
	id, err := parseKey(kv.Key, deadPrefix)
	if err != nil {
		return deadMark{}, err
	}
	var record deadRecord
	err = meta.Decode(kv, recordVersion, &record)
	return deadMark{id: id, account: record.Account, holders: record.Holders, revision: kv.Revision}, err
}

// save is the transaction that stores the mark, or drops it if it has no holders left.
func (d deadMark) save() meta.Txn {
	key := deadKey(d.id)
	op := meta.Delete(key)
	if len(d.holders) > 0 {
		op = meta.Put(key, recordVersion, deadRecord{Account: d.account, Holders: d.holders})
	}
	return meta.Txn{If: []meta.Cond{{Key: key, Revision: d.revision}}, Then: []meta.Op{op}}
}

// Delete marks up to MaxDelete closed ledgers dead, in one transaction with the caller's, and passes
// over those that are gone already. Their bytes leave the bookies in the background. The error is
// meta.ErrConflict only if the caller's conditions failed.
func (c *Client) Delete(ctx context.Context, ids []ID, with meta.Txn) (meta.Revision, error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	if len(ids) > MaxDelete {
		return 0, fmt.Errorf("cannot delete %d ledgers at once: the limit is %d", len(ids), MaxDelete)
	}
	var tried []meta.Cond
	for attempt := 0; ; attempt++ {
		ledgers, err := c.loadClosed(ctx, ids)
		if err != nil {
			return 0, err
		}
		var txn meta.Txn
		for _, l := range ledgers {
			txn.If = append(txn.If, meta.Cond{Key: ledgerKey(l.id), Revision: l.revision})
			txn.Then = append(txn.Then, meta.Delete(ledgerKey(l.id)),
				meta.Put(deadKey(l.id), recordVersion, deadRecord{Account: l.Account, Holders: l.holders()}))
		}
		if attempt > 0 && slices.Equal(txn.If, tried) {
			return 0, meta.ErrConflict
		}
		tried = txn.If
		revision, err := c.store.Commit(ctx, txn.And(with))
		if errors.Is(err, meta.ErrConflict) {
			continue
		}
		if err != nil {
			return 0, err
		}
		for _, l := range ledgers {
			c.queueMark(deadMark{id: l.id, account: l.Account, holders: l.holders(), revision: revision})
		}
		return revision, nil
	}
}

// loadClosed returns those of the ledgers that exist.
func (c *Client) loadClosed(ctx context.Context, ids []ID) ([]*ledger, error) {
	ledgers := make([]*ledger, len(ids))
	var group errgroup.Group
	for i, id := range ids {
		group.Go(func() error {
			l, err := c.load(ctx, id)
			switch {
			case errors.Is(err, ErrNotFound):
				return nil
			case err == nil && l.State != stateClosed:
				return fmt.Errorf("deleting ledger %d: %w", id, ErrNotClosed)
			}
			ledgers[i] = l
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(ledgers, func(l *ledger) bool { return l == nil }), err
}

// markAgain is for a ledger that was deleted while this client was copying its entries. A copy may
// have landed after its bookie confirmed the deletion.
func (c *Client) markAgain(ctx context.Context, id ID, holders []bookie.ID) error {
	for {
		kv, err := c.store.Get(ctx, deadKey(id))
		mark := deadMark{id: id}
		if err == nil && kv.Revision != 0 {
			mark, err = decodeMark(kv)
		}
		if err != nil {
			return err
		}
		mark.holders = union(mark.holders, holders)
		mark.revision, err = c.store.Commit(ctx, mark.save().And(meta.Txn{If: []meta.Cond{{Key: ledgerKey(id)}}}))
		if err == nil {
			c.queueMark(mark)
		}
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
		if _, err := c.load(ctx, id); !errors.Is(err, ErrNotFound) {
			return err
		}
	}
}

func (c *Client) queueMark(mark deadMark) {
	select {
	case c.dead <- mark:
	default:
	}
}

// collectOwnMarks gives each of this client's marks one prompt attempt.
func (c *Client) collectOwnMarks(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case mark := <-c.dead:
			marks := []deadMark{mark}
			for len(marks) < collectBatch && len(c.dead) > 0 {
				marks = append(marks, <-c.dead)
			}
			c.collect(ctx, marks)
		}
	}
}

// collect removes dead ledgers from the holders that are not down, and strikes those off the marks.
// What fails is left for Maintain.
func (c *Client) collect(ctx context.Context, marks []deadMark) {
	list := c.bookies.load()
	held := map[bookie.ID][]ID{}
	for _, mark := range marks {
		for _, holder := range mark.holders {
			held[holder] = append(held[holder], mark.id)
		}
	}
	var group sync.WaitGroup
	var cleared sync.Map
	for holder, ids := range held {
		switch list.condition(holder) {
		case forgotten:
			cleared.Store(holder, true)
		case down:
		default:
			group.Go(func() {
				if err := list.byID[holder].delete(ctx, ids, 0); err == nil {
					cleared.Store(holder, true)
				} else if ctx.Err() == nil {
					c.log.Warn().Err(err).Int("ledgers", len(ids)).Msg("cannot remove dead ledgers from a bookie yet")
				}
			})
		}
	}
	group.Wait()

	for _, mark := range marks {
		left := slices.DeleteFunc(slices.Clone(mark.holders), func(holder bookie.ID) bool {
			_, done := cleared.Load(holder)
			return done
		})
		if len(left) == 0 || len(left) < len(mark.holders) {
			mark.holders = left
			group.Go(func() { c.saveMark(ctx, mark) })
		}
	}
	group.Wait()
}

func (c *Client) saveMark(ctx context.Context, mark deadMark) {
	attempt, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	switch _, err := c.store.Commit(attempt, mark.save()); {
	case err == nil && len(mark.holders) == 0:
		c.metrics.collected.Inc()
	case err != nil && ctx.Err() == nil && !errors.Is(err, meta.ErrConflict):
		c.log.Debug().Err(err).Uint64("ledger", uint64(mark.id)).Msg("cannot update a dead mark yet")
	}
}

// Undeleted counts, for each account, the dead ledgers that each bookie has yet to remove.
func (c *Client) Undeleted(ctx context.Context) (map[bookie.Account]map[bookie.ID]int, error) {
	marks, _, err := c.store.List(ctx, deadPrefix)
	if err != nil {
		return nil, fmt.Errorf("listing dead ledgers: %w", err)
	}
	counts := map[bookie.Account]map[bookie.ID]int{}
	for _, kv := range marks {
		mark, err := decodeMark(kv)
		if err != nil {
			return nil, err
		}
		if counts[mark.account] == nil {
			counts[mark.account] = map[bookie.ID]int{}
		}
		for _, holder := range mark.holders {
			counts[mark.account][holder]++
		}
	}
	return counts, nil
}
