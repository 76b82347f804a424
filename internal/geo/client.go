package geo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/sockets"
	"github.com/terrace/terrace/tenancy"
)

const (
	// answerTimeout bounds a connection's start and the wait for a reply's first byte, so that a
	// silent cut is noticed. callTimeout bounds a whole reply, which may be large.
	answerTimeout = 10 * time.Second
	callTimeout   = 2 * time.Minute
	// maxCalls bounds the requests that one node has under way to one remote.
	maxCalls        = 32
	idleTimeout     = time.Minute
	maxProblemBytes = 4 << 10
)

var (
	errNoRemote     = errors.New("that cluster is not a remote of this one")
	errUnauthorized = errors.New("the other cluster does not accept this one")
)

// refusals are the errors that keep their meaning between clusters.
var refusals = []struct {
	kind   error
	status int
	reason string
}{
	{errUnauthorized, http.StatusUnauthorized, "unauthorized"},
	{errNotShared, http.StatusForbidden, "not-shared"},
	{tenancy.ErrConflict, http.StatusConflict, "conflict"},
	{tenancy.ErrInvalid, http.StatusBadRequest, "invalid"},
}

// A client calls one remote, as it was described at one revision.
type client struct {
	Remote
	revision  meta.Revision
	authority *certs.Foreign // Nil without TLS.

	self      string
	keyring   *certs.Keyring
	transport *http.Transport
	calls     chan struct{}
	turn      atomic.Uint32 // Picks the address. It moves on after a failure.
	greeted   []atomic.Bool // By address: whether the right cluster has answered there since the last failure.

	// ctx ends when the remote is changed or removed, and with it all that depends on this description.
	ctx  context.Context
	stop context.CancelFunc
}

func (s *Service) connect(remote Remote) (_ *client, err error) {
	if len(remote.URLs) == 0 {
		return nil, errors.New("the remote has no address")
	}
	c := &client{
		Remote: remote, self: s.self, keyring: s.options.Keyring,
		calls: make(chan struct{}, maxCalls), greeted: make([]atomic.Bool, len(remote.URLs)),
	}
	c.transport = &http.Transport{
		DialContext: (&net.Dialer{Timeout: answerTimeout}).DialContext, TLSHandshakeTimeout: answerTimeout,
		ResponseHeaderTimeout: answerTimeout, MaxIdleConnsPerHost: maxCalls, IdleConnTimeout: idleTimeout, DisableCompression: true,
	}
	if dial := s.options.DialRemote; dial != nil {
		c.transport.DialContext = func(ctx context.Context, _, addr string) (net.Conn, error) { return dial(ctx, addr) }
	}
	if remote.CA != "" {
		if c.authority, err = certs.ParseForeign(remote.CA); err != nil {
			return nil, err
		}
		c.transport.TLSClientConfig = c.authority.Client()
	}
	c.ctx, c.stop = context.WithCancel(s.ctx)
	return c, nil
}

func (c *client) close() {
	c.stop()
	c.transport.CloseIdleConnections()
}

// call tries each of the remote's addresses at most once. Every request may be repeated.
func call[Reply any](ctx context.Context, c *client, name string, request any) (reply Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	select {
	case c.calls <- struct{}{}:
		defer func() { <-c.calls }()
	case <-ctx.Done():
		return reply, ctx.Err()
	}
	stream, err := c.open(ctx, name, body)
	if err != nil {
		return reply, err
	}
	defer stream.Close()
	limited := io.LimitReader(stream, maxReplyBytes)
	if err := json.NewDecoder(limited).Decode(&reply); err != nil {
		return reply, fmt.Errorf("reading the reply of cluster %s: %w", c.Name, err)
	}
	_, _ = io.Copy(io.Discard, limited) // So that the connection serves again.
	return reply, nil
}

// open returns the body of a good reply. A nil body asks for an upgrade.
func (c *client) open(ctx context.Context, path string, body []byte) (reply io.ReadCloser, err error) {
	for range c.URLs {
		turn := c.turn.Load()
		i := int(turn) % len(c.URLs)
		// Without TLS, only this keeps a mistyped address from being told of a namespace.
		if err = nil; !c.greeted[i].Load() {
			if reply, err = c.send(ctx, c.URLs[i], "hello", []byte("{}")); err == nil {
				_, _ = io.Copy(io.Discard, io.LimitReader(reply, maxProblemBytes))
				c.greeted[i].Store(reply.Close() == nil)
			}
		}
		if err == nil {
			reply, err = c.send(ctx, c.URLs[i], path, body)
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, errNotShared) || errors.Is(err, tenancy.ErrConflict) {
			break
		}
		c.greeted[i].Store(false)
		c.turn.CompareAndSwap(turn, turn+1)
		c.transport.CloseIdleConnections() // After a silent cut, each would cost a timeout of its own.
	}
	return reply, err
}

func (c *client) send(ctx context.Context, address, path string, body []byte) (io.ReadCloser, error) {
	if (c.authority == nil) != (c.keyring == nil) {
		return nil, tenancy.Errorf(errUnauthorized, "this cluster has gained or lost its certificates: run `terrace geo remote add %s` again", c.Name)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address+pathV1+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	wanted := http.StatusOK
	request.Header = http.Header{fromHeader: {c.self}, toHeader: {c.Name}, "Content-Type": {"application/json"}}
	request.Header["Idempotency-Key"] = nil // It is sent again if a kept connection turns out to be closed.
	if body == nil {
		request.Method, wanted = http.MethodGet, http.StatusSwitchingProtocols
		request.Header.Set("Connection", "Upgrade")
		request.Header.Set("Upgrade", upgradeProtocol)
	}
	if c.keyring != nil {
		pass, err := c.keyring.Pass(c.self, c.Name, time.Now())
		if err != nil {
			return nil, err
		}
		request.Header.Set("Authorization", "Bearer "+pass)
	}
	response, err := c.transport.RoundTrip(request) // No redirect is followed.
	if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w", address, err)
	}
	if response.StatusCode == wanted {
		return response.Body, nil
	}
	defer response.Body.Close()
	var p problem
	_ = json.NewDecoder(io.LimitReader(response.Body, maxProblemBytes)).Decode(&p) // The status is reported in any case.
	for _, r := range refusals {
		if r.reason == p.Reason {
			return nil, tenancy.Errorf(r.kind, "cluster %s says: %s", c.Name, p.Detail)
		}
	}
	return nil, fmt.Errorf("%s answered %s %s", address, response.Status, p.Detail)
}

// upgrade opens a stream of records to one of the remote's brokers. The context bounds only the call.
func (c *client) upgrade(ctx context.Context, to subject, broker cluster.NodeID) (io.ReadWriteCloser, error) {
	var socket net.Conn
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { socket = got.Conn }})
	query := url.Values{"namespace": {to.Namespace}, "lineage": {to.Lineage.String()}, "broker": {strconv.Itoa(int(broker))}}
	body, err := c.open(ctx, "records?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	return upgraded{body, socket}, nil
}

// upgraded is a connection that HTTP has let go of, with what was read ahead from it.
type upgraded struct {
	io.Reader
	socket net.Conn
}

func (u upgraded) Write(p []byte) (int, error) { return u.socket.Write(p) }
func (u upgraded) Close() error                { return sockets.Under(u.socket).Close() }
