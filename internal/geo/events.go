package geo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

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

// queueEvent never blocks. The records' own log line and counter remain if an event is dropped.
func (s *Service) queueEvent(e stream.Event) {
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
