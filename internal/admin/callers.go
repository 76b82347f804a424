package admin

import (
	"context"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// callers says who may call an operation. Each kind includes those before it.
//
// A tenant in the operation's path is checked before its handler runs. A handler that lists across
// tenants filters by callerOf, and one that reads a tenant from elsewhere calls mayAdminister.
type callers string

const (
	operators       callers = "operators" // Holds for an operation that names none.
	tenantAdmins    callers = "tenant admins"
	namespaceAdmins callers = "namespace admins" // Those with the role admin in the path's namespace.
	consumers       callers = "consumers"        // Those with a role in it. The handler asks the roles and the ACLs.
	anyUser         callers = "any user"
)

// callersKey is where the OpenAPI document has an operation's callers.
const callersKey = "x-callers"

func (c callers) apply(op *huma.Operation) { op.Extensions[callersKey] = c }

// A call is who sent a request, and what the audit log says of it.
type call struct {
	audit *access.Audit
	event access.Event
	// unpaused is set once no namespace of the caller's tenant was found paused: a layout may create thousands.
	unpaused *bool
}

type callKey struct{}

func eventOf(r *http.Request, who *access.Identity) access.Event {
	return access.Event{Who: who, Source: r.RemoteAddr, Action: r.Method + " " + r.URL.Path}
}

func withCall(r *http.Request, who *access.Identity, audit *access.Audit) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callKey{}, call{audit, eventOf(r, who), new(bool)}))
}

func callOf(ctx context.Context) call {
	c, _ := ctx.Value(callKey{}).(call)
	return c
}

// callerOf returns nil where no login is required.
func callerOf(ctx context.Context) *access.Identity { return callOf(ctx).event.Who }

// changed writes a change to the audit log.
func (*api) changed(ctx context.Context, what string) {
	c := callOf(ctx)
	c.event.Detail = what
	c.audit.Change(c.event)
}

// refused writes a refusal to the audit log, and returns it as an error.
func refused(ctx context.Context, status int, format string, args ...any) huma.StatusError {
	c := callOf(ctx)
	c.event.Detail = fmt.Sprintf(format, args...)
	c.audit.Refusal(c.event)
	return huma.NewError(status, c.event.Detail)
}

func forbidden(ctx context.Context, format string, args ...any) huma.StatusError {
	return refused(ctx, http.StatusForbidden, format, args...)
}

// authorize comes before every operation, and before its body is read.
func (a *api) authorize(request huma.Context, next func(huma.Context)) {
	allowed, _ := request.Operation().Extensions[callersKey].(callers)
	if err := a.mayCall(request.Context(), allowed, request.Param("tenant"), request.Param("namespace")); err != nil {
		_, w := humago.Unwrap(request)
		refuse(w, toStatus(err).GetStatus(), err.Error())
		return
	}
	next(request)
}

func (a *api) mayCall(ctx context.Context, allowed callers, tenant, namespace string) error {
	who := callerOf(ctx)
	switch {
	case who.IsOperator():
		return nil
	case allowed == "" || allowed == operators:
		return notOperator(ctx)
	case tenant != "" && !ownTenant(who, tenant):
		return unknownTenant(ctx)
	case who.TenantAdmin, allowed == anyUser:
		return nil
	case allowed == consumers:
		if n, err := a.Tenancy.Lookup(tenant + "/" + namespace); err == nil && who.Roles(n) != 0 {
			return nil
		}
		return forbidden(ctx, "this needs the role consume in the namespace, which %s lacks: ask an admin of tenant %s", who, who.Tenant)
	case allowed == namespaceAdmins && namespace != "":
		if n, err := a.Tenancy.Lookup(tenant + "/" + namespace); err == nil && who.Roles(n).Has(access.RoleAdmin) {
			return nil
		}
		return forbidden(ctx, "this needs the role admin in the namespace, which %s lacks: ask an admin of tenant %s", who, who.Tenant)
	}
	return mayAdminister(ctx, who.Tenant)
}

// mayAdminister passes the operator, and the admins of the tenant as it was typed. It looks nothing
// up, so its answer is the same whether or not another tenant exists.
func mayAdminister(ctx context.Context, tenant string) error {
	switch who := callerOf(ctx); {
	case who.IsOperator():
		return nil
	case !ownTenant(who, tenant):
		return unknownTenant(ctx)
	case !who.TenantAdmin:
		return forbidden(ctx, "only an admin of tenant %s may do this, and %s is not one", who.Tenant, who)
	}
	return nil
}

func notOperator(ctx context.Context) error {
	return forbidden(ctx, "only the cluster's operator may do this, and %s is not one", callerOf(ctx))
}

func ownTenant(who *access.Identity, typed string) bool {
	scope, err := tenancy.ParseTenant(typed)
	return err == nil && scope.Tenant == who.Tenant
}

func unknownTenant(ctx context.Context) error {
	return refused(ctx, http.StatusNotFound, "that tenant does not exist, or is not yours: yours is %s", callerOf(ctx).Tenant)
}
