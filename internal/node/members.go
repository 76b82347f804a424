package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/etcd"
	"github.com/terrace/terrace/internal/peer"
)

const (
	methodEnrol      = "node.enrol.v1"
	methodMemberSize = "node.member-size.v1"

	memberSizeTimeout = time.Second
)

func (n *Node) serveMembership() {
	n.vacancy.settle(n.identity.ClusterID)
	peer.HandleOpen(n.peers, methodJoin, n.admit)
	peer.Handle(n.peers, methodGreet, func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })
	peer.Handle(n.peers, methodEnrol, n.enrol)
	peer.Handle(n.peers, methodMemberSize, n.memberSize)
}

// runningMember is nil unless this process is a member of etcd.
func (m *metadata) runningMember() *etcd.Server {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.member == nil || isRemoved(m.member) {
		return nil
	}
	return m.member
}

func isRemoved(member *etcd.Server) bool {
	select {
	case <-member.Removed():
		return true
	default:
		return false
	}
}

// enrol makes this node a member of etcd. Until it restarts, it goes on calling etcd as a client.
func (n *Node) enrol(ctx context.Context, _ struct{}) (struct{}, error) {
	m := n.metadata
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !n.config.Roles.Meta:
		return struct{}{}, fmt.Errorf("node %d does not have meta among its --roles", n.self.ID)
	case m.member != nil && isRemoved(m.member):
		return struct{}{}, fmt.Errorf("node %d was removed from etcd while it ran: restart it first", n.self.ID)
	case m.member != nil:
		return struct{}{}, nil
	}
	addr, err := n.memberAddr()
	if err == nil {
		options := n.memberOptions()
		options.Founders = m.founders
		m.member, err = etcd.Join(ctx, m.store, addr, options)
	}
	return struct{}{}, err
}

func (n *Node) memberSize(context.Context, struct{}) (int64, error) {
	member := n.metadata.runningMember()
	if member == nil {
		return 0, errors.New("no etcd member runs here")
	}
	size, _ := member.Room()
	return size, nil
}

// members manages the embedded etcd for the API.
type members struct{ node *Node }

func (m members) Members(ctx context.Context) ([]admin.MetaMember, error) {
	listed, err := m.node.metadata.store.Members(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, memberSizeTimeout)
	defer cancel()
	var calls sync.WaitGroup
	shown := make([]admin.MetaMember, len(listed))
	for i, member := range listed {
		shown[i] = admin.MetaMember{Node: member.Node, Addr: member.Addr, Leader: member.Leader, Learner: member.Learner}
		calls.Go(func() {
			shown[i].Up = m.node.call(ctx, member.Node, methodMemberSize, struct{}{}, &shown[i].Bytes) == nil
		})
	}
	calls.Wait()
	return shown, nil
}

func (m members) Add(ctx context.Context, id int32) error {
	if err := m.node.cluster.Sync(ctx); err != nil {
		return err
	}
	return m.node.call(ctx, id, methodEnrol, struct{}{}, nil)
}

func (m members) Remove(ctx context.Context, id int32) error {
	store := m.node.metadata.store
	listed, err := store.Members(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(listed, func(member etcd.Member) bool { return member.Node == id })
	if i < 0 {
		return fmt.Errorf("node %d is no member of etcd: see `terrace meta list`", id)
	}
	return store.RemoveMember(ctx, listed[i].ID)
}

func (m members) Backup(ctx context.Context, to io.Writer) error {
	_, err := meta.Backup(ctx, m.node.metadata.store, to)
	return err
}
