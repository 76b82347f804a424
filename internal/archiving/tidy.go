package archiving

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/parquet"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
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
