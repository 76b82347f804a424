package tenancy

import "strings"

// MaxNameLength bounds the name of a tenant, and likewise of a namespace.
const MaxNameLength = 63

// Scope is where a policy is set: the cluster (the zero value), a tenant, or a namespace.
type Scope struct{ Tenant, Namespace string }

// String returns "cluster", "tenant" or "tenant/namespace".
func (s Scope) String() string {
	switch s.level() {
	case SourceNamespace:
		return s.Tenant + "/" + s.Namespace
	case SourceTenant:
		return s.Tenant
	default:
		return "cluster"
	}
}

func (s Scope) level() Source {
	switch {
	case s.Namespace != "":
		return SourceNamespace
	case s.Tenant != "":
		return SourceTenant
	default:
		return SourceCluster
	}
}

func (s Scope) contains(other Scope) bool {
	return s == other || s.Tenant == "" || s.Namespace == "" && s.Tenant == other.Tenant
}

func (s Scope) folded() Scope { return Scope{fold(s.Tenant), fold(s.Namespace)} }

// ParseTenant checks a tenant's name as typed, and folds its capitals.
func ParseTenant(name string) (Scope, error) {
	if !validName(name) {
		return Scope{}, badName("tenant", name)
	}
	return Scope{Tenant: fold(name)}, nil
}

// ParseNamespace checks "tenant/namespace" as typed, and folds its capitals.
func ParseNamespace(path string) (Scope, error) {
	tenant, name, found := strings.Cut(path, "/")
	switch {
	case !found:
		return Scope{}, Errorf(ErrInvalid, "%s is not a namespace: write tenant/namespace, such as acme/prod", Quote(path))
	case !validName(tenant):
		return Scope{}, badName("tenant", tenant)
	case !validName(name):
		return Scope{}, badName("namespace", name)
	}
	return Scope{fold(tenant), fold(name)}, nil
}

func badName(noun, name string) error {
	return Errorf(ErrInvalid, "%s cannot be the name of a %s: use 1 to %d letters, digits and '-', and begin with a letter or a digit",
		Quote(name), noun, MaxNameLength)
}

func validName(name string) bool {
	if name == "" || len(name) > MaxNameLength || name[0] == '-' {
		return false
	}
	for _, c := range []byte(name) {
		if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' {
			return false
		}
	}
	return true
}

// fold lowers valid names only: Unicode folding would turn the Kelvin sign into a tenant's "k".
func fold(name string) string {
	if !validName(name) {
		return name
	}
	return strings.ToLower(name)
}
