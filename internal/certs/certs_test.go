package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	node1 = Subject{Kind: Node, Name: "1"}
	node2 = Subject{Kind: Node, Name: "2"}
	admin = Subject{Kind: Operator, Name: "admin"}
	alice = Subject{Kind: User, Tenant: "acme", Name: "alice"}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantMessage(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error that says %q", err, part)
	}
}

// newAuthority has issued to node1, node2, admin and alice.
func newAuthority(t *testing.T) *Authority {
	t.Helper()
	root := filepath.Join(t.TempDir(), "certs")
	_, err := Init(root, DefaultLifetime, Request{node1, []string{"A.example", "10.0.0.1"}}, Request{Subject: node2}, Request{Subject: admin}, Request{Subject: alice})
	must(t, err)
	a, err := OpenAuthority(root)
	must(t, err)
	return a
}

func (a *Authority) file(s Subject, name string) string { return filepath.Join(a.root, s.dir(), name) }

func (a *Authority) keyring(t *testing.T, s Subject) *Keyring {
	t.Helper()
	k, err := Open(a.file(s, ""), Options{})
	must(t, err)
	return k
}

func (a *Authority) client(t *testing.T, s Subject, identify bool) *tls.Config {
	t.Helper()
	config, err := Client(a.file(s, ""), identify)
	must(t, err)
	config.ServerName = "localhost"
	return config
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	must(t, os.WriteFile(path, data, keyMode))
}

// meet runs a handshake in memory, and returns what each end saw.
func meet(server, client *tls.Config) (atServer, atClient tls.ConnectionState, err error) {
	near, far := net.Pipe()
	served := make(chan error)
	go func() {
		conn := tls.Server(far, server)
		err := conn.HandshakeContext(context.Background())
		atServer = conn.ConnectionState()
		far.Close()
		served <- err
	}()
	// A pipe has no buffer, so the client's alert must not wait for a server that is still writing.
	incoming, relay := net.Pipe()
	go func() {
		_, _ = io.Copy(relay, near)
		relay.Close()
	}()
	conn := tls.Client(splitConn{near, incoming}, client)
	err = conn.HandshakeContext(context.Background())
	atClient = conn.ConnectionState()
	_, _ = io.Copy(io.Discard, incoming)
	return atServer, atClient, errors.Join(err, <-served)
}

type splitConn struct {
	net.Conn
	incoming io.Reader
}

func (c splitConn) Read(p []byte) (int, error) { return c.incoming.Read(p) }

func TestOnlyNodesMeetInside(t *testing.T) {
	a, other := newAuthority(t), newAuthority(t)
	server := a.keyring(t, node1).NodeServer()
	state, _, err := meet(server, a.keyring(t, node2).NodeClient())
	if subject, _ := SubjectOf(&state); err != nil || subject.String() != "node 2" {
		t.Fatalf("got %v, %v", subject, err)
	}
	foreign := other.client(t, node2, true)
	foreign.RootCAs = a.client(t, admin, false).RootCAs
	for want, client := range map[string]*tls.Config{
		"that of operator admin":  a.client(t, admin, true),
		"that of user acme/alice": a.client(t, alice, true),
		"didn't provide":          a.client(t, admin, false),
		"unknown authority":       foreign,
	} {
		_, _, err := meet(server, client)
		wantMessage(t, err, want)
	}
	for _, impostor := range []Subject{admin, alice} {
		pair, err := readPair(a.file(impostor, ""), ownPair)
		must(t, err)
		for _, client := range []*tls.Config{a.keyring(t, node1).NodeClient(), a.client(t, admin, true)} {
			_, _, err = meet(&tls.Config{Certificates: []tls.Certificate{*pair}}, client)
			wantMessage(t, err, "failed to verify")
		}
	}
}

func TestAClientsListenerNamesTheHolder(t *testing.T) {
	a := newAuthority(t)
	server := a.keyring(t, node1).Server()
	bound, err := ParseSubject(User, "Acme/PROD/Bob@example.com")
	must(t, err)
	_, err = a.Issue(time.Hour, Request{Subject: bound})
	must(t, err)
	for want, holder := range map[string]Subject{"operator admin": admin, "user acme/alice": alice, "user acme/prod/Bob@example.com": bound} {
		state, _, err := meet(server, a.client(t, holder, true))
		if got, ok := SubjectOf(&state); err != nil || !ok || got.String() != want || !got.Expires.After(got.Issued) {
			t.Errorf("got %+v, %v, want %s", got, err, want)
		}
	}
	state, _, err := meet(server, a.client(t, admin, false))
	if got, ok := SubjectOf(&state); err != nil || ok {
		t.Errorf("without a certificate: got %v, %v", got, err)
	}
	foreign := newAuthority(t).client(t, admin, true)
	foreign.RootCAs = a.client(t, admin, false).RootCAs
	_, _, err = meet(server, foreign)
	wantMessage(t, err, "unknown authority")
	if all, err := a.List(); err != nil || len(all) != 5 {
		t.Errorf("listed %v, %v", all, err)
	}
}

