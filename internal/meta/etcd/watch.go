package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/meta"
)

// Watch implements meta.Store.
func (s *Store) Watch(ctx context.Context, prefix string, after meta.Revision, apply func([]meta.Event)) error {
	return s.WatchProgress(ctx, prefix, after, nil, func(events []meta.Event, _ meta.Revision) {
		if len(events) > 0 {
			apply(events)
		}
	})
}

// WatchProgress implements meta.ProgressWatcher. The watch goes wherever the store's requests go,
// so it does not linger on a member that is paused or cut off.
func (s *Store) WatchProgress(ctx context.Context, prefix string, after meta.Revision, nudge <-chan struct{},
	apply func([]meta.Event, meta.Revision),
) error {
	w := watcher{prefix: Root + prefix, after: after, nudge: nudge, apply: apply}
	delays := retryDelays()
	for {
		if err := s.interruption(ctx); err != nil {
			return err
		}
		t, before := s.endpoints.pick(), w.after
		err := w.stream(ctx, t)
		if errors.Is(err, meta.ErrCompacted) || isFinal(err) {
			return err
		}
		if ctx.Err() == nil {
			s.endpoints.failed(t)
		}
		if w.after != before {
			delays.Reset()
		}
		pause(ctx, delays.NextBackOff())
	}
}

type watcher struct {
	prefix string
	nudge  <-chan struct{}

	mu    sync.Mutex    // Held while apply runs.
	after meta.Revision // All changes up to here are handed over.
	apply func([]meta.Event, meta.Revision)
}

// stream watches on one member until that fails, or its turn ends.
func (w *watcher) stream(ctx context.Context, t *turn) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	halves, ctx := errgroup.WithContext(ctx)

	stream, err := t.watch.Watch(ctx)
	if err != nil {
		return err
	}
	keys := prefixRange(w.prefix)
	create := &pb.WatchCreateRequest{Key: keys.Key, RangeEnd: keys.RangeEnd, StartRevision: int64(w.after + 1)}
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}); err != nil {
		return err
	}
	halves.Go(func() error { return w.answerNudges(ctx, t.endpoint, stream) })
	halves.Go(func() error {
		for {
			reply, err := stream.Recv()
			if err == nil {
				err = w.onReply(reply)
			}
			if err != nil {
				return err
			}
		}
	})
	return halves.Wait()
}

func (w *watcher) onReply(reply *pb.WatchResponse) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case reply.CompactRevision != 0:
		return meta.ErrCompacted
	case reply.Canceled:
		return fmt.Errorf("etcd ended the watch: %s", reply.CancelReason)
	case reply.Created && w.after != meta.FromNow:
		return nil // Its revision is the member's, and the events before that are still to come.
	case len(reply.Events) == 0:
		w.advance(nil, reply.Header.Revision)
		return nil
	}
	events := make([]meta.Event, 0, len(reply.Events))
	for _, event := range reply.Events {
		if !isLaneKey(event.Kv.Key) && event.Kv.ModRevision > int64(w.after) {
			events = append(events, meta.Event{KV: fromEtcd(event.Kv), Deleted: event.Type == mvccpb.DELETE})
		}
	}
	w.advance(events, reply.Events[len(reply.Events)-1].Kv.ModRevision)
	return nil
}

func (w *watcher) advance(events []meta.Event, through int64) {
	w.after = max(w.after, meta.Revision(through))
	w.apply(events, w.after)
}
