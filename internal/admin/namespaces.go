package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/terrace/terrace/tenancy"
)

const namespacePath = "/v1/namespaces/{tenant}/{namespace}"

// Namespace is a namespace with its totals, which leave out internal topics.
type Namespace struct {
	Name       string    `json:"name" doc:"tenant/namespace"`
	ID         uint64    `json:"id"`
	ClusterID  string    `json:"cluster_id" doc:"What its Kafka clients see as the cluster's ID"`
	Default    bool      `json:"default" doc:"Clients that nothing else places come here"`
	Topics     int       `json:"topics"`
	Partitions int64     `json:"partitions"`
	Policies   []Setting `json:"policies,omitempty" doc:"Left out of lists"`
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
	serve(a, operation{http.MethodGet, all, "List namespaces", requestTimeout}, a.listNamespaces)
	serveChange(a, operation{http.MethodPost, all, "Create a namespace", requestTimeout}, a.createNamespace)
	serve(a, operation{http.MethodGet, namespacePath, "Get a namespace and its policies", requestTimeout}, a.getNamespace)
	serveChange(a, operation{http.MethodDelete, namespacePath, "Delete a namespace and its data", slowTimeout}, a.deleteNamespace)
}

// namespacesOf returns the live namespaces of a tenant or, for "", of all.
func (a *api) namespacesOf(tenant string) []*tenancy.Namespace {
	return slices.DeleteFunc(a.Tenancy.Namespaces(), func(n *tenancy.Namespace) bool {
		return n.Deleted || tenant != "" && n.Tenant != tenant
	})
}

func (a *api) namespace(tenant, name string) (*tenancy.Namespace, error) {
	return a.Tenancy.Lookup(tenant + "/" + name)
}

func scopeOf(n *tenancy.Namespace) tenancy.Scope {
	return tenancy.Scope{Tenant: n.Tenant, Namespace: n.Name}
}

func (a *api) summariseNamespace(n *tenancy.Namespace) Namespace {
	summary := Namespace{Name: n.String(), ID: uint64(n.ID), ClusterID: n.ClusterID, Default: n.String() == a.Tenancy.Default()}
	for _, topic := range a.userTopics(n) {
		summary.Topics++
		summary.Partitions += int64(topic.Partitions)
	}
	return summary
}

func (a *api) listNamespaces(_ context.Context, in *listNamespacesInput) ([]Namespace, error) {
	var scope tenancy.Scope
	if in.Tenant != "" {
		var err error
		if scope, err = tenancy.ParseTenant(in.Tenant); err != nil {
			return nil, err
		}
		if _, err := a.Tenancy.Settings(scope); err != nil { // A mistyped tenant is not an empty one.
			return nil, err
		}
	}
	namespaces := []Namespace{}
	for _, n := range a.namespacesOf(scope.Tenant) {
		namespaces = append(namespaces, a.summariseNamespace(n))
	}
	return namespaces, nil
}

func (a *api) getNamespace(_ context.Context, in *namespaceInput) (Namespace, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return Namespace{}, err
	}
	summary := a.summariseNamespace(n)
	summary.Policies, err = a.settings(scopeOf(n), summary.Partitions)
	return summary, err
}

func (a *api) createNamespace(ctx context.Context, in *struct{ Body Creation }) (Outcome, error) {
	n, err := a.Tenancy.CreateNamespace(ctx, in.Body.Name, in.Body.Policies)
	if err != nil {
		return Outcome{}, err
	}
	return done("created namespace %s; clients reach it with client.id=%s/ANYTHING", n, n), nil
}

func (a *api) deleteNamespace(ctx context.Context, in *deleteNamespaceInput) (Outcome, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return Outcome{}, err
	}
	if err := a.Tenancy.CheckDelete(scopeOf(n)); err != nil {
		return Outcome{}, err
	}
	// It asks even when the namespace looks empty, which a cache that is behind could make it.
	if !in.Confirm {
		return Outcome{}, unconfirmed("deleting namespace %s deletes %s", n, a.lossOfAll(ctx, []*tenancy.Namespace{n}))
	}
	return done("deleted namespace %s; its data is being removed", n), a.Tenancy.DeleteNamespace(ctx, n.String())
}
