package etcd

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

const (
	// maxReplyBytes bounds one page of a list, or one batch of events.
	maxReplyBytes = 1 << 30
	// A member that is down is dialled again after a delay between these bounds.
	minRedialDelay = 50 * time.Millisecond
	maxRedialDelay = 500 * time.Millisecond
	connectTimeout = 3 * time.Second
	// keepaliveInterval is the shortest that gRPC allows, and is longer than etcd demands.
	keepaliveInterval = 10 * time.Second
)

// endpoint is the way to one member. These are etcd's bare stubs, because clientv3 retries,
// balances and waits by itself, which would hide whether a request was sent, and to whom.
type endpoint struct {
	addr        string
	kv          pb.KVClient
	watch       pb.WatchClient
	cluster     pb.ClusterClient
	maintenance pb.MaintenanceClient
	conn        *grpc.ClientConn // Nil for the member in this process.
	// leaderChanged, if there is one, returns a channel that closes when the member learns of a new leader.
	leaderChanged func() <-chan struct{}
}

func dialEndpoint(url string, tlsConfig func() *tls.Config) (*endpoint, error) {
	security := insecure.NewCredentials()
	addr, secure := strings.CutPrefix(strings.TrimSuffix(url, "/"), "https://")
	addr, plain := strings.CutPrefix(addr, "http://")
	if tlsConfig != nil && !plain {
		security = freshCredentials{credentials.NewTLS(tlsConfig()), tlsConfig}
	} else if secure {
		security = credentials.NewTLS(nil)
	}
	if _, port, err := splitAddr(addr); err != nil || port == 0 {
		return nil, fmt.Errorf("etcd endpoint %q is not host:port, http://host:port or https://host:port", url)
	}
	redial := grpcbackoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = minRedialDelay, maxRedialDelay
	conn, err := grpc.NewClient("passthrough:///"+addr,
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: connectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveInterval, Timeout: connectTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)))
	if err != nil {
		return nil, fmt.Errorf("etcd endpoint %q: %w", url, err)
	}
	return &endpoint{
		addr: url, conn: conn, kv: pb.NewKVClient(conn), watch: pb.NewWatchClient(conn),
		cluster: pb.NewClusterClient(conn), maintenance: pb.NewMaintenanceClient(conn),
	}, nil
}

func splitAddr(addr string) (host string, port int, err error) {
	host, digits, err := net.SplitHostPort(addr)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil || host == "" || strings.ContainsAny(host, "/ ,=") {
		return "", 0, fmt.Errorf("%q is not host:port", addr)
	}
	return host, int(number), nil
}

func (e *endpoint) close() {
	if e.conn != nil {
		_ = e.conn.Close() // It fails only if it is closed already.
	}
}

// turn is a time during which a store talks to one member. Its context ends with it.
type turn struct {
	*endpoint
	ctx context.Context
	end context.CancelFunc
}

// endpoints is the members that a store may talk to.
type endpoints struct {
	tls func() *tls.Config

	mu      sync.Mutex
	all     []*endpoint // Never empty, once it is set.
	current *turn
}

func onlyEndpoint(member *endpoint, tlsConfig func() *tls.Config) *endpoints {
	e := &endpoints{tls: tlsConfig, all: []*endpoint{member}}
	e.turnTo(member)
	return e
}

func (e *endpoints) pick() *turn {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.current
}

// failed moves on to the next member, unless that has happened since the turn was picked.
func (e *endpoints) failed(t *turn) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if t == e.current && len(e.all) > 1 {
		e.turnTo(e.all[(slices.Index(e.all, t.endpoint)+1)%len(e.all)])
	}
}

func (e *endpoints) turnTo(member *endpoint) {
	if e.current != nil {
		e.current.end()
	}
	e.current = &turn{endpoint: member}
	e.current.ctx, e.current.end = context.WithCancel(context.Background())
}

// replace sets the members, and keeps the connections to those that stay. It ignores an empty list.
func (e *endpoints) replace(urls []string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(urls) == 0 {
		return nil
	}
	var next []*endpoint
	for _, url := range urls {
		if at := slices.IndexFunc(e.all, func(known *endpoint) bool { return known.addr == url }); at >= 0 {
			next = append(next, e.all[at])
			continue
		}
		member, err := dialEndpoint(url, e.tls)
		if err != nil {
			closeOthers(next, e.all)
			return err
		}
		next = append(next, member)
	}
	if e.current == nil || !slices.Contains(next, e.current.endpoint) {
		e.turnTo(next[0])
	}
	closeOthers(e.all, next)
	e.all = next
	return nil
}

func (e *endpoints) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.current.end()
	closeOthers(e.all, nil)
}

func closeOthers(members, kept []*endpoint) {
	for _, member := range members {
		if !slices.Contains(kept, member) {
			member.close()
		}
	}
}
