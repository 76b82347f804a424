package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	etcdmembership "go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

const (
	// freePortTries bounds the search for two free ports side by side.
	freePortTries = 32
	// peerHeaderTimeout also bounds a handshake, on either port.
	peerHeaderTimeout = 10 * time.Second
	versionPoll       = 5 * time.Millisecond
)

// ports are a member's two listeners, and the servers on them.
type ports struct {
	peers, clients net.Listener
	peerServer     *http.Server
	clientServer   *grpc.Server
	serving        sync.WaitGroup
}

// Listen makes a single node's member reachable, so that other nodes can Dial or Join it. Port 0
// picks free ports. The address is kept for every later start, and a member that has one keeps it.
func (s *Server) Listen(ctx context.Context, addr string) error {
	addr, err := s.openPorts(addr)
	if err != nil {
		return err
	}
	return s.announce(ctx, addr)
}

// Addr returns where the member hears other members, or nothing if it does not listen.
func (s *Server) Addr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.membership.Addr
}

// openPorts serves at the member's address, which becomes addr if it has none, and returns it.
func (s *Server) openPorts(addr string) (_ string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil || s.membership.Removed {
		return "", errors.New("this node's etcd member has stopped")
	}
	addr = cmp.Or(s.membership.Addr, addr)
	if s.ports == nil {
		if s.ports, addr, err = s.options.bindPorts(addr); err != nil {
			return "", err
		}
	}
	if s.membership.Addr == "" {
		listening := s.membership
		listening.Addr = addr
		if err := listening.write(s.options.Dir); err != nil {
			s.ports.close()
			s.ports = nil
			return "", err
		}
		s.membership = listening
	}
	if s.ports.peerServer == nil {
		s.serve(s.ports)
	}
	return addr, nil
}

// announce makes the member one that others can join. It tells etcd the member's address, if it has another, or
// another scheme, on record.
func (s *Server) announce(ctx context.Context, addr string) error {
	if err := s.awaitVersion(ctx); err != nil {
		return err
	}
	self := s.etcd.Cluster().Member(s.etcd.MemberID())
	urls := s.options.memberURLs(addr).StringSlice()
	if self == nil || slices.Equal(self.PeerURLs, urls) {
		return nil
	}
	update := etcdmembership.Member{ID: self.ID}
	update.PeerURLs = urls
	if _, err := s.etcd.UpdateMember(ctx, update); err != nil {
		return fmt.Errorf("recording the etcd member's address %s: %w", addr, err)
	}
	return nil
}

// awaitVersion waits until the cluster has decided on its version, before which etcd refuses to start a new member.
// That follows the first election, or takes some seconds if the member won it before etcd was watching.
func (s *Server) awaitVersion(ctx context.Context) error {
	for s.etcd.ClusterVersion() == nil {
		if !pause(ctx, versionPoll) {
			return fmt.Errorf("waiting for etcd to decide on its version: %w", ctx.Err())
		}
	}
	return nil
}

// bindPorts listens for the member at addr, and returns its address with the port filled in.
func (o ServerOptions) bindPorts(addr string) (*ports, string, error) {
	host, port, err := splitAddr(addr)
	if err != nil {
		return nil, "", fmt.Errorf("the etcd member's address: %w", err)
	}
	if ip := net.ParseIP(host); ip != nil && ip.IsUnspecified() {
		return nil, "", fmt.Errorf("the etcd member's address %s must be one that other nodes can reach", addr)
	}
	bind := cmp.Or(o.Bind, addr)
	if o.MayListen != nil {
		if err := o.MayListen(bind); err != nil {
			return nil, "", err
		}
	}
	for tries := 1; ; tries++ {
		p := &ports{}
		if p.peers, err = net.Listen("tcp", bind); err != nil {
			return nil, "", fmt.Errorf("listening for etcd's members: %w", err)
		}
		bound := p.peers.Addr().(*net.TCPAddr)
		if p.clients, err = net.Listen("tcp", clientAddr(bound.String())); err == nil {
			return p, net.JoinHostPort(host, strconv.Itoa(cmp.Or(port, bound.Port))), nil
		}
		p.close()
		if port != 0 || tries == freePortTries {
			return nil, "", fmt.Errorf("listening for etcd's clients, one port below %s: %w", addr, err)
		}
	}
}

func (s *Server) serve(p *ports) {
	p.peerServer = &http.Server{
		Handler:           refusingBrowsers(s.noticingHangups(etcdhttp.NewPeerHandler(s.log, s.etcd))),
		ReadHeaderTimeout: peerHeaderTimeout,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	p.clientServer = v3rpc.Server(s.etcd, nil, nil, grpc.Creds(s.options.serverCredentials()), grpc.ConnectionTimeout(peerHeaderTimeout),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveInterval / 2}))
	report := func(err error) {
		if err != nil && !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, grpc.ErrServerStopped) {
			s.options.Log.Error().Err(err).Msg("etcd has stopped accepting connections")
		}
	}
	p.serving.Go(func() { report(p.peerServer.Serve(s.options.secured(p.peers))) })
	p.serving.Go(func() { report(p.clientServer.Serve(p.clients)) })
}

// refusingBrowsers keeps a web page from speaking raft to a member on loopback. A browser sends at
// least one of these headers, whatever the page asks, and a member sends none.
func refusingBrowsers(peers http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if slices.ContainsFunc([]string{"Origin", "Sec-Fetch-Site", "Accept", "Accept-Language"}, func(name string) bool { return r.Header[name] != nil }) {
			http.Error(w, "this port is for the members of etcd", http.StatusForbidden)
			return
		}
		peers.ServeHTTP(w, r)
	})
}

// close may be called on nil. Its errors say only that something was closed already.
func (p *ports) close() {
	if p == nil {
		return
	}
	if p.peerServer != nil {
		_ = p.peerServer.Close()
		p.clientServer.Stop()
		p.serving.Wait()
	}
	for _, listener := range []net.Listener{p.peers, p.clients} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}
