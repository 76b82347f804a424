package geo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/tenancy"
)

// maxStreams bounds the streams that one node has open, in both directions.
const maxStreams = 8192

func (s *Service) startRecords(ready <-chan struct{}) {
	s.rates = newRates(s)
	s.records = stream.New(stream.Options{
		Cluster: s.options.Cluster, Partitions: s.options.Partitions,
		Dial: s.dialRecords, Admit: s.options.Admit, Report: s.queueEvent,
		BeforeCut: func(ctx context.Context, id cluster.PartitionID, end int64) error {
			<-ready
			return s.rewindGroups(ctx, id, end)
		},
		MemoryBytes: s.options.MemoryBytes, Log: s.log, Metrics: s.options.Metrics,
	})
}

// A guarded stream carries nothing more once its namespace or its remote no longer allows it.
type guarded struct {
	io.ReadWriteCloser
	service *Service
	link    stream.Link
	pace    *pace // Nil unless it sends records.
	relayed bool  // Another node of this cluster has its connection to the remote.

	// newSchemas means that the next bytes may be records whose schemas the remote lacks.
	newSchemas atomic.Bool

	tenancyVersion uint64 // As of its last check by closeForbidden.
	ctx            context.Context
	stop           context.CancelFunc
}

func (s *Service) guard(conn io.ReadWriteCloser, id stream.Link, remote *client) (*guarded, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.streams) >= maxStreams {
		return nil, errors.Join(fmt.Errorf("this node has its limit of %d replication streams", maxStreams), conn.Close())
	}
	g := &guarded{ReadWriteCloser: conn, service: s, link: id}
	_, g.relayed = conn.(*framed)
	g.ctx, g.stop = context.WithCancel(remote.ctx)
	s.streams[g] = struct{}{}
	context.AfterFunc(g.ctx, func() { _ = g.Close() })
	return g, nil
}

func (g *guarded) Close() error {
	g.stop()
	g.service.mu.Lock()
	delete(g.service.streams, g)
	g.service.mu.Unlock()
	return g.ReadWriteCloser.Close()
}

func (g *guarded) Write(p []byte) (written int, err error) {
	for len(p) > 0 && err == nil {
		n, found := g.service.options.Tenancy.Namespace(g.link.Namespace)
		if !found || !g.service.consents(n, g.link.Remote) {
			return written, errNotAllowed
		}
		if g.pace != nil && g.newSchemas.Swap(false) {
			g.service.sendSchemas(g.ctx, g.link)
			continue
		}
		part := len(p)
		if g.pace != nil {
			if part, err = g.pace.take(g.ctx, part, n.Policy.Geo.BytesPerSecond); err != nil {
				break
			}
		}
		part, err = g.ReadWriteCloser.Write(p[:part])
		written, p = written+part, p[part:]
	}
	return written, err
}

// linked returns the namespace and the remote of a link over which records may pass.
func (s *Service) linked(id stream.Link) (*tenancy.Namespace, *client, error) {
	n, found := s.options.Tenancy.Namespace(id.Namespace)
	if !found || !s.exchanges(n, id.Remote) {
		return nil, nil, errNotAllowed
	}
	c, err := s.client(id.Remote)
	return n, c, err
}

func (s *Service) closeForbidden() {
	version := s.options.Tenancy.Version()
	s.mu.Lock()
	defer s.mu.Unlock()
	for g := range s.streams {
		if g.tenancyVersion != version {
			if _, _, err := s.linked(g.link); err != nil {
				g.stop()
			}
			g.tenancyVersion = version
		}
	}
}

func (s *Service) dialRecords(ctx context.Context, id stream.Link, broker cluster.NodeID) (io.ReadWriteCloser, error) {
	n, remote, err := s.linked(id)
	if err != nil {
		return nil, err
	}
	conn, err := remote.upgrade(ctx, subjectOf(n), broker)
	if err != nil {
		return nil, err
	}
	g, err := s.guard(conn, id, remote)
	if err != nil {
		return nil, err
	}
	g.pace = s.rates.of(g.ctx, id)
	if _, has := s.options.Cluster.Topic(n.ID, cluster.SchemasTopic); has {
		g.newSchemas.Store(true)
	}
	return g, nil
}

// anyBroker is this one, if it is a broker.
func (s *Service) anyBroker() cluster.NodeID {
	if self := s.options.Cluster.Self(); self.Roles.Broker {
		return self.ID
	}
	return s.options.Cluster.Controller()
}

// acceptRecords returns an error only while it can still be sent as a reply.
func (s *Service) acceptRecords(w http.ResponseWriter, r *http.Request, from *client) error {
	ctx, cancel := context.WithTimeout(r.Context(), serveTimeout)
	defer cancel()
	query := r.URL.Query()
	lineage, _ := uuid.Parse(query.Get("lineage")) // No namespace has the zero one.
	n, err := s.agreed(ctx, from.Name, subject{query.Get("namespace"), lineage})
	if err != nil {
		return err
	}
	asked, err := strconv.ParseInt(query.Get("broker"), 10, 32)
	if err != nil || !strings.EqualFold(r.Header.Get("Upgrade"), upgradeProtocol) {
		return invalidf("records need a broker's number, and an upgrade to %s, which every proxy on the way must pass on", upgradeProtocol)
	}
	id, broker := stream.Link{Namespace: n.ID, Remote: from.Name}, cluster.NodeID(asked)
	if _, serves := s.options.Cluster.Broker(broker); !serves { // Another says where its partitions have gone.
		broker = s.anyBroker()
	}
	var onward io.ReadWriteCloser
	if broker != s.options.Cluster.Self().ID {
		if onward, err = s.dialRelay(ctx, id, broker); err != nil {
			return err
		}
		defer onward.Close()
	}
	socket, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return fmt.Errorf("the connection cannot be upgraded: %w", err)
	}
	conn, err := s.guard(upgraded{buffered.Reader, socket}, id, from)
	if err == nil {
		defer conn.Close()
		_ = socket.SetDeadline(time.Time{}) // A failure shows in the write.
		_, err = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+upgradeProtocol+"\r\n\r\n")
	}
	switch {
	case err != nil:
	case onward != nil:
		err = splice(conn, onward)
	default:
		err = s.records.Serve(conn.ctx, id, conn)
	}
	s.log.Debug().Err(err).Stringer("namespace", n).Str("remote", from.Name).Msg("a stream of records ended")
	return nil
}
