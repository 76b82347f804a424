package tenancy

import (
	"strings"
	"time"
)

// Decision is where a connection goes, and why.
type Decision struct {
	Namespace *Namespace // Nil when it is refused.
	Refusal   error      // An ErrRefused. Its message names no namespace but those that the client named or reached.

	rule     *ruleRecord // The rule that decided, if one did.
	outright bool        // The client ID decided.
	byLogin  bool        // The login decided, by its name or by its user's home.
}

// By says what decided: "client ID", "login", "default", or a rule such as `prefix "billing-"`.
func (d Decision) By() string {
	switch {
	case d.rule != nil:
		return d.rule.String()
	case d.byLogin:
		return "login"
	case d.outright:
		return "client ID"
	default:
		return "default"
	}
}

// Route finds the namespace of a connection, and notes it for Seen. The error is the reason for
// refusing, fit to be shown to that client. Route logs refusals itself, at a bounded rate.
func (r *Registry) Route(listener, clientID string) (*Namespace, error) {
	return r.RouteLogin(listener, clientID, Login{})
}

// RouteLogin is Route for a connection that may have logged in.
func (r *Registry) RouteLogin(listener, clientID string, login Login) (*Namespace, error) {
	d := r.ExplainLogin(listener, clientID, login)
	if r.seen.note(seenKey{listener: listener, clientID: clientID, user: login.User}, d, time.Now()) {
		r.options.Log.Warn().Str("listener", listener).Str("client_id", clip(clientID)).Str("user", login.User).Err(d.Refusal).
			Msg("refused a client")
	}
	return d.Namespace, d.Refusal
}

// Explain decides as Route does, and leaves no trace. It takes no lock.
func (r *Registry) Explain(listener, clientID string) Decision {
	return r.current.Load().route(listener, clientID)
}

// route first hears everything that names a namespace outright, which must agree. Rules and the
// default apply only where nothing does.
func (s *snapshot) route(listener, clientID string) Decision {
	named, claim := s.readClientID(clientID)
	bound := s.routes.listeners[listener]
	switch {
	case claim == malformedID:
		return Decision{outright: true, Refusal: Errorf(ErrRefused,
			"client ID %s begins with a tenant's name but is not tenant/namespace/anything: the second slash is required, as in %s/prod/app",
			Quote(clientID), named.Tenant)}
	case claim == namingID && bound != nil && bound.target != named:
		return Decision{rule: bound, Refusal: Errorf(ErrRefused,
			"client ID %s names namespace %s, but listener %s is bound to another: change the client ID, or use another listener",
			Quote(clientID), named, Quote(listener))}
	case claim == namingID:
		return s.enter(named, Decision{outright: true})
	case bound != nil:
		return s.enter(bound.target, Decision{rule: bound})
	}
	if rule := s.routes.match(clientID); rule != nil {
		return s.enter(rule.target, Decision{rule: rule})
	}
	if s.defaultScope == (Scope{}) {
		return Decision{Refusal: Errorf(ErrRefused,
			"client ID %s names no namespace, and this cluster has no default: set client.id to tenant/namespace/anything, or ask the operator for a route",
			Quote(clientID))}
	}
	return s.enter(s.defaultScope, Decision{})
}

func (s *snapshot) enter(scope Scope, d Decision) Decision {
	if d.Namespace = s.live(scope); d.Namespace != nil {
		return d
	}
	if s.hasTombstone(scope) {
		d.Refusal = Errorf(ErrRefused, "namespace %s has been deleted: use another, or ask the operator", scope)
	} else {
		d.Refusal = Errorf(ErrRefused, "namespace %s does not exist: correct the client ID, or create it with `terrace namespace create %s`", scope, scope)
	}
	return d
}

// idClaim is what a client ID says about its namespace.
type idClaim int

const (
	ordinaryID  idClaim = iota
	namingID            // It is tenant/namespace/anything, whether or not they exist.
	malformedID         // It begins with a tenant, live or deleted, and a slash, but is not in the form.
)

func (s *snapshot) readClientID(clientID string) (Scope, idClaim) {
	tenant, rest, found := strings.Cut(clientID, "/")
	if !found || !validName(tenant) {
		return Scope{}, ordinaryID
	}
	tenant = fold(tenant)
	if name, _, found := strings.Cut(rest, "/"); found && validName(name) {
		return Scope{tenant, fold(name)}, namingID
	}
	if s.tenants.Get(tenant) != nil {
		return Scope{Tenant: tenant}, malformedID
	}
	return Scope{}, ordinaryID
}
