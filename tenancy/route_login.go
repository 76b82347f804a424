package tenancy

// Login is what routing needs to know of who has logged in. The zero value is a client without a login.
type Login struct {
	User      string // For messages.
	Tenant    string // Empty for an operator, who is routed like a client without a login.
	Namespace string // The one that the login names, if it does.
	Home      NamespaceID
	HasRole   func(*Namespace) bool
}

// ExplainLogin decides as RouteLogin does, and leaves no trace. It takes no lock.
func (r *Registry) ExplainLogin(listener, clientID string, login Login) Decision {
	if login.Tenant == "" {
		return r.Explain(listener, clientID)
	}
	return r.current.Load().routeLogin(listener, clientID, login)
}

// TenantOf says in which tenant to look for a user who logs in by a bare name, if anything points to one.
// The answer is outright if the client ID itself names it, and not if it rests on the operator's rules.
func (r *Registry) TenantOf(listener, clientID string) (tenant string, outright bool) {
	s := r.current.Load()
	if named, claim := s.readClientID(clientID); claim == namingID {
		return named.Tenant, true
	}
	if bound := s.routes.listeners[listener]; bound != nil {
		return bound.target.Tenant, false
	}
	if rule := s.routes.match(clientID); rule != nil {
		return rule.target.Tenant, false
	}
	return "", false
}

// DefaultTenant returns the tenant of the default namespace, or "" if there is none.
func (r *Registry) DefaultTenant() string { return r.current.Load().defaultScope.Tenant }

// routeLogin leads a user to a namespace of its own tenant, and never to the default one. Its answer
// does not depend on which other tenants exist, nor on the rules that lead to them.
func (s *snapshot) routeLogin(listener, clientID string, login Login) Decision {
	named, claim := s.readClientID(clientID)
	if claim == malformedID && named.Tenant == login.Tenant {
		return s.route(listener, clientID)
	}
	bound, own := s.routes.listeners[listener], Scope{login.Tenant, login.Namespace}
	switch {
	case claim == namingID && !own.contains(named):
		return Decision{outright: true, Refusal: Errorf(ErrRefused,
			"client ID %s names namespace %s, but the login is for %s: change one of them", Quote(clientID), named, own)}
	case bound != nil && !own.contains(bound.target):
		return Decision{rule: bound, Refusal: Errorf(ErrRefused,
			"listener %s does not serve %s, which the login is for: use another listener", Quote(listener), own)}
	case claim == namingID && bound != nil && bound.target != named:
		return s.route(listener, clientID)
	case login.Namespace != "":
		return s.admit(own, login, Decision{byLogin: true})
	case claim == namingID:
		return s.admit(named, login, Decision{outright: true})
	case bound != nil:
		return s.admit(bound.target, login, Decision{rule: bound})
	}
	if rule := s.routes.match(clientID); rule != nil && own.contains(rule.target) {
		return s.admit(rule.target, login, Decision{rule: rule})
	}
	if home := s.byID.Get(login.Home); home != nil && !home.Deleted {
		return s.admit(Scope{home.Tenant, home.Name}, login, Decision{byLogin: true})
	}
	return Decision{byLogin: true, Refusal: Errorf(ErrRefused,
		"client ID %s names no namespace, and user %s has no home namespace: log in as %s/NAMESPACE/USER, or set one with `terrace user set --home`",
		Quote(clientID), login.User, login.Tenant)}
}

// admit does not tell a user whether a namespace in which it has no role exists.
func (s *snapshot) admit(scope Scope, login Login, d Decision) Decision {
	if n := s.live(scope); n != nil && login.HasRole(n) {
		d.Namespace = n
		return d
	}
	d.Refusal = Errorf(ErrRefused, "user %s has no role in namespace %s, or there is no such namespace: see `terrace user get %s`",
		login.User, scope, login.User)
	return d
}
