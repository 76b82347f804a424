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
	errNotBare       = errors.New("the password is from Kafka's tools, so it needs the name tenant/user")
	errAmbiguous     = errors.New("users of several tenants have this name and password: log in as tenant/user")
	errRevoked       = errors.New("the credential has been revoked")
)

// What the client is told.
var (
	errBadPassword    = tenancy.Errorf(ErrLoginFailed, "Authentication failed: wrong user name or password")
	errBadBareLogin   = tenancy.Errorf(ErrLoginFailed, "%v (a password from Kafka's tools needs the name tenant/user)", errBadPassword)
	errBadToken       = tenancy.Errorf(ErrLoginFailed, "Authentication failed: the token is not valid, has expired or has been revoked")
	errBadCertificate = tenancy.Errorf(ErrLoginFailed, "Authentication failed: the certificate belongs to no user or operator, has expired or has been revoked")
)

// maxTokenBytes bounds what is parsed for a stranger, whatever carried it.
const maxTokenBytes = 16 << 10

// Token logs in with an API token, or with one from an OIDC provider. Source is the caller's address.
func (r *Registry) Token(ctx context.Context, text, source string) (*Identity, error) {
	attempt := attempt{method: MethodToken, source: source}
	var id *Identity
	var err error
	switch {
	case len(text) > maxTokenBytes:
		err = fmt.Errorf("a token may have %d bytes, not %d", maxTokenBytes, len(text))
	case strings.HasPrefix(text, tokenScheme):
		id, err = r.checkAPIToken(text)
	default:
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
	var err error
	switch {
	case subject.Kind != certs.Operator && subject.Kind != certs.User:
		err = errors.New("a node's certificate is not a login")
	case time.Now().After(subject.Expires): // TLS looks only once, and an HTTP connection can be kept for good.
		err = errors.New("the certificate has expired")
	default:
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
	if id.proof.within != 0 {
		id.confine(r.namespace(id.proof.within))
	} else if id.Namespace != "" && !id.Method.usesPassword() {
		id.confine(r.namedLocked(&id))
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

// namedLocked returns the namespace that a token or a certificate names, or nil if that is gone.
func (r *Registry) namedLocked(id *Identity) *tenancy.Namespace {
	n, err := r.options.Tenancy.Lookup(id.Tenant + "/" + id.Namespace)
	if token := r.records.tokens[id.proof.tokenID]; err != nil || token != nil && token.NamespaceID != n.ID {
		return nil
	}
	return n
}

// confine takes away all rights outside a namespace, which may be nil.
func (id *Identity) confine(n *tenancy.Namespace) {
	grants := map[tenancy.NamespaceID]Role{}
	if n != nil {
		grants[n.ID] = id.Roles(n)
	}
	id.TenantAdmin, id.Grants = false, grants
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
