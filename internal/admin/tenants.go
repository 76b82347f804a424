package admin

import (
	"context"
	"net/http"
	"strings"

	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/tenancy"
)

// Tenant is a tenant with its totals.
type Tenant struct {
	Name       string       `json:"name"`
	Namespaces []string     `json:"namespaces"`
	Topics     int          `json:"topics"`
	Partitions int64        `json:"partitions"`
	Policies   []Setting    `json:"policies,omitempty" doc:"Left out of lists"`
	Usage      *usage.Usage `json:"usage,omitempty" doc:"Against each quota. Left out of lists"`
	Warnings   []string     `json:"warnings,omitempty"`
}

// Creation names a new tenant or namespace, and gives its first policies.
type Creation struct {
	Name     string            `json:"name" doc:"A tenant, or tenant/namespace"`
	Policies map[string]string `json:"policies,omitempty"`
}

type tenantInput struct {
	Tenant string `path:"tenant"`
}

type deleteTenantInput struct {
	Tenant  string `path:"tenant"`
	Confirm bool   `query:"confirm" doc:"Go ahead even if data is deleted"`
}

func (a *api) addTenants() {
	const all, one = "/v1/tenants", "/v1/tenants/{tenant}"
	serve(a, operation{http.MethodGet, all, "List tenants", requestTimeout}, a.listTenants, tenantAdmins)
	serveChange(a, operation{http.MethodPost, all, "Create a tenant", requestTimeout}, a.createTenant)
	serve(a, operation{http.MethodGet, one, "Get a tenant and its policies", requestTimeout}, a.getTenant, tenantAdmins)
	serveChange(a, operation{http.MethodDelete, one, "Delete a tenant, its namespaces and their data", slowTimeout}, a.deleteTenant)
}

func (a *api) listTenants(ctx context.Context, _ *nothing) ([]Tenant, error) {
	tenants := []Tenant{}
	for _, name := range a.administered(ctx) {
		if tenant, found := a.Tenancy.Tenant(name); found && !tenant.Deleted {
			tenants = append(tenants, a.summariseTenant(name, a.namespacesOf(name)))
		}
	}
	return tenants, nil
}

func (a *api) summariseTenant(name string, namespaces []*tenancy.Namespace) Tenant {
	tenant := Tenant{Name: name, Namespaces: []string{}}
	for _, n := range namespaces {
		summary := a.summariseNamespace(n)
		tenant.Namespaces = append(tenant.Namespaces, summary.Name)
		tenant.Topics += summary.Topics
		tenant.Partitions += summary.Partitions
	}
	return tenant
}

func (a *api) getTenant(ctx context.Context, in *tenantInput) (Tenant, error) {
	scope, err := tenancy.ParseTenant(in.Tenant)
	if err != nil {
		return Tenant{}, err
	}
	namespaces := a.namespacesOf(scope.Tenant)
	tenant := a.summariseTenant(scope.Tenant, namespaces)
	if tenant.Policies, err = a.settings(scope, tenant.Partitions); err != nil {
		return Tenant{}, err
	}
	tenant.Usage, tenant.Warnings = a.usageOrWarning(ctx, scope)
	tenant.Warnings = append(tenant.Warnings, a.poolWarnings(namespaces)...)
	return tenant, nil
}

func (a *api) createTenant(ctx context.Context, in *struct{ Body Creation }) (Outcome, error) {
	scope, err := tenancy.ParseTenant(in.Body.Name)
	if err != nil {
		return Outcome{}, err
	}
	before, _ := a.Tenancy.Lookup(a.Tenancy.Default()) // Nil when there is no default.
	if err := a.Tenancy.CreateTenant(ctx, scope.Tenant, in.Body.Policies); err != nil {
		return Outcome{}, err
	}
	outcome := done("created tenant %s", scope)
	outcome.Warnings = a.autoCreationEnded(before)
	return outcome, nil
}

// autoCreationEnded warns of a side effect that would otherwise surprise a namespace's clients.
func (a *api) autoCreationEnded(before *tenancy.Namespace) []string {
	if before == nil || !before.Policy.AutoCreateTopics {
		return nil
	}
	if after, found := a.Tenancy.Namespace(before.ID); !found || after.Policy.AutoCreateTopics {
		return nil
	}
	return []string{"the default namespace stops auto-creating topics, so that a stray client fails visibly; to keep that on: " +
		"terrace namespace set " + before.String() + " topics.auto-create=on"}
}

func (a *api) deleteTenant(ctx context.Context, in *deleteTenantInput) (Outcome, error) {
	scope, err := tenancy.ParseTenant(in.Tenant)
	if err != nil {
		return Outcome{}, err
	}
	namespaces := a.namespacesOf(scope.Tenant)
	if err := a.Tenancy.CheckDelete(scope); err != nil {
		return Outcome{}, err
	}
	var lost []string
	if users := len(a.exportUsers(scope.Tenant)); users > 0 && !in.Confirm {
		lost = append(lost, count(users, "user"))
	}
	if len(namespaces) > 0 && !in.Confirm {
		lost = append(lost, count(len(namespaces), "namespace"), a.lossOfAll(ctx, namespaces))
	}
	if len(lost) > 0 {
		return Outcome{}, unconfirmed("deleting tenant %s deletes %s", scope, strings.Join(lost, ", "))
	}
	if err := a.Tenancy.DeleteTenant(ctx, scope.Tenant); err != nil {
		return Outcome{}, err
	}
	a.sweepUsers(ctx, scope.Tenant)
	return done("deleted tenant %s", scope), nil
}

// sweepUsers is best effort: a deleted tenant's users are refused anyway, and a timer removes them too.
func (a *api) sweepUsers(ctx context.Context, tenant string) {
	if a.Access == nil {
		return
	}
	if err := a.Access.SweepTenant(ctx, tenant); err != nil {
		a.log.Warn().Err(err).Msg("cannot remove a deleted tenant's users yet")
	}
}
