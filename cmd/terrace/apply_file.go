package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy"
)

// layoutFile is a file of tenants, with the line of each place that the server may find fault with.
type layoutFile struct {
	admin.Layout
	lines  map[string]int
	faults []error
}

// item is a value of the file, with the place of its key.
type item struct {
	*yamlValue
	place string
	at    int // The key's line.
}

func readLayoutFile(from io.Reader) (*layoutFile, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(unicode.UTF8.NewDecoder())), admin.MaxLayoutBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > admin.MaxLayoutBytes {
		return nil, fmt.Errorf("the file is larger than %d MiB: split it by tenant", admin.MaxLayoutBytes>>20)
	}
	root, err := parseYAML(string(text))
	if err != nil {
		return nil, err
	}
	f := &layoutFile{Layout: admin.Layout{Version: admin.LayoutVersion}, lines: map[string]int{}}
	f.read(item{root, "", root.line})
	return f, errors.Join(f.faults...)
}

// lineOf returns the line of a place, or of the nearest one above it, or zero.
func (f *layoutFile) lineOf(place string) int {
	for place != "" && f.lines[place] == 0 {
		place = place[:max(0, strings.LastIndexByte(place, '/'))]
	}
	return f.lines[place]
}

func (f *layoutFile) fault(line int, format string, args ...any) {
	if len(f.faults) < admin.MaxProblems {
		f.faults = append(f.faults, faultAt(line, format, args...))
	}
}

// is reports whether an item is of a kind. One with nothing in it is not, and is no fault.
func (f *layoutFile) is(it item, kind yamlKind) bool {
	if it.kind != kind && it.kind != yamlNothing {
		f.fault(it.at, "%s is %s, where %s should be: check the indentation, and that a space follows each colon",
			cmp.Or(it.place[strings.LastIndexByte(it.place, '/')+1:], "the file"), it.kind, kind)
	}
	return it.kind == kind
}

// each visits a mapping's entries under their folded keys.
func (f *layoutFile) each(it item, fold func(string) string, visit func(key string, it item)) {
	if !f.is(it, yamlMapping) {
		return
	}
	for _, entry := range it.entries {
		key := fold(strings.TrimSpace(entry.key))
		place := it.place + "/" + key
		if first := f.lines[place]; first != 0 {
			f.fault(entry.line, "%.100q is given twice, first on line %d: keep one", key, first)
			continue
		}
		f.lines[place] = entry.line
		visit(key, item{entry.value, place, entry.line})
	}
}

func asTyped(key string) string { return key }

// foldName lowers ASCII alone, so that no other letter comes to be taken for a name's.
func foldName(key string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, key)
}

func foldKey(key string) string {
	if key = strings.ReplaceAll(foldName(key), "_", "-"); key == "template" {
		return "templates"
	}
	return key
}

// readers has a function for each key that a mapping may have.
type readers map[string]func(item)

func (f *layoutFile) fields(it item, known readers) {
	f.each(it, foldKey, func(key string, it item) {
		if read := known[key]; read != nil {
			read(it)
			return
		}
		names := slices.Sorted(maps.Keys(known))
		hint := tenancy.DidYouMean(key, names)
		if slices.ContainsFunc(tenancy.Keys(), func(k tenancy.Key) bool { return k.Name == key }) && known["policies"] != nil {
			hint = " (a policy goes under policies)"
		}
		f.fault(it.at, "%.100q is not a key here%s: the keys are %s", key, hint, strings.Join(names, ", "))
	})
}

func (f *layoutFile) text(it item) string {
	if it.kind == yamlNothing {
		f.fault(it.at, "a value is missing")
	}
	f.is(it, yamlText)
	return it.text
}

func (f *layoutFile) flag(it item, name string) bool {
	word := foldName(strings.TrimSpace(f.text(it)))
	on, err := strconv.ParseBool(cmp.Or(switchWords[word], word))
	if err != nil {
		f.fault(it.at, "%s is true or false", name)
	}
	return on
}

