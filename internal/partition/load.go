package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/ledgers"
)

const (
	// scanBytes is how much of a ledger one read of a replay or an upload asks for.
	scanBytes = 1 << 20
	// A replay looks for the last snapshot in ever longer stretches from the ledger's end.
	firstReplayEntries = 16
	replayGrowth       = 4
)

// load reads the chain, and recovers and seals the ledger that the last owner left open.
// It never needs an object store.
func (p *Partition) load() error {
	m := p.manager
	if err := p.chainLock.lock(p.ctx); err != nil {
		return err
	}
	defer p.chainLock.unlock()

	prefix := chainPrefix(p.id)
	records, _, err := m.store.List(p.ctx, prefix)
	if err != nil {
		return fmt.Errorf("read the chain: %w", err)
	}
	// After the read, so that the ledger to be fenced cannot be a later owner's.
	if err := m.cluster.Confirm(p.ctx, p.id, p.ownership); err != nil {
		if errors.Is(err, cluster.ErrNotOwner) {
			p.stop()
		}
		return err
	}
	loaded, saved, err := parseChain(prefix, records)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.chain, p.inherited = loaded, slices.Clone(loaded.dead)
	p.mu.Unlock()

	// A deleted topic's ledgers need no reading, and may be damaged.
	if !p.doomed {
		if err := p.dropBeyondEnd(); err != nil {
			return err
		}
		if err := p.restoreState(saved); err != nil {
			return err
		}
	}
	p.mu.Lock()
	p.loaded, p.loadedMs, p.end = true, nowMs(), p.chain.SealedEnd
	p.unsaved = len(p.state.origins) > 0 // A ledger with a snapshot and no batch leaves no checkpoint.
	p.upkeep.chain.wake()
	p.progressed()
	p.unlockAndNotify()
	return nil
}

// restoreState brings the state up to the end of the last ledger, and seals that.
func (p *Partition) restoreState(saved checkpoint) error {
	var reader *ledgers.Reader
	if id := p.chain.Open; id != 0 {
		var err error
		if reader, err = p.manager.ledgers.Recover(p.ctx, id); err != nil {
			return fmt.Errorf("recover ledger %d: %w", id, err)
		}
	}
	snapshot, batches, err := replayTail(p.ctx, reader)
	if err != nil {
		return fmt.Errorf("replay ledger %d: %w", p.chain.Open, err)
	}
	if snapshot == nil {
		if snapshot, err = p.readCheckpoint(saved); err != nil {
			return fmt.Errorf("read the checkpoint in ledger %d: %w", saved.Ledger, err)
		}
	}
	state, err := replayState(snapshot, batches)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.state = state
	p.mu.Unlock()
	if reader == nil {
		return nil
	}
	return p.sealRecovered(reader)
}

// replayState applies durable batches to a snapshot, or to nothing.
func replayState(snapshot []byte, batches []batchHeader) (state logState, err error) {
	state = newLogState()
	if snapshot != nil {
		if state, err = decodeSnapshot(snapshot); err != nil {
			return state, err
		}
	}
	for _, header := range batches {
		state.apply(header, nowMs())
	}
	state.settle(state.next)
	state.dropEpochsFrom(state.next) // A snapshot announces a copied epoch, whose first batch may be lost.
	return state, nil
}

func (p *Partition) sealRecovered(reader *ledgers.Reader) error {
	ch, err := p.planSeal()
	if err != nil {
		return err
	}
	p.manager.readers.Set(p.chain.Open, reader)
	if err := p.commit(p.ctx, ch); err != nil {
		return err
	}
	p.mu.Lock()
	p.state.emptyOpen()
	p.mu.Unlock()
	p.manager.metrics.recovered.Inc()
	return nil
}

func (p *Partition) readCheckpoint(saved checkpoint) ([]byte, error) {
	if saved.Ledger == 0 {
		return saved.Snapshot, nil
	}
	reader, err := p.manager.ledgers.OpenReader(p.ctx, saved.Ledger)
	if err != nil {
		return nil, err
	}
	snapshot, _, err := replayTail(p.ctx, reader)
	if err != nil && p.manager.ledgers.Vanished(p.ctx, saved.Ledger) {
		p.log(zerolog.ErrorLevel).Uint64("ledger", uint64(saved.Ledger)).
			Msg("no bookie has the partition's checkpoint: it goes on without its earlier producers, their open transactions, and leader epochs")
		state := newLogState()
		state.next, state.ownEnd = p.chain.SealedEnd, p.chain.SealedEnd
		return state.encode(), nil
	}
	if err == nil && snapshot == nil {
		err = errors.New("it holds no snapshot")
	}
	return snapshot, err
}

// replayTail returns the last snapshot of a closed ledger, if it has one, and the batches after it.
func replayTail(ctx context.Context, reader *ledgers.Reader) (snapshot []byte, batches []batchHeader, err error) {
	if reader == nil {
		return nil, nil, nil
	}
	length := bookie.EntryID(firstReplayEntries)
	for to := reader.Last() + 1; to > 0 && snapshot == nil; length *= replayGrowth {
		from := max(0, to-length)
		var earlier []batchHeader
		if snapshot, earlier, err = replayRange(ctx, reader, from, to); err != nil {
			return nil, nil, err
		}
		batches, to = slices.Concat(earlier, batches), from
	}
	return snapshot, batches, nil
}

// replayRange is replayTail for the entries in [from, to).
func replayRange(ctx context.Context, reader *ledgers.Reader, from, to bookie.EntryID) (snapshot []byte, batches []batchHeader, err error) {
	for from < to {
		entries, err := reader.Read(ctx, from, bookie.Seek{}, scanBytes)
		if err != nil {
			return nil, nil, err
		}
		if len(entries) == 0 {
			return nil, nil, fmt.Errorf("entry %d is missing", from)
		}
		for _, entry := range entries[:min(len(entries), int(to-from))] {
			switch entry.Kind {
			case kindBatch:
				header := headerOf(recordbatch.Batch(entry.Payload))
				header.origin = originOf(&entry)
				batches = append(batches, header)
			case kindSnapshot:
				snapshot, batches = entry.Payload, batches[:0]
			default:
				return nil, nil, checkKind(&entry)
			}
			from++
		}
	}
	return snapshot, batches, nil
}
