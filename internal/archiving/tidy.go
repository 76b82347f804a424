package archiving

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/parquet"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
	// janitorEvery is how often the controller looks whether a namespace has been deleted.
	janitorEvery = time.Second
	// janitorRest is how long it leaves a store alone that has failed.
	janitorRest = 15 * time.Second
	// zombieGrace is how long after a deletion everything is looked at once more, since a write
	// that had begun before may land later.
	zombieGrace = 5 * time.Minute
	// maxDeletes bounds the deletions under way for one namespace, and maxCleanups the namespaces.
	maxDeletes  = 8
	maxCleanups = 16
)

// isLost reports whether a store's objects are no longer this cluster's concern.
func isLost(err error) bool {
	return errors.Is(err, offload.ErrUnknownStore) || errors.Is(err, offload.ErrForeign)
}

// tidy deletes the Parquet files that have expired or whose topic is deleted, and then lets the
// state forget the topics of which nothing is left. It reports whether it has to look again.
func (s *Service) tidy(ctx context.Context, n *tenancy.Namespace, r record, store string, saved state.State) (unfinished bool, err error) {
	if !r.Swept && store == n.Attachment.Store {
		if err := s.deleteLeftovers(ctx, r, store); err != nil {
			return false, err
		}
		_, err := s.editRecord(ctx, n, func(r *record) bool {
			r.Swept = true
			return true
		})
		if err != nil {
			return false, err
		}
	}
	deleted, keptFrom := map[cluster.TopicID]bool{}, map[cluster.TopicID][]int64{}
	var remembered []state.DeletedTopic
	for _, topic := range saved.Deleted {
		// A deposed controller may have been wrong about it.
		known, purging := s.options.Cluster.TopicByID(topic.ID)
		deleted[topic.ID] = !purging || known.Deleted
		if purging || time.Since(topic.Time) < zombieGrace {
			remembered = append(remembered, topic)
		}
	}
	for _, topic := range saved.Topics {
		keptFrom[topic.ID] = topic.KeptFrom
	}
	if err := s.deleteParquet(ctx, r, store, deleted, keptFrom); err != nil {
		return false, err
	}
	if len(remembered) < len(saved.Deleted) {
		saved.Deleted = remembered
		err = r.dir().Save(ctx, s.options.Stores.Bucket(store), saved)
	}
	return len(remembered) > 0, err
}

// deleteParquet deletes the files of deleted topics, and those that end before their partition is
// kept. It adds to deleted the topics that came and went between two saves, which it knows by their
// markers. So those go last.
func (s *Service) deleteParquet(ctx context.Context, r record, store string, deleted map[cluster.TopicID]bool, keptFrom map[cluster.TopicID][]int64) error {
	bucket := s.options.Stores.Bucket(store)
	var files, markers []string
	strangers := map[cluster.TopicID][]parquet.Object{}
	for object, err := range parquet.List(ctx, bucket, r.dir(), "") {
		if err != nil {
			return err
		}
		if from, live := keptFrom[object.TopicID]; !live {
			strangers[object.TopicID] = append(strangers[object.TopicID], object)
		} else if !object.IsMarker && int(object.Index) < len(from) && object.To <= from[object.Index] {
			files = append(files, object.Key)
		}
	}
	for id, objects := range strangers {
		if !deleted[id] {
			switch ours, err := s.wasDeletedHere(ctx, r, store, objects); {
			case err != nil:
				return err
			case !ours:
				continue
			}
			deleted[id] = true
		}
		for _, object := range objects {
			if object.IsMarker {
				markers = append(markers, object.Key)
			} else {
				files = append(files, object.Key)
			}
		}
	}
	if err := inParallel(ctx, maxDeletes, files, bucket.Delete); err != nil {
		return err
	}
	return inParallel(ctx, maxDeletes, markers, bucket.Delete)
}

// wasDeletedHere judges one topic's objects. A topic that the catalogue lacks is not proof enough:
// after a restore of the metadata, it has never heard of those that were made after the backup.
func (s *Service) wasDeletedHere(ctx context.Context, r record, store string, objects []parquet.Object) (bool, error) {
	i := slices.IndexFunc(objects, func(o parquet.Object) bool { return o.IsMarker })
	if i < 0 {
		return false, nil
	}
	marker, err := objects[i].Marker(ctx, s.options.Stores.Bucket(store))
	if errors.Is(err, archive.ErrDamaged) {
		s.report("cleanup", r.dir(), err)
		return false, nil
	} else if err != nil || marker.Writer != s.writer(r.ID) {
		return false, err
	}
	if err := s.options.Cluster.Sync(ctx); err != nil {
		return false, err
	}
	topic, known := s.options.Cluster.TopicByID(objects[i].TopicID)
	return known && topic.Deleted || !known && (marker.Incarnation == s.options.Identity.ProducerIncarnation || s.options.Tenancy.Gone(r.ID)), nil
}

