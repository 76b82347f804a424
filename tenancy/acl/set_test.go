package acl

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/meta"
)

var alice = Client{Principal: "User:alice", Host: "10.1.2.3"}

// bindings reads lines of "permission user host operation topic". A topic that ends in ... is a prefix.
func bindings(t testing.TB, lines ...string) (all []Binding) {
	t.Helper()
	for _, line := range lines {
		words := strings.Fields(line)
		b := Binding{Kind: Topic, Name: words[4], Pattern: literal, Principal: "User:" + words[1], Host: words[2]}
		if prefix, found := strings.CutSuffix(b.Name, "..."); found {
			b.Name, b.Pattern = prefix, prefixed
		}
		if err := errors.Join(b.Permission.UnmarshalText([]byte(words[0])), b.Operation.UnmarshalText([]byte(words[3])), b.Validate()); err != nil {
			t.Fatal(err)
		}
		all = append(all, b)
	}
	return all
}

func setOf(t testing.TB, lines ...string) *Set {
	t.Helper()
	var events []meta.Event
	for _, b := range bindings(t, lines...) {
		op := b.put(1)
		events = append(events, meta.Event{KV: meta.KV{Key: op.Key, Value: op.Value}})
	}
	all, err := sets{}.after(events)
	if err != nil {
		t.Fatal(err)
	}
	return all.Get(1)
}

func TestKafkasRules(t *testing.T) {
	for _, c := range []struct {
		acls      string
		operation Operation
		want      Verdict
	}{
		{"allow alice * read other; allow alice * read orders2...; allow alice * read order", Read, Silent},
		{"allow alice * read *...", Read, Silent}, // Only a literal star is a wildcard.
		{"allow alice * read orders", Read, Allowed},
		{"allow alice * read orders...", Read, Allowed},
		{"allow bob * read ord...; allow alice * read o...", Read, Allowed},
		{"allow alice * read *", Read, Allowed},
		{"allow * * all orders", Delete, Allowed},
		{"allow bob * read orders", Read, NotAllowed},
		{"allow Alice * read orders", Read, NotAllowed},
		{"deny bob * read orders", Read, NotAllowed},
		{"allow alice * write orders", Read, NotAllowed},
		{"allow alice * all orders; deny * * read *", Read, Denied},
		{"allow alice * read *; deny alice * all o...", Read, Denied},
		{"allow alice * read orders", Describe, Allowed},
		{"allow alice * write orders", Describe, Allowed},
		{"allow alice * delete orders", Describe, Allowed},
		{"allow alice * alter orders", Describe, Allowed},
		{"allow alice * create orders", Describe, NotAllowed},
		{"allow alice * alterconfigs orders", Describe, NotAllowed},
		{"allow alice * alterconfigs orders", DescribeConfigs, Allowed},
		{"allow alice * describe orders; deny alice * read orders", Describe, Allowed},
		{"allow alice * read orders; deny alice * describe orders", Read, Allowed},
		{"allow alice 10.1.2.3 read orders", Read, Allowed},
		{"allow alice 0:0:0:0:0:ffff:a01:203 read orders", Read, Allowed},
		{"allow alice 10.1.2.4 read orders", Read, NotAllowed},
		{"allow alice localhost read orders", Read, NotAllowed},
		{"allow alice * read orders; deny alice 10.0.0.0/8 read orders", Read, Denied},
		{"allow alice * read orders; deny alice 10.2.0.0/16 read orders", Read, Allowed},
	} {
		set := setOf(t, strings.Split(c.acls, ";")...)
		if got := set.Decide(alice, c.operation, Topic, "orders"); got != c.want {
			t.Errorf("%s under %q: got verdict %d, want %d", c.operation, c.acls, got, c.want)
		}
		if got := set.Decide(alice, c.operation, Group, "orders"); got != Silent {
			t.Errorf("%q gives a group verdict %d", c.acls, got)
		}
	}
	if got := setOf(t, "allow alice 0:0:0:0:0:0:0:1 read t").Decide(Client{"User:alice", "::1"}, Read, Topic, "t"); got != Allowed {
		t.Errorf("Java's spelling of an IPv6 address gives verdict %d", got)
	}
}

