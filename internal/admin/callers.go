package admin

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/terrace/terrace/ledgers"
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

// within returns what a request covers: the tenant that it names, else all that its caller runs.
func within(ctx context.Context, tenant string) (tenancy.Scope, error) {
	if tenant == "" {
		if who := callerOf(ctx); !who.IsOperator() {
			return tenancy.Scope{Tenant: who.Tenant}, nil
		}
		return tenancy.Scope{}, nil
	}
	if err := mayAdminister(ctx, tenant); err != nil {
		return tenancy.Scope{}, err
	}
	return tenancy.ParseTenant(tenant)
}

// administered returns the tenants that the caller runs.
func (a *api) administered(ctx context.Context) []string {
	if who := callerOf(ctx); !who.IsOperator() {
		return []string{who.Tenant}
	}
	return a.Tenancy.Tenants()
}

// forCaller makes the text of a failure in storage fit for whoever asked.
func forCaller(ctx context.Context, failure string) string {
	if callerOf(ctx).IsOperator() {
		return failure
	}
	return ledgers.HideIDs(failure)
}