// deleteLeftovers deletes the segments that the former cluster would have, had it not been stopped.
func (s *Service) deleteLeftovers(ctx context.Context, r record, store string) error {
	claims, err := r.dir().Claims(ctx, s.options.Stores.Bucket(store))
	if err != nil || len(claims) == 0 || claims[len(claims)-1].Writer != s.writer(r.ID) {
		return err
	}
	return inParallel(ctx, maxDeletes, claims[len(claims)-1].Leftovers, func(ctx context.Context, stem string) error {
		if dir, _, _ := state.DirOf(stem); dir != r.dir() {
			return nil
		}
		return s.options.Stores.Delete(ctx, offload.Object{Store: store, Stem: stem})
	})
}

func inParallel[T any](ctx context.Context, workers int, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, item)
		})
	}
	return group.Wait()
}

// janitor removes what deleted namespaces have under state/ and parquet/.
type janitor struct {
	*Service
	version uint64 // Of the tenancy at the last look for records. Zero forces one.
	pending map[tenancy.NamespaceID]*cleanup
}

type cleanup struct {
	record
	topics map[cluster.TopicID]bool
	next   time.Time
	swept  bool // The next pass is the second.
}

func (j *janitor) look() {
	if !j.isController() {
		j.version, j.pending = 0, nil
	}
	if !j.leads() {
		return
	}
	ctx, cancel := context.WithTimeout(j.ctx, workTimeout)
	defer cancel()
	if version := j.options.Tenancy.Version() + 1; version != j.version && j.findDeleted(ctx) == nil {
		j.version = version
	}
	due := slices.DeleteFunc(slices.Collect(maps.Values(j.pending)), func(c *cleanup) bool { return time.Now().Before(c.next) })
	if len(due) == 0 {
		return
	}
	unpurged := j.options.Cluster.Unpurged()
	var finished sync.Map
	_ = inParallel(ctx, maxCleanups, due, func(ctx context.Context, c *cleanup) error { // Each failure is reported.
		if unpurged[c.ID] > 0 {
			return nil
		}
		if done, err := j.clean(ctx, c); err != nil {
			j.report("cleanup", c.dir(), err)
			c.next = time.Now().Add(janitorRest)
		} else if done {
			finished.Store(c.ID, true)
		}
		return nil
	})
	for id := range finished.Range {
		delete(j.pending, id.(tenancy.NamespaceID))
	}
}

func (j *janitor) findDeleted(ctx context.Context) error {
	records, err := j.records(ctx)
	if err != nil {
		return err
	}
	pending := map[tenancy.NamespaceID]*cleanup{}
	for _, r := range records {
		if known := j.pending[r.ID]; known != nil {
			known.record, pending[r.ID] = r, known
		} else if j.options.Tenancy.Gone(r.ID) {
			pending[r.ID] = &cleanup{record: r, topics: map[cluster.TopicID]bool{}}
		}
	}
	j.pending = pending
	return nil
}

// clean makes one pass over the stores, and after the second removes the record.
func (j *janitor) clean(ctx context.Context, c *cleanup) (done bool, err error) {
	end, err := j.keeper.namespaces.take(ctx, c.ID)
	if err != nil {
		return false, err
	}
	defer end()
	for _, store := range c.Stores {
		if err := j.cleanStore(ctx, c, store); err != nil && !isLost(err) {
			return false, err
		}
	}
	if !c.swept && len(c.Stores) > 0 {
		c.swept, c.next = true, time.Now().Add(zombieGrace)
		return false, nil
	}
	_, err = j.options.Store.Commit(ctx, meta.Txn{Then: []meta.Op{meta.Delete(recordKey(c.ID))}})
	return err == nil, err
}

// cleanStore removes the state last, since that says which topics were the namespace's.
func (j *janitor) cleanStore(ctx context.Context, c *cleanup, store string) error {
	bucket, writer := j.options.Stores.Bucket(store), j.writer(c.ID)
	if c.Claiming {
		return c.dir().Withdraw(ctx, bucket, writer)
	}
	saved, err := c.dir().Latest(ctx, bucket, writer)
	if err != nil {
		return err
	}
	for _, topic := range saved.Topics {
		c.topics[topic.ID] = true
	}
	for _, topic := range saved.Deleted {
		c.topics[topic.ID] = true
	}
	// A restore may have brought a topic back, under its old ID, since the last pass.
	if err := j.options.Cluster.Sync(ctx); err != nil {
		return err
	}
	maps.DeleteFunc(c.topics, func(id cluster.TopicID, _ bool) bool {
		topic, known := j.options.Cluster.TopicByID(id)
		return known && topic.Namespace != c.ID
	})
	if !c.Swept {
		if err := j.deleteLeftovers(ctx, c.record, store); err != nil {
			return err
		}
	}
	if err := j.deleteParquet(ctx, c.record, store, c.topics, nil); err != nil {
		return err
	}
	return c.dir().Remove(ctx, bucket, writer)
}
