package etcd

import (
	"context"
	"errors"
	"expvar"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// Raft waits out an election timeout before it campaigns, also where the wait cannot tell it
// anything. An early campaign is an ordinary election, so it is always safe.
const (
	// campaignRetry is how often a sole member asks, while raft is still replaying its log.
	campaignRetry = time.Millisecond
	// campaignStagger separates the survivors' campaigns, so that they do not split the vote.
	campaignStagger = 100 * time.Millisecond
	// campaignRest follows an early campaign, in case it is the network that refuses connections.
	campaignRest = 5 * time.Second
	// A process that dies closes its sockets one by one, so its port is tried a moment later.
	deathDelay = 10 * time.Millisecond
	// hangupRest bounds how often the leader's port is tried.
	hangupRest = 100 * time.Millisecond
)

// campaign sends the member the message with which a leader hands over its role.
func (s *Server) campaign() {
	self := uint64(s.etcd.MemberID())
	// It fails only when the member stops.
	_ = s.etcd.Process(s.ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self})
}

// replayed reports whether raft knows that all committed entries are applied. etcd compacts the
// log before it tells raft so, and a campaign in between panics on the missing entries. It shows
// raft's status only for the process's newest member: any other waits for its election timeout.
func (s *Server) replayed() bool {
	status, _ := expvar.Get("raft.status").(expvar.Func).Value().(raft.Status)
	return status.ID == uint64(s.etcd.MemberID()) && status.Applied >= status.GetCommit()
}

// voters returns the members that can vote, in the same order on every member.
func (s *Server) voters() []types.ID {
	var ids []types.ID
	for _, member := range s.etcd.Cluster().Members() {
		if !member.IsLearner {
			ids = append(ids, member.ID)
		}
	}
	return ids
}

// campaignIfAlone makes the only voter its own leader at once. After a crash, a member may know
// of no voter until it has replayed its log.
func (s *Server) campaignIfAlone() {
	for alive := true; alive && s.etcd.Leader() == 0; alive = pause(s.ctx, campaignRetry) {
		voters := s.voters()
		if slices.Equal(voters, []types.ID{s.etcd.MemberID()}) {
			if s.replayed() {
				s.campaign()
			}
		} else if len(voters) > 0 {
			return
		}
	}
}

// noticingHangups reports the end of each stream that another member reads. The stream's handler
// itself would notice only when it next writes.
func (s *Server) noticingHangups(peers http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, rafthttp.RaftStreamPrefix) {
			context.AfterFunc(r.Context(), func() {
				select {
				case s.hangups <- struct{}{}:
				default:
				}
			})
		}
		peers.ServeHTTP(w, r)
	})
}

// replaceDeadLeaders starts an election as soon as the leader's process is known to be gone: a
// connection has closed, and the leader's port refuses a new one.
func (s *Server) replaceDeadLeaders() {
	for {
		select {
		case <-s.hangups:
		case <-s.ctx.Done():
			return
		}
		leader, term, rest := s.etcd.Leader(), s.etcd.Term(), hangupRest
		survivors := slices.DeleteFunc(s.voters(), func(id types.ID) bool { return id == leader })
		rank := slices.Index(survivors, s.etcd.MemberID())
		if rank >= 0 && pause(s.ctx, deathDelay+time.Duration(rank)*campaignStagger) && s.refuses(leader) {
			// A survivor whose log is behind has lost its election by now, and the next one tries.
			if now := s.etcd.Leader(); now == 0 || now == leader && s.etcd.Term() == term {
				s.campaign()
				rest = campaignRest
			}
		}
		pause(s.ctx, rest)
	}
}

func (s *Server) refuses(id types.ID) bool {
	member := s.etcd.Cluster().Member(id)
	if member == nil || memberAddr(member.PeerURLs) == "" {
		return false
	}
	dialer := net.Dialer{Timeout: campaignStagger}
	conn, err := dialer.DialContext(s.ctx, "tcp", memberAddr(member.PeerURLs))
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
