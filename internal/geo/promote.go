package geo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	// handoverLag is how close a copy must be before the primary is asked to stop taking writes.
	handoverLag = 5 * time.Second
	// obstaclePatience is how long a planned switch waits for a fault to clear before it begins.
	obstaclePatience = 30 * time.Second
	promotePoll      = 100 * time.Millisecond
	// maxMissing bounds the partitions that a forced promotion lists.
	maxMissing = 100
)

// Promotion is the outcome of making this cluster a namespace's primary.
type Promotion struct {
	Primary string   `json:"primary"`
	Former  string   `json:"former_primary"`
	Term    int64    `json:"term"`
	Forced  bool     `json:"forced"`
	Missing *Missing `json:"missing,omitempty" doc:"After a forced promotion of a copy"`
}

// Missing is what a copy is known to lack. All that the primary took after LastContact is missing too.
type Missing struct {
	Records     int64              `json:"records"`
	LastContact time.Time          `json:"last_contact,omitzero" doc:"Left out if this cluster's brokers have not heard from it since they started"`
	Partitions  []MissingPartition `json:"partitions,omitempty" doc:"Those that lack most"`
	Incomplete  string             `json:"incomplete,omitempty" doc:"Why these figures may be too low"`
}

// MissingPartition lacks the offsets in [From, To).
type MissingPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from_offset"`
	To        int64  `json:"to_offset"`
}

func conflictf(format string, args ...any) error {
	return tenancy.Errorf(tenancy.ErrConflict, format, args...)
}

// Promote makes this cluster a namespace's primary. Without force it loses nothing, and needs the
// present primary. Once that has been asked to hand over, the switch goes on even if the call ends.
func (s *Service) Promote(ctx context.Context, caller *access.Identity, id tenancy.NamespaceID, force bool) (Promotion, error) {
	outcome, err := s.promote(ctx, id, force)
	if outcome.Missing != nil {
		outcome.Missing.Incomplete = textFor(caller, outcome.Missing.Incomplete)
	}
	return outcome, errorFor(caller, err)
}

func (s *Service) promote(ctx context.Context, id tenancy.NamespaceID, force bool) (Promotion, error) {
	n, err := s.update(ctx, id, unchanged)
	switch {
	case errors.Is(err, errNotShared):
		return Promotion{}, conflictf("the namespace is not replicated: see its %s", tenancy.KeyGeoClusters)
	case err != nil:
		return Promotion{}, err
	}
	state := n.Geo()
	outcome := Promotion{Primary: s.self, Former: state.Primary, Term: state.Term.Number}
	switch {
	case state.Mode == tenancy.ActiveActive:
		return outcome, conflictf("%s is active-active, so every cluster takes writes already", n)
	case !state.Passive():
		return outcome, nil
	case force:
		if outcome.Forced = true; state.Primary != s.self {
			outcome.Missing = s.missing(ctx, n)
		}
		n, err = s.update(ctx, id, func(state *tenancy.GeoState) (*tenancy.GeoState, error) { return promoted(state, uuid.New()), nil })
	case state.Primary == s.self:
		return outcome, conflictf("%s is being handed over to cluster %s: if that is gone, --force takes it back", n, state.Successor)
	default:
		n, err = s.switchOver(ctx, n)
	}
	if err == nil {
		outcome.Term = n.Geo().Term.Number
	}
	return outcome, err
}

