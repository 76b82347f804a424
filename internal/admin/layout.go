package admin

import "github.com/terrace/terrace/tenancy"

const (
	// LayoutVersion is the version of a Layout's form.
	LayoutVersion = 1
	// defaultOff stands for no default namespace.
	defaultOff = "off"
)

// Layout is tenants as code: what export returns, and what apply takes. A section that is left out
// is left alone, even by pruning. One that is empty says that there should be nothing in it.
type Layout struct {
	Version   int                          `json:"version"`
	Partial   bool                         `json:"partial,omitempty" doc:"Pruning leaves alone any tenant that it does not name"`
	Templates map[string]map[string]string `json:"templates,omitempty" doc:"Named sets of policies. They are not stored"`
	Cluster   *ClusterLayout               `json:"cluster,omitempty"`
	Tenants   map[string]TenantLayout      `json:"tenants,omitzero" required:"false"`
	Routes    []RouteLayout                `json:"routes,omitzero" required:"false" doc:"Patterns are tried in this order"`
}

// PolicyLayout is all that a scope sets itself.
type PolicyLayout struct {
	Templates []string          `json:"templates,omitempty" doc:"A later one overrides an earlier, and policies override all"`
	Policies  map[string]string `json:"policies,omitempty"`
}

// ClusterLayout is what all tenants inherit, and where clients go that nothing else places.
type ClusterLayout struct {
	DefaultNamespace string `json:"default_namespace,omitempty" yaml:"default-namespace,omitempty" doc:"tenant/namespace, or off"`
	PolicyLayout     `json:",inline"`
}

// TenantLayout is a tenant.
type TenantLayout struct {
	PolicyLayout `json:",inline"`
	Namespaces   map[string]PolicyLayout `json:"namespaces,omitzero" required:"false"`
	Users        map[string]UserLayout   `json:"users,omitzero" required:"false"`
}

// UserLayout is what a user may do. It has no secrets.
type UserLayout struct {
	Admin *bool             `json:"admin,omitempty" doc:"The user runs the tenant"`
	Home  string            `json:"home,omitempty" doc:"The namespace of a login that names none"`
	Roles map[string]string `json:"roles,omitempty" doc:"By namespace: admin, produce, consume or member, or several with commas"`
}

// RouteLayout is a routing rule. It has one of the four ways to match.
type RouteLayout struct {
	Listener  string `json:"listener,omitempty"`
	Exact     string `json:"exact,omitempty"`
	Prefix    string `json:"prefix,omitempty"`
	Pattern   string `json:"pattern,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

// Matches returns the field for each kind of rule.
func (r *RouteLayout) Matches() map[tenancy.RuleKind]*string {
	return map[tenancy.RuleKind]*string{
		tenancy.RuleListener: &r.Listener, tenancy.RuleExact: &r.Exact, tenancy.RulePrefix: &r.Prefix, tenancy.RulePattern: &r.Pattern,
	}
}
