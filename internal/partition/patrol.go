package partition

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/ledgers"
)

const (
	patrolEvery = time.Second
	// maxDoubts is how many patrols in a row may fail to vouch for a partition. It lets etcd
	// elect a leader without every idle partition being given up.
	maxDoubts = 3
	// confirmTimeout bounds one question to etcd or the bookies about who owns a partition.
	confirmTimeout = 2 * time.Second
	patrolWorkers  = 64
	// patrolPartitions is how many partitions one patrol looks at. The next goes on from there.
	patrolPartitions = 4096
)

var errDoubted = errors.New("etcd is away, and no open ledger shows that this broker is still the owner")

type patroller struct {
	manager  *Manager
	unseen   []*Partition // In this round.
	doubting bool
}

// patrol moves partitions off ledgers that have lost a replica. While etcd is away it gives up
// the partitions that may have another owner, whose consumers would otherwise wait here for ever.
func (r *patroller) patrol() {
	m := r.manager
	if !m.store.Available() {
		r.doubting = true
		m.doubtOwnerships()
		return
	}
	if r.doubting {
		r.doubting = false
		for _, p := range m.partitions.where(nil) {
			p.doubts = 0
		}
	}
	if len(r.unseen) == 0 {
		r.unseen = m.partitions.where(nil)
	}
	some := r.unseen[:min(len(r.unseen), patrolPartitions)]
	r.unseen = r.unseen[len(some):]
	for _, p := range some {
		p.mu.Lock()
		if p.open != nil && p.open.writer.Degraded() {
			p.requestSeal(sealAndRest)
		}
		p.mu.Unlock()
	}
}

func (m *Manager) doubtOwnerships() {
	var checks errgroup.Group
	checks.SetLimit(patrolWorkers)
	for _, p := range m.partitions.where((*Partition).isLoaded) {
		checks.Go(func() error {
			if p.doubts++; p.verifyLedger(p.ctx) == nil {
				p.doubts = 0
			} else if p.doubts >= maxDoubts {
				p.reload(errDoubted)
			}
			return nil
		})
	}
	_ = checks.Wait() // No check returns an error.
}

// verifyLedger shows without etcd that no other broker has served the partition: that one would
// have fenced the open ledger first.
func (p *Partition) verifyLedger(ctx context.Context) error {
	var writer *ledgers.Writer
	p.mu.Lock()
	if p.writable() {
		writer = p.open.writer
	}
	p.mu.Unlock()
	if writer == nil {
		return fmt.Errorf("%w: %w", ErrNotOwner, errDoubted)
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	return p.reloadIfOvertaken(writer.Verify(ctx))
}

// ConfirmOwnership shows that this broker owned the partition at some moment during the call.
func (p *Partition) ConfirmOwnership(ctx context.Context) error {
	if !p.manager.store.Available() {
		return p.verifyLedger(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	return p.reloadIfOvertaken(p.manager.cluster.Confirm(ctx, p.id, p.ownership))
}