func (s *Service) switchOver(ctx context.Context, n *tenancy.Namespace) (*tenancy.Namespace, error) {
	before := n.Geo()
	if !before.Claiming {
		if err := s.catchUp(ctx, n); err != nil {
			return nil, err
		}
	}
	_, err := s.update(ctx, n.ID, func(state *tenancy.GeoState) (*tenancy.GeoState, error) {
		state.Claiming = state.Claiming || state.Term == before.Term
		return state, nil
	})
	if err != nil {
		return nil, err
	}
	for {
		n, _ := s.options.Tenancy.Namespace(n.ID)
		switch {
		case n == nil || n.Geo() == nil:
			return nil, conflictf("the namespace is no longer replicated")
		case n.Geo().Primary == s.self:
			return n, nil
		case !n.Geo().Claiming:
			return nil, conflictf("the switch was called off, and the primary is %s: see `terrace geo status %s`", n.Geo().Primary, n)
		case !pause(ctx, promotePoll):
			return nil, conflictf("the switch has not finished, and goes on: meanwhile no cluster takes writes. "+
				"`terrace geo status %s` says what it waits for, and --force ends it, here or in %s", n, before.Primary)
		}
	}
}

// catchUp returns once this cluster is close behind a primary that answers, and nothing is in the
// way of a switch. Until then the primary takes writes.
func (s *Service) catchUp(ctx context.Context, n *tenancy.Namespace) error {
	id := stream.Link{Namespace: n.ID, Remote: n.Geo().Primary}
	for behind, clearAt := "it has not answered", time.Now(); ; pause(ctx, busyPause) {
		backlogs, err := s.askBacklog(ctx, id.Remote, n)
		backlog, shared := backlogs[n.String()]
		switch {
		case ctx.Err() != nil:
			return conflictf("nothing was changed, since this cluster has not caught up with %s: %s", id.Remote, behind)
		case err != nil:
			return conflictf("the primary, %s, cannot hand over. If it is gone, --force fails over, and may lose its latest records. The cause: %v", id.Remote, err)
		case !shared:
			return conflictf("the primary, %s, does not share %s with this cluster: --force makes this copy a primary as it is", id.Remote, n)
		}
		reports, _ := s.gather(ctx, reportsOn(n)) // Only the controller's part matters.
		link := cmp.Or(reports[id].orNew().Health, &health{Error: "the controller does not answer"})
		if behind = cmp.Or(backlog.Problem, link.Error); behind != "" {
			if time.Since(clearAt) > obstaclePatience {
				return conflictf("nothing was changed, since the switch could not finish: %s", behind)
			}
			continue
		}
		if backlog.Records == 0 || backlog.Seconds <= handoverLag.Seconds() {
			return nil
		}
		behind, clearAt = fmt.Sprintf("%d records remain, of up to %.0f s ago", backlog.Records, backlog.Seconds), time.Now()
	}
}

// takeOver is one try at the end of a planned switch. The claim is durable, and so is the primary's
// refusal of writes, so after a crash on either side it is simply tried again.
func (l *link) takeOver(ctx context.Context, n *tenancy.Namespace) error {
	c, err := l.client(l.id.Remote)
	if err != nil {
		return err
	}
	term := n.Geo().Term
	settle := func(finish func(*tenancy.GeoState) *tenancy.GeoState) error {
		_, err := l.update(ctx, n.ID, func(state *tenancy.GeoState) (*tenancy.GeoState, error) {
			if state.Claiming && state.Term == term {
				state = finish(state)
			}
			return state, nil
		})
		return err
	}
	handover, err := call[handoverReply](ctx, c, "handover", handoverRequest{subjectOf(n), term})
	switch {
	case errors.Is(err, tenancy.ErrConflict):
		return errors.Join(err, settle(func(state *tenancy.GeoState) *tenancy.GeoState {
			state.Claiming = false
			return state
		}))
	case err != nil:
		return err
	case handover.Waiting != "":
		return fmt.Errorf("%w: %s", errHandingOver, handover.Waiting)
	}
	// The records are final. All else is read once more, so that nothing from before is left behind.
	l.offsets, l.topics.stale = nil, true
	n, reply, err := l.greet(ctx, l.id, l.have, false)
	if err == nil {
		_, err = l.follow(ctx, n, reply)
	}
	if err != nil || l.topics.stale {
		return err
	}
	if err := settle(func(state *tenancy.GeoState) *tenancy.GeoState { return promoted(state, uuid.New()) }); err != nil {
		return err
	}
	l.audit(l.id.Remote, "%s was handed over to this cluster", n)
	return nil
}

