package schemas

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

// purpose says which limits bind a change.
type purpose uint8

const (
	adding   purpose = iota
	removing         // It is never short of room.
	copying          // From another cluster or an archive.
)

var errOvertaken = errors.New("other changes keep coming first")

// change makes what plan works out, which it calls again whenever another change has come first.
func (s *Service) change(ctx context.Context, n *tenancy.Namespace, why purpose, plan func(context.Context, *edit) error) error {
	timeout := requestTimeout
	if why == copying {
		timeout = copyTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r, nowMs := s.replicaOf(n.ID), time.Now().UnixMilli()
	if err := acquire(ctx, r.writing); err != nil {
		return fmt.Errorf("%w: %s", ErrUnavailable, errOvertaken.Error())
	}
	defer func() { <-r.writing }()
	if rest := time.Until(r.writeAt); rest > 0 {
		statelog.Pause(ctx, min(rest, retryDelay))
	}
	var doubtful []change // They were sent, and no answer came.
	for {
		t, err := s.catchUp(ctx, r, r.rounds.Load())
		if err != nil || doubtful != nil && t.holds(doubtful) {
			return err
		}
		e := &edit{View: &View{t, s, n}, nowMs: nowMs}
		if err := plan(ctx, e); err != nil || len(e.changes) == 0 {
			return err
		}
		began := time.Now()
		err = s.commit(ctx, e, why)
		switch _, refused := errors.AsType[*Error](err); {
		case err == nil:
			// Resting as long as the append took leaves the log's end still, so that other nodes get a turn.
			r.writeAt = time.Now().Add(time.Since(began))
			s.metrics.changes.Inc()
			return nil
		case refused:
			return err
		case !errors.Is(err, errOvertaken):
			doubtful = slices.Clone(e.changes)
			statelog.Pause(ctx, retryDelay)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w, and the change may still take effect: %s", ErrUnavailable, err.Error())
		}
	}
}

func (s *Service) commit(ctx context.Context, e *edit, why purpose) error {
	if why != copying {
		if err := s.writable(e.namespace.ID, why); err != nil {
			return err
		}
	}
	batches, keptBytes, err := e.batches(why)
	if err != nil {
		return err
	}
	id, _, err := s.topic.Find(ctx, e.namespace.ID, "")
	if err != nil {
		return err
	}
	// A restore attaches its topics whatever the quotas, and they need their schemas.
	if why == removing || e.namespace.Attachment.ReadOnly {
		keptBytes = 0
	}
	at := e.end
	for _, batch := range batches {
		records := int64(batch.RecordCount()) // The batch is the partition's once it is sent.
		switch reply, err := ask(ctx, s, id, methodAppend, s.serveAppend, appendRequest{id, at, batch, int64(keptBytes)}); {
		case err != nil:
			return err
		case reply.Overtaken:
			return errOvertaken
		case reply.Full != "":
			return Refuse(CodeNotPermitted, "the registry takes only deletions while %s", reply.Full)
		}
		at += records
	}
	if notice := s.notice.Load(); notice != nil {
		(*notice)(ctx, e.namespace.ID)
	}
	if why != copying { // A new primary that has taken over meanwhile may lack it.
		return s.writable(e.namespace.ID, removing) // A pause comes too late for it.
	}
	return nil
}

var errPaused = errors.New("the operator has paused writes (writes.paused), and until `terrace namespace resume` the registry takes only deletions")

// writable goes by the namespace as it is by now, since a request may have waited through a switch-over.
func (s *Service) writable(id tenancy.NamespaceID, why purpose) error {
	n, err := s.namespaceOf(id)
	switch gate := s.gate.Load(); {
	case err != nil:
	case n.Attachment.ReadOnly:
		err = cluster.ErrReadOnly
	case n.Policy.Paused && why == adding:
		err = s.storage.Refuse(id, errPaused)
	case gate != nil:
		err = (*gate)(n)
	}
	if err != nil {
		return Refuse(CodeNotPermitted, "schemas cannot be changed here: %v", err)
	}
	return nil
}
