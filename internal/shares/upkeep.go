package shares

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/statelog"
)

func remindMethod() method[reminder, none] {
	return method[reminder, none]{"shares.remind.v1", (*Service).serveReminder}
}

// A reminder has the owners of partitions look at a group's state, which no consumer may make them do.
type reminder struct {
	groupRef
	Partitions []cluster.PartitionID `json:"partitions"`
	// Replaced is for queues that are loaded. Otherwise dead letters are owed, and a queue is to load.
	Replaced bool `json:"replaced,omitempty"`
}

// remind may miss an owner. A queue also finds out by its next save, and each new handle causes one.
func (s *Service) remind(ctx context.Context, r reminder) {
	var calls sync.WaitGroup
	for broker, places := range s.byOwner(r.Partitions) {
		calls.Go(func() {
			_, _ = remindMethod().call(ctx, s, broker, callTimeout, reminder{r.groupRef, pick(r.Partitions, places), r.Replaced})
		})
	}
	calls.Wait()
}

func (s *Service) serveReminder(ctx context.Context, r reminder) (none, error) {
	var saves []Ticket
	for _, id := range r.Partitions {
		key := queueKey{string(r.Group), id}
		q := s.queue(r.Namespace, key)
		switch {
		case q != nil && r.Replaced:
			saves = append(saves, q.verify())
		case q == nil && !r.Replaced:
			if source, err := s.options.Partitions.Lookup(id); err == nil && source.Settings().Topic.Namespace == r.Namespace {
				_, _ = s.openQueue(key, source) // There will be another reminder.
			}
		}
	}
	for _, save := range saves {
		_ = save.Wait(ctx) // A queue that is out of date has ended by then.
	}
	return none{}, nil
}

// tend does what no request asks for.
func (s *Service) tend() {
	for sweptAt := time.Now(); statelog.Pause(s.ctx, remindEvery); {
		s.mu.RLock()
		shards := slices.Collect(maps.Values(s.shards))
		s.mu.RUnlock()
		shards = slices.DeleteFunc(shards, func(sh *shard) bool { return !sh.isLoaded() })

		var tending sync.WaitGroup
		for _, sh := range shards {
			if reminders := sh.reminders(); len(reminders) > 0 {
				tending.Go(func() { s.sendReminders(reminders) })
			}
		}
		tending.Wait()
		if time.Since(sweptAt) >= sweepEvery {
			sweptAt = time.Now()
			for _, sh := range shards {
				sh.sweep()
			}
		}
	}
}

func (s *Service) sendReminders(reminders []reminder) {
	ctx, cancel := context.WithTimeout(s.ctx, remindEvery)
	defer cancel()
	for _, r := range reminders {
		s.remind(ctx, r)
	}
}

// reminders lists the dead letters of which nothing has been heard for a while.
func (sh *shard) reminders() (reminders []reminder) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	owed, count := map[string][]cluster.PartitionID{}, 0
	for key, savedAt := range sh.doomed {
		if time.Since(savedAt) >= remindEvery && count < maxCallEntries {
			owed[key.group], count = append(owed[key.group], key.partition), count+1
		}
	}
	for group, ids := range owed {
		reminders = append(reminders, reminder{groupRef: groupRef{sh.namespace, []byte(group)}, Partitions: ids})
	}
	return reminders
}

// sweep removes the state of deleted topics.
func (sh *shard) sweep() {
	catalogue := sh.service.options.Cluster
	gone := func(key queueKey) bool {
		topic, found := catalogue.TopicByID(key.partition.Topic)
		return !found || topic.Deleted
	}
	sh.mu.Lock()
	maps.DeleteFunc(sh.deleted, func(_ string, d deletion) bool { return time.Since(d.at) >= sweepEvery })
	keys := slices.Collect(maps.Keys(sh.states))
	sh.mu.Unlock()
	if keys = slices.DeleteFunc(keys, func(key queueKey) bool { return !gone(key) }); len(keys) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(sh.ctx, callTimeout)
	defer cancel()
	if catalogue.Sync(ctx) != nil { // A topic that is missing from the cache may be new.
		return
	}
	keys = slices.DeleteFunc(keys, func(key queueKey) bool { return !gone(key) })
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for _, key := range keys {
		sh.propose(key, nil)
	}
}
