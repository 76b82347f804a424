package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	strandedLogInterval = time.Minute
	tombstoneInterval   = time.Minute
)

// runTerms does the controller's work, and runs the Lead hook, whenever this node has the role.
func (c *Cluster) runTerms(ctx context.Context) {
	for {
		var term meta.Cond
		elected := func(s *state) bool {
			term = s.term()
			return s.ledBy(c.self.claim())
		}
		if c.view.await(ctx, elected) != nil || ctx.Err() != nil {
			return
		}
		termCtx, end := context.WithCancel(ctx)
		var work sync.WaitGroup
		surveys := make(chan survey)
		work.Go(func() { c.runSurveys(termCtx, surveys) })
		work.Go(func() { c.control(termCtx, term, surveys) })
		work.Go(func() { c.lead(termCtx) })
		work.Go(func() { c.removeTombstones(termCtx) })
		// The only error is the end of ctx, which ends the term too.
		_ = c.view.await(ctx, func(s *state) bool { return s.term() != term || !s.ledBy(c.self.claim()) })
		end()
		work.Wait()
	}
}

func (c *Cluster) lead(ctx context.Context) {
	select {
	case <-c.started:
		if c.leadHook != nil {
			c.leadHook(ctx)
		}
	case <-ctx.Done():
	}
}

// removeTombstones has the tenancy forget the namespaces that were deleted long ago, and are empty.
func (c *Cluster) removeTombstones(ctx context.Context) {
	ticker := time.NewTicker(tombstoneInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		expired := c.tenancy.ExpiredTombstones(time.Now())
		if len(expired) == 0 || c.Sync(ctx) != nil {
			continue
		}
		empty := slices.DeleteFunc(expired, func(id tenancy.NamespaceID) bool { return c.Unpurged(id) > 0 })
		if err := c.tenancy.RemoveTombstones(ctx, empty); err != nil && ctx.Err() == nil {
			c.sparseLog.Warn().Err(err).Msg("cannot remove the records of deleted namespaces yet")
		}
	}
}

// control does the duties of one term.
func (c *Cluster) control(ctx context.Context, term meta.Cond, surveys <-chan survey) {
	d := duties{zoning: c.zoneOf}
	strandedLog := c.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: strandedLogInterval})
	chores := time.NewTicker(choreInterval)
	defer chores.Stop()
	for sweeping, balancing := true, true; ctx.Err() == nil; {
		var tasks []task
		var stranded int
		revision, policies := c.view.revision(), c.tenancy.Version()
		changed := c.view.read(func(s *state) {
			if tasks = d.urgent(s); len(tasks) == 0 && balancing {
				if tasks, balancing = d.relocate(s, revision, policies, time.Now()), false; len(tasks) == 0 {
					tasks, stranded = d.balance(s, revision, time.Now()), s.stranded()
				}
			}
			if sweeping {
				swept := d.sweep(s)
				tasks, sweeping = append(tasks, swept...), len(swept) > 0
			}
		})
		c.perform(ctx, term, tasks)
		if stranded > 0 {
			strandedLog.Warn().Int("partitions", stranded).
				Msg("partitions have no broker, since none of their pool is live: `terrace cluster status` names the pools")
		}
		select {
		case <-changed:
		case reports := <-surveys:
			c.view.read(func(s *state) { d.hear(s, reports, time.Now()) })
		case <-chores.C:
			sweeping, balancing = true, true
		case <-ctx.Done():
		}
	}
}

// perform commits the tasks side by side, which lets the store batch them, and waits until the
// cache shows them. A task that fails is planned again from the newer state.
func (c *Cluster) perform(ctx context.Context, term meta.Cond, tasks []task) {
	var commits sync.WaitGroup
	for _, t := range tasks {
		commits.Go(func() {
			switch err := c.commit(ctx, meta.Txn{If: []meta.Cond{term}}.And(t.Txn)); {
			case err == nil:
				c.metrics.assignments.Add(float64(t.moves))
				if t.shedding {
					c.metrics.shed.Add(float64(t.moves))
					c.log.Info().Int("partitions", t.moves).Msg("moved busy partitions to brokers with less traffic")
				}
			case !errors.Is(err, meta.ErrConflict) && ctx.Err() == nil:
				c.sparseLog.Error().Err(err).Msg("the controller cannot write to etcd")
			}
		})
	}
	commits.Wait()
}
