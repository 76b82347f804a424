package admin

import (
	"context"
	"net/http"

	"github.com/terrace/terrace/tenancy"
)

// Tenant is a tenant with its totals.
type Tenant struct {
	Name       string    `json:"name"`
	Namespaces []string  `json:"namespaces"`
	Topics     int       `json:"topics"`
	Partitions int64     `json:"partitions"`
	Policies   []Setting `json:"policies,omitempty" doc:"Left out of lists"`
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
	serve(a, operation{http.MethodGet, all, "List tenants", requestTimeout}, a.listTenants)
	serveChange(a, operation{http.MethodPost, all, "Create a tenant", requestTimeout}, a.createTenant)
	serve(a, operation{http.MethodGet, one, "Get a tenant and its policies", requestTimeout}, a.getTenant)
	serveChange(a, operation{http.MethodDelete, one, "Delete a tenant, its namespaces and their data", slowTimeout}, a.deleteTenant)
}

func (a *api) listTenants(context.Context, *nothing) ([]Tenant, error) {
	byTenant := map[string][]*tenancy.Namespace{}
	for _, n := range a.namespacesOf("") {
		byTenant[n.Tenant] = append(byTenant[n.Tenant], n)
	}
	tenants := []Tenant{}
	for _, name := range a.Tenancy.Tenants() {
		tenants = append(tenants, a.summariseTenant(name, byTenant[name]))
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

func (a *api) getTenant(_ context.Context, in *tenantInput) (Tenant, error) {
	scope, err := tenancy.ParseTenant(in.Tenant)
	if err != nil {
		return Tenant{}, err
	}
	tenant := a.summariseTenant(scope.Tenant, a.namespacesOf(scope.Tenant))
	tenant.Policies, err = a.settings(scope, tenant.Partitions)
	return tenant, err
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
	if !in.Confirm && len(namespaces) > 0 {
		return Outcome{}, unconfirmed("deleting tenant %s deletes %s, %s", scope, count(len(namespaces), "namespace"), a.lossOfAll(ctx, namespaces))
	}
	return done("deleted tenant %s", scope), a.Tenancy.DeleteTenant(ctx, scope.Tenant)
}
