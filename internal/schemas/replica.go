package schemas

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

// maxBehind is the age at which a copy is read anew, since compaction may have removed a tombstone that it lacks.
const maxBehind = partition.InternalDeleteRetention / 2

// A replica is this node's copy of one registry. One that was dropped still serves those who hold it.
type replica struct {
	namespace tenancy.NamespaceID
	table     atomic.Pointer[table] // Nil until it is first read.

	// rounds counts the reads that have begun. Whoever holds reading may begin one, and use the next two.
	rounds  atomic.Uint64
	reading chan struct{}
	round   uint64 // The last that succeeded.
	readAt  time.Time

	// Whoever holds writing may change the registry, from writeAt on.
	writing chan struct{}
	writeAt time.Time

	// checking has a place for each batch that is being checked.
	checking   chan struct{}
	refreshing atomic.Bool
	// By Service.clock: its last use, the end of its last read, and when an unknown ID may cause the next.
	usedAt, askedAt, quietUntil atomic.Int64
}

func (s *Service) replicaOf(namespace tenancy.NamespaceID) *replica {
	found, known := s.replicas.Load(namespace)
	if !known {
		found, _ = s.replicas.LoadOrStore(namespace, &replica{
			namespace: namespace, reading: make(chan struct{}, 1), writing: make(chan struct{}, 1),
			checking: make(chan struct{}, runtime.GOMAXPROCS(0)),
		})
	}
	r := found.(*replica)
	r.usedAt.Store(s.clock())
	return r
}

// catchUp returns a table with every change that was made before r.rounds had the given value.
// So all who ask during one read share the next.
func (s *Service) catchUp(ctx context.Context, r *replica, rounds uint64) (*table, error) {
	if err := acquire(ctx, r.reading); err != nil {
		return nil, fmt.Errorf("%w: its log is still being read", ErrUnavailable)
	}
	defer func() { <-r.reading }()
	if r.round > rounds {
		return r.table.Load(), nil
	}
	defer func() { r.askedAt.Store(s.clock()) }()
	for {
		round, began, old := r.rounds.Add(1), time.Now(), r.table.Load()
		from := old
		if old == nil || began.Sub(r.readAt) > maxBehind {
			from = newTable()
		}
		s.metrics.reads.Inc()
		t, err := s.read(ctx, r.namespace, from)
		if err == nil {
			r.round, r.readAt = round, began
			s.install(r, old, t)
			return t, nil
		}
		if !statelog.Pause(ctx, retryDelay) {
			s.troubles.Warn().Err(err).Uint64("namespace_id", uint64(r.namespace)).Msg("cannot read a schema registry")
			return nil, fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
		}
	}
}

// logOf finds no log only if the registry has never been changed.
func (s *Service) logOf(ctx context.Context, namespace tenancy.NamespaceID) (id cluster.PartitionID, found bool, err error) {
	topic, found := s.options.Cluster.Topic(namespace, cluster.SchemasTopic)
	if !found {
		if err := s.options.Cluster.Sync(ctx); err != nil {
			return id, false, err
		}
		if topic, found = s.options.Cluster.Topic(namespace, cluster.SchemasTopic); !found {
			return id, false, nil
		}
	}
	return cluster.PartitionID{Topic: topic.ID}, true, nil
}

// read returns what follows a table. Only the log's end is sure to be a state that it once had.
func (s *Service) read(ctx context.Context, namespace tenancy.NamespaceID, t *table) (*table, error) {
	id, found, err := s.logOf(ctx, namespace)
	if !found {
		return newTable(), err
	}
	changes := map[string]*record{}
	for next := t.end; ; {
		reply, err := ask(ctx, s, id, methodRead, s.serveRead, readRequest{id, next})
		switch {
		case err != nil:
			return nil, err
		case reply.End < t.end: // A backup of the metadata was restored.
			return s.read(ctx, namespace, newTable())
		case reply.End == t.end:
			return t, nil
		}
		for _, batch := range reply.Batches {
			for stored, err := range batch.Records() {
				var c change
				if err == nil {
					c, err = decodeChange(stored.Key, stored.Value)
				}
				if err != nil {
					return nil, fmt.Errorf("offset %d: %w", stored.Offset, err)
				}
				changes[c.key] = c.record
			}
			next = batch.LastOffset() + 1
		}
		if next >= reply.End {
			return t.with(changes, next), nil
		} else if len(reply.Batches) == 0 {
			return nil, fmt.Errorf("the log has nothing at offset %d, and ends at %d", next, reply.End)
		}
	}
}

func (s *Service) install(r *replica, old, t *table) {
	r.table.Store(t)
	growth := t.memoryBytes()
	if old != nil {
		growth -= old.memoryBytes()
	}
	if growth > 0 && s.heldBytes.Add(growth) > s.cacheBytes {
		s.trim(r)
	}
}

// trim drops the copies that are idle, and then as many as do not fit, except one that is in use.
// The largest go first, so that no registry is displaced by a larger one.
func (s *Service) trim(inUse *replica) {
	type held struct {
		*replica
		bytes int64
	}
	var (
		kept  []held
		total int64
	)
	for _, value := range s.replicas.Range {
		r := value.(*replica)
		if s.clock()-r.usedAt.Load() > int64(idleAfter) {
			s.replicas.CompareAndDelete(r.namespace, r)
		} else if t := r.table.Load(); t != nil {
			kept, total = append(kept, held{r, t.memoryBytes()}), total+t.memoryBytes()
		}
	}
	slices.SortFunc(kept, func(a, b held) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, h := range kept {
		if total <= s.cacheBytes || h.replica == inUse {
			break
		}
		s.replicas.CompareAndDelete(h.namespace, h.replica)
		total -= h.bytes
	}
	s.heldBytes.Store(total)
}
