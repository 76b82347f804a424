package admin

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/tenancy"
)

// usagePatience bounds the wait for figures that an answer can do without.
const usagePatience = 2 * time.Second

// Usage is what the API needs of a *usage.Guard.
type Usage interface {
	Report(ctx context.Context, query usage.Query) (usage.Report, error)
}

type usageInput struct {
	Tenant string `query:"tenant" doc:"Only this tenant. A tenant admin always gets its own"`
	Bookie string `query:"bookie" doc:"Also list who holds this bookie: a node's ID, or a bookie's ID or its first 8 characters"`
}

func (a *api) addUsage() {
	serve(a, operation{http.MethodGet, "/v1/usage", "Report storage against the quotas, largest first", requestTimeout}, a.getUsage, tenantAdmins)
}

func (a *api) getUsage(ctx context.Context, in *usageInput) (usage.Report, error) {
	query, err := a.usageQuery(ctx, in)
	if err != nil {
		return usage.Report{}, err
	}
	if a.Usage == nil {
		return usage.Report{}, huma.Error503ServiceUnavailable("this node does not measure storage: call a broker with --server")
	}
	report, err := a.Usage.Report(ctx, query)
	if err != nil {
		return report, huma.Error503ServiceUnavailable(err.Error())
	}
	return report, nil
}

func (a *api) usageQuery(ctx context.Context, in *usageInput) (query usage.Query, err error) {
	switch {
	case in.Bookie != "" && !callerOf(ctx).IsOperator():
		return query, notOperator(ctx)
	case in.Bookie != "" && in.Tenant != "":
		return query, huma.Error400BadRequest("a bookie is shown with all that hold it: leave out either the tenant or the bookie")
	case in.Bookie != "":
		b, err := findBookie(a.Ledgers.Bookies(), in.Bookie, func(b ledgers.BookieStatus) bool { return b.State != ledgers.BookieForgotten && !b.Replaced })
		if err == nil && (b.State == ledgers.BookieForgotten || b.Replaced) {
			err = huma.Error409Conflict(describeBookie(b) + " is forgotten or replaced, so what it holds is unknown")
		}
		return usage.Query{Bookie: b.ID.String()}, err
	}
	if query.Scope, err = within(ctx, in.Tenant); err == nil {
		_, err = a.Tenancy.Settings(query.Scope) // A mistyped tenant is not an empty one.
	}
	return query, err
}

// usageOf returns a namespace's or a tenant's use of each quota, or nil if there is none to report.
func (a *api) usageOf(ctx context.Context, scope tenancy.Scope) (*usage.Usage, error) {
	if a.Usage == nil {
		return nil, nil
	}
	report, err := a.Usage.Report(ctx, usage.Query{Scope: scope})
	found := report.Namespaces
	if scope.Namespace == "" {
		found = report.Tenants
	}
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

// usageOrWarning lets the policies be shown while usage cannot.
func (a *api) usageOrWarning(ctx context.Context, scope tenancy.Scope) (*usage.Usage, []string) {
	used, err := a.usageOf(ctx, scope)
	if err != nil {
		return nil, []string{"usage is not known: " + err.Error()}
	}
	return used, nil
}

// usageIfAny is the whole cluster's report, which is empty if no broker gives it in time.
func (a *api) usageIfAny(ctx context.Context) (report usage.Report) {
	if a.Usage != nil {
		ctx, cancel := context.WithTimeout(ctx, usagePatience)
		defer cancel()
		report, _ = a.Usage.Report(ctx, usage.Query{})
	}
	return report
}
