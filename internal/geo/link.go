package geo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	// A link polls every busyPause while anything moves. When nothing does, the links together
	// poll once every idleShare, within these bounds for each.
	busyPause    = 250 * time.Millisecond
	idleShare    = 10 * time.Millisecond
	minIdlePause = 500 * time.Millisecond
	maxIdlePause = 5 * time.Second
	// The pause doubles after each failure.
	maxFailedPause = 2 * time.Second
	maxNotes       = 20
)

// A link follows one remote's side of one namespace.
type link struct {
	*Service
	id    stream.Link
	stop  context.CancelFunc
	woken chan struct{}
	news  atomic.Bool // Something has changed here that the remote has yet to be told of.
	// rounds counts those that have begun, and schemasRound is the last that left no schema behind.
	rounds, schemasRound atomic.Uint64

	// These belong to run.
	term    tenancy.Term
	have    marks
	topics  topicFollower
	offsets map[int32]*shardCursor
	groups  []groupConfig       // The configs that the remote last gave.
	notes   map[string]struct{} // As notesOf gives them; nil until they are read.

	healthMu sync.Mutex
	health   health
}

// health is how a link's last round went.
type health struct {
	State       LinkState `json:"state"`
	Error       string    `json:"error,omitempty"`
	LastContact time.Time `json:"last_contact,omitzero"`
	Notes       []string  `json:"notes,omitempty"`
}

func newLink(s *Service, id stream.Link, stop context.CancelFunc) *link {
	l := &link{Service: s, id: id, stop: stop, woken: make(chan struct{}, 1), have: noMarks, health: health{State: Connecting}}
	l.news.Store(true)
	return l
}

func (l *link) wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

func (l *link) run(ctx context.Context) {
	for failedPause := busyPause; ; {
		busy, err := l.round(ctx)
		wait := busyPause
		switch {
		case errors.Is(err, errHandingOver):
			wait = promotePoll
		case errors.Is(err, errNotShared) && l.hasLeft():
			if !l.rest(ctx) {
				return
			}
			continue
		case err != nil:
			wait, failedPause = min(failedPause, maxFailedPause), min(2*failedPause, maxFailedPause)
		case busy:
			failedPause = busyPause
		default:
			l.mu.Lock()
			wait, failedPause = min(max(time.Duration(len(l.links))*idleShare, minIdlePause), maxIdlePause), busyPause
			l.mu.Unlock()
		}
		select {
		case <-time.After(wait):
		case <-l.woken:
		case <-ctx.Done():
			return
		}
	}
}

// rest is for a remote that has left, which calls if it returns. It lasts until then, or until the
// namespace or the remote's description changes here, and reports whether the link is still wanted.
func (l *link) rest(ctx context.Context) bool {
	if c, err := l.client(l.id.Remote); err == nil {
		select {
		case <-l.woken:
		case <-c.ctx.Done():
		case <-ctx.Done():
		}
	}
	return pause(ctx, busyPause)
}

func (l *link) hasLeft() bool {
	n, found := l.options.Tenancy.Namespace(l.id.Namespace)
	return found && n.Geo() != nil && slices.Contains(n.Geo().Left, l.id.Remote)
}

// round reports whether anything was new.
func (l *link) round(ctx context.Context) (busy bool, err error) {
	l.rounds.Add(1)
	news := l.news.Swap(false)
	l.topics.stale = l.topics.stale || news
	n, reply, err := l.greet(ctx, l.id, l.have, news)
	if err != nil {
		if news {
			l.news.Store(true)
		}
		l.setHealth(stateAfter(err), err, nil)
		return false, err
	}
	if state := n.Geo(); state.Term != l.term {
		l.term = state.Term
		l.forget()
		l.wake() // The reply left out what an earlier term had given.
		return true, nil
	}
	busy, err = l.follow(ctx, n, reply)
	if state := n.Geo(); state.Claiming && state.Primary == l.id.Remote && err == nil {
		busy, err = true, l.takeOver(ctx, n)
	}
	l.setHealth(Linked, err, l.topics.notes)
	return busy, err
}

// forget has the next round read everything anew.
func (l *link) forget() {
	l.have, l.topics, l.offsets, l.groups = noMarks, topicFollower{}, nil, nil
}

// follow takes in a reply. One part that fails holds up no other.
func (l *link) follow(ctx context.Context, n *tenancy.Namespace, reply catalogueReply) (busy bool, err error) {
	if l.notes == nil {
		if l.notes, err = l.notesOf(ctx, l.id); err != nil {
			return false, err
		}
	}
	if err := l.noteInstance(ctx, n, reply.Instance); err != nil {
		return false, err
	}
	had, state := l.have, n.Geo()
	var failures []error
	if state.Mode == tenancy.ActiveActive || state.Primary == l.id.Remote && reply.Shared.Term == state.Term {
		failures = append(failures, l.followSchemas(ctx, n, reply), l.followTopics(ctx, n, reply), l.followGroupConfigs(ctx, n, reply))
	} else if state.Primary == l.self {
		failures = append(failures, l.note(ctx, schemasNote(n.ID)))
	}
	moved, err := l.followOffsets(ctx, n, reply)
	if failures = append(failures, err); reply.Unread != "" {
		failures = append(failures, fmt.Errorf("cluster %s says: %s", l.id.Remote, reply.Unread))
	}
	return moved || l.have != had || l.topics.stale, errors.Join(failures...)
}

