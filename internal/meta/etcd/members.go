package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/types"
)

// UnknownNode is the Node of a member that has never started, or is not a Terrace node.
const UnknownNode = -1

// Member is one member of the etcd cluster.
type Member struct {
	ID      uint64
	Node    int32
	Addr    string // Where it hears the other members. Empty for a single node that does not listen.
	Learner bool   // It is catching up, and has no vote yet.
	Leader  bool
}

// Members lists the cluster's members by node, as the member that answers knows them.
func (s *Store) Members(ctx context.Context) ([]Member, error) {
	var list *pb.MemberListResponse
	var status *pb.StatusResponse
	err := s.retry(ctx, func(ctx context.Context, member *endpoint) (err error) {
		if list, err = member.cluster.MemberList(ctx, &pb.MemberListRequest{Linearizable: s.Available()}); err == nil {
			status, err = member.maintenance.Status(ctx, &pb.StatusRequest{})
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listing etcd's members: %w", err)
	}
	var members []Member
	for _, m := range list.Members {
		node, err := strconv.ParseInt(strings.TrimPrefix(m.Name, memberNamePrefix), 10, 32)
		if err != nil {
			node = UnknownNode
		}
		members = append(members, Member{m.ID, int32(node), memberAddr(m.PeerURLs), m.IsLearner, m.ID == status.Leader})
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Node, b.Node) })
	return members, nil
}

// Endpoints returns the client addresses of the voting members that listen, for Dial.
func Endpoints(members []Member) []string {
	var addrs []string
	for _, m := range members {
		if !m.Learner && m.Addr != "" {
			addrs = append(addrs, clientAddr(m.Addr))
		}
	}
	return addrs
}

// RemoveMember takes a member out of the cluster, and stops it if it runs. It waits while that
// would cost the cluster its majority, and refuses to remove the last voter.
func (s *Store) RemoveMember(ctx context.Context, id uint64) error {
	members, err := s.Members(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(members, func(m Member) bool { return m.ID != id && !m.Learner }) {
		return errors.New("the last member of etcd cannot be removed: add another first")
	}
	err = s.retry(ctx, func(ctx context.Context, member *endpoint) error {
		_, err := member.cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
		return err
	})
	if err != nil && !errors.Is(err, rpctypes.ErrGRPCMemberNotFound) {
		return fmt.Errorf("removing a member of etcd: %w", err)
	}
	return nil
}

// followMembers keeps the store's endpoints those of the embedded cluster's members.
func (s *Store) followMembers() {
	for alive := true; alive; alive = pause(s.ctx, discoveryInterval) {
		members, err := s.Members(s.ctx)
		if err == nil {
			err = s.endpoints.replace(Endpoints(members))
		}
		if err != nil && s.ctx.Err() == nil {
			s.log.Warn().Err(err).Msg("cannot follow etcd's members")
		}
	}
}

// Join makes this node a member of the running cluster that a store reaches, at addr (port 0 picks
// free ports). It enters as a learner, which cannot cost the cluster its majority, and returns once
// it has caught up and votes. From then on Start brings it back. A Join that failed can be repeated.
func Join(ctx context.Context, cluster *Store, addr string, options ServerOptions) (*Server, error) {
	s, err := newServer(options)
	if err != nil {
		return nil, err
	}
	boot, err := s.enrol(ctx, cluster, addr)
	if err == nil {
		err = s.run(ctx, boot)
	}
	for err == nil && s.learning() {
		if !pause(ctx, promotionInterval) {
			err = fmt.Errorf("waiting for the new etcd member to catch up: %w", ctx.Err())
		}
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// enrol has the cluster admit this node as a learner, and prepares the directory for that.
func (s *Server) enrol(ctx context.Context, cluster *Store, addr string) (_ bootstrap, err error) {
	if s.ports, addr, err = s.options.bindPorts(addr); err != nil {
		return bootstrap{}, err
	}
	if err := s.makeWay(ctx, cluster, addr); err != nil {
		return bootstrap{}, err
	}
	err = cluster.retry(ctx, func(ctx context.Context, member *endpoint) error {
		_, err := member.cluster.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: s.options.memberURLs(addr).StringSlice(), IsLearner: true})
		return err
	})
	// Either refusal means that an earlier attempt did it: a member's ID follows from its address and the second.
	if err != nil && !errors.Is(err, rpctypes.ErrGRPCPeerURLExist) && !errors.Is(err, rpctypes.ErrGRPCMemberExist) {
		return bootstrap{}, fmt.Errorf("adding node %d to etcd: %w", s.options.Node, err)
	}
	members, err := cluster.Members(ctx)
	if err != nil {
		return bootstrap{}, err
	}
	boot := bootstrap{members: types.URLsMap{}, joining: true}
	for _, m := range members {
		name := types.ID(m.ID).String()
		if m.Addr == addr {
			name = memberName(s.options.Node)
		}
		boot.members[name] = s.options.memberURLs(m.Addr)
	}
	return boot, s.initialise(addr, true)
}

// makeWay removes the learner that an earlier Join left, and refuses what it must not overwrite.
func (s *Server) makeWay(ctx context.Context, cluster *Store, addr string) error {
	stored, found, err := readMembership(s.options.Dir)
	if err != nil {
		return err
	}
	if found && !stored.Removed && !stored.Joined {
		return fmt.Errorf("%s holds the metadata of a cluster that it founded: a node joins with an empty one", s.options.Dir)
	}
	members, err := cluster.Members(ctx)
	if err != nil {
		return err
	}
	for _, m := range members {
		switch same := m.Node == s.options.Node || m.Addr == addr; {
		case m.Addr == "":
			return fmt.Errorf("the etcd member of node %d does not listen for others", m.Node)
		case same && !m.Learner:
			return fmt.Errorf("node %d is already a member of etcd, at %s: if it has lost its data, run `terrace meta remove %[1]d` first",
				m.Node, m.Addr)
		case same:
			if err := cluster.RemoveMember(ctx, m.ID); err != nil {
				return err
			}
		}
	}
	return nil
}
