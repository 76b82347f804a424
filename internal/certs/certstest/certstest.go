// Package certstest makes certificates for tests.
package certstest

import (
	"crypto/tls"
	"testing"

	"github.com/terrace/terrace/internal/certs"
)

// Authority is a new authority in a temporary directory.
type Authority struct {
	*certs.Authority
	t testing.TB
}

// New returns an authority that has issued nothing.
func New(t testing.TB) *Authority {
	t.Helper()
	root := t.TempDir()
	if _, err := certs.Init(root, certs.DefaultLifetime); err != nil {
		t.Fatal(err)
	}
	authority, err := certs.OpenAuthority(root)
	if err != nil {
		t.Fatal(err)
	}
	return &Authority{authority, t}
}

// Dir issues a certificate to a node's ID, an operator's name or tenant/user, and returns its directory.
func (a *Authority) Dir(kind certs.Kind, name string, hosts ...string) string {
	a.t.Helper()
	subject, err := certs.ParseSubject(kind, name)
	if err != nil {
		a.t.Fatal(err)
	}
	issued, err := a.Issue(certs.DefaultLifetime, certs.Request{Subject: subject, Hosts: hosts})
	if err != nil {
		a.t.Fatal(err)
	}
	return issued[0].Dir
}

// Node issues a node's certificate, and opens it.
func (a *Authority) Node(id string) *certs.Keyring {
	a.t.Helper()
	keyring, err := certs.Open(a.Dir(certs.Node, id), certs.Options{})
	if err != nil {
		a.t.Fatal(err)
	}
	return keyring
}

// Client issues a certificate, and returns the settings with which its holder calls any node.
func (a *Authority) Client(kind certs.Kind, name string) *tls.Config {
	a.t.Helper()
	config, err := certs.Client(a.Dir(kind, name), true)
	if err != nil {
		a.t.Fatal(err)
	}
	config.ServerName = "localhost"
	return config
}
