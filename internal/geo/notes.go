package geo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

func notesKey(id tenancy.NamespaceID) string    { return fmt.Sprintf("%s%d/", notesPrefix, id) }
func eventsNote(id tenancy.NamespaceID) string  { return notesKey(id) + "events" }
func schemasNote(id tenancy.NamespaceID) string { return notesKey(id) + "schemas" }
func topicNotes(id stream.Link) string          { return notesKey(id.Namespace) + "topics/" + id.Remote + "/" }

func instanceNotes(id stream.Link) string {
	return notesKey(id.Namespace) + "instance/" + id.Remote + "/"
}

func topicNote(id stream.Link, theirs cluster.TopicID) string {
	return topicNotes(id) + theirs.String()
}

// notesOf returns the keys of the notes that a link has.
func (s *Service) notesOf(ctx context.Context, id stream.Link) (map[string]struct{}, error) {
	ctx, cancel := context.WithTimeout(ctx, serveTimeout)
	defer cancel()
	all, _, err := s.options.Store.List(ctx, notesKey(id.Namespace))
	if err != nil {
		return nil, err
	}
	notes := map[string]struct{}{}
	for _, kv := range all {
		if kv.Key == schemasNote(id.Namespace) || strings.HasPrefix(kv.Key, topicNotes(id)) || strings.HasPrefix(kv.Key, instanceNotes(id)) {
			notes[kv.Key] = struct{}{}
		}
	}
	return notes, nil
}

func (l *link) note(ctx context.Context, key string) error {
	if _, has := l.notes[key]; has {
		return nil
	}
	return l.changeNotes(ctx, []meta.Op{meta.Put(key, recordVersion, struct{}{})})
}

// noteInstance finds out that the remote's namespace was deleted or lost, and made again. What came
// from a former primary of that name is then this cluster's own, and no empty registry replaces it.
func (l *link) noteInstance(ctx context.Context, n *tenancy.Namespace, instance string) error {
	key := instanceNotes(l.id) + uuid.NewSHA1(uuid.Nil, []byte(instance)).String()
	if _, same := l.notes[key]; same {
		return nil
	}
	ops := []meta.Op{meta.Put(key, recordVersion, struct{}{})}
	for former := range l.notes {
		if strings.HasPrefix(former, instanceNotes(l.id)) {
			ops = append(ops, meta.Delete(former))
		}
	}
	madeAgain := len(ops) > 1
	if madeAgain && n.Geo().Primary == l.id.Remote {
		ops = append(ops, meta.Delete(schemasNote(n.ID)))
	}
	if err := l.changeNotes(ctx, ops); err != nil || !madeAgain {
		return err
	}
	l.forget()
	return errors.New("the namespace was made again in that cluster, and is being read anew")
}

// keepTopicNotes leaves the link with just those. They are what keeps a topic that was deleted here
// from being made again.
func (l *link) keepTopicNotes(ctx context.Context, wanted map[string]struct{}) error {
	var ops []meta.Op
	for key := range wanted {
		if _, has := l.notes[key]; !has {
			ops = append(ops, meta.Put(key, recordVersion, struct{}{}))
		}
	}
	for key := range l.notes {
		if _, kept := wanted[key]; !kept && strings.HasPrefix(key, topicNotes(l.id)) {
			ops = append(ops, meta.Delete(key))
		}
	}
	return l.changeNotes(ctx, ops)
}

func (l *link) changeNotes(ctx context.Context, ops []meta.Op) error {
	if err := l.commitAll(ctx, ops); err != nil {
		return err
	}
	for _, op := range ops {
		if l.notes[op.Key] = struct{}{}; op.Delete {
			delete(l.notes, op.Key)
		}
	}
	return nil
}

func (s *Service) commitAll(ctx context.Context, ops []meta.Op) error {
	for some := range slices.Chunk(ops, meta.MaxTxnItems) {
		ctx, cancel := context.WithTimeout(ctx, serveTimeout)
		_, err := s.options.Store.Commit(ctx, meta.Txn{Then: some})
		if cancel(); err != nil {
			return err
		}
	}
	return nil
}

// sweepNotes removes those of the namespaces and the remotes that are no longer replicated.
func (s *Service) sweepNotes(ctx context.Context) error {
	all, _, err := s.options.Store.List(ctx, notesPrefix)
	if err != nil || len(all) == 0 {
		return err
	}
	if err := s.options.Tenancy.Sync(ctx); err != nil {
		return err
	}
	var ops []meta.Op
	for _, kv := range all {
		path := strings.Split(strings.TrimPrefix(kv.Key, notesPrefix), "/")
		id, _ := strconv.ParseUint(path[0], 10, 64) // Zero is no namespace's.
		n, found := s.options.Tenancy.Namespace(tenancy.NamespaceID(id))
		if !found || n.Geo() == nil || len(path) > 2 && !n.Policy.Geo.Clusters.Has(path[2]) {
			ops = append(ops, meta.Delete(kv.Key))
		}
	}
	return s.commitAll(ctx, ops)
}
