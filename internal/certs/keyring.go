package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
)

// Options configure a Keyring.
type Options struct {
	Log     zerolog.Logger
	Metrics prometheus.Registerer
}

// Keyring is a node's directory of certificates. The settings that it gives use, at each
// handshake, the last files that were good. Connections that are open stay as they are.
type Keyring struct {
	dir     string
	log     zerolog.Logger
	current atomic.Pointer[keys]

	mu     sync.Mutex // Held during a reload, and while copies change.
	copies map[*Copy]struct{}
	watch  watchState
}

// keys is one reading of the directory. It never changes.
type keys struct {
	own         *tls.Certificate
	authorities trust
	// These three are optional.
	public, etcd    *tls.Certificate
	etcdAuthorities trust
}

// trust is the authorities in one file.
type trust struct {
	certificates []*x509.Certificate
	pool         *x509.CertPool
}

func readTrust(path string) (trust, error) {
	certificates, err := readCertificates(path)
	if err != nil {
		return trust{}, err
	}
	t := trust{certificates, x509.NewCertPool()}
	for _, certificate := range certificates {
		t.pool.AddCert(certificate)
	}
	return t, nil
}

// Open reads a node's directory, all of which must be good. Watch then follows it.
func Open(dir string, options Options) (*Keyring, error) {
	if err := refuseAuthority(dir, Node); err != nil {
		return nil, err
	}
	first, err := (&keys{}).reread(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: name a node's directory from `terrace certs`, such as certs/nodes/1", err)
	}
	if err != nil {
		return nil, err
	}
	k := &Keyring{dir: dir, log: options.Log, copies: map[*Copy]struct{}{}}
	k.current.Store(first)
	k.warnOfOpenKeys()
	if options.Metrics != nil {
		options.Metrics.MustRegister(collector{k})
	}
	return k, nil
}

// refuseAuthority keeps the key that can make any identity out of daily use.
func refuseAuthority(dir string, wanted Kind) error {
	key := authorityPair + keySuffix
	for _, path := range []string{filepath.Join(dir, key), filepath.Join(dir, authorityDir, key)} {
		if exists(path) {
			return fmt.Errorf("%s is the authority's key, which belongs on no node and with no client: name one directory under %ss/", path, wanted)
		}
	}
	return nil
}

// reread returns the directory's keys, with the old ones in place of any part that is bad.
func (c *keys) reread(dir string) (*keys, error) {
	next := *c
	own, authorities, ownErr := readNode(dir)
	if ownErr == nil {
		next.own, next.authorities = own, authorities
	}
	optionalPair := func(name string, pair **tls.Certificate) error {
		if path := filepath.Join(dir, name); !exists(path+certificateSuffix) && !exists(path+keySuffix) {
			*pair = nil
			return nil
		}
		read, err := readPair(dir, name)
		if err == nil {
			*pair = read
		}
		return err
	}
	publicErr, etcdErr := optionalPair(publicPair, &next.public), optionalPair(etcdPair, &next.etcd)
	etcdAuthorities, trustErr := readTrust(filepath.Join(dir, etcdAuthority))
	if trustErr == nil || errors.Is(trustErr, fs.ErrNotExist) {
		next.etcdAuthorities, trustErr = etcdAuthorities, nil
	}
	return &next, errors.Join(ownErr, publicErr, etcdErr, trustErr)
}

// readNode accepts only a certificate that the other nodes would.
func readNode(dir string) (*tls.Certificate, trust, error) {
	authorities, err := readTrust(filepath.Join(dir, authorityFile))
	if err != nil {
		return nil, trust{}, err
	}
	own, err := readPair(dir, ownPair)
	if err != nil {
		return nil, trust{}, err
	}
	path := filepath.Join(dir, ownPair+certificateSuffix)
	if err := requireNode(own.Leaf); err != nil {
		return nil, trust{}, fmt.Errorf("%s: %w", path, err)
	}
	options := x509.VerifyOptions{DNSName: NodeName, Roots: authorities.pool, Intermediates: x509.NewCertPool()}
	for _, der := range own.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(der); err == nil {
			options.Intermediates.AddCert(intermediate)
		}
	}
	if _, err := own.Leaf.Verify(options); err != nil {
		return nil, trust{}, fmt.Errorf("%s does not go with the %s beside it: %w", path, authorityFile, err)
	}
	return own, authorities, nil
}

func requireNode(certificate *x509.Certificate) error {
	subject, err := subjectIn(certificate)
	if err == nil && subject.Kind != Node {
		err = fmt.Errorf("the certificate is that of %s, and a node's is needed", subject)
	}
	return err
}

// Covers reports whether a client that calls this node by that name or address is shown a certificate for it.
func (k *Keyring) Covers(host string) bool {
	current := k.current.Load()
	return covers(current.own, host) || covers(current.public, host)
}

func covers(pair *tls.Certificate, host string) bool {
	return pair != nil && pair.Leaf.VerifyHostname(host) == nil
}
