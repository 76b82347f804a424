package admin

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// User is a user and its rights.
type User struct {
	Name        string            `json:"name" doc:"tenant/user"`
	TenantAdmin bool              `json:"tenant_admin"`
	Roles       map[string]string `json:"roles" doc:"By the name of a namespace of its tenant"`
	Home        string            `json:"home,omitempty"`
	Mechanisms  []string          `json:"mechanisms" doc:"Those of SCRAM for which it has a password. Any of them serves PLAIN too"`
	Created     time.Time         `json:"created"`
}

// UserChange sets what it names, and leaves the rest.
type UserChange struct {
	Roles              map[string]string `json:"roles,omitempty" doc:"By namespace: admin, produce, consume or member, several with commas, or none"`
	TenantAdmin        *bool             `json:"tenant_admin,omitempty"`
	Home               *string           `json:"home,omitempty" doc:"The namespace of clients that name none"`
	Password           *string           `json:"password,omitempty" doc:"Empty removes the password"`
	RevokeCertificates bool              `json:"revoke_certificates,omitempty" doc:"Refuse the certificates that have been issued so far"`
	Disconnect         bool              `json:"disconnect,omitempty" doc:"End the user's connections"`
}

// Caller is who the server takes a request to be from.
type Caller struct {
	Name        string            `json:"name" doc:"tenant/user, operator:name, or anonymous where no login is required"`
	Operator    bool              `json:"operator"`
	TenantAdmin bool              `json:"tenant_admin"`
	Roles       map[string]string `json:"roles"`
	Method      string            `json:"method,omitempty"`
	Expires     time.Time         `json:"expires,omitzero"`
}

// noRole takes a user's roles in a namespace away.
const noRole = "none"

type userInput struct {
	Tenant string `path:"tenant"`
	User   string `path:"user"`
}

type changeUserInput struct {
	Tenant string `path:"tenant"`
	User   string `path:"user"`
	Body   UserChange
}

type operatorInput struct {
	Operator string `path:"operator"`
}

func (a *api) addUsers() {
	const ofTenant, one = "/v1/tenants/{tenant}/users", "/v1/tenants/{tenant}/users/{user}"
	serve(a, operation{http.MethodGet, "/v1/whoami", "Say who is calling", requestTimeout}, a.whoami, anyUser)
	serve(a, operation{http.MethodGet, "/v1/users", "List the users of all the caller's tenants", requestTimeout}, a.listUsers, tenantAdmins)
	serve(a, operation{http.MethodGet, ofTenant, "List a tenant's users", requestTimeout}, a.listTenantUsers, tenantAdmins)
	serveChange(a, operation{http.MethodPost, one, "Create a user", requestTimeout}, a.createUser, tenantAdmins)
	serve(a, operation{http.MethodGet, one, "Get a user", requestTimeout}, a.getUser, tenantAdmins)
	serveChange(a, operation{http.MethodPatch, one, "Change a user", requestTimeout}, a.setUser, tenantAdmins)
	serveChange(a, operation{http.MethodDelete, one, "Delete a user and its tokens, and end its connections", requestTimeout}, a.deleteUser, tenantAdmins)
	serveChange(a, operation{http.MethodDelete, "/v1/operators/{operator}", "Revoke an operator's certificates and tokens", requestTimeout}, a.revokeOperator)
}

func (a *api) whoami(ctx context.Context, _ *nothing) (Caller, error) {
	who := callerOf(ctx)
	caller := Caller{Name: who.String(), Operator: who.IsOperator(), Roles: map[string]string{}}
	if who == nil {
		return caller, nil
	}
	caller.TenantAdmin, caller.Method, caller.Expires = who.TenantAdmin, string(who.Method), who.Expires
	for id, role := range who.Grants {
		if n, found := a.Tenancy.Namespace(id); found && !n.Deleted && role != 0 {
			caller.Roles[n.Name] = role.String()
		}
	}
	return caller, nil
}

func (a *api) listUsers(ctx context.Context, _ *nothing) ([]User, error) {
	return a.usersOf(a.administered(ctx)...), nil
}

func (a *api) listTenantUsers(_ context.Context, in *tenantInput) ([]User, error) {
	scope, err := tenancy.ParseTenant(in.Tenant)
	if err != nil {
		return nil, err
	}
	if info, found := a.Tenancy.Tenant(scope.Tenant); !found || info.Deleted {
		return nil, huma.Error404NotFound(fmt.Sprintf("tenant %s does not exist: see `terrace tenant list`", scope))
	}
	return a.usersOf(scope.Tenant), nil
}

func (a *api) usersOf(tenants ...string) []User {
	users := []User{}
	for _, tenant := range tenants {
		for _, user := range a.Access.Users(tenant) {
			users = append(users, describeUser(user))
		}
	}
	return users
}