func TestWritingToAnyTopic(t *testing.T) {
	for acls, want := range map[string]Verdict{
		"allow bob * write a":                                   Silent,
		"allow bob * write *":                                   NotAllowed,
		"allow alice * write a":                                 Allowed,
		"allow alice * write *; deny alice * write a...":        Allowed,
		"allow alice * write a...; deny alice * write a":        Allowed,
		"allow alice * write ab...; deny alice * write a...":    Silent,
		"allow alice * write a; deny alice * all *":             Denied,
		"allow alice * read a; allow alice 10.9.9.9 write b...": Silent,
	} {
		if got := setOf(t, strings.Split(acls, ";")...).DecideAny(alice, Write, Topic); got != want {
			t.Errorf("%q: got verdict %d, want %d", acls, got, want)
		}
	}
}

func TestDecidingAllocatesNothing(t *testing.T) {
	set := setOf(t, "allow alice 10.0.0.0/8 read ord...", "deny bob * all *", "allow alice * write orders")
	if allocations := testing.AllocsPerRun(10, func() { set.Decide(alice, Read, Topic, "orders") }); allocations > 0 {
		t.Errorf("got %v allocations", allocations)
	}
}

func anyFilter(edit func(*Filter)) Filter {
	f := Filter{
		Kind: kmsg.ACLResourceTypeAny, Pattern: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, Permission: kmsg.ACLPermissionTypeAny,
	}
	edit(&f)
	return f
}

func TestFilters(t *testing.T) {
	set := setOf(t, "allow * * all *", "allow alice * read ord...", "deny bob 10.0.0.1 read orders", "allow bob * write orders...", "allow bob * read z")
	for i, c := range []struct {
		edit func(*Filter)
		want string
	}{
		{func(*Filter) {}, "[* ord orders orders z]"},
		{func(f *Filter) { f.Kind = Group }, "[]"},
		{func(f *Filter) { f.Name = new("orders") }, "[orders orders]"},
		{func(f *Filter) { f.Name, f.Pattern = new("orders"), literal }, "[orders]"},
		{func(f *Filter) { f.Pattern = prefixed }, "[ord orders]"},
		{func(f *Filter) { f.Name, f.Pattern = new("orders"), kmsg.ACLResourcePatternTypeMatch }, "[* ord orders orders]"},
		{func(f *Filter) { f.Name, f.Pattern = new("ordeal"), kmsg.ACLResourcePatternTypeMatch }, "[* ord]"},
		{func(f *Filter) { f.Principal = new("User:alice") }, "[ord]"},
		{func(f *Filter) { f.Host = new("10.0.0.1") }, "[orders]"},
		{func(f *Filter) { f.Operation = kmsg.ACLOperationAll }, "[*]"},
		{func(f *Filter) { f.Operation, f.Permission = Read, allow }, "[ord z]"},
	} {
		var names []string
		for _, b := range set.Select(anyFilter(c.edit)) {
			names = append(names, b.Name)
		}
		if got := fmt.Sprint(names); got != c.want {
			t.Errorf("filter %d passes %s, want %s", i, got, c.want)
		}
	}
}

func TestBadBindingsAndFiltersAreRefused(t *testing.T) {
	for want, edit := range map[string]func(*Binding){
		"no single type":      func(b *Binding) { b.Kind = kmsg.ACLResourceTypeAny },
		"literal or prefixed": func(b *Binding) { b.Pattern = kmsg.ACLResourcePatternTypeMatch },
		"single operation":    func(b *Binding) { b.Operation = 99 },
		"allow or deny":       func(b *Binding) { b.Permission = kmsg.ACLPermissionTypeAny },
		"1024 bytes":          func(b *Binding) { b.Name = strings.Repeat("a", MaxTextBytes+1) },
		"UTF-8":               func(b *Binding) { b.Name = "\xff" },
		"host is empty":       func(b *Binding) { b.Host = "" },
		"name is empty":       func(b *Binding) { b.Name = "" },
		ClusterName:           func(b *Binding) { b.Kind = Cluster },
		"User:NAME":           func(b *Binding) { b.Principal = "alice" },
		"range of addresses":  func(b *Binding) { b.Host = "10.0.0.0/33" },
	} {
		b := bindings(t, "allow alice * read orders")[0]
		edit(&b)
		if err := b.Validate(); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := anyFilter(func(f *Filter) { f.Pattern = 0 }).Validate(); !errors.Is(err, ErrInvalid) {
		t.Errorf("a filter of an unknown pattern type: %v", err)
	}
}
