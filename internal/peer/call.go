package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/uuid"
)

// A call is a request to the service "call". Its body is the length of the method's name (1), the
// name, and JSON. The reply is JSON.
const (
	callService        = "call"
	maxCallBytes       = 4 << 20
	maxConcurrentCalls = 4096
)

type method struct {
	open  bool
	serve func(ctx context.Context, request []byte) ([]byte, error)
}

// Handle offers a method to the nodes of this cluster. Calls run concurrently. The handler's
// context ends when its caller stops waiting, and its error arrives as a RemoteError.
func Handle[Req, Resp any](s *Server, name string, handler func(context.Context, Req) (Resp, error)) {
	s.addMethod(name, method{serve: withJSON(handler)})
}

// HandleOpen is Handle for a method that a node may also call before it has joined a cluster.
func HandleOpen[Req, Resp any](s *Server, name string, handler func(context.Context, Req) (Resp, error)) {
	s.addMethod(name, method{open: true, serve: withJSON(handler)})
}

func withJSON[Req, Resp any](handler func(context.Context, Req) (Resp, error)) func(context.Context, []byte) ([]byte, error) {
	return func(ctx context.Context, body []byte) ([]byte, error) {
		var request Req
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, fmt.Errorf("decode request: %w", err)
		}
		response, err := handler(ctx, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(response)
	}
}

func (s *Server) addMethod(name string, m method) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.methods[name] = m
}

func (s *Server) acceptCalls(hello Hello) (Stream, error) {
	limits := RequestLimits{RequestBytes: maxCallBytes, Concurrent: maxConcurrentCalls}
	return ServeRequests(limits, func(ctx context.Context, request []byte, reply func(...[]byte)) error {
		name, body, ok := cutName(request)
		if !ok {
			return errors.New("call is cut short")
		}
		s.mu.RLock()
		m, found := s.methods[name]
		s.mu.RUnlock()
		switch {
		case !found:
			return fmt.Errorf("%w: no method %q", ErrNotServed, name)
		case !m.open && hello.Cluster == uuid.Nil:
			return fmt.Errorf("%w: method %q is for members only", ErrWrongCluster, name)
		}
		response, err := m.serve(ctx, body)
		if err == nil {
			reply(response)
		}
		return err
	}), nil
}

// CallerOptions configures a Caller.
type CallerOptions struct {
	// Cluster is zero for a node that has yet to join, which may call open methods only.
	Cluster uuid.UUID
	Dial    DialFunc
}

// Caller calls methods on other nodes, over one pipelined connection to each.
type Caller struct{ requester *Requester }

// NewCaller returns a caller. It dials on first use.
func NewCaller(options CallerOptions) *Caller {
	return &Caller{NewRequester(options.Dial, Hello{Cluster: options.Cluster, Service: callService})}
}

// Call runs a method at addr, and decodes its answer into response unless that is nil.
// It returns as soon as ctx ends, and at once with ErrRefused when nothing listens there.
func (c *Caller) Call(ctx context.Context, addr, method string, request, response any) error {
	if err := c.call(ctx, addr, method, request, response); err != nil {
		return fmt.Errorf("call %s: %w", method, err)
	}
	return nil
}

func (c *Caller) call(ctx context.Context, addr, method string, request, response any) error {
	if len(method) > maxNameBytes {
		return fmt.Errorf("method name is longer than %d bytes", maxNameBytes)
	}
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	if body = append(appendName(nil, method), body...); len(body) > maxCallBytes {
		return fmt.Errorf("request of %d bytes is over the limit of %d", len(body), maxCallBytes)
	}
	reply, err := c.requester.Do(ctx, addr, body)
	if err != nil || response == nil {
		return err
	}
	return json.Unmarshal(reply, response)
}

// Close fails the calls in flight with ErrClosed, and waits for its goroutines.
func (c *Caller) Close() { c.requester.Close() }
