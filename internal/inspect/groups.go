package inspect

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxGroups is how many groups one answer has.
	maxGroups       = 200
	describeWorkers = 8
)

// GroupQuery picks some of a namespace's groups.
type GroupQuery struct {
	// ID names one group, which is then given in full.
	ID string
	// Contains keeps the IDs that have it in them.
	Contains string
	// After is the Next of an earlier answer.
	After string
}

// Groups is some of a namespace's groups, by ID.
type Groups struct {
	Groups   []Group  `json:"groups"`
	Next     string   `json:"next,omitempty" doc:"There are more: give this as after"`
	Warnings []string `json:"warnings,omitempty"`
}

// Group is a consumer group or a share group.
type Group struct {
	ID             string `json:"id"`
	Type           string `json:"type" enum:"classic,consumer,share"`
	State          string `json:"state"`
	Coordinator    int32  `json:"coordinator"`
	MemberCount    int    `json:"member_count"`
	PartitionCount int    `json:"partition_count"`
	Lag            int64  `json:"lag" doc:"The sum over the partitions whose lag is known"`
	Error          string `json:"error,omitempty" doc:"Why the figures are missing or too low"`

	Members    []Member   `json:"members,omitempty" doc:"Only for a group that was named. The first 500"`
	Partitions []Position `json:"partitions,omitempty" doc:"Only for a group that was named. The 2,000 with the most lag"`
}

// Member is one of a group's clients. Its texts are cut at 128 bytes.
type Member struct {
	ID         string `json:"id"`
	ClientID   string `json:"client_id"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions" doc:"How many it is assigned"`
}

// Position is how far a group has come in one partition. What is not known is -1.
type Position struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset" doc:"The committed offset or, in a share group, the first that is not finished"`
	EndOffset int64  `json:"end_offset"`
	Lag       int64  `json:"lag" doc:"Offsets after the committed one or, in a share group, those that are not finished"`
	ClientID  string `json:"client_id,omitempty" doc:"In a consumer group, the member that has it"`
	Held      string `json:"held,omitempty" doc:"In a share group, why dead letters are waiting"`

	id cluster.PartitionID
}

// IDs travel as bytes, since they need not be UTF-8.
type listCall struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	ID        []byte              `json:"id,omitempty"`
	Contains  []byte              `json:"contains,omitempty"`
	After     []byte              `json:"after,omitempty"`
}

type listed struct {
	ID     []byte `json:"id"`
	Type   string `json:"type"`
	State  string `json:"state"`
	Broker int32  `json:"broker"`
}

// Groups returns groups with their lag. Brokers that do not answer are named in warnings. A group
// that was named and does not exist is tenancy.ErrNotFound.
func (s *Service) Groups(ctx context.Context, n *tenancy.Namespace, query GroupQuery) (Groups, error) {
	after, err := base64.RawURLEncoding.DecodeString(query.After)
	if err != nil {
		return Groups{}, tenancy.Errorf(tenancy.ErrInvalid, "after cannot be %s: give the value of next in an earlier answer", tenancy.Quote(query.After))
	}
	replies, failures := s.list.AskAll(ctx, listCall{n.ID, []byte(query.ID), []byte(query.Contains), after})
	all := slices.Concat(replies...)
	slices.SortFunc(all, func(a, b listed) int { return bytes.Compare(a.ID, b.ID) })
	all = slices.CompactFunc(all, func(a, b listed) bool { return bytes.Equal(a.ID, b.ID) }) // One that is moving.
	var answer Groups
	switch {
	case query.ID != "" && len(all) == 0 && failures != nil:
		return answer, failures
	case query.ID != "" && len(all) == 0:
		return answer, tenancy.Errorf(tenancy.ErrNotFound, "namespace %s has no group %s", n, tenancy.Quote(query.ID))
	case failures != nil:
		answer.Warnings = []string{fmt.Sprintf("some groups may be missing: %v", failures)}
	}
	if len(all) > maxGroups {
		all = all[:maxGroups]
		answer.Next = base64.RawURLEncoding.EncodeToString(all[maxGroups-1].ID)
	}
	answer.Groups = s.describeAll(ctx, n.ID, all, query.ID != "")
	return answer, nil
}

func (s *Service) describeAll(ctx context.Context, namespace tenancy.NamespaceID, all []listed, inFull bool) []Group {
	described := make([]Group, len(all))
	var workers errgroup.Group
	workers.SetLimit(describeWorkers)
	for i, l := range all {
		workers.Go(func() error {
			g, err := s.describe.Ask(ctx, l.Broker, describeCall{namespace, l.ID, l.Type, inFull})
			if err != nil {
				g = &Group{Error: err.Error()}
			}
			g.ID, g.Type, g.State, g.Coordinator = string(l.ID), l.Type, l.State, l.Broker
			described[i] = *g
			return nil
		})
	}
	_ = workers.Wait() // Each error is with its group.
	return described
}

// listHere gives one group more than an answer has, which shows that there is a next.
func (s *Service) listHere(ctx context.Context, call listCall) (found []listed, err error) {
	all, err := s.options.Groups.List(ctx, call.Namespace)
	id, contains, after := string(call.ID), string(call.Contains), string(call.After)
	for _, g := range all {
		if len(found) <= maxGroups && g.ID > after && (id == "" || g.ID == id) && strings.Contains(g.ID, contains) {
			found = append(found, listed{[]byte(g.ID), string(g.Type), string(g.State), s.options.Cluster.Self().ID})
		}
	}
	return found, err
}
