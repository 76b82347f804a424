package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"

	"github.com/terrace/terrace/internal/sockets"
)

// NodeServer is for a listener that only nodes may reach.
func (k *Keyring) NodeServer() *tls.Config {
	return perHandshake(func(*tls.ClientHelloInfo) *tls.Config {
		current := k.current.Load()
		config := current.betweenNodes()
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, current.authorities.pool
		return config
	})
}

// NodeClient is for one connection to another node. It has the keys of this moment.
func (k *Keyring) NodeClient() *tls.Config {
	current := k.current.Load()
	config := current.betweenNodes()
	config.ServerName, config.RootCAs = NodeName, current.authorities.pool
	return config
}

func (c *keys) betweenNodes() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*c.own}, DynamicRecordSizingDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error { return requireNode(state.PeerCertificates[0]) },
	}
}

// DialNode connects to another node, and ends the handshake before it returns.
func (k *Keyring) DialNode(ctx context.Context, addr string) (net.Conn, error) {
	socket, err := sockets.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(socket, k.NodeClient())
	if err = conn.HandshakeContext(ctx); err == nil {
		return conn, nil
	}
	socket.Close()
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return nil, fmt.Errorf("the other end does not speak TLS: give every node --certs-dir (%w)", err)
	}
	if _, foreign := errors.AsType[x509.UnknownAuthorityError](err); foreign {
		return nil, fmt.Errorf("the two nodes have certificates of different authorities (%w)", err)
	}
	return nil, err
}

// EtcdClient is for one connection to an external etcd. Where the directory has no files for that,
// the node shows its own certificate, and trusts the cluster's authority and the system's.
func (k *Keyring) EtcdClient() *tls.Config {
	current := k.current.Load()
	roots := current.etcdAuthorities.pool
	if roots == nil {
		roots = current.authorities.withSystem()
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, GetClientCertificate: always(cmp.Or(current.etcd, current.own))}
}

// Server is for a listener of clients, Kafka's or the API's. A client need not give a certificate,
// but one that it gives must be good: SubjectOf then says whose it is.
func (k *Keyring) Server() *tls.Config {
	return perHandshake(func(hello *tls.ClientHelloInfo) *tls.Config {
		current := k.current.Load()
		shown, host := current.own, hello.ServerName
		if host == "" { // A client that dials an IP address sends no name.
			host, _, _ = net.SplitHostPort(hello.Conn.LocalAddr().String())
		}
		if covers(current.public, host) {
			shown = current.public
		}
		return &tls.Config{
			MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*shown},
			ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: current.authorities.pool,
		}
	})
}

// perHandshake allows no resumption, so that every connection is judged by the files of its time.
func perHandshake(choose func(*tls.ClientHelloInfo) *tls.Config) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		config := choose(hello)
		config.SessionTicketsDisabled = true
		return config, nil
	}}
}

// Client reads an operator's or user's directory, for calling a cluster. Without identify, or
// where the directory has only ca.crt, it shows no certificate.
func Client(dir string, identify bool) (*tls.Config, error) {
	if err := refuseAuthority(dir, Operator); err != nil {
		return nil, err
	}
	authorities, err := readTrust(filepath.Join(dir, authorityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: name a directory from `terrace certs`, such as certs/operators/admin", err)
	}
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: authorities.withSystem()}
	if path := filepath.Join(dir, ownPair); identify && (exists(path+certificateSuffix) || exists(path+keySuffix)) {
		own, err := readPair(dir, ownPair)
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = always(own)
	}
	return config, nil
}

// always shows a certificate even to a server that asks for another authority's, whose refusal
// then names the real fault.
func always(pair *tls.Certificate) func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }
}

func (t trust) withSystem() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		return t.pool
	}
	for _, certificate := range t.certificates {
		pool.AddCert(certificate)
	}
	return pool
}
