// Package access knows who may log in: operators, tenants' users with their roles, API tokens and
// OIDC providers. It also writes the audit log. It is not offered to other programs.
//
// Passwords are kept only as salted SCRAM verifiers, and tokens only as hashes. A change is durable
// in the metadata store, and visible in this Registry, when its call returns nil. Logins are decided
// from a cache, so they go on while that store is away. Everything is safe for concurrent use.
package access

import (
	"strings"
	"time"

	"github.com/terrace/terrace/tenancy"
)

// Role is a set of roles in one namespace. A user whose set is empty may not enter it.
type Role uint8

// The roles. RoleMember lets a user in, and grants nothing: its rights come from ACLs.
const (
	RoleMember Role = 1 << iota
	RoleProduce
	RoleConsume
	RoleAdmin
)

var roleNames = []string{"member", "produce", "consume", "admin"} // By bit.

// ParseRole reads a list such as "produce,consume".
func ParseRole(text string) (Role, error) {
	var set Role
	for word := range strings.SplitSeq(text, ",") {
		var role Role
		for bit, name := range roleNames {
			if strings.EqualFold(strings.TrimSpace(word), name) {
				role = 1 << bit
			}
		}
		if role == 0 {
			return 0, tenancy.Errorf(tenancy.ErrInvalid, "%s is not a role: use admin, produce, consume or member, or several with commas", tenancy.Quote(word))
		}
		set |= role
	}
	return set, nil
}

// Has reports whether the set holds any of the given roles.
func (r Role) Has(roles Role) bool { return r&roles != 0 }

func (r Role) String() string {
	var names []string
	for bit, name := range roleNames {
		if r.Has(1 << bit) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}

// MarshalText stores roles by name.
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (r *Role) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRole(string(text))
	return err
}

// Method is how an identity was proven.
type Method string

// The methods. The first three are also the names of SASL mechanisms.
const (
	MethodPlain       Method = "PLAIN"
	MethodScram256    Method = "SCRAM-SHA-256"
	MethodScram512    Method = "SCRAM-SHA-512"
	MethodToken       Method = "token"
	MethodOIDC        Method = "OIDC"
	MethodCertificate Method = "certificate"
)

// Identity is who is calling. It is immutable: Registry.Recheck gives the one that follows a change.
//
// A nil *Identity is a caller where no login is required. The methods accept it, and grant it everything.
type Identity struct {
	Operator    bool
	Tenant      string // Empty for an operator.
	Name        string
	TenantAdmin bool
	Grants      map[tenancy.NamespaceID]Role // Read it through Roles.
	Home        tenancy.NamespaceID          // Zero if the user has none.
	// Namespace is the one of its tenant that the login named, if it did. A token, an OIDC token or
	// a certificate that names one has no rights outside it.
	Namespace string

	Method  Method
	Expires time.Time // When the credential does. Zero for a password.

	proof proof
}

// proof is what a login rested on, all of which must still stand for the identity to hold.
type proof struct {
	user     *userRecord
	tokenID  string
	provider *providerRecord
	issued   time.Time           // Of a certificate.
	within   tenancy.NamespaceID // Of a password's verifier.
}

// IsOperator reports whether the caller may do anything in the cluster.
func (id *Identity) IsOperator() bool { return id == nil || id.Operator }

// Administers reports whether the caller runs a tenant's namespaces and users.
func (id *Identity) Administers(tenant string) bool {
	return id.IsOperator() || id.TenantAdmin && id.Tenant == tenant
}

// Roles returns the caller's roles in a namespace. Whoever administers its tenant is its admin.
func (id *Identity) Roles(n *tenancy.Namespace) Role {
	switch {
	case id.Administers(n.Tenant):
		return RoleAdmin
	case id.Tenant != n.Tenant:
		return 0
	}
	return id.Grants[n.ID]
}

// Principal is the caller as Kafka's ACLs name it. They belong to a namespace, so it has no tenant.
func (id *Identity) Principal() string {
	switch {
	case id == nil:
		return "User:" + anonymous
	case id.Operator:
		return "Operator:" + id.Name
	}
	return "User:" + id.Name
}

// Same reports whether two logins are of one user, and name the same namespace.
func (id *Identity) Same(other *Identity) bool {
	return id.Operator == other.Operator && id.Tenant == other.Tenant && id.Name == other.Name && id.Namespace == other.Namespace
}

// String returns "tenant/user", "operator:name" or "anonymous".
func (id *Identity) String() string {
	switch {
	case id == nil:
		return "anonymous"
	case id.Operator:
		return "operator:" + id.Name
	}
	return id.Tenant + "/" + id.Name
}
