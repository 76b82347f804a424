package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxOpening bounds a stream's sessions that wait for their partitions. More hold the stream up.
	maxOpening  = 256
	openTimeout = 10 * time.Second
	// lookupPause is how often a partition that is changing hands is looked for.
	lookupPause = 10 * time.Millisecond
)

var errClosed = errors.New("replication has stopped on this broker")

// budget is a namespace's part of the memory for received batches.
type budget struct {
	*semaphore.Weighted
	streams int
}

// inbound is the receiving end of a stream.
type inbound struct {
	Link
	service       *Service
	wire          *wire
	budget        *budget
	receivedBytes prometheus.Counter
	ctx           context.Context
	helpers       sync.WaitGroup
	opening       chan struct{}
	news          chan struct{}

	// Until refusedUntil, batches are dropped without another wait for room. Only the reader uses these.
	refusal      error
	refusedUntil time.Time

	mu       sync.Mutex // Guards the rest, and the sessions.
	sessions map[uint32]*receiving
	changed  []*receiving // Those that have something to tell, each once.
	credit   int64
}

// receiving is the receiver's side of a session.
type receiving struct {
	number uint32
	mirror bool
	cancel context.CancelFunc // Ends the opening, and then the intake.
	// These are nil until it is open, and then never change.
	target *partition.Partition
	intake *partition.Intake

	moving, listed bool
	acked, told    int64
	ended          *endedMessage
}

// Serve takes what a remote sends for a namespace until the stream fails or the context ends, and
// closes the stream. The caller has made sure who the remote is. Each topic is taken only if its
// own settings agree.
func (s *Service) Serve(ctx context.Context, link Link, stream io.ReadWriteCloser) error {
	b := s.enter(link.Namespace)
	if b == nil {
		return errors.Join(errClosed, stream.Close())
	}
	defer s.leave(link.Namespace)
	ctx, cancel := context.WithCancelCause(ctx)
	defer context.AfterFunc(s.ctx, func() { cancel(errClosed) })()
	in := &inbound{
		Link: link, service: s, wire: newWire(stream, cancel), budget: b, receivedBytes: s.batchBytes.WithLabelValues(link.Remote, "received"),
		ctx: ctx, opening: make(chan struct{}, maxOpening), news: make(chan struct{}, 1), sessions: map[uint32]*receiving{},
	}
	in.helpers.Go(func() { cancel(in.writeNews()) })
	in.helpers.Go(func() { cancel(in.readFrames()) })
	<-ctx.Done()
	_ = stream.Close() // It has failed, or is no longer wanted.
	in.helpers.Wait()
	return context.Cause(ctx)
}

func (s *Service) enter(namespace tenancy.NamespaceID) *budget {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil
	}
	if s.budgets[namespace] == nil {
		s.budgets[namespace] = &budget{Weighted: semaphore.NewWeighted(s.options.MemoryBytes / 2)}
	}
	s.budgets[namespace].streams++
	s.running.Add(1)
	return s.budgets[namespace]
}

// leave keeps a budget that batches still hold, or a sender could get another by dialling again.
func (s *Service) leave(namespace tenancy.NamespaceID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.budgets[namespace]
	if b.streams--; b.streams == 0 && b.TryAcquire(s.options.MemoryBytes/2) {
		delete(s.budgets, namespace)
	}
	s.running.Done()
}

func (in *inbound) readFrames() error {
	for {
		f, err := in.wire.next()
		if err == nil {
			err = in.readFrame(f)
		}
		if err != nil {
			return err
		}
	}
}

func (in *inbound) readFrame(f frame) error {
	in.mu.Lock()
	known := in.sessions[f.session]
	var r *receiving // If it can take the frame.
	if known != nil && known.intake != nil && known.ended == nil && !known.moving {
		r = known
	}
	in.mu.Unlock()

	switch f.kind {
	case kindBatch:
		return in.readBatch(f, r)
	case kindOpen:
		if known != nil {
			return fmt.Errorf("%w: it opens session %d twice", errProtocol, f.session)
		}
		return withMessage(in, f, true, func(m openMessage) { in.begin(f.session, m) })
	case kindSkip:
		return withMessage(in, f, r != nil, func(to partition.Reign) { r.intake.Skip(to) })
	case kindTrim:
		return withMessage(in, f, r != nil, func(m trimMessage) { r.intake.Trim(m.Start, m.Purged) })
	case kindCut, kindRestart:
		return withMessage(in, f, r != nil, func(m moveMessage) { in.move(r, f.kind, m) })
	case kindBeat:
		return withMessage(in, f, true, in.settle)
	case kindClose:
		if known != nil {
			in.end(known, endedMessage{Broker: cluster.NoNode})
		}
		return in.wire.readMessage(f, nil)
	}
	return fmt.Errorf("%w: a sender sends no frame of kind %d", errProtocol, f.kind)
}

func withMessage[M any](in *inbound, f frame, wanted bool, use func(M)) error {
	var message M
	err := in.wire.readMessage(f, &message)
	if err == nil && wanted {
		use(message)
	}
	return err
}

func (in *inbound) settle(beat beatMessage) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, r := range in.sessions {
		agoMs := beat.OwnMs
		if r.mirror {
			agoMs = beat.AllMs
		}
		if r.intake != nil && agoMs >= 0 {
			r.intake.Settled(agoMs)
		}
	}
}