// greet exchanges states with a remote, and returns the namespace after that.
func (s *Service) greet(ctx context.Context, id stream.Link, have marks, news bool) (_ *tenancy.Namespace, reply catalogueReply, _ error) {
	n, err := s.update(ctx, id.Namespace, unchanged)
	if err != nil || !s.consents(n, id.Remote) {
		return nil, reply, errors.Join(err, errNotAllowed)
	}
	c, err := s.client(id.Remote)
	if err != nil {
		return nil, reply, err
	}
	request := catalogueRequest{Namespace: n.String(), greeting: s.greeting(n), News: news, Have: have}
	if joined := n.Geo().Joined; !slices.Contains(joined, id.Remote) {
		request.Offer, request.Joined = true, joined
	}
	if reply, err = call[catalogueReply](ctx, c, "catalogue", request); err == nil {
		n, err = s.hear(ctx, n, id.Remote, reply.greeting)
	}
	if errors.Is(err, errNotShared) || errors.Is(err, tenancy.ErrConflict) {
		_, failure := s.update(ctx, id.Namespace, func(state *tenancy.GeoState) (*tenancy.GeoState, error) { return left(state, id.Remote), nil })
		if failure != nil {
			s.sparseLog.Warn().Err(failure).Str("remote", id.Remote).Msg("cannot record that a cluster has left a namespace")
		}
	}
	return n, reply, err
}

var errNotAllowed = errors.New("the namespace cannot be replicated to that cluster at the moment")

func (l *link) setHealth(state LinkState, err error, notes []string) {
	l.healthMu.Lock()
	defer l.healthMu.Unlock()
	next := health{State: state, LastContact: l.health.LastContact, Notes: notes}
	if err != nil {
		next.Error = err.Error()
	}
	if state == Linked {
		next.LastContact = time.Now()
	}
	if n, found := l.options.Tenancy.Namespace(l.id.Namespace); found && state != l.health.State && !errors.Is(err, context.Canceled) {
		l.log.Info().Stringer("namespace", n).Str("remote", l.id.Remote).Str("state", string(state)).Err(err).Msg("a replication link changed")
	}
	l.health = next
}

func (l *link) currentHealth() *health {
	l.healthMu.Lock()
	defer l.healthMu.Unlock()
	current := l.health
	return &current
}

// answerCatalogue is the other side of greet.
func (s *Service) answerCatalogue(ctx context.Context, remote string, request catalogueRequest) (reply catalogueReply, err error) {
	n, err := s.shared(ctx, remote, request.Namespace)
	if errors.Is(err, errNotShared) && request.Offer {
		n, err = s.acceptOffer(ctx, remote, request)
	}
	if err == nil {
		n, err = s.hear(ctx, n, remote, request.greeting)
	}
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if request.News { // If this is lost, the next poll finds the news.
		_, _ = s.methods.news.Ask(ctx, s.options.Cluster.Controller(), stream.Link{Namespace: n.ID, Remote: remote})
	}
	reply = catalogueReply{greeting: s.greeting(n), Instance: n.ClusterID, Marks: noMarks, NowMs: time.Now().UnixMilli()}
	var schemasErr, configsErr, offsetsErr error
	if state := n.Geo(); state.Mode == tenancy.ActiveActive || state.Primary == s.self {
		if reply.Topics, reply.Marks.Topics = s.catalogue(n.ID); reply.Marks.Topics == request.Have.Topics {
			reply.Topics = nil
		}
		reply.GroupConfigs, reply.Marks.GroupConfigs, configsErr = s.groupConfigs(ctx, n, request.Have.GroupConfigs)
		if reply.Schemas, reply.Marks.Schemas, schemasErr = s.options.Schemas.Export(ctx, n.ID, request.Have.Schemas); schemasErr != nil {
			reply.Marks.Schemas = noMarks.Schemas
		}
	}
	reply.Shards, offsetsErr = s.shardDigests(ctx, n)
	if err := errors.Join(schemasErr, configsErr, offsetsErr); err != nil {
		reply.Unread = err.Error()
	}
	return reply, nil
}

// Announce is for a namespace whose policies were just changed. It tells the other clusters at once,
// and says of each why that failed. They are told again until it succeeds.
func (s *Service) Announce(ctx context.Context, caller *access.Identity, n *tenancy.Namespace) (warnings []string) {
	if n.StoredGeo() == nil && !replicated(s.self, n.Policy.Geo) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, serveTimeout)
	defer cancel()
	if _, err := s.update(ctx, n.ID, unchanged); errors.Is(err, errNotShared) {
		return []string{fmt.Sprintf("%s is no longer replicated here, and takes writes; the other clusters keep what they have", n)}
	}
	remotes := slices.DeleteFunc(n.Policy.Geo.Clusters.Names(), func(name string) bool { return name == s.self })
	warnings = make([]string, len(remotes))
	var telling sync.WaitGroup
	for i, remote := range remotes {
		telling.Go(func() {
			if _, _, err := s.greet(ctx, stream.Link{Namespace: n.ID, Remote: remote}, noMarks, true); err != nil {
				warnings[i] = fmt.Sprintf("%s does not reach cluster %s yet: %v", n, remote, errorFor(caller, err))
			}
		})
	}
	telling.Wait()
	return slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" })
}
