package access

import (
	"bytes"
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/tenancy"
)

const here = "192.0.2.1:4000"

// A rig is one node's registry, with the namespaces acme/prod, acme/test and globex/prod.
type rig struct {
	*Registry
	t       testing.TB
	store   *metatest.Store
	tenancy *tenancy.Registry
	audit   lockedBuffer
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(line)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

func openRig(t testing.TB, store *metatest.Store) *rig {
	t.Helper()
	r := &rig{t: t, store: store}
	var err error
	r.tenancy, err = tenancy.Open(t.Context(), tenancy.Options{Store: store})
	must(t, err)
	t.Cleanup(r.tenancy.Close)
	audit := NewAudit(zerolog.New(&r.audit), nil)
	t.Cleanup(audit.Flush)
	r.Registry, err = Open(t.Context(), Options{Store: store, Tenancy: r.tenancy, Audit: audit})
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

func newRig(t testing.TB) *rig {
	t.Helper()
	r := openRig(t, metatest.NewStore())
	r.createNamespaces("acme/prod", "acme/test", "globex/prod")
	return r
}

func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t)) })
}

func (r *rig) createNamespaces(paths ...string) {
	r.t.Helper()
	for _, path := range paths {
		tenant, _, _ := strings.Cut(path, "/")
		if err := r.tenancy.CreateTenant(r.t.Context(), tenant, nil); !errors.Is(err, tenancy.ErrConflict) {
			must(r.t, err)
		}
		_, err := r.tenancy.CreateNamespace(r.t.Context(), path, nil)
		must(r.t, err)
	}
}

func (r *rig) lookup(path string) *tenancy.Namespace {
	r.t.Helper()
	n, err := r.tenancy.Lookup(path)
	must(r.t, err)
	return n
}

// create makes an admin of prod, with no password if that is empty.
func (r *rig) create(path, password string) {
	r.t.Helper()
	must(r.t, r.CreateUser(r.t.Context(), path, UserChange{Roles: map[string]Role{"prod": RoleAdmin}, Password: &password}))
}

func (r *rig) set(path string, change UserChange) {
	r.t.Helper()
	must(r.t, r.SetUser(r.t.Context(), path, change))
}

// setByKafka sets a password as Kafka's tools do, with a salt of their own.
func (r *rig) setByKafka(caller *Identity, namespace, user, password string) {
	r.t.Helper()
	salted, err := pbkdf2.Key(sha256.New, password, []byte("salt"), minIterations, sha256.Size)
	must(r.t, err)
	verifier, err := NewVerifier(MethodScram256, []byte("salt"), salted, minIterations)
	must(r.t, err)
	change := VerifierChange{Set: map[Method]Verifier{MethodScram256: verifier}}
	must(r.t, r.ChangeVerifiers(r.t.Context(), caller, r.lookup(namespace), user, change))
}

func (r *rig) token(owner string) string {
	r.t.Helper()
	name, err := ParseName(owner)
	must(r.t, err)
	_, text, err := r.CreateToken(r.t.Context(), name, time.Hour, "")
	must(r.t, err)
	return text
}

// certificate describes one that is issued a second from now, and waits until then.
func certificate(kind certs.Kind, tenant, name string) certs.Subject {
	time.Sleep(time.Second)
	defer time.Sleep(time.Second)
	return certs.Subject{Kind: kind, Tenant: tenant, Name: name, Issued: time.Now(), Expires: time.Now().Add(time.Hour)}
}

func byPlain(user, password string) sasl.Mechanism {
	return plain.Auth{User: user, Pass: password}.AsMechanism()
}

func byScram256(user, password string) sasl.Mechanism {
	return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
}

func byScram512(user, password string) sasl.Mechanism {
	return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
}

func byBearer(token string) sasl.Mechanism { return oauth.Auth{Token: token}.AsMechanism() }

func (r *rig) login(mechanism sasl.Mechanism) (*Identity, error) {
	r.t.Helper()
	return r.loginFrom(Origin{Source: here}, mechanism)
}

// loginFrom runs franz-go's side of an exchange, which also checks the server's proof.
func (r *rig) loginFrom(origin Origin, mechanism sasl.Mechanism) (*Identity, error) {
	r.t.Helper()
	exchange := r.Begin(mechanism.Name(), origin)
	client, message, err := mechanism.Authenticate(context.Background(), "")
	must(r.t, err)
	for {
		reply, id, err := exchange.Step(r.t.Context(), message)
		if err != nil {
			return nil, err
		}
		var done bool
		done, message, err = client.Challenge(reply)
		must(r.t, err)
		if equal(r.t, "the client is done", done, id != nil); done {
			return id, nil
		}
	}
}

func (r *rig) loggedIn(mechanism sasl.Mechanism) *Identity {
	r.t.Helper()
	id, err := r.login(mechanism)
	must(r.t, err)
	return id
}

func (r *rig) wantRefused(mechanism sasl.Mechanism) {
	r.t.Helper()
	_, err := r.login(mechanism)
	wantError(r.t, err, ErrLoginFailed, "Authentication failed")
}

func (r *rig) wantHolds(id *Identity, want bool) {
	r.t.Helper()
	_, err := r.Recheck(id)
	equal(r.t, "the login by "+string(id.Method)+" holds", err == nil, want)
}

func (r *rig) stored() string {
	r.t.Helper()
	all, _, err := r.store.List(r.t.Context(), keyPrefix)
	must(r.t, err)
	var text strings.Builder
	for _, kv := range all {
		text.WriteString(kv.Key + " " + string(kv.Value) + "\n")
	}
	return text.String()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t testing.TB, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error of kind %q that says %q", err, kind, text)
	}
}
