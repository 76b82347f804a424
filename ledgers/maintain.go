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

const (
	collectInterval = 5 * time.Second
	// floorInterval is long because each rise costs every bookie an fsync, and every broker a retry.
	floorInterval = 5 * time.Minute
	// Repair looks for work four times in a repair delay, but within these bounds.
	minRepairInterval = 100 * time.Millisecond
	maxRepairInterval = 2 * time.Second
)

// Maintain collects dead ledgers, raises the floor and repairs closed ledgers, until the context
// ends. One node should run it. A second one at the same time wastes effort and harms nothing.
func (c *Client) Maintain(ctx context.Context) {
	ctx, cancel := c.tasks.bind(ctx)
	defer cancel()
	all := &catalogue{}
	follower, err := meta.Follow(ctx, c.store, cataloguePrefix, all, c.log)
	for err != nil {
		if ctx.Err() == nil {
			c.log.Error().Err(err).Msg("cannot load the ledgers to maintain them")
		}
		if !sleep(ctx, collectInterval) {
			return
		}
		follower, err = meta.Follow(ctx, c.store, cataloguePrefix, all, c.log)
	}
	defer follower.Close()
	defer c.metrics.underReplicated.Set(0)

	var group sync.WaitGroup
	every := func(interval time.Duration, job func()) {
		group.Go(func() {
			for sleep(ctx, interval) {
				job()
			}
		})
	}
	every(collectInterval, func() {
		for marks := range slices.Chunk(all.allMarks(), collectBatch) {
			c.collect(ctx, marks)
		}
	})
	told := map[bookie.ID]ID{}
	every(floorInterval, func() {
		if err := c.raiseFloor(ctx, all, follower, told); err != nil && ctx.Err() == nil {
			c.log.Warn().Err(err).Msg("cannot raise the ledger floor yet")
		}
	})
	repairer := newRepairer(c, all)
	every(min(max(c.options.RepairDelay/4, minRepairInterval), maxRepairInterval), func() { repairer.pass(ctx) })
	group.Wait()
}

// raiseFloor takes the two steps that floor.go describes. told is what each bookie has confirmed.
func (c *Client) raiseFloor(ctx context.Context, all *catalogue, follower *meta.Follower, told map[bookie.ID]ID) error {
	if stored, closedBelow := all.floors(); closedBelow > stored.id {
		revision, err := c.store.Commit(ctx, meta.Txn{
			If:   []meta.Cond{{Key: floorKey, Revision: stored.revision}},
			Then: []meta.Op{meta.Put(floorKey, recordVersion, floorRecord{Floor: closedBelow})},
		})
		if err == nil {
			err = follower.Await(ctx, revision)
		}
		if err != nil {
			return fmt.Errorf("storing it: %w", err)
		}
	}
	// The catalogue applies changes in order, so with a floor it has every ledger created before.
	stored, closedBelow := all.floors()
	safe := min(stored.id, closedBelow)
	var errs []error
	for _, m := range c.bookies.load().members {
		if told[m.id] >= safe || !m.condition().answers() {
			continue
		}
		if err := m.delete(ctx, nil, safe); err != nil {
			errs = append(errs, err)
			continue
		}
		told[m.id] = safe
	}
	return errors.Join(errs...)
}