var errHandingOver = errors.New("the primary is handing over")

func (s *Service) answerHandover(ctx context.Context, remote string, request handoverRequest) (handoverReply, error) {
	n, err := s.agreed(ctx, remote, request.subject)
	if err != nil {
		return handoverReply{}, err
	}
	if n.Geo().Successor == "" {
		defer s.audit(remote, "asked for %s to be handed over", n)
	}
	if n, err = s.update(ctx, n.ID, func(state *tenancy.GeoState) (*tenancy.GeoState, error) { return yield(state, remote, request.Term) }); err != nil {
		return handoverReply{}, err
	}
	replies, err := s.methods.drained.AskAll(ctx, stream.Link{Namespace: n.ID, Remote: remote})
	if err == nil {
		err = s.options.Cluster.Sync(ctx)
	}
	if err != nil {
		return handoverReply{}, err
	}
	return handoverReply{Waiting: undrained(s.options.Cluster.Topics(n.ID), replies)}, nil
}

// drainage is one broker's part of a handover.
type drainage struct {
	// Whole are its partitions that take no more records, and that the successor has entire.
	Whole        map[cluster.TopicID][]int32 `json:"whole"`
	Transactions int                         `json:"transactions"` // That have yet to end.
}

func (s *Service) answerDrained(ctx context.Context, id stream.Link) (reply drainage, err error) {
	if err := errors.Join(s.options.Tenancy.Sync(ctx), s.options.Cluster.Sync(ctx)); err != nil {
		return reply, err
	}
	if reply.Transactions, err = s.options.Transactions.Quiesce(ctx, id.Namespace); err != nil {
		return reply, err
	}
	whole, err := s.records.Drained(ctx, id)
	reply.Whole = map[cluster.TopicID][]int32{}
	for _, p := range whole {
		reply.Whole[p.Topic] = append(reply.Whole[p.Topic], p.Index)
	}
	return reply, err
}

// undrained says what a handover still waits for, or nothing.
func undrained(topics []*cluster.Topic, replies []drainage) string {
	transactions := 0
	for _, reply := range replies {
		transactions += reply.Transactions
	}
	if transactions > 0 {
		return fmt.Sprintf("%d transactions have yet to end", transactions)
	}
	for _, topic := range topics {
		var whole []int32
		for _, reply := range replies {
			whole = append(whole, reply.Whole[topic.ID]...)
		}
		slices.Sort(whole)
		if lacking := int(topic.Partitions) - len(slices.Compact(whole)); lacking > 0 && topic.Replicated() {
			return fmt.Sprintf("%d partitions of topic %s have yet to be copied whole", lacking, topic.Name)
		}
	}
	return ""
}

// missing asks this cluster's brokers what they last heard from the primary.
func (s *Service) missing(ctx context.Context, n *tenancy.Namespace) *Missing {
	reports, err := s.gather(ctx, reportsRequest{Namespaces: []tenancy.NamespaceID{n.ID}, Missing: true})
	r := reports[stream.Link{Namespace: n.ID, Remote: n.Geo().Primary}].orNew()
	m := &r.Missing
	if ours, _ := s.catalogue(n.ID); len(ours) == 0 && r.Health != nil { // Otherwise only the records' own streams can tell.
		m.LastContact = r.Health.LastContact
	}
	if err != nil {
		m.Incomplete = err.Error()
	}
	return m
}

// add keeps the partitions that lack most.
func (m *Missing) add(other Missing) {
	m.Records += other.Records
	if other.LastContact.After(m.LastContact) {
		m.LastContact = other.LastContact
	}
	m.Partitions = append(m.Partitions, other.Partitions...)
	slices.SortStableFunc(m.Partitions, func(a, b MissingPartition) int { return cmp.Compare(b.To-b.From, a.To-a.From) })
	m.Partitions = m.Partitions[:min(len(m.Partitions), maxMissing)]
}
