// Package acl holds Kafka's access control lists, a separate set for each namespace, and decides
// requests by Kafka's rules. It is not offered to other programs.
//
// A change is durable in the metadata store, and visible in this Registry, when its call returns
// without an error. Other nodes see it through their watch, or at once after Sync. Decisions come
// from an immutable Set: they take no lock, do no I/O and allocate nothing. Everything is safe for
// concurrent use.
package acl

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The limits of one namespace. docs/permissions.md states them.
const (
	MaxCount     = 4096
	MaxBytes     = 1 << 20 // Of names, principals and hosts together.
	MaxTextBytes = 1024    // Of each.
)

// The kinds of error that a caller's input can cause.
var (
	ErrInvalid = errors.New("invalid ACL")
	ErrFull    = errors.New("too many ACLs")
)

// Operations and kinds of resource are Kafka's.
type (
	// Operation is what a client asks to do.
	Operation = kmsg.ACLOperation
	// Kind is a type of resource.
	Kind = kmsg.ACLResourceType
)

// The operations that requests need.
const (
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

// The kinds of resource that requests use. The cluster is the namespace.
const (
	Topic           = kmsg.ACLResourceTypeTopic
	Group           = kmsg.ACLResourceTypeGroup
	Cluster         = kmsg.ACLResourceTypeCluster
	TransactionalID = kmsg.ACLResourceTypeTransactionalId
)

// ClusterName is the name of the one resource of the kind Cluster.
const ClusterName = "kafka-cluster"

const (
	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed
	allow    = kmsg.ACLPermissionTypeAllow
	deny     = kmsg.ACLPermissionTypeDeny

	wildcard = "*" // As a literal name, or as a host.
	everyone = "User:*"

	// Kafka's last operation, TwoPhaseCommit, and its last kind, User.
	lastOperation Operation = 15
	lastKind      Kind      = 7
)

// A Binding is one ACL.
type Binding struct {
	Kind       Kind
	Name       string
	Pattern    kmsg.ACLResourcePatternType
	Principal  string
	Host       string
	Operation  Operation
	Permission kmsg.ACLPermissionType
}

// String is for people.
func (b Binding) String() string {
	return fmt.Sprintf("%s %s from %s to %s %s %s %q", b.Permission, b.Principal, b.Host, b.Operation, b.Pattern, b.Kind, b.Name)
}

func (b Binding) bytes() int { return len(b.Name) + len(b.Principal) + len(b.Host) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Validate says why a binding cannot be stored.
func (b Binding) Validate() error {
	switch {
	case b.Kind <= kmsg.ACLResourceTypeAny || b.Kind > lastKind:
		return invalid("resource type %d names no single type", b.Kind)
	case b.Pattern != literal && b.Pattern != prefixed:
		return invalid("the pattern type must be literal or prefixed")
	case b.Operation <= kmsg.ACLOperationAny || b.Operation > lastOperation:
		return invalid("operation %d is neither All nor a single operation", b.Operation)
	case b.Permission != allow && b.Permission != deny:
		return invalid("the permission must be allow or deny")
	case max(len(b.Name), len(b.Principal), len(b.Host)) > MaxTextBytes:
		return invalid("a name, a principal or a host may have %d bytes", MaxTextBytes)
	case !utf8.ValidString(b.Name) || !utf8.ValidString(b.Principal) || !utf8.ValidString(b.Host):
		return invalid("names, principals and hosts must be UTF-8")
	case b.Name == "":
		return invalid("the resource's name is empty: %q means all", wildcard)
	case b.Host == "":
		return invalid("the host is empty: %q means all", wildcard)
	case b.Kind == Cluster && b.Name != ClusterName:
		return invalid("the cluster's name is always %s", ClusterName)
	case !strings.Contains(b.Principal, ":"):
		return invalid("the principal %q has no type: write User:NAME, or %s", b.Principal, everyone)
	case strings.Contains(b.Host, "/") && !parseHost(b.Host).IsValid():
		return invalid("the host %q is not a range of addresses, such as 10.0.0.0/8", b.Host)
	}
	return nil
}

// parseHost returns the addresses that a host stands for. As in Kafka, a host name stands for none.
func parseHost(host string) netip.Prefix {
	if address, err := netip.ParseAddr(host); err == nil {
		address = address.Unmap()
		return netip.PrefixFrom(address, address.BitLen())
	}
	addresses, _ := netip.ParsePrefix(host)
	return addresses
}

// SameResource reports whether two bindings are about the same pattern of names.
func (b Binding) SameResource(other Binding) bool {
	return b.Kind == other.Kind && b.Name == other.Name && b.Pattern == other.Pattern
}

func compare(a, b Binding) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern),
		cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

func (b Binding) covers(name string) bool {
	if b.Pattern == prefixed {
		return strings.HasPrefix(name, b.Name)
	}
	return b.Name == name || b.Name == wildcard
}

// A Filter selects bindings. A nil text, or Kafka's Any, passes all. With the pattern type Match,
// Name is that of a resource, and the filter passes every binding that bears on it.
type Filter struct {
	Kind       Kind
	Name       *string
	Pattern    kmsg.ACLResourcePatternType
	Principal  *string
	Host       *string
	Operation  Operation
	Permission kmsg.ACLPermissionType
}

// Validate refuses numbers that Kafka does not define.
func (f Filter) Validate() error {
	if f.Kind < kmsg.ACLResourceTypeAny || f.Kind > lastKind ||
		f.Pattern < kmsg.ACLResourcePatternTypeAny || f.Pattern > prefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > lastOperation ||
		f.Permission < kmsg.ACLPermissionTypeAny || f.Permission > allow {
		return invalid("the filter has an unknown resource type, pattern type, operation or permission")
	}
	return nil
}

func (f Filter) passes(b Binding) bool {
	equal := func(wanted *string, text string) bool { return wanted == nil || *wanted == text }
	switch {
	case f.Kind != kmsg.ACLResourceTypeAny && f.Kind != b.Kind,
		f.Operation != kmsg.ACLOperationAny && f.Operation != b.Operation,
		f.Permission != kmsg.ACLPermissionTypeAny && f.Permission != b.Permission,
		!equal(f.Principal, b.Principal), !equal(f.Host, b.Host):
		return false
	case f.Pattern == kmsg.ACLResourcePatternTypeMatch:
		return f.Name == nil || b.covers(*f.Name)
	default:
		return equal(f.Name, b.Name) && (f.Pattern == kmsg.ACLResourcePatternTypeAny || f.Pattern == b.Pattern)
	}
}
