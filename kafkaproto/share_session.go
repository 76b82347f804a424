package kafkaproto

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/tenancy/acl"
)

const (
	maxShareSessionsPerConn = 16
	// shareEntryBytes is what a share session, and each of its partitions, is taken to cost.
	shareEntryBytes = 1280

	maxShareGroupBytes = 1024
)

var errNoShareSessions = explain(kerr.ShareSessionLimitReached,
	"a connection may have %d share sessions, and the broker has only so much memory for their partitions", maxShareSessionsPerConn)

// A shareFetcher is a connection's state between share fetches. Only its reader uses it.
type shareFetcher struct {
	conn     *conn
	sessions []*shareSession
	wake     chan struct{}
	timer    *time.Timer
	encoder  fetchEncoder
}

// A shareSession is the partitions that a member fetches. It belongs to one connection, and so to one
// namespace, and ends with it.
type shareSession struct {
	fetcher *shareFetcher
	member  shares.Member
	epoch   int32 // That the next request must have.
	entries []*shareEntry
	byID    map[cluster.PartitionID]*shareEntry
	turn    int  // The entry that goes first, so that a busy one cannot keep every reply to itself.
	forgot  bool // It has had other partitions.
	memory  grant
}

// A shareEntry is one partition of a session. Its ID is the client's word until it has a handle.
type shareEntry struct {
	session *shareSession
	id      cluster.PartitionID
	handle  *shares.Handle
	changed atomic.Bool
	pending bool // It awaits a load or a read.
	// news says that the next reply lists it even with no records: it is new, or had an error.
	news bool
}

// Changed implements shares.Session.
func (e *shareEntry) Changed() {
	if !e.changed.Swap(true) {
		select {
		case e.session.fetcher.wake <- struct{}{}:
		default:
		}
	}
}

// Reserve implements shares.Session.
func (e *shareEntry) Reserve(ctx context.Context, bytes int) (func(int), error) {
	memory, err := e.session.fetcher.conn.server.memory.replies.acquire(ctx, e.session.member.Namespace, bytes)
	return memory.resize, err
}

func (e *shareEntry) detach(how shares.Parting) {
	if e.handle != nil {
		e.handle.Close(how)
		e.handle = nil
	}
}

func (c *conn) shareState() *shareFetcher {
	if c.shares == nil {
		c.shares = &shareFetcher{conn: c, wake: make(chan struct{}, 1), timer: time.NewTimer(0)}
	}
	return c.shares
}

func (s *shareFetcher) close() {
	if s == nil {
		return
	}
	how := shares.Vanish
	if s.conn.server.ctx.Err() != nil {
		how = shares.Keep // The members are not at fault, so the next owner does not count these deliveries.
	}
	for len(s.sessions) > 0 {
		s.drop(s.sessions[0], how)
	}
	s.timer.Stop()
}

func (s *shareFetcher) drop(session *shareSession, how shares.Parting) {
	for _, e := range session.entries {
		e.detach(how)
	}
	session.memory.release()
	s.sessions = slices.DeleteFunc(s.sessions, func(other *shareSession) bool { return other == session })
}

// shareMember checks who a request is from.
func shareMember(r *request, group, member *string) (m shares.Member, err error) {
	switch {
	case r.scope == nil:
		return m, groupRefusal(r.refusal)
	case group == nil || len(*group) > maxShareGroupBytes:
		return m, explain(kerr.InvalidRequest, "a group ID is needed, of at most %d bytes", maxShareGroupBytes)
	}
	if err := r.scope.may(acl.Read, acl.Group, *group); err != nil {
		return m, err
	}
	if member == nil || *member == "" || utf8.RuneCountInString(*member) > groups.MaxShareMemberIDChars {
		return m, explain(kerr.InvalidRequest, "a member ID is needed, of at most %d characters", groups.MaxShareMemberIDChars)
	}
	return shares.Member{Namespace: r.scope.namespace.ID, Group: *group, ID: *member}, nil
}

func (s *shareFetcher) find(member shares.Member) *shareSession {
	if at := slices.IndexFunc(s.sessions, func(s *shareSession) bool { return s.member == member }); at >= 0 {
		return s.sessions[at]
	}
	return nil
}

// open starts a session. One that it replaces leaves the member its records.
func (s *shareFetcher) open(member shares.Member) (*shareSession, error) {
	if former := s.find(member); former != nil {
		s.drop(former, shares.Keep)
	}
	if len(s.sessions) == maxShareSessionsPerConn {
		return nil, errNoShareSessions
	}
	session := &shareSession{
		fetcher: s, member: member, epoch: 1, byID: map[cluster.PartitionID]*shareEntry{},
		memory: grant{pool: &s.conn.server.memory.sessions, account: member.Namespace},
	}
	s.sessions = append(s.sessions, session)
	return session, nil
}

// resume finds the session of any request but the first, and moves its epoch on.
func (s *shareFetcher) resume(member shares.Member, epoch int32) (*shareSession, error) {
	session := s.find(member)
	switch {
	case epoch == initialEpoch:
		return nil, explain(kerr.InvalidShareSessionEpoch, "only a fetch opens a share session")
	case session == nil:
		return nil, explain(kerr.ShareSessionNotFound, "the member has no share session on this connection")
	case epoch == finalEpoch:
	case epoch != session.epoch:
		return nil, explain(kerr.InvalidShareSessionEpoch, "the share session is in epoch %d, not %d", session.epoch, epoch)
	default:
		session.epoch = session.epoch%math.MaxInt32 + 1
	}
	return session, nil
}

// update applies a fetch, and reports whether there is memory to keep the session.
func (s *shareSession) update(req *kmsg.ShareFetchRequest) bool {
	for i := range req.Topics {
		for j := range req.Topics[i].Partitions {
			id := cluster.PartitionID{Topic: req.Topics[i].TopicID, Index: req.Topics[i].Partitions[j].Partition}
			if s.byID[id] == nil {
				s.byID[id] = &shareEntry{session: s, id: id, news: true}
				s.entries = append(s.entries, s.byID[id])
			}
		}
	}
	for _, topic := range req.ForgottenTopicsData {
		for _, index := range topic.Partitions {
			id := cluster.PartitionID{Topic: topic.TopicID, Index: index}
			if e := s.byID[id]; e != nil {
				e.detach(shares.Keep)
				delete(s.byID, id)
			}
		}
	}
	if len(s.byID) < len(s.entries) {
		s.forgot = true
		s.entries = slices.DeleteFunc(s.entries, func(e *shareEntry) bool { return s.byID[e.id] == nil })
	}
	return s.memory.tryResize((len(s.entries) + 1) * shareEntryBytes)
}