func TestAPublicCertificateIsForClientsThatAskForIt(t *testing.T) {
	a, public := newAuthority(t), newAuthority(t)
	_, err := public.Renew(DefaultLifetime, Request{node1, []string{"kafka.example"}})
	must(t, err)
	k := a.keyring(t, node2)
	write(t, a.file(node2, "public.crt"), read(t, public.file(node1, "tls.crt")))
	write(t, a.file(node2, "public.key"), read(t, public.file(node1, "tls.key")))
	k.reload()

	outsider := a.client(t, alice, true)
	outsider.ServerName, outsider.RootCAs = "kafka.example", public.client(t, admin, false).RootCAs
	state, _, err := meet(k.Server(), outsider)
	if got, _ := SubjectOf(&state); err != nil || got.Name != "alice" {
		t.Errorf("got %v, %v", got, err)
	}
	byAddress := a.client(t, admin, true)
	byAddress.ServerName = "127.0.0.1"
	_, _, err = meet(k.Server(), byAddress)
	must(t, err)
	_, _, err = meet(k.NodeServer(), a.keyring(t, node1).NodeClient())
	must(t, err)
	if !k.Covers("kafka.example") || k.Covers("b.example") {
		t.Error("Covers does not follow the certificates")
	}
}

func TestNothingIsOverwrittenAndKeysArePrivate(t *testing.T) {
	a := newAuthority(t)
	snapshot := func() (all []byte) {
		must(t, filepath.WalkDir(a.root, func(path string, entry fs.DirEntry, err error) error {
			must(t, err)
			info, err := entry.Info()
			must(t, err)
			if private := entry.IsDir() || filepath.Ext(path) == keySuffix; private && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
			if entry.Name() == "ca.key" && filepath.Base(filepath.Dir(path)) != authorityDir {
				t.Errorf("the authority's key is at %s", path)
			}
			if all = append(all, path...); !entry.IsDir() {
				all = append(all, read(t, path)...)
			}
			return nil
		}))
		return all
	}
	before, node3 := snapshot(), Request{Subject: Subject{Kind: Node, Name: "3"}}
	_, err := Init(a.root, DefaultLifetime)
	wantMessage(t, err, "already holds an authority")
	for want, bad := range map[string]Request{
		"exists":         {Subject: node1},
		"named twice":    node3,
		"without a port": {Subject{Kind: Node, Name: "4"}, []string{"d.example:9092"}},
		"is no host":     {Subject{Kind: Node, Name: "4"}, []string{"0.0.0.0"}},
		"begins with":    {Subject: Subject{Kind: Operator, Name: "../nodes/9"}},
	} {
		_, err := a.Issue(DefaultLifetime, node3, bad)
		wantMessage(t, err, want)
	}
	_, err = a.Renew(DefaultLifetime, Request{Subject: node1}, node3)
	wantMessage(t, err, "has no certificate")
	if !bytes.Equal(snapshot(), before) {
		t.Error("a refused command changed the directory")
	}
}

func TestRenewSignsOnlyWhatItIssued(t *testing.T) {
	a := newAuthority(t)
	for _, planted := range []string{newAuthority(t).file(admin, "tls.crt"), a.file(alice, "tls.crt")} {
		write(t, a.file(admin, "tls.crt"), read(t, planted))
		_, err := a.Renew(DefaultLifetime, Request{Subject: admin})
		wantMessage(t, err, "is not one that this authority made")
	}
	renewed, err := a.Renew(100*DefaultLifetime, Request{Subject: node1})
	must(t, err)
	if !slices.Equal(renewed[0].Hosts, []string{"a.example", "10.0.0.1"}) || !renewed[0].Expires.Equal(a.pair.Leaf.NotAfter) {
		t.Errorf("got %+v", renewed[0])
	}
}

func TestOpenNamesTheFault(t *testing.T) {
	a := newAuthority(t)
	write(t, a.file(node2, "ca.crt"), read(t, newAuthority(t).file(node2, "ca.crt")))
	for dir, want := range map[string]string{
		a.root:                              "authority's key",
		filepath.Join(a.root, authorityDir): "authority's key",
		a.file(admin, ""):                   "that of operator admin",
		a.file(node2, ""):                   "does not go with",
		t.TempDir():                         "certs/nodes/1",
	} {
		_, err := Open(dir, Options{})
		wantMessage(t, err, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	a := newAuthority(t)
	for _, name := range []string{"ca.crt", "tls.crt", "tls.key"} {
		path := a.file(node1, name)
		write(t, path, []byte("\ufeff"+strings.ReplaceAll(string(read(t, path))+"\n# A note.\n", "\n", "\r\n")))
	}
	_, _, err := meet(a.keyring(t, node1).NodeServer(), a.keyring(t, node2).NodeClient())
	must(t, err)
}

// Certificates that are in use must go on naming their holders.
func TestTheFormOfANameIsFixed(t *testing.T) {
	for want, s := range map[string]Subject{
		"CN=1,OU=node,O=Terrace":               node1,
		"CN=admin,OU=operator,O=Terrace":       admin,
		"CN=acme/alice,OU=user,O=Terrace":      alice,
		"CN=acme/prod/alice,OU=user,O=Terrace": {Kind: User, Tenant: "acme", Namespace: "prod", Name: "alice"},
	} {
		if got := s.pkixName().String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzParseSubject(f *testing.F) {
	f.Add("user", "acme/prod/alice")
	f.Add("user", "acme//alice")
	f.Add("operator", "../x")
	f.Add("node", "007")
	f.Fuzz(func(t *testing.T, kind, name string) {
		s, err := ParseSubject(Kind(kind), name)
		if err != nil {
			return
		}
		if again, err := ParseSubject(s.Kind, s.commonName()); err != nil || again != s || !strings.HasPrefix(s.dir(), kind+"s/") {
			t.Errorf("%+v in %s reads back as %+v, %v", s, s.dir(), again, err)
		}
	})
}