// texts reads one value, or a list of them.
func (f *layoutFile) texts(it item) (texts []string) {
	if it.kind != yamlList {
		return []string{strings.TrimSpace(f.text(it))}
	}
	for _, entry := range it.entries {
		texts = append(texts, strings.TrimSpace(f.text(item{entry.value, it.place, entry.line})))
	}
	return texts
}

// section reads named things. It is not nil, since an empty section differs from one that is left out.
func section[T any](f *layoutFile, it item, fold func(string) string, read func(item) T) map[string]T {
	things := map[string]T{}
	f.each(it, fold, func(name string, it item) { things[name] = read(it) })
	return things
}

func (f *layoutFile) read(root item) {
	f.fields(root, readers{
		"version": func(it item) {
			var err error
			if f.Version, err = strconv.Atoi(f.text(it)); err != nil {
				f.fault(it.at, "the version is a whole number: write %d", admin.LayoutVersion)
			}
		},
		"partial":   func(it item) { f.Partial = f.flag(it, "partial") },
		"templates": func(it item) { f.Templates = section(f, it, foldName, f.policies) },
		"tenants":   func(it item) { f.Tenants = section(f, it, foldName, f.tenant) },
		"routes":    f.routes,
		"cluster": func(it item) {
			f.Cluster = &admin.ClusterLayout{}
			known := f.policyReaders(&f.Cluster.PolicyLayout)
			known["default-namespace"] = func(it item) { f.Cluster.DefaultNamespace = f.text(it) }
			f.fields(it, known)
		},
	})
}

// policies also takes keys that are nested at their dots, and lists for values with commas.
func (f *layoutFile) policies(top item) map[string]string {
	policies := map[string]string{}
	var read func(prefix string, it item)
	read = func(prefix string, it item) {
		it.place = top.place
		f.each(it, func(key string) string { return prefix + foldKey(key) }, func(key string, it item) {
			if it.kind == yamlMapping {
				read(key+".", it)
			} else {
				policies[key] = strings.Join(f.texts(it), ",")
			}
		})
	}
	read("", top)
	return policies
}

func (f *layoutFile) policyReaders(into *admin.PolicyLayout) readers {
	return readers{
		"policies": func(it item) { into.Policies = f.policies(it) },
		"templates": func(it item) {
			for _, name := range f.texts(it) {
				into.Templates = append(into.Templates, foldName(name))
			}
		},
	}
}

func (f *layoutFile) tenant(it item) (tenant admin.TenantLayout) {
	known := f.policyReaders(&tenant.PolicyLayout)
	known["users"] = func(it item) { tenant.Users = section(f, it, asTyped, f.user) }
	known["namespaces"] = func(it item) {
		tenant.Namespaces = section(f, it, foldName, func(it item) (namespace admin.PolicyLayout) {
			f.fields(it, f.policyReaders(&namespace))
			return namespace
		})
	}
	f.fields(it, known)
	return tenant
}

func (f *layoutFile) user(it item) (user admin.UserLayout) {
	f.fields(it, readers{
		"home": func(it item) { user.Home = foldName(strings.TrimSpace(f.text(it))) },
		"roles": func(it item) {
			user.Roles = section(f, it, foldName, func(it item) string { return strings.Join(f.texts(it), ",") })
		},
		"admin": func(it item) { user.Admin = new(f.flag(it, "admin")) },
	})
	return user
}

func (f *layoutFile) routes(list item) {
	f.Routes = []admin.RouteLayout{}
	if !f.is(list, yamlList) {
		return
	}
	for i, entry := range list.entries {
		var route admin.RouteLayout
		known := readers{"namespace": func(it item) { route.Namespace = strings.TrimSpace(f.text(it)) }}
		for kind, match := range route.Matches() {
			known[string(kind)] = func(it item) { *match = f.text(it) }
		}
		place := list.place + "/" + strconv.Itoa(i)
		f.lines[place] = entry.line
		f.fields(item{entry.value, place, entry.line}, known)
		f.Routes = append(f.Routes, route)
	}
}
