package etcd

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/terrace/terrace/internal/certs"
)

// secured wraps the listener for the other members.
func (o ServerOptions) secured(listener net.Listener) net.Listener {
	if o.Certs == nil {
		return listener
	}
	return tls.NewListener(listener, o.Certs.NodeServer())
}

func (o ServerOptions) serverCredentials() credentials.TransportCredentials {
	if o.Certs == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(o.Certs.NodeServer())
}

func (o ServerOptions) clientTLS() func() *tls.Config {
	if o.Certs == nil {
		return nil
	}
	return o.Certs.NodeClient
}

// freshCredentials asks for new settings at each handshake. gRPC would keep its first for good.
type freshCredentials struct {
	credentials.TransportCredentials
	config func() *tls.Config
}

func (c freshCredentials) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(c.config()).ClientHandshake(ctx, authority, raw)
}

func (c freshCredentials) Clone() credentials.TransportCredentials { return c }

// raftTLS is how etcd dials the other members. It takes only paths, and reads the pair at each
// handshake and the authorities once.
func (s *Server) raftTLS() (_ transport.TLSInfo, err error) {
	if s.options.Certs == nil {
		return transport.TLSInfo{}, nil
	}
	if s.keys, err = s.options.Certs.CopyTo(filepath.Join(s.options.Dir, keysDir)); err != nil {
		return transport.TLSInfo{}, err
	}
	return transport.TLSInfo{
		CertFile: s.keys.PairFile, KeyFile: s.keys.PairFile, TrustedCAFile: s.keys.AuthoritiesFile,
		ServerName: certs.NodeName, MinVersion: tls.VersionTLS13, Logger: s.log,
	}, nil
}

func (s *Server) dropKeys() {
	if s.keys == nil {
		return
	}
	if err := s.keys.Close(); err != nil {
		s.options.Log.Warn().Err(err).Msg("cannot delete etcd's copy of the node's key")
	}
}

// adoptTransport lets an only member turn TLS on or off. Several cannot: they dial each other by
// the URLs in their log, and could not meet to change those.
func (s *Server) adoptTransport() error {
	wanted := s.options.Certs != nil
	if s.membership.TLS == wanted {
		return nil
	}
	if len(s.etcd.Cluster().Members()) > 1 {
		with := "with"
		if wanted {
			with = "without"
		}
		return fmt.Errorf("the etcd members of this cluster run %s --certs-dir: start as before, `terrace meta remove` all but one, "+
			"restart every node with the change, and `terrace meta add` them again", with)
	}
	s.membership.TLS = wanted
	return s.membership.write(s.options.Dir)
}
