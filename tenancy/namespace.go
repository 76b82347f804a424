// Package tenancy holds tenants, namespaces, their policies, and the rules that lead a Kafka
// connection to its namespace. It is not offered to other programs.
//
// A change is durable in the metadata store, and visible in this Registry, when its call returns
// nil. Other nodes see it through their watch, or at once after Sync. Changes are serial across the
// cluster, so a check that spans records (a name is free, a quorum fits) cannot be raced. Reads come
// from an immutable snapshot and do no I/O. Everything is safe for concurrent use.
package tenancy

import "time"

// The namespace that a new cluster starts with.
const (
	DefaultTenant    = "public"
	DefaultNamespace = "default"
)

// NamespaceID is never zero and never reused. It is also the namespace's account on the bookies.
type NamespaceID uint64

// TenantID is never zero and never reused: a tenant that is made again under its name has another.
type TenantID uint64

// TenantInfo tells a tenant from others that have had its name.
type TenantInfo struct {
	ID      TenantID
	Created time.Time // Zero for the tenant that the cluster was founded with.
	Deleted bool
}

// Namespace is an immutable snapshot: a change to it, or to what it inherits, makes a new pointer.
type Namespace struct {
	ID           NamespaceID
	Tenant, Name string
	ClusterID    string // What its Kafka clients see as the cluster's ID.
	Deleted      bool   // For good: a new namespace of the same name has another ID.
	Policy       Policy
	Attachment   Attachment

	record        *namespaceRecord
	inherited     inheritance
	bookiePools   []string
	topicDefaults map[string]string // The topic.<config> policies that some level sets, by config.
}

// String returns "tenant/name".
func (n *Namespace) String() string { return n.Tenant + "/" + n.Name }

// ArchiveName returns the names under which the namespace's objects are kept.
func (n *Namespace) ArchiveName() (tenant, name string) {
	if n.Attachment.Store != "" {
		return n.Attachment.Tenant, n.Attachment.Namespace
	}
	return n.Tenant, n.Name
}

// Sets reports whether the namespace sets a policy itself, even one that something above overrides.
func (n *Namespace) Sets(key string) bool {
	_, set := n.record.Policies[key]
	return set
}
