package geo

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// LinkState says how this cluster stands with another.
type LinkState string

// The states.
const (
	Linked       LinkState = "ok"
	Connecting   LinkState = "connecting"
	Unreachable  LinkState = "unreachable"
	Unauthorized LinkState = "unauthorized" // It has not added this cluster as a remote.
	Refused      LinkState = "refused"      // It does not share the namespace.
	Conflict     LinkState = "conflict"     // It has a namespace of that name that differs.
	NotAllowed   LinkState = "not-allowed"  // It is outside geo.allowed-clusters here.
	NoRemote     LinkState = "no-remote"
)

func stateAfter(err error) LinkState {
	switch {
	case err == nil:
		return Linked
	case errors.Is(err, errNotAllowed):
		return Connecting
	case errors.Is(err, errNoRemote):
		return NoRemote
	case errors.Is(err, errUnauthorized):
		return Unauthorized
	case errors.Is(err, errNotShared):
		return Refused
	case errors.Is(err, tenancy.ErrConflict):
		return Conflict
	}
	return Unreachable
}

// NamespaceStatus is how a namespace's replication stands.
type NamespaceStatus struct {
	Namespace string       `json:"namespace"`
	Mode      string       `json:"mode"`
	Role      string       `json:"role" enum:"primary,passive,active,handing-over,taking-over"`
	Primary   string       `json:"primary,omitempty"`
	Term      int64        `json:"term,omitempty"`
	Remotes   []LinkStatus `json:"remotes"`
	Warnings  []string     `json:"warnings,omitempty"`
}

// LinkStatus is how a namespace stands with one other cluster.
type LinkStatus struct {
	Cluster     string       `json:"cluster"`
	State       LinkState    `json:"state"`
	Error       string       `json:"error,omitempty"`
	LastContact time.Time    `json:"last_contact,omitzero"`
	Outgoing    LinkBacklog  `json:"outgoing" doc:"What that cluster lacks of this one's records"`
	Incoming    *LinkBacklog `json:"incoming,omitempty" doc:"What this cluster lacks of that one's. Left out if it does not answer"`
	Streams     int          `json:"streams" doc:"Open connections that carry records, either way"`
	Gaps        []LinkEvent  `json:"gaps,omitempty"`
	SetAside    []LinkEvent  `json:"set_aside,omitempty"`
	Notes       []string     `json:"notes,omitempty" doc:"Topics that need a decision"`
}

// LinkBacklog is the records that one cluster has yet to confirm to another.
type LinkBacklog struct {
	Records int64   `json:"records"`
	Bytes   int64   `json:"bytes"`
	Seconds float64 `json:"seconds" doc:"The age of the oldest"`
	Problem string  `json:"problem,omitempty" doc:"Why some are not being sent"`
}

// A report is what one broker, or all together, know of a link.
type report struct {
	Link    stream.Link `json:"link"`
	Backlog LinkBacklog `json:"backlog,omitzero"`
	Streams int         `json:"streams,omitempty"`
	Missing Missing     `json:"missing,omitzero"`
	Health  *health     `json:"health,omitempty"` // From the controller.
}

func (r *report) orNew() *report { return cmp.Or(r, &report{}) }

type reports map[stream.Link]*report

func (all reports) add(part report) {
	r := all[part.Link].orNew()
	all[part.Link] = r
	r.Link, r.Streams, r.Health = part.Link, r.Streams+part.Streams, cmp.Or(part.Health, r.Health)
	r.Backlog.add(part.Backlog)
	r.Missing.add(part.Missing)
}

func (b *LinkBacklog) add(other LinkBacklog) {
	*b = LinkBacklog{b.Records + other.Records, b.Bytes + other.Bytes, max(b.Seconds, other.Seconds), cmp.Or(b.Problem, other.Problem)}
}

