package ledgers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

// BookieState is what the operator wants of a bookie.
type BookieState string

// The states are stored, so their values are fixed.
const (
	// BookieActive takes new ledgers.
	BookieActive BookieState = "active"
	// BookieDraining has its ledgers copied elsewhere, and takes new ones only as a last resort.
	BookieDraining BookieState = "draining"
	// BookieForgotten is gone for good. Nothing is asked of it, and nothing waits for it.
	BookieForgotten BookieState = "forgotten"
)

// BookieInfo is a bookie's entry in the list. Only ID says which bookie it is.
type BookieInfo struct {
	ID   bookie.ID
	Node int32
	// Pool is empty for the shared pool.
	Addr, Rack, Pool string
	// State is ignored by Register.
	State BookieState
}

func (b *BookieInfo) inPlaceOf(old *BookieInfo) bool {
	return b.Node == old.Node || b.Addr == old.Addr && old.Addr != ""
}

// BookieStatus is a bookie as this client last saw it.
type BookieStatus struct {
	BookieInfo
	Up bool
	// DownSince is when this client first missed it, if it is down.
	DownSince time.Time
	// Replaced means that it is down, and that another identity answers at its node or address.
	Replaced bool
	// Status is its last answer. The caller must not change it.
	Status bookie.Status
}

// Bookies lists every bookie that has ever registered, by node, without waiting.
func (c *Client) Bookies() []BookieStatus { return c.bookies.load().statuses() }

// AskBookies is Bookies as they answer now, for a decision that must not rest on the last poll.
func (c *Client) AskBookies(ctx context.Context) ([]BookieStatus, error) {
	if err := c.follower.Sync(ctx); err != nil {
		return nil, err
	}
	list := c.bookies.load()
	statuses := list.statuses()
	var calls sync.WaitGroup
	for i, m := range list.members {
		calls.Go(func() {
			status, err := m.status(ctx)
			b := &statuses[i]
			if b.Up, b.DownSince = err == nil, since(b.DownSince, time.Now(), err != nil); b.Up {
				b.Status = status
			}
		})
	}
	calls.Wait()
	for i := range statuses {
		b := &statuses[i]
		b.Replaced = !b.Up && b.State != BookieForgotten &&
			slices.ContainsFunc(statuses, func(other BookieStatus) bool { return other.Up && other.inPlaceOf(&b.BookieInfo) })
	}
	return statuses, ctx.Err()
}

func (l *roster) statuses() []BookieStatus {
	statuses := make([]BookieStatus, len(l.members))
	for i, m := range l.members {
		seen := m.health.Load()
		statuses[i] = BookieStatus{
			BookieInfo: *m.info.Load(), Up: m.condition().answers(), DownSince: seen.downSince,
			Replaced: l.replaced(m), Status: seen.status,
		}
	}
	return statuses
}

// Register enters this process's bookie in the list, or updates its entry. Reads prefer it from
// then on. A new identity inherits nothing from an older one at the same node or address.
func (c *Client) Register(ctx context.Context, info BookieInfo) error {
	if info.ID == vacant {
		return errors.New("a bookie cannot register without an identity")
	}
	err := c.changeBookie(ctx, info.ID, func(record *bookieRecord) error {
		switch record.State {
		case BookieForgotten:
			return fmt.Errorf("%w: empty the directories of bookie %s, so that it starts with a new identity",
				ErrForgotten, info.ID)
		case "":
			record.State = BookieActive
		}
		record.Node, record.Addr, record.Rack, record.Pool = info.Node, info.Addr, info.Rack, info.Pool
		return nil
	})
	if err != nil {
		return err
	}
	list := c.bookies.load()
	list.byID[info.ID].local.Store(true)
	if list.nodes() >= autoReplicas {
		return c.RequireReplication(ctx)
	}
	return nil
}

// RequireReplication makes `auto` mean three replicas and an ack quorum of two, for good.
// Three registered bookies have the same effect.
func (c *Client) RequireReplication(ctx context.Context) error {
	if c.bookies.load().replicationStored {
		return nil
	}
	put := meta.Put(replicatedKey, recordVersion, struct{}{})
	revision, err := c.store.Commit(ctx, meta.Txn{Then: []meta.Op{put}})
	if err != nil {
		return fmt.Errorf("requiring replication: %w", err)
	}
	return c.follower.Await(ctx, revision)
}

// Drain has a bookie's ledgers copied to others, as far as others exist. It returns at once, and
// Health shows the progress.
func (c *Client) Drain(ctx context.Context, id bookie.ID) error {
	return c.setBookieState(ctx, id, BookieDraining)
}

// Reinstate takes back a Drain or a Forget.
func (c *Client) Reinstate(ctx context.Context, id bookie.ID) error {
	return c.setBookieState(ctx, id, BookieActive)
}

// Forget declares a bookie gone for good: repair replaces its copies without delay, and deletions
// stop waiting for it. Entries of which it had the only copy are given up. A bookie that still
// answers must have been drained.
func (c *Client) Forget(ctx context.Context, id bookie.ID) error {
	if err := c.follower.Sync(ctx); err != nil {
		return err
	}
	if m := c.bookies.load().byID[id]; m != nil {
		if _, err := m.status(ctx); err == nil {
			ledgers, err := c.listLedgers(ctx)
			if err != nil {
				return err
			}
			if held := countByBookie(ledgers)[id]; held > 0 {
				return fmt.Errorf("%w: %s is running and holds %d ledgers; drain it first", ErrBookieInUse, id, held)
			}
		}
	}
	return c.setBookieState(ctx, id, BookieForgotten)
}

func (c *Client) setBookieState(ctx context.Context, id bookie.ID, state BookieState) error {
	return c.changeBookie(ctx, id, func(record *bookieRecord) error {
		if record.State == "" {
			return fmt.Errorf("%w: %s", ErrUnknownBookie, id)
		}
		record.State = state
		return nil
	})
}

// changeBookie edits a bookie's record, which is zero if there is none, and returns once this
// client's list shows the result.
func (c *Client) changeBookie(ctx context.Context, id bookie.ID, change func(*bookieRecord) error) error {
	key := bookiePrefix + id.String()
	for {
		kv, err := c.store.Get(ctx, key)
		if err != nil {
			return fmt.Errorf("reading the record of bookie %s: %w", id, err)
		}
		var before bookieRecord
		if kv.Revision != 0 {
			if err := meta.Decode(kv, recordVersion, &before); err != nil {
				return err
			}
		}
		after := before
		if err := change(&after); err != nil {
			return err
		}
		revision := kv.Revision
		if after != before {
			revision, err = c.store.Commit(ctx, meta.Txn{
				If:   []meta.Cond{{Key: key, Revision: kv.Revision}},
				Then: []meta.Op{meta.Put(key, recordVersion, after)},
			})
		}
		if err == nil {
			return c.follower.Await(ctx, revision)
		}
		if !errors.Is(err, meta.ErrConflict) {
			return fmt.Errorf("changing the record of bookie %s: %w", id, err)
		}
	}
}

// knowBookies catches up with the list if a ledger names a bookie that is not in it yet.
func (c *Client) knowBookies(ctx context.Context, l *ledger) error {
	list := c.bookies.load()
	for _, id := range l.holders() {
		if list.byID[id] == nil {
			return c.follower.Sync(ctx)
		}
	}
	return nil
}
