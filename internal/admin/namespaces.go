package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/tenancy"
)

const (
	namespacePath = "/v1/namespaces/{tenant}/{namespace}"
	pausedKey     = "writes.paused"
)

// Namespace is a namespace with its totals, which leave out internal topics.
type Namespace struct {
	Name         string              `json:"name" doc:"tenant/namespace"`
	ID           uint64              `json:"id,omitempty" doc:"Only for the operator"`
	ClusterID    string              `json:"cluster_id" doc:"What its Kafka clients see as the cluster's ID"`
	Default      bool                `json:"default" doc:"Clients that nothing else places come here"`
	Topics       int                 `json:"topics"`
	Partitions   int64               `json:"partitions"`
	Paused       bool                `json:"paused" doc:"Its producers are held back"`
	RestoredFrom *tenancy.Attachment `json:"restored_from,omitempty"`
	Policies     []Setting           `json:"policies,omitempty" doc:"Left out of lists"`
	Usage        *usage.Usage        `json:"usage,omitempty" doc:"Against each quota. Left out of lists"`
	Warnings     []string            `json:"warnings,omitempty"`
}

type listNamespacesInput struct {
	Tenant string `query:"tenant" doc:"List only this tenant's"`
}

type namespaceInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `path:"namespace"`
}

type deleteNamespaceInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `path:"namespace"`
	Confirm   bool   `query:"confirm" doc:"Go ahead even if data is deleted"`
}

func (a *api) addNamespaces() {
	const all = "/v1/namespaces"
	serve(a, operation{http.MethodGet, all, "List namespaces", requestTimeout}, a.listNamespaces, tenantAdmins)
	serveChange(a, operation{http.MethodPost, all, "Create a namespace", requestTimeout}, a.createNamespace, tenantAdmins)
	serve(a, operation{http.MethodGet, namespacePath, "Get a namespace and its policies", requestTimeout}, a.getNamespace, namespaceAdmins)
	serveChange(a, operation{http.MethodDelete, namespacePath, "Delete a namespace and its data", slowTimeout}, a.deleteNamespace, tenantAdmins)
	serveChange(a, operation{http.MethodPost, namespacePath + "/pause", "Hold back a namespace's producers", requestTimeout}, a.pauseNamespace)
	serveChange(a, operation{http.MethodPost, namespacePath + "/resume", "Let a namespace's producers go on", requestTimeout}, a.resumeNamespace)
}

// namespacesOf returns the live namespaces of a tenant or, for "", of all.
func (a *api) namespacesOf(tenant string) []*tenancy.Namespace {
	if tenant != "" {
		return a.Tenancy.NamespacesOf(tenant)
	}
	return slices.DeleteFunc(a.Tenancy.Namespaces(), func(n *tenancy.Namespace) bool { return n.Deleted })
}

func (a *api) namespace(tenant, name string) (*tenancy.Namespace, error) {
	return a.Tenancy.Lookup(tenant + "/" + name)
}

func scopeOf(n *tenancy.Namespace) tenancy.Scope {
	return tenancy.Scope{Tenant: n.Tenant, Namespace: n.Name}
}

func (a *api) summariseNamespace(n *tenancy.Namespace) Namespace {
	summary := Namespace{Name: n.String(), ClusterID: n.ClusterID, Default: n.String() == a.Tenancy.Default()}
	if summary.Paused = n.Policy.Paused; n.Attachment.Store != "" {
		summary.RestoredFrom = &n.Attachment
	}
	for _, topic := range a.userTopics(n) {
		summary.Topics++
		summary.Partitions += int64(topic.Partitions)
	}
	return summary
}

// showNamespace keeps the ID from tenants, since all of them draw theirs from one sequence.
func (a *api) showNamespace(ctx context.Context, n *tenancy.Namespace) Namespace {
	summary := a.summariseNamespace(n)
	if callerOf(ctx).IsOperator() {
		summary.ID = uint64(n.ID)
	}
	return summary
}

func (a *api) listNamespaces(ctx context.Context, in *listNamespacesInput) ([]Namespace, error) {
	scope, err := within(ctx, in.Tenant)
	if err != nil {
		return nil, err
	}
	if _, err := a.Tenancy.Settings(scope); err != nil { // A mistyped tenant is not an empty one.
		return nil, err
	}
	namespaces := []Namespace{}
	for _, n := range a.namespacesOf(scope.Tenant) {
		namespaces = append(namespaces, a.showNamespace(ctx, n))
	}
	return namespaces, nil
}

func (a *api) getNamespace(ctx context.Context, in *namespaceInput) (Namespace, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return Namespace{}, err
	}
	summary := a.showNamespace(ctx, n)
	summary.Usage, summary.Warnings = a.usageOrWarning(ctx, scopeOf(n))
	summary.Warnings = append(summary.Warnings, a.poolWarnings([]*tenancy.Namespace{n})...)
	summary.Policies, err = a.settings(scopeOf(n), summary.Partitions)
	return summary, err
}

func (a *api) pauseNamespace(ctx context.Context, in *namespaceInput) (Outcome, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return Outcome{}, err
	}
	outcome := done("paused %s: its producers are held back until `terrace namespace resume %s`", n, n)
	return outcome, a.Tenancy.SetPolicies(ctx, scopeOf(n), tenancy.Change{Set: map[string]string{pausedKey: "on"}})
}

func (a *api) resumeNamespace(ctx context.Context, in *namespaceInput) (Outcome, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return Outcome{}, err
	}
	if err := a.Tenancy.SetPolicies(ctx, scopeOf(n), tenancy.Change{Unset: []string{pausedKey}}); err != nil {
		return Outcome{}, err
	}
	if after, found := a.Tenancy.Namespace(n.ID); found && after.Policy.Paused {
		return done("%s has no pause of its own, but stays paused with its tenant or the cluster: unset %s there", n, pausedKey), nil
	}
	return done("resumed %s", n), nil
}

func (a *api) createNamespace(ctx context.Context, in *struct{ Body Creation }) (Outcome, error) {
	scope, err := tenancy.ParseNamespace(in.Body.Name)
	if err != nil {
		return Outcome{}, err
	}
	if err := a.mayCreate(ctx, scope, in.Body.Policies); err != nil {
		return Outcome{}, err
	}
	n, err := a.Tenancy.CreateNamespace(ctx, in.Body.Name, in.Body.Policies)
	if err != nil {
		return Outcome{}, err
	}
	outcome := done("created namespace %s; clients reach it with client.id=%s/ANYTHING", n, n)
	outcome.Warnings = append(a.poolWarnings([]*tenancy.Namespace{n}), a.announce(ctx, n)...)
	return outcome, nil
}

func (a *api) deleteNamespace(ctx context.Context, in *deleteNamespaceInput) (Outcome, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return Outcome{}, err
	}
	if err := a.mayDelete(ctx, n); err != nil {
		return Outcome{}, err
	}
	if err := a.Tenancy.CheckDelete(scopeOf(n)); err != nil {
		return Outcome{}, err
	}
	// It asks even when the namespace looks empty, which a cache that is behind could make it.
	if !in.Confirm {
		return Outcome{}, unconfirmed("deleting namespace %s deletes %s%s", n, a.lossOfAll(ctx, []*tenancy.Namespace{n}), keptElsewhere(n))
	}
	return done("deleted namespace %s; its data is being removed%s", n, keptElsewhere(n)), a.Tenancy.DeleteNamespace(ctx, n.String())
}
