package access

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/tenancy"
)

// Why a login fails, or an identity no longer holds. Only the audit log is told.
var (
	errNoUser        = errors.New("no such user")
	errWrongPassword = errors.New("wrong password")
	errNoPassword    = errors.New("the user has no password for this mechanism")
	errRevoked       = errors.New("the credential has been revoked")
)

// What the client is told.
var (
	errBadPassword    = failf(ErrLoginFailed, "Authentication failed: wrong user name or password")
	errBadToken       = failf(ErrLoginFailed, "Authentication failed: the token is not valid, has expired or has been revoked")
	errBadCertificate = failf(ErrLoginFailed, "Authentication failed: the certificate belongs to no user or operator, or has been revoked")
)

// Token logs in with an API token, or with one from an OIDC provider. Source is the caller's address.
func (r *Registry) Token(ctx context.Context, text, source string) (*Identity, error) {
	attempt := attempt{method: MethodToken, source: source}
	var id *Identity
	var err error
	if strings.HasPrefix(text, tokenScheme) {
		id, err = r.checkAPIToken(text)
	} else {
		attempt.method = MethodOIDC
		id, err = r.checkOIDCToken(ctx, text)
	}
	if r.settle(ctx, attempt, err) != nil {
		if errors.Is(err, ErrUnavailable) {
			return nil, fmt.Errorf("%w: the keys of the token's issuer cannot be fetched", ErrUnavailable)
		}
		return nil, errBadToken
	}
	return id, nil
}

// Certificate logs in with a client certificate that TLS has verified.
func (r *Registry) Certificate(subject certs.Subject, source string) (*Identity, error) {
	claim := Identity{
		Operator: subject.Kind == certs.Operator, Tenant: subject.Tenant, Namespace: subject.Namespace, Name: subject.Name,
		Method: MethodCertificate, Expires: subject.Expires, proof: proof{issued: subject.Issued},
	}
	var id *Identity
	err := errors.New("a node's certificate is not a login")
	if subject.Kind == certs.Operator || subject.Kind == certs.User {
		id, err = r.resolve(claim)
	}
	// A certificate cannot be guessed, so there is nothing to slow.
	if r.record(attempt{method: MethodCertificate, source: source, claimed: claim.String()}, err); err != nil {
		return nil, errBadCertificate
	}
	return id, nil
}

// Recheck returns an identity with the rights that it has by now, or an error if its user or its
// credential is gone. It does not look at Expires.
func (r *Registry) Recheck(id *Identity) (*Identity, error) { return r.resolve(*id) }

func (r *Registry) resolve(claim Identity) (*Identity, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.resolveLocked(claim)
}

// resolveLocked gives rights to a name that has been proven.
func (r *Registry) resolveLocked(id Identity) (*Identity, error) {
	if id.Operator {
		head := r.records.heads[""]
		if !r.standsLocked(&id, &userRecord{CertificatesAfter: head.retiredAt(id.Name)}) {
			return nil, errRevoked
		}
		return &id, nil
	}
	user, earlier := r.userLocked(id.Tenant, id.Name), id.proof.user
	switch {
	case user == nil || earlier != nil && earlier.ID != user.ID:
		return nil, fmt.Errorf("%w: %s", errNoUser, &id)
	case !r.standsLocked(&id, user) || earlier != nil && earlier.Disconnections != user.Disconnections:
		return nil, errRevoked
	}
	id.proof.user = user
	id.TenantAdmin, id.Grants, id.Home = user.TenantAdmin, user.Roles, user.Home
	if id.Namespace != "" && !id.Method.usesPassword() {
		r.confineLocked(&id)
	}
	return &id, nil
}

func (m Method) usesPassword() bool { return m == MethodPlain || scramHashes[m] != nil }

// standsLocked reports whether the credential of a login is still one of the user's.
func (r *Registry) standsLocked(id *Identity, user *userRecord) bool {
	switch id.Method {
	case MethodToken:
		token := r.records.tokens[id.proof.tokenID]
		return token != nil && token.UserID == user.ID
	case MethodOIDC:
		provider := r.records.providers[id.proof.provider.Name]
		return provider != nil && provider.revision == id.proof.provider.revision
	case MethodCertificate:
		return id.proof.issued.After(user.CertificatesAfter)
	case MethodPlain:
		return len(user.Verifiers) > 0
	default:
		_, found := user.Verifiers[id.Method]
		return found
	}
}

// confineLocked takes away all rights outside the namespace that a credential names.
func (r *Registry) confineLocked(id *Identity) {
	grants := map[tenancy.NamespaceID]Role{}
	if n, err := r.options.Tenancy.Lookup(id.Tenant + "/" + id.Namespace); err == nil {
		if token := r.records.tokens[id.proof.tokenID]; token == nil || token.NamespaceID == n.ID {
			grants[n.ID] = id.Roles(n)
		}
	}
	id.TenantAdmin, id.Grants, id.Home = false, grants, 0
}

// Origin is what is known of a client before it logs in.
type Origin struct {
	Source string // Its network address.
	// Tenant is where its listener or its client ID leads, if anywhere, and so where a bare name is
	// looked for. If that is only by a routing rule, Outright is false, and the search goes on.
	Tenant   string
	Outright bool
}

// find returns the user that a login names, or nil. A bare name that nothing else places belongs to
// its oldest holder, so that no tenant can spoil another's logins by making a user.
func (r *Registry) find(name Name, origin Origin) *userRecord {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if name.Tenant != "" {
		return r.userLocked(name.Tenant, name.User)
	}
	if user := r.userLocked(origin.Tenant, name.User); user != nil || origin.Outright {
		return user
	}
	var oldest *userRecord
	for tenant := range r.records.namesakes[name.User] {
		if user := r.userLocked(tenant, name.User); user != nil && (oldest == nil || user.olderThan(oldest)) {
			oldest = user
		}
	}
	return oldest
}

func (u *userRecord) olderThan(other *userRecord) bool {
	if u.Created.Equal(other.Created) {
		return u.TenantID < other.TenantID
	}
	return u.Created.Before(other.Created)
}

// An attempt is one try at logging in.
type attempt struct {
	method  Method
	source  string
	claimed string // The name as it was given, if one was.
	user    string // The user's part of that name, if a password was tried.
}

// settle records how an attempt ended, and holds its answer back as the source's failures demand.
func (r *Registry) settle(ctx context.Context, a attempt, cause error) error {
	r.record(a, cause)
	// A right password waits as long as a wrong one, or a guesser need not wait for its answer.
	if errors.Is(cause, ErrUnavailable) || cause == nil && !a.method.usesPassword() {
		return cause
	}
	if delay := r.failures.note(a.source, a.user, cause != nil, time.Now()); delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return cause
}

func (r *Registry) record(a attempt, cause error) {
	if cause == nil {
		r.logins.WithLabelValues(string(a.method), "accepted").Inc()
		return
	}
	r.logins.WithLabelValues(string(a.method), "failed").Inc()
	r.options.Audit.Refusal(Event{Claimed: a.claimed, Source: a.source, Action: "login by " + string(a.method), Detail: cause.Error()})
}