func describeUser(user access.User) User {
	described := User{
		Name: user.Tenant + "/" + user.Name, TenantAdmin: user.TenantAdmin, Home: user.Home, Created: user.Created,
		Roles: map[string]string{}, Mechanisms: []string{},
	}
	for namespace, role := range user.Roles {
		described.Roles[namespace] = role.String()
	}
	for _, method := range slices.Sorted(maps.Keys(user.Iterations)) {
		described.Mechanisms = append(described.Mechanisms, string(method))
	}
	return described
}

func (a *api) getUser(_ context.Context, in *userInput) (User, error) {
	user, err := a.Access.User(in.Tenant + "/" + in.User)
	return describeUser(user), err
}

func (a *api) createUser(ctx context.Context, in *changeUserInput) (Outcome, error) {
	return a.changeUser(ctx, in, "created", a.Access.CreateUser)
}

func (a *api) setUser(ctx context.Context, in *changeUserInput) (Outcome, error) {
	return a.changeUser(ctx, in, "changed", a.Access.SetUser)
}

func (a *api) changeUser(ctx context.Context, in *changeUserInput, verb string, store func(context.Context, string, access.UserChange) error) (Outcome, error) {
	name, err := access.ParseUser(in.Tenant + "/" + in.User)
	if err != nil {
		return Outcome{}, err
	}
	change, err := in.Body.parse()
	if err == nil {
		err = store(ctx, name.String(), change)
	}
	if err != nil {
		return Outcome{}, err
	}
	outcome := done("%s user %s%s", verb, name, in.Body.summary())
	if user, err := a.Access.User(name.String()); err == nil {
		outcome.Warnings = userWarnings(user)
	}
	return outcome, nil
}

func userWarnings(user access.User) []string {
	switch {
	case len(user.Roles) == 0 && !user.TenantAdmin:
		return []string{"the user has no role, so its clients are refused: add one with --role NAMESPACE=ROLE"}
	case user.PasswordWithin != "" && (user.TenantAdmin || len(user.Roles) > 1 || user.Roles[user.PasswordWithin] == 0):
		return []string{"the user's password was set by an admin of namespace " + user.PasswordWithin + ", and counts only there: set another with --password-stdin"}
	case user.Home == "" || user.Roles[user.Home] == 0 && !user.TenantAdmin:
		return []string{"the user has no home namespace that it may enter, so each Kafka client must name one: set it with --home"}
	}
	return nil
}

func (c UserChange) parse() (change access.UserChange, err error) {
	change = access.UserChange{
		Roles: map[string]access.Role{}, TenantAdmin: c.TenantAdmin, Home: c.Home, Password: c.Password,
		RevokeCertificates: c.RevokeCertificates, Disconnect: c.Disconnect,
	}
	for namespace, text := range c.Roles {
		if change.Roles[namespace] = 0; !strings.EqualFold(text, noRole) {
			if change.Roles[namespace], err = access.ParseRole(text); err != nil {
				return change, err
			}
		}
	}
	return change, nil
}

// summary is for the audit log too, so it never has the password.
func (c UserChange) summary() string {
	var parts []string
	add := func(condition bool, text string) {
		if condition {
			parts = append(parts, text)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(c.Roles)) {
		parts = append(parts, namespace+"="+c.Roles[namespace])
	}
	add(c.TenantAdmin != nil && *c.TenantAdmin, "tenant admin")
	add(c.TenantAdmin != nil && !*c.TenantAdmin, "not a tenant admin")
	if c.Home != nil {
		parts = append(parts, "home "+*c.Home)
	}
	add(c.Password != nil && *c.Password != "", "password set")
	add(c.Password != nil && *c.Password == "", "password removed")
	add(c.RevokeCertificates, "certificates revoked")
	add(c.Disconnect, "connections ended")
	if len(parts) == 0 {
		return ""
	}
	return ": " + strings.Join(parts, "; ")
}

func (a *api) deleteUser(ctx context.Context, in *userInput) (Outcome, error) {
	name, err := access.ParseUser(in.Tenant + "/" + in.User)
	if err != nil {
		return Outcome{}, err
	}
	return done("deleted user %s", name), a.Access.DeleteUser(ctx, name.String())
}

func (a *api) revokeOperator(ctx context.Context, in *operatorInput) (Outcome, error) {
	if who := callerOf(ctx); who != nil && who.Name == in.Operator {
		return Outcome{}, huma.Error409Conflict("that would lock you out: issue a certificate to another operator with `terrace certs issue`, and use that")
	}
	return done("revoked the tokens of operator %s, and the certificates issued to that name so far", in.Operator), a.Access.RevokeOperator(ctx, in.Operator)
}
