package geo

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/internal/peer"
)

const (
	// relayService carries a remote's stream from the node that it reached to the broker that it
	// wants. Its parameters are a stream.Link in JSON, and its frames are the stream's bytes.
	relayService = "geo.relay.v1"
	relayBytes   = 128 << 10
)

func (s *Service) dialRelay(ctx context.Context, id stream.Link, broker cluster.NodeID) (io.ReadWriteCloser, error) {
	node, serves := s.options.Cluster.Broker(broker)
	parameters, err := json.Marshal(id)
	if err != nil || !serves {
		return nil, errors.Join(err, errors.New("no broker is serving"))
	}
	hello := peer.Hello{Cluster: s.options.Identity.ClusterID, Service: relayService, Parameters: parameters}
	conn, err := peer.Connect(ctx, s.options.DialPeer, node.PeerAddr, hello)
	if err != nil {
		return nil, err
	}
	return &framed{conn: conn}, nil
}

func (s *Service) acceptRelay(parameters []byte) (peer.Stream, error) {
	var id stream.Link
	if err := json.Unmarshal(parameters, &id); err != nil {
		return nil, err
	}
	_, remote, err := s.linked(id)
	if err != nil {
		return nil, err
	}
	return func(_ context.Context, relayed *peer.Conn) error {
		if !s.enter() {
			return peer.ErrClosed
		}
		defer s.running.Done()
		conn, err := s.guard(&framed{conn: relayed}, id, remote)
		if err != nil {
			return err
		}
		defer conn.Close()
		return s.records.Serve(conn.ctx, id, conn)
	}, nil
}

// splice copies both ways until either fails, and closes both.
func splice(a, b io.ReadWriteCloser) error {
	pass := func(to, from io.ReadWriteCloser) error {
		_, err := io.CopyBuffer(to, from, make([]byte, relayBytes))
		return errors.Join(err, to.Close(), from.Close())
	}
	var back sync.WaitGroup
	defer back.Wait()
	back.Go(func() { _ = pass(a, b) }) // Its failure ends the other direction, which reports.
	return pass(b, a)
}

// framed makes a stream of bytes of a connection between nodes.
type framed struct {
	conn   *peer.Conn
	unread int // Of the current frame.
}

func (f *framed) Read(p []byte) (n int, err error) {
	if f.unread == 0 {
		if f.unread, err = f.conn.NextFrame(peer.MaxFrameBytes); err != nil {
			return 0, err
		}
	}
	n = min(len(p), f.unread)
	if err := f.conn.ReadBody(p[:n]); err != nil {
		return 0, err
	}
	f.unread -= n
	return n, nil
}

func (f *framed) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, relayBytes) {
		header := make([]byte, peer.FrameHeaderBytes)
		peer.PutFrameHeader(header, len(part))
		if err := f.conn.Write([][]byte{header, part}); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (f *framed) Close() error {
	f.conn.Close()
	return nil
}