// ownReports returns this broker's part of some namespaces' links, with no I/O.
func (s *Service) ownReports(wanted func(tenancy.NamespaceID) bool) reports {
	all := reports{}
	for _, status := range s.records.Status(wanted) {
		all.add(report{Link: status.Link, Backlog: LinkBacklog{status.Records, status.Bytes, status.Age.Seconds(), status.Problem}})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for g := range s.streams {
		if !g.relayed && wanted(g.link.Namespace) {
			all.add(report{Link: g.link, Streams: 1})
		}
	}
	for id, l := range s.links {
		if wanted(id.Namespace) {
			all.add(report{Link: id, Health: l.currentHealth()})
		}
	}
	return all
}

type reportsRequest struct {
	Namespaces []tenancy.NamespaceID `json:"namespaces"`
	Missing    bool                  `json:"missing,omitempty"` // Also what each copy lacks, which looks at its partitions.
}

func reportsOn(namespaces ...*tenancy.Namespace) (request reportsRequest) {
	for _, n := range namespaces {
		request.Namespaces = append(request.Namespaces, n.ID)
	}
	return request
}

func (s *Service) answerReports(_ context.Context, request reportsRequest) (found []report, _ error) {
	wanted := map[tenancy.NamespaceID]bool{}
	for _, id := range request.Namespaces {
		wanted[id] = true
	}
	all := s.ownReports(func(id tenancy.NamespaceID) bool { return wanted[id] })
	for id := range wanted {
		if n, known := s.options.Tenancy.Namespace(id); request.Missing && known && n.Geo().Passive() {
			all.add(report{Link: stream.Link{Namespace: id, Remote: n.Geo().Primary}, Missing: s.ownMissing(id)})
		}
	}
	for _, r := range all {
		found = append(found, *r)
	}
	return found, nil
}

func (s *Service) ownMissing(id tenancy.NamespaceID) (missing Missing) {
	for _, r := range s.records.Received(id) {
		if r.Heard.After(missing.LastContact) {
			missing.LastContact = r.Heard
		}
		if r.SourceEnd > r.End {
			missing.Records += r.SourceEnd - r.End
			missing.Partitions = append(missing.Partitions, MissingPartition{r.Topic, r.Partition, r.End, r.SourceEnd})
		}
	}
	return missing
}

// gather adds up the reports of the brokers that answer.
func (s *Service) gather(ctx context.Context, request reportsRequest) (reports, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	replies, err := s.methods.reports.AskAll(ctx, request)
	all := reports{}
	for _, part := range slices.Concat(replies...) {
		all.add(part)
	}
	return all, err
}

// maxNamedBacklogs keeps a backlogRequest within maxRequestBytes.
const maxNamedBacklogs = 1000

type backlogRequest struct {
	Namespaces []string `json:"namespaces,omitempty"` // None means all that are shared.
}

func (s *Service) answerBacklog(ctx context.Context, remote string, request backlogRequest) (map[string]LinkBacklog, error) {
	var shared []*tenancy.Namespace
	if len(request.Namespaces) == 0 {
		shared = s.namespacesWith(remote)
	}
	for _, name := range request.Namespaces {
		if n, err := s.options.Tenancy.Lookup(name); err == nil {
			shared = append(shared, n)
		}
	}
	shared = slices.DeleteFunc(shared, func(n *tenancy.Namespace) bool { return !s.exchanges(n, remote) })
	all, err := s.gather(ctx, reportsOn(shared...))
	backlogs := map[string]LinkBacklog{}
	for _, n := range shared {
		backlog := all[stream.Link{Namespace: n.ID, Remote: remote}].orNew().Backlog
		if err != nil {
			backlog.Problem = "a broker did not answer"
		}
		backlogs[n.String()] = backlog
	}
	return backlogs, nil
}

// askBacklog asks for at least these namespaces. It names none unless the remote may know of them all.
func (s *Service) askBacklog(ctx context.Context, remote string, namespaces ...*tenancy.Namespace) (map[string]LinkBacklog, error) {
	c, err := s.client(remote)
	if err != nil {
		return nil, err
	}
	var request backlogRequest
	if len(namespaces) <= maxNamedBacklogs && !slices.ContainsFunc(namespaces, func(n *tenancy.Namespace) bool { return !s.exchanges(n, remote) }) {
		for _, n := range namespaces {
			request.Namespaces = append(request.Namespaces, n.String())
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
	defer cancel()
	return call[map[string]LinkBacklog](ctx, c, "backlog", request)
}

// Status describes those of the namespaces that are replicated.
func (s *Service) Status(ctx context.Context, caller *access.Identity, namespaces []*tenancy.Namespace) []NamespaceStatus {
	namespaces = slices.DeleteFunc(slices.Clone(namespaces), func(n *tenancy.Namespace) bool { return !replicated(s.self, n.Policy.Geo) })
	statuses := []NamespaceStatus{}
	if len(namespaces) == 0 {
		return statuses
	}
	ours, failure := s.gather(ctx, reportsOn(namespaces...))
	theirs := s.askBacklogs(ctx, namespaces)
	events, unread := s.allEvents(ctx, namespaces)
	for _, n := range namespaces {
		state := cmp.Or(n.Geo(), viewOf(s.self, n).settle())
		status := NamespaceStatus{Namespace: n.String(), Mode: state.Mode.String(), Role: roleOf(state), Primary: state.Primary, Term: state.Term.Number}
		for _, remote := range n.Policy.Geo.Clusters.Names() {
			if remote != s.self {
				link := s.linkStatus(n, remote, ours[stream.Link{Namespace: n.ID, Remote: remote}].orNew(), events[n.ID])
				if incoming, answered := theirs[remote][n.String()]; answered {
					link.Incoming = &incoming
				}
				status.Remotes = append(status.Remotes, link)
			}
		}
		if failure != nil {
			status.Warnings = append(status.Warnings, "the backlog may be larger: "+failure.Error())
		}
		if unread != nil {
			status.Warnings = append(status.Warnings, "gaps are not shown: "+unread.Error())
		}
		status.showTo(caller)
		statuses = append(statuses, status)
	}
	return statuses
}

// askBacklogs returns, by remote and then by namespace, what this cluster lacks.
func (s *Service) askBacklogs(ctx context.Context, namespaces []*tenancy.Namespace) map[string]map[string]LinkBacklog {
	remotes := map[string][]*tenancy.Namespace{}
	for _, n := range namespaces {
		for _, remote := range n.Remotes() {
			remotes[remote] = append(remotes[remote], n)
		}
	}
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
	)
	all := map[string]map[string]LinkBacklog{}
	for remote, theirs := range remotes {
		asking.Go(func() {
			backlogs, _ := s.askBacklog(ctx, remote, theirs...) // The link's state says why not.
			mu.Lock()
			defer mu.Unlock()
			all[remote] = backlogs
		})
	}
	asking.Wait()
	return all
}

func (s *Service) linkStatus(n *tenancy.Namespace, remote string, r *report, events []LinkEvent) LinkStatus {
	h := cmp.Or(r.Health, &health{State: Connecting})
	if !s.consents(n, remote) {
		h = &health{State: NotAllowed, Error: "the namespace's " + tenancy.KeyGeoAllowed + " here does not have both clusters"}
	}
	status := LinkStatus{Cluster: remote, State: h.State, Error: h.Error, LastContact: h.LastContact, Outgoing: r.Backlog, Streams: r.Streams, Notes: h.Notes}
	for _, e := range events {
		switch {
		case e.Remote != remote:
		case e.Kind == EventGap:
			status.Gaps = append(status.Gaps, e)
		default:
			status.SetAside = append(status.SetAside, e)
		}
	}
	return status
}

func roleOf(state *tenancy.GeoState) string {
	switch {
	case state.Mode == tenancy.ActiveActive:
		return "active"
	case state.Claiming:
		return "taking-over"
	case state.Primary != state.Self:
		return "passive"
	case state.Successor != "":
		return "handing-over"
	}
	return "primary"
}
