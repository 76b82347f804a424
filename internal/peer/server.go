package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/sockets"
)

const (
	maxConnections   = 4096
	acceptRetryDelay = 100 * time.Millisecond
	// A misconfigured peer redials all the time, so its refusals are logged sparingly.
	refusalLogBurst  = 5
	refusalLogPeriod = time.Minute
)

// ServerOptions configures a Server.
type ServerOptions struct {
	// Cluster may be left zero, and given to SetCluster once it is known.
	Cluster uuid.UUID
	Log     zerolog.Logger
}

// Stream serves one connection until it fails or ctx ends, and returns why it stopped.
// The server then closes the connection.
type Stream func(ctx context.Context, conn *Conn) error

// Server answers other nodes. Services and methods may be added while it serves.
type Server struct {
	log, refusals zerolog.Logger
	ctx           context.Context
	cancel        context.CancelFunc
	slots         chan struct{}
	running       sync.WaitGroup

	mu       sync.RWMutex
	cluster  uuid.UUID
	services map[string]func(Hello) (Stream, error)
	methods  map[string]method
}

// NewServer returns a server that offers no method yet.
func NewServer(options ServerOptions) *Server {
	s := &Server{
		log:      options.Log,
		refusals: options.Log.Sample(&zerolog.BurstSampler{Burst: refusalLogBurst, Period: refusalLogPeriod}),
		slots:    make(chan struct{}, maxConnections),
		cluster:  options.Cluster,
		methods:  map[string]method{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.services = map[string]func(Hello) (Stream, error){callService: s.acceptCalls}
	return s
}

// SetCluster says which cluster this node belongs to. Until then only dialers that have no cluster
// either are let in, and the others get ErrNotServed.
func (s *Server) SetCluster(id uuid.UUID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cluster = id
}

// HandleStream offers a service to the nodes of this cluster. Accept judges each hello's parameters.
func (s *Server) HandleStream(service string, accept func(parameters []byte) (Stream, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.services[service] = func(hello Hello) (Stream, error) {
		if hello.Cluster == uuid.Nil {
			return nil, fmt.Errorf("%w: service %q is for members only", ErrWrongCluster, service)
		}
		return accept(hello.Parameters)
	}
}

// Serve accepts connections until Close, and then returns nil. It closes the listener. The handshake
// of a TLS listener runs with the hello: in the connection's goroutine, and under its deadline.
func (s *Server) Serve(listener net.Listener) error {
	defer func() { _ = listener.Close() }()
	if !s.enter() {
		return nil
	}
	defer s.running.Done()
	defer context.AfterFunc(s.ctx, func() { _ = listener.Close() })()
	for {
		raw, err := listener.Accept()
		switch {
		case err == nil:
			s.start(raw)
		case s.ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept peers: %w", err)
		default: // Out of file descriptors, for example.
			s.refusals.Warn().Err(err).Msg("cannot accept a peer")
			time.Sleep(acceptRetryDelay)
		}
	}
}

// Close ends every connection, and waits for Serve and for all handlers.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Server) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.running.Add(1)
	return true
}

func (s *Server) start(raw net.Conn) {
	select {
	case s.slots <- struct{}{}:
		s.running.Go(func() {
			s.serve(raw)
			<-s.slots
		})
	default:
		s.refusals.Warn().Int("limit", maxConnections).Msg("too many peer connections")
		_ = sockets.Under(raw).Close()
	}
}

func (s *Server) serve(raw net.Conn) {
	defer func() { _ = sockets.Under(raw).Close() }()
	defer context.AfterFunc(s.ctx, func() { _ = sockets.Under(raw).Close() })()
	stream, err := s.welcome(raw)
	if err != nil {
		level := zerolog.WarnLevel
		if s.ctx.Err() != nil || errors.Is(err, io.EOF) || errors.Is(err, ErrNotServed) {
			level = zerolog.DebugLevel // A port probe, or a node that is starting or stopping.
		}
		s.refusals.WithLevel(level).Err(err).Stringer("from", raw.RemoteAddr()).Msg("refused a peer")
		return
	}
	conn := newConn(raw)
	ctx, cancel := context.WithCancel(s.ctx)
	conn.keepers.Go(func() {
		<-conn.done
		cancel()
	})
	err = stream(ctx, conn)
	conn.Close()
	s.log.Debug().Err(err).Stringer("from", raw.RemoteAddr()).Msg("peer connection ended")
}

// welcome reads a hello and answers it.
func (s *Server) welcome(raw net.Conn) (Stream, error) {
	if err := raw.SetDeadline(time.Now().Add(SilenceTimeout)); err != nil {
		return nil, err
	}
	var stream Stream
	hello, refusal := readHello(raw)
	if refusal == nil {
		stream, refusal = s.admit(hello)
	} else if plain, ok := errors.AsType[tls.RecordHeaderError](refusal); ok && plain.Conn != nil {
		raw, refusal = plain.Conn, errors.New("the listener takes only TLS, and the dialer has no --certs-dir")
	}
	_, err := raw.Write(encodeGreeting(appendOutcome(nil, refusal)))
	if refusal != nil {
		return nil, refusal
	}
	return stream, errors.Join(err, raw.SetDeadline(time.Time{}))
}

func (s *Server) admit(hello Hello) (Stream, error) {
	s.mu.RLock()
	cluster, accept := s.cluster, s.services[hello.Service]
	s.mu.RUnlock()
	switch {
	case hello.Cluster != uuid.Nil && cluster == uuid.Nil:
		return nil, fmt.Errorf("%w: the node is starting", ErrNotServed)
	case hello.Cluster != uuid.Nil && hello.Cluster != cluster:
		return nil, fmt.Errorf("%w: the listener is in cluster %s, the dialer in %s", ErrWrongCluster, cluster, hello.Cluster)
	case accept == nil:
		return nil, fmt.Errorf("%w: no service %q", ErrNotServed, hello.Service)
	}
	return accept(hello)
}
