package acl

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/meta"
)

// A Verdict is what a Set says of a request.
type Verdict uint8

// A greater verdict overrides a lesser one.
const (
	Silent     Verdict = iota // No ACL bears on the resource.
	NotAllowed                // Some do, and none lets this client do this.
	Allowed
	Denied
)

// A Client is who asks, and from which IP address.
type Client struct{ Principal, Host string }

// A Set is the ACLs of one namespace. It is immutable, and nil when there are none.
type Set struct {
	byKey map[string]Binding
	head  meta.Revision // Of the namespace's head record.

	sorted   []Binding
	bytes    int
	literals map[resource][]entry
	prefixes map[resource][]entry
	// prefixLengths are those that occur in prefixes, rising.
	prefixLengths []int
}

type resource struct {
	kind Kind
	name string
}

type entry struct {
	*Binding
	addresses netip.Prefix
}

// index fills in what follows from byKey.
func (s *Set) index() {
	s.sorted = slices.SortedFunc(maps.Values(s.byKey), compare)
	s.literals, s.prefixes = map[resource][]entry{}, map[resource][]entry{}
	for i := range s.sorted {
		b, into := &s.sorted[i], s.literals
		if b.Pattern == prefixed {
			into, s.prefixLengths = s.prefixes, append(s.prefixLengths, len(b.Name))
		}
		key := resource{b.Kind, b.Name}
		into[key] = append(into[key], entry{b, parseHost(b.Host)})
		s.bytes += b.bytes()
	}
	slices.Sort(s.prefixLengths)
	s.prefixLengths = slices.Compact(s.prefixLengths)
}

// Decide applies Kafka's rules: a denial wins, and otherwise one allowance is enough.
func (s *Set) Decide(client Client, operation Operation, kind Kind, name string) Verdict {
	if s == nil {
		return Silent
	}
	verdict := max(judge(s.literals[resource{kind, name}], client, operation), judge(s.literals[resource{kind, wildcard}], client, operation))
	for _, length := range s.prefixLengths {
		if length > len(name) {
			break
		}
		verdict = max(verdict, judge(s.prefixes[resource{kind, name[:length]}], client, operation))
	}
	return verdict
}

// unnamed ends a name that no literal ACL has, since theirs are UTF-8.
const unnamed = "\xff"

// DecideAny is Allowed if the operation is allowed on some resource of the kind. Otherwise it is the
// verdict on a resource that no ACL names.
func (s *Set) DecideAny(client Client, operation Operation, kind Kind) Verdict {
	if s == nil {
		return Silent
	}
	for r := range s.literals {
		if r.kind == kind && r.name != wildcard && s.Decide(client, operation, kind, r.name) == Allowed {
			return Allowed
		}
	}
	for r := range s.prefixes {
		if r.kind == kind && s.Decide(client, operation, kind, r.name+unnamed) == Allowed {
			return Allowed
		}
	}
	return s.Decide(client, operation, kind, unnamed)
}

func judge(entries []entry, client Client, operation Operation) Verdict {
	verdict := Silent
	for _, e := range entries {
		switch {
		case !e.concerns(operation) || !e.names(client):
			verdict = max(verdict, NotAllowed)
		case e.Permission == deny:
			return Denied
		default:
			verdict = Allowed
		}
	}
	return verdict
}

// concerns includes the operations that an allowance implies. A denial implies none.
func (e entry) concerns(operation Operation) bool {
	switch e.Operation {
	case operation, kmsg.ACLOperationAll:
		return true
	case Read, Write, Delete, Alter:
		return e.Permission == allow && operation == Describe
	case AlterConfigs:
		return e.Permission == allow && operation == DescribeConfigs
	default:
		return false
	}
}

func (e entry) names(client Client) bool {
	if e.Principal != client.Principal && e.Principal != everyone {
		return false
	}
	if e.Host == wildcard {
		return true
	}
	address, err := netip.ParseAddr(client.Host)
	return err == nil && e.addresses.Contains(address.Unmap().WithZone(""))
}

// Select returns the bindings that pass a filter, those of one resource together.
func (s *Set) Select(filter Filter) []Binding {
	if s == nil {
		return nil
	}
	var passed []Binding
	for _, b := range s.sorted {
		if filter.passes(b) {
			passed = append(passed, b)
		}
	}
	return passed
}

func (s *Set) has(b Binding) bool {
	if s == nil {
		return false
	}
	_, found := slices.BinarySearchFunc(s.sorted, b, compare)
	return found
}

// Len counts the bindings.
func (s *Set) Len() int {
	if s == nil {
		return 0
	}
	return len(s.sorted)
}
