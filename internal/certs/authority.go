package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	// DefaultLifetime is how long a holder's certificate lasts unless another time is asked for.
	DefaultLifetime   = 365 * 24 * time.Hour
	authorityLifetime = 10 * DefaultLifetime
	// backdating lets a machine whose clock is behind accept a new certificate.
	backdating = time.Hour
)

var (
	hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_]([a-z0-9_-]*[a-z0-9])?(\.[a-z0-9_]([a-z0-9_-]*[a-z0-9])?)*$`)
	// everyNodesHosts let health checks and the CLI call a node from its own machine.
	everyNodesHosts = []string{NodeName, "localhost", "127.0.0.1", "::1"}
)

// Request asks for a certificate.
type Request struct {
	Subject Subject
	// Hosts are the names and addresses by which clients reach a node.
	Hosts []string
}

// Entry describes a certificate, and the directory that its holder is to be given.
type Entry struct {
	Subject
	Dir   string   `json:"dir"`
	Hosts []string `json:"hosts,omitempty"`
}

// Authority signs a cluster's certificates, and keeps them under one root:
//
//	authority/           ca.crt and ca.key, which no node or user needs
//	nodes/ID/            ca.crt, tls.crt and tls.key
//	operators/NAME/      likewise
//	users/TENANT/NAME/   likewise; NAME~NAMESPACE for one that is bound to a namespace
type Authority struct {
	root string
	pair *tls.Certificate
}

// Init makes a new authority under root, and its first certificates. It refuses a root that has one.
func Init(root string, lifetime time.Duration, requests ...Request) ([]Entry, error) {
	if exists(filepath.Join(root, authorityDir)) {
		return nil, fmt.Errorf("%s already holds an authority: add to it with `terrace certs issue`, or choose another directory", root)
	}
	a := &Authority{root: root}
	if err := a.checkNew(lifetime, requests); err != nil {
		return nil, err
	}
	key, keyText, err := newKey()
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		// The random part tells two clusters' authorities apart in a client's trust store.
		Subject:   pkix.Name{Organization: []string{organization}, CommonName: "Terrace authority " + rand.Text()[:8]},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(authorityLifetime),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err == nil {
		err = createDir(root, authorityDir, map[string][]byte{authorityFile: encodeCertificates(der), authorityPair + keySuffix: keyText})
	}
	if err == nil {
		a, err = OpenAuthority(root)
	}
	if err != nil {
		return nil, err
	}
	return a.Issue(lifetime, requests...)
}

// OpenAuthority reads what Init wrote.
func OpenAuthority(root string) (*Authority, error) {
	pair, err := readPair(filepath.Join(root, authorityDir), authorityPair)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s holds no authority (%w): name the directory that `terrace certs init` made", root, err)
	}
	if err != nil {
		return nil, err
	}
	return &Authority{root: root, pair: pair}, nil
}

// Issue makes a directory with a new key for each request. If any is faulty or exists, it makes none.
func (a *Authority) Issue(lifetime time.Duration, requests ...Request) ([]Entry, error) {
	if err := a.checkNew(lifetime, requests); err != nil {
		return nil, err
	}
	var all []Entry
	for _, request := range requests {
		key, keyText, err := newKey()
		if err != nil {
			return all, err
		}
		certificate, err := a.sign(request, key.Public(), time.Now().Add(-backdating), lifetime)
		if err == nil {
			err = createDir(a.root, request.Subject.dir(), map[string][]byte{
				authorityFile:               encodeCertificates(a.pair.Certificate...),
				ownPair + certificateSuffix: encodeCertificates(certificate.Raw),
				ownPair + keySuffix:         keyText,
			})
		}
		if err != nil {
			return all, err
		}
		all = append(all, a.describe(request.Subject, certificate))
	}
	return all, nil
}

// Renew replaces certificates, expired ones too. Each keeps its key, so that one file changes and
// no reader sees half a pair. A node keeps its hosts unless its request names some.
func (a *Authority) Renew(lifetime time.Duration, requests ...Request) ([]Entry, error) {
	if err := checkRequests(lifetime, requests); err != nil {
		return nil, err
	}
	renewed := make([]*x509.Certificate, len(requests))
	for i, request := range requests {
		old, err := a.certificateOf(request.Subject)
		if err != nil {
			return nil, err
		}
		if len(request.Hosts) == 0 {
			request.Hosts = hostsIn(old)
		}
		from := old.NotBefore // It says when the holder got the key: see Subject.Issued.
		if request.Subject.Kind == Node {
			from = time.Now().Add(-backdating)
		}
		if renewed[i], err = a.sign(request, old.PublicKey, from, lifetime); err != nil {
			return nil, err
		}
	}
	var all []Entry
	for i, request := range requests {
		if err := replaceFile(a.certificatePath(request.Subject), encodeCertificates(renewed[i].Raw), certificateMode); err != nil {
			return all, err
		}
		all = append(all, a.describe(request.Subject, renewed[i]))
	}
	return all, nil
}

// List describes the certificates under the root.
func (a *Authority) List() ([]Entry, error) {
	all := []Entry{}
	for _, kind := range []Kind{Node, Operator, User} {
		pattern := "*/" + ownPair + certificateSuffix
		if kind == User {
			pattern = "*/" + pattern
		}
		paths, err := fs.Glob(os.DirFS(filepath.Join(a.root, Subject{Kind: kind}.dir())), pattern)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			name, namespace, bound := strings.Cut(filepath.Dir(path), "~")
			if bound {
				name = strings.Replace(name, "/", "/"+namespace+"/", 1)
			}
			subject, err := ParseSubject(kind, name)
			if err != nil {
				return nil, fmt.Errorf("%s holds a directory that is no holder's: %w", a.root, err)
			}
			certificate, err := a.certificateOf(subject)
			if err != nil {
				return nil, err
			}
			all = append(all, a.describe(subject, certificate))
		}
	}
	return all, nil
}

func (a *Authority) certificatePath(s Subject) string {
	return filepath.Join(a.root, s.dir(), ownPair+certificateSuffix)
}

// certificateOf accepts only what this authority signed for that holder. Otherwise a file put in
// its place would win a signature at the next renewal.
func (a *Authority) certificateOf(s Subject) (*x509.Certificate, error) {
	path := a.certificatePath(s)
	chain, err := readCertificates(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no certificate at %s: make one with `terrace certs issue`", s, path)
	}
	if err != nil {
		return nil, err
	}
	if holder, err := subjectIn(chain[0]); err != nil || holder.dir() != s.dir() || chain[0].CheckSignatureFrom(a.pair.Leaf) != nil {
		return nil, fmt.Errorf("%s is not one that this authority made for %s: move its directory away, and issue another", path, s)
	}
	return chain[0], nil
}

func (a *Authority) checkNew(lifetime time.Duration, requests []Request) error {
	if err := checkRequests(lifetime, requests); err != nil {
		return err
	}
	for _, request := range requests {
		if dir := filepath.Join(a.root, request.Subject.dir()); exists(dir) {
			return fmt.Errorf("%s exists: extend it with `terrace certs renew`, or move it away to make a new key", dir)
		}
	}
	return nil
}

func checkRequests(lifetime time.Duration, requests []Request) error {
	if lifetime <= 0 {
		return errors.New("a certificate's lifetime must be above zero")
	}
	seen := map[string]bool{}
	for _, request := range requests {
		if err := request.Subject.check(); err != nil {
			return fmt.Errorf("%s: %w", request.Subject, err)
		}
		if seen[request.Subject.dir()] {
			return fmt.Errorf("%s is named twice", request.Subject)
		}
		seen[request.Subject.dir()] = true
		for _, host := range request.Hosts {
			if ip := net.ParseIP(host); ip.IsUnspecified() || ip == nil && !hostName.MatchString(strings.ToLower(host)) {
				return fmt.Errorf("%s: %q is no host: give a name or IP address by which clients reach it, without a port", request.Subject, host)
			}
		}
	}
	return nil
}

func (a *Authority) sign(request Request, publicKey any, from time.Time, lifetime time.Duration) (*x509.Certificate, error) {
	now := time.Now()
	template := &x509.Certificate{
		Subject: request.Subject.pkixName(), NotBefore: from, NotAfter: now.Add(min(lifetime, a.pair.Leaf.NotAfter.Sub(now))),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, BasicConstraintsValid: true,
	}
	if request.Subject.Kind == Node {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		for _, host := range slices.Concat(request.Hosts, everyNodesHosts) {
			host = strings.ToLower(host)
			if ip := net.ParseIP(host); ip == nil && !slices.Contains(template.DNSNames, host) {
				template.DNSNames = append(template.DNSNames, host)
			} else if ip != nil && !slices.ContainsFunc(template.IPAddresses, ip.Equal) {
				template.IPAddresses = append(template.IPAddresses, ip)
			}
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.pair.Leaf, publicKey, a.pair.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("signing the certificate of %s: %w", request.Subject, err)
	}
	return x509.ParseCertificate(der)
}

func (a *Authority) describe(s Subject, certificate *x509.Certificate) Entry {
	s.Issued, s.Expires = certificate.NotBefore.Add(backdating), certificate.NotAfter
	return Entry{Subject: s, Dir: filepath.Join(a.root, s.dir()), Hosts: hostsIn(certificate)}
}

// hostsIn leaves out those that every node has.
func hostsIn(certificate *x509.Certificate) []string {
	hosts := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return slices.DeleteFunc(hosts, func(host string) bool { return slices.Contains(everyNodesHosts, host) })
}

func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	text, err := encodeKey(key)
	return key, text, err
}
