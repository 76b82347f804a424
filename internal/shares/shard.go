package shares

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

var errNotKeeper = fmt.Errorf("%w: this broker does not keep it", ErrNotAvailable)

// A shard keeps the states in one partition of the log, for one term of ownership. Changes build on
// the latest states, and all that come during one write share the next.
type shard struct {
	service   *Service
	namespace tenancy.NamespaceID
	id        cluster.PartitionID
	log       statelog.Log
	ctx       context.Context // Ends when the shard stops.
	cancel    context.CancelFunc
	loaded    chan struct{}
	prodded   chan struct{}
	space     statelog.Space
	measuring sync.WaitGroup

	mu         sync.Mutex // Never held in a call to the partition.
	states     map[queueKey]*state
	savedBytes int
	// doomed has the states that owe dead letters, and when each was last saved.
	doomed map[queueKey]time.Time
	// deleted remembers the stamp of a group's last deletion, for as long as a call can be late.
	deleted map[string]deletion
	// next collects changes, and is nil if there are none. last is closed when all before it are durable.
	next *round
	last chan struct{}
}

type deletion struct {
	stamp int64
	at    time.Time
}

// A round is the changes that are written together. A nil state is removed.
type round struct {
	states  map[queueKey]*state
	durable chan struct{}
}

func (s *Service) openShard(id cluster.PartitionID, owned *partition.Partition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	sh := &shard{
		service: s, id: id, log: owned, namespace: owned.Settings().Topic.Namespace,
		loaded: make(chan struct{}), prodded: make(chan struct{}, 1), deleted: map[string]deletion{},
	}
	sh.ctx, sh.cancel = context.WithCancel(s.ctx)
	sh.last, s.shards[id] = sh.loaded, sh
	s.running.Go(func() {
		sh.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.shards[id] == sh {
			delete(s.shards, id)
		}
	})
}

// Changed implements partition.Watcher.
func (sh *shard) Changed() {
	select {
	case <-sh.log.Done():
		sh.cancel()
	default:
	}
}

func (sh *shard) run() {
	sh.log.Watch(sh)
	defer sh.log.Unwatch(sh)
	for sh.Changed(); sh.ctx.Err() == nil && !sh.load(); sh.Changed() {
		statelog.Pause(sh.ctx, loadRetryDelay)
	}
	for sh.ctx.Err() == nil {
		select {
		case <-sh.prodded:
			sh.write()
		case <-sh.ctx.Done():
		}
	}
	sh.mu.Lock() // Nothing more is measured once this is had.
	defer sh.mu.Unlock()
	sh.measuring.Wait()
}

func (sh *shard) load() bool {
	sh.states, sh.doomed, sh.savedBytes = map[queueKey]*state{}, map[queueKey]time.Time{}, 0
	err := statelog.Replay(sh.ctx, sh.log, func(batch recordbatch.Batch) error {
		for record, err := range batch.Records() {
			if err != nil {
				return err
			}
			group, id, s, err := decodeRecord(record.Key, record.Value)
			if err != nil {
				return err
			}
			sh.set(queueKey{group, id}, s)
		}
		return nil
	})
	if err == nil {
		close(sh.loaded)
	} else if sh.ctx.Err() == nil && !errors.Is(err, partition.ErrNotOwner) {
		sh.service.troubles.Error().Err(err).Stringer("partition", sh.id).Msg("cannot load the state of share groups")
	}
	return err == nil
}

func (sh *shard) isLoaded() bool {
	select {
	case <-sh.loaded:
		return sh.ctx.Err() == nil
	default:
		return false
	}
}

func (sh *shard) set(key queueKey, s *state) {
	sh.savedBytes += s.bytes(key.group) - sh.states[key].bytes(key.group)
	if s == nil {
		delete(sh.states, key)
	} else {
		sh.states[key] = s
	}
	if s != nil && s.doomed {
		sh.doomed[key] = time.Now()
	} else {
		delete(sh.doomed, key)
	}
}

// propose makes a state the latest. It or a later one becomes durable, or else the shard stops.
func (sh *shard) propose(key queueKey, s *state) {
	sh.set(key, s)
	if sh.next == nil {
		sh.next = &round{states: map[queueKey]*state{}, durable: make(chan struct{})}
		sh.last = sh.next.durable
		prod(sh.prodded)
	}
	sh.next.states[key] = s
}

func prod(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// write appends the changes that have collected.
func (sh *shard) write() {
	sh.mu.Lock()
	r := sh.next
	sh.next = nil
	sh.mu.Unlock()
	if r == nil {
		return
	}
	var records []recordbatch.Record
	size, left, nowMs := 0, len(r.states), time.Now().UnixMilli()
	for key, s := range r.states {
		record := recordbatch.Record{Timestamp: nowMs}
		record.Key, record.Value = encodeRecord(key.group, key.partition, s)
		records, size, left = append(records, record), size+len(record.Key)+len(record.Value), left-1
		if size < targetBatchBytes && left > 0 {
			continue
		}
		if !sh.append(records) {
			return
		}
		records, size = records[:0], 0
	}
	close(r.durable)
}

// append fails only once the shard has stopped.
func (sh *shard) append(records []recordbatch.Record) bool {
	for {
		batch := recordbatch.Build(records, recordbatch.BuildOptions{})
		if sh.space.Append(sh.ctx, &sh.service.logQuotas, sh.namespace, sh.log, batch) == nil {
			return true
		}
		// The term is almost surely over. If not, a second copy says the same as the first.
		if sh.Changed(); !statelog.Pause(sh.ctx, maxRetryDelay) {
			return false
		}
	}
}

// serve runs an event under the lock. Unless that fails, it waits until all that the event has seen
// or proposed is durable.
func (sh *shard) serve(ctx context.Context, event func() error) error {
	if err := sh.await(ctx, sh.loaded); err != nil {
		return err
	}
	sh.mu.Lock()
	err := errNotKeeper
	if sh.ctx.Err() == nil {
		err = event()
	}
	durable := sh.last
	sh.mu.Unlock()
	if err != nil {
		return err
	}
	return sh.await(ctx, durable)
}

func (sh *shard) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-sh.ctx.Done():
		return errNotKeeper
	case <-ctx.Done():
		return fmt.Errorf("%w: its log did not answer in time", ErrNotAvailable)
	}
}

// admit refuses a write while the log must be compacted first, or if it adds more than there is room for.
// The caller holds mu.
func (sh *shard) admit(addedBytes int) (tight bool, err error) {
	quotas := &sh.service.logQuotas
	room := sh.space.Room(quotas, sh.namespace, int64(sh.savedBytes), 0)
	if room.Overdue || room.LeftBytes == 0 {
		sh.space.Remeasure(&sh.measuring, sh.log)
	}
	switch {
	case room.Overdue:
		err = fmt.Errorf("%w: its log must be compacted first, since %s", ErrNotAvailable, room.Full.Error())
	case int64(addedBytes) > room.LeftBytes:
		err = fmt.Errorf("%w while %s", ErrFull, room.Full.Error())
	case addedBytes > 0 && sh.savedBytes+addedBytes > maxInitialBytes:
		err = fmt.Errorf("%w: delete the share groups, or their offsets, that are not in use", ErrFull)
	default:
		return room.LeftBytes == 0 || sh.savedBytes > maxSavedBytes, nil
	}
	return true, quotas.Refuse(sh.namespace, err)
}
