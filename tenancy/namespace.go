// Package tenancy holds tenants, namespaces, their policies, and the rules that lead a Kafka
// connection to its namespace. It is not offered to other programs.
//
// A change is durable in the metadata store, and visible in this Registry, when its call returns
// nil. Other nodes see it through their watch, or at once after Sync. Changes are serial across the
// cluster, so a check that spans records (a name is free, a quorum fits) cannot be raced. Reads come
// from an immutable snapshot and do no I/O. Everything is safe for concurrent use.
package tenancy

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// MaxNameLength bounds the name of a tenant, and likewise of a namespace.
const MaxNameLength = 63

// The namespace that a new cluster starts with.
const (
	DefaultTenant    = "public"
	DefaultNamespace = "default"
)

// The kinds of error that a caller's input can cause. The message names the cause and the remedy.
var (
	ErrInvalid  = errors.New("invalid")
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("conflicts with what exists")
	ErrRefused  = errors.New("client is refused")
	// ErrQuota is the ErrConflict of a count that is at its limit.
	ErrQuota = fmt.Errorf("%w: quota exceeded", ErrConflict)
)

// inputError has a kind for errors.Is, and keeps that kind out of its message.
type inputError struct {
	kind    error
	message string
}

func (e *inputError) Error() string { return e.message }
func (e *inputError) Unwrap() error { return e.kind }

func failf(kind error, format string, args ...any) error {
	return &inputError{kind: kind, message: fmt.Sprintf(format, args...)}
}

// Errorf returns an error that errors.Is takes for kind, and whose message is only the one given.
func Errorf(kind error, format string, args ...any) error { return failf(kind, format, args...) }

// Quote puts a user's text into a message, escaped and of bounded length.
func Quote(text string) string { return quote(text) }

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

// Attachment says which archive a restored namespace came from. It is zero for any other.
type Attachment struct {
	Store     string `json:"store"`
	Tenant    string `json:"tenant"`
	Namespace string `json:"namespace"`
	ReadOnly  bool   `json:"read_only,omitempty"`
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
		return Scope{}, failf(ErrInvalid, "%s is not a namespace: write tenant/namespace, such as acme/prod", quote(path))
	case !validName(tenant):
		return Scope{}, badName("tenant", tenant)
	case !validName(name):
		return Scope{}, badName("namespace", name)
	}
	return Scope{fold(tenant), fold(name)}, nil
}

func badName(noun, name string) error {
	return failf(ErrInvalid, "%s cannot be the name of a %s: use 1 to %d letters, digits and '-', and begin with a letter or a digit",
		quote(name), noun, MaxNameLength)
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

func quote(text string) string {
	const maxQuotedBytes = 128
	if len(text) > maxQuotedBytes {
		return fmt.Sprintf("%q...", text[:maxQuotedBytes])
	}
	return fmt.Sprintf("%q", text)
}