// begin opens a session beside the stream, since its partition may have to load.
func (in *inbound) begin(number uint32, open openMessage) {
	select {
	case in.opening <- struct{}{}:
	case <-in.ctx.Done():
		return
	}
	ctx, cancel := context.WithCancel(in.ctx)
	r := &receiving{number: number, mirror: open.Mirror, cancel: cancel}
	in.mu.Lock()
	in.sessions[number] = r
	in.mu.Unlock()
	in.helpers.Go(func() {
		defer func() { <-in.opening }()
		if ended := in.open(ctx, r, open); ended != nil {
			// Written from here, so that a sender which reads nothing is held up and not queued for.
			in.mu.Lock()
			delete(in.sessions, number)
			in.mu.Unlock()
			cancel()
			_ = in.wire.writeMessage(kindEnded, number, ended) // The next beat fails too.
		}
	})
}

// open returns nil once it has told the sender where to begin.
func (in *inbound) open(ctx context.Context, r *receiving, open openMessage) *endedMessage {
	options := &in.service.options
	topic, found := options.Cluster.Topic(in.Namespace, open.Topic)
	if !found || !topic.Replicated() || open.Partition < 0 || open.Partition >= topic.Partitions {
		return &endedMessage{cluster.NoNode, "the other cluster does not have it yet, or has opted it out"}
	}
	id := cluster.PartitionID{Topic: topic.ID, Index: open.Partition}
	source := partition.Source{Cluster: in.Remote, Mirror: open.Mirror, Term: open.Term, Lineage: open.Lineage, Epoch: open.Epoch}
	target, intake, position, err := in.service.receive(ctx, id, func(ctx context.Context, p *partition.Partition) (*partition.Intake, partition.Position, error) {
		return p.Receive(ctx, source)
	})
	if elsewhere, moved := errors.AsType[elsewhereError](err); moved {
		return &endedMessage{Broker: cluster.NodeID(elsewhere)}
	} else if err != nil {
		return &endedMessage{cluster.NoNode, err.Error()}
	}
	intake.Saw(open.End)
	opened := openedMessage{Position: position}
	if options.Admit != nil {
		if _, err := options.Admit(target.Settings().Namespace, 0); err != nil {
			opened.Held = err.Error()
		}
	}
	in.mu.Lock()
	r.target, r.intake = target, intake
	in.mu.Unlock()
	_ = in.wire.writeMessage(kindOpened, r.number, opened) // The next beat fails too.
	context.AfterFunc(ctx, intake.Close)
	context.AfterFunc(intake.Context(), func() { in.fail(r, context.Cause(intake.Context())) })
	return nil
}

// elsewhereError is the broker that owns a partition.
type elsewhereError cluster.NodeID

func (e elsewhereError) Error() string { return fmt.Sprintf("the partition is on broker %d", int32(e)) }

// receive gets an intake from a partition of this broker's, or from its successor if it stops meanwhile.
func (s *Service) receive(
	ctx context.Context, id cluster.PartitionID, open func(context.Context, *partition.Partition) (*partition.Intake, partition.Position, error),
) (p *partition.Partition, intake *partition.Intake, at partition.Position, err error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	for {
		if owner, owned := s.options.Cluster.Owner(id); owned && owner.Broker != cluster.NoNode && owner.Broker != s.options.Cluster.Self().ID {
			return nil, nil, at, elsewhereError(owner.Broker)
		}
		if p, err = s.options.Partitions.Lookup(id); err == nil {
			intake, at, err = open(ctx, p)
		}
		if !errors.Is(err, partition.ErrNotOwner) || sleep(ctx, lookupPause) != nil {
			return p, intake, at, err
		}
	}
}

// fail ends a session. A partition that has stopped is no problem: the next session finds its successor.
func (in *inbound) fail(r *receiving, cause error) {
	ended := endedMessage{Broker: in.service.options.Cluster.Self().ID}
	if cause != nil && !errors.Is(cause, context.Canceled) && !errors.Is(cause, partition.ErrNotOwner) {
		ended.Problem = cause.Error()
	}
	in.end(r, ended)
}

func (in *inbound) end(r *receiving, ended endedMessage) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if r.ended == nil {
		r.ended = &ended
		r.cancel()
		in.tell(r)
	}
}

// tell has the writer look at a session, or at none but the credit. The caller holds mu.
func (in *inbound) tell(r *receiving) {
	if r != nil && !r.listed {
		r.listed, in.changed = true, append(in.changed, r)
	}
	select {
	case in.news <- struct{}{}:
	default:
	}
}

// writeNews sends all that has happened since its last write together. The credit is also the beat.
func (in *inbound) writeNews() error {
	ticker := time.NewTicker(beatEvery)
	defer ticker.Stop()
	var news []receiving
	for {
		in.mu.Lock()
		credit := in.credit
		for _, r := range in.changed {
			news = append(news, *r)
			if r.listed, r.told = false, r.acked; r.ended != nil {
				delete(in.sessions, r.number)
			}
		}
		in.credit, in.changed = 0, in.changed[:0]
		in.mu.Unlock()
		if in.ctx.Err() != nil {
			return nil // The sessions that this has ended are no news.
		}
		err := in.wire.write(func(f frames) {
			for i := range news {
				r := &news[i]
				if r.acked > r.told {
					f.number(kindAck, r.number, r.acked)
				}
				if r.ended != nil {
					f.message(kindEnded, r.number, r.ended)
				}
			}
			f.number(kindCredit, 0, credit)
		})
		if news = news[:0]; err != nil {
			return err
		}
		select {
		case <-in.news:
		case <-ticker.C:
		case <-in.ctx.Done():
		}
	}
}
