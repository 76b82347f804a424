package geo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxEvents is how many a namespace keeps.
	maxEvents       = 64
	maxQueuedEvents = 1024
	eventReaders    = 32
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
	l.have, l.topics, l.offsets = noMarks, topicFollower{}, nil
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

// A LinkEvent is records of one partition, in [From, To), that replication could not treat as it does the others.
type LinkEvent struct {
	Kind      string    `json:"kind" enum:"gap,set-aside" doc:"gap: they were deleted before they were sent. set-aside: the primary never had them"`
	Remote    string    `json:"remote"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	From      int64     `json:"from_offset"`
	To        int64     `json:"to_offset"`
	Records   int64     `json:"records"`
	KeptIn    string    `json:"kept_in,omitempty" doc:"The topic that holds what was set aside"`
	Time      time.Time `json:"time"`
}

// The kinds of LinkEvent.
const (
	EventGap      = "gap"
	EventSetAside = "set-aside"
)

// report never blocks. The records' own log line and counter remain if an event is dropped.
func (s *Service) report(e stream.Event) {
	select {
	case s.events <- e:
	default:
	}
}

func (s *Service) keepEvents() {
	for {
		select {
		case e := <-s.events:
			for s.keepEvent(e) != nil && pause(s.ctx, tickInterval) {
				s.log.Debug().Msg("trying again to store a replication event")
			}
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Service) keepEvent(e stream.Event) error {
	ctx, cancel := context.WithTimeout(s.ctx, serveTimeout)
	defer cancel()
	if n, found := s.options.Tenancy.Namespace(e.Namespace); !found || n.Geo() == nil {
		return nil
	}
	events, revision, err := s.eventsOf(ctx, e.Namespace)
	if errors.Is(err, errUnreadableEvents) {
		err = nil
	}
	if err != nil {
		return err
	}
	event := LinkEvent{EventGap, e.Remote, e.Topic, e.Partition, e.From, e.To, e.Records, e.AsideTopic, e.Time.UTC()}
	if e.Kind == stream.SetAside {
		event.Kind = EventSetAside
	}
	events = append(events[max(0, len(events)+1-maxEvents):], event)
	key := eventsNote(e.Namespace)
	_, err = s.options.Store.Commit(ctx, meta.Txn{If: []meta.Cond{{Key: key, Revision: revision}}, Then: []meta.Op{meta.Put(key, recordVersion, events)}})
	return err
}

// allEvents reads the namespaces' events, several at a time.
func (s *Service) allEvents(ctx context.Context, namespaces []*tenancy.Namespace) (map[tenancy.NamespaceID][]LinkEvent, error) {
	if !s.options.Store.Available() {
		return nil, errors.New("the metadata store is not answering")
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var (
		readers errgroup.Group
		mu      sync.Mutex
	)
	readers.SetLimit(eventReaders)
	all := map[tenancy.NamespaceID][]LinkEvent{}
	for _, n := range namespaces {
		readers.Go(func() error {
			events, _, err := s.eventsOf(ctx, n.ID)
			mu.Lock()
			defer mu.Unlock()
			all[n.ID] = events
			return err
		})
	}
	return all, readers.Wait()
}

var errUnreadableEvents = errors.New("the stored events cannot be read")

func (s *Service) eventsOf(ctx context.Context, id tenancy.NamespaceID) (events []LinkEvent, _ meta.Revision, _ error) {
	kv, err := s.options.Store.Get(ctx, eventsNote(id))
	if err != nil || kv.Revision == 0 {
		return nil, 0, err
	}
	if err := meta.Decode(kv, recordVersion, &events); err != nil {
		return nil, kv.Revision, fmt.Errorf("%w: %w", errUnreadableEvents, err)
	}
	return events, kv.Revision, nil
}
