package tenancy

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/terrace/terrace/internal/meta"
)

const (
	maxRules      = 10_000
	maxPatterns   = 256 // Unlike other rules, each costs time on every connection that reaches it.
	maxMatchBytes = 512
)

// RuleKind says what a rule matches.
type RuleKind string

// The kinds of rule, in the order in which they apply.
const (
	RuleListener RuleKind = "listener" // Every connection to the listener of that name.
	RuleExact    RuleKind = "exact"
	RulePrefix   RuleKind = "prefix"
	RulePattern  RuleKind = "pattern" // An RE2 expression that must match the whole client ID.
)

var ruleKinds = []RuleKind{RuleListener, RuleExact, RulePrefix, RulePattern}

// Rule leads connections to the namespace "tenant/name".
type Rule struct {
	Kind      RuleKind
	Match     string
	Namespace string
}

// compile checks a rule, and prepares it for matching.
func (r *ruleRecord) compile() (err error) {
	switch {
	case !slices.Contains(ruleKinds, r.Kind):
		return Errorf(ErrInvalid, "%s is not a kind of rule: use listener, exact, prefix or pattern", Quote(string(r.Kind)))
	case r.Match == "" || len(r.Match) > maxMatchBytes || !utf8.ValidString(r.Match):
		return Errorf(ErrInvalid, "a rule must match 1 to %d bytes of UTF-8 text: clients that no rule matches go to the default namespace", maxMatchBytes)
	case r.Kind == RulePattern:
		// It is compiled alone first, so that a stray parenthesis cannot escape the anchors.
		if _, err = regexp.Compile(r.Match); err == nil {
			r.pattern, err = regexp.Compile(`^(?:` + r.Match + `)$`)
		}
		if err != nil {
			return Errorf(ErrInvalid, "pattern %s is not a regular expression such as billing-.*: %v", Quote(r.Match), err)
		}
	}
	r.target, err = ParseNamespace(r.Namespace)
	return err
}

func (r *ruleRecord) String() string { return fmt.Sprintf("%s %s", r.Kind, Quote(r.Match)) }

// routes indexes the rules, so that the cost of a look-up does not grow with their number.
type routes struct {
	listeners, exact, prefixes map[string]*ruleRecord
	prefixLengths              []int         // Longest first.
	patterns                   []*ruleRecord // Oldest first.
}

func indexRules(rules []*ruleRecord) routes {
	r := routes{listeners: map[string]*ruleRecord{}, exact: map[string]*ruleRecord{}, prefixes: map[string]*ruleRecord{}}
	for _, rule := range rules {
		switch rule.Kind {
		case RuleListener:
			r.listeners[rule.Match] = rule
		case RuleExact:
			r.exact[rule.Match] = rule
		case RulePrefix:
			r.prefixes[rule.Match] = rule
			r.prefixLengths = append(r.prefixLengths, len(rule.Match))
		case RulePattern:
			r.patterns = append(r.patterns, rule)
		}
	}
	slices.SortFunc(r.prefixLengths, func(a, b int) int { return b - a })
	r.prefixLengths = slices.Compact(r.prefixLengths)
	slices.SortFunc(r.patterns, compareRules)
	return r
}

func compareRules(a, b *ruleRecord) int {
	if a.Kind != b.Kind {
		return slices.Index(ruleKinds, a.Kind) - slices.Index(ruleKinds, b.Kind)
	}
	switch a.Kind {
	case RulePattern:
		return cmp.Compare(a.Order, b.Order)
	case RulePrefix:
		return cmp.Or(len(b.Match)-len(a.Match), strings.Compare(a.Match, b.Match))
	default:
		return strings.Compare(a.Match, b.Match)
	}
}

// match returns the rule for a client ID, or nil.
func (r *routes) match(clientID string) *ruleRecord {
	if rule := r.exact[clientID]; rule != nil {
		return rule
	}
	for _, length := range r.prefixLengths {
		if length <= len(clientID) {
			if rule := r.prefixes[clientID[:length]]; rule != nil {
				return rule
			}
		}
	}
	for _, rule := range r.patterns {
		if rule.pattern.MatchString(clientID) {
			return rule
		}
	}
	return nil
}

func (s *snapshot) sortedRules() []*ruleRecord {
	rules := s.rules.Values()
	slices.SortFunc(rules, compareRules)
	return rules
}

// Rules returns all rules, in the order in which they apply.
func (r *Registry) Rules() []Rule {
	sorted := r.current.Load().sortedRules()
	rules := make([]Rule, len(sorted))
	for i, rule := range sorted {
		rules[i] = Rule{rule.Kind, rule.Match, rule.Namespace}
	}
	return rules
}

// AddRule adds a rule. Adding one that exists changes nothing.
func (r *Registry) AddRule(ctx context.Context, rule Rule) error {
	record := ruleRecord{Kind: rule.Kind, Match: rule.Match, Namespace: rule.Namespace}
	if err := record.compile(); err != nil {
		return err
	}
	record.Namespace = record.target.String()
	return r.change(ctx, func(s *snapshot, head *headRecord) ([]meta.Op, error) {
		if _, err := s.namespace(record.target); err != nil {
			return nil, err
		}
		if old := s.rules.Get(ruleKey(rule.Kind, rule.Match)); old != nil {
			if old.target == record.target {
				return nil, nil
			}
			return nil, Errorf(ErrConflict, "%s already leads to %s: first remove it with `terrace route delete`", old, old.target)
		}
		if s.rules.Len() >= maxRules || rule.Kind == RulePattern && len(s.routes.patterns) >= maxPatterns {
			return nil, Errorf(ErrConflict, "a cluster takes %d rules, of which %d may be patterns: delete one first", maxRules, maxPatterns)
		}
		if _, claim := s.readClientID(rule.Match); claim != ordinaryID && (rule.Kind == RuleExact || rule.Kind == RulePrefix) {
			return nil, Errorf(ErrInvalid, "%s would never apply: rules are not consulted for a client ID that begins with a tenant and a slash, "+
				"or has the form tenant/namespace/anything", &record)
		}
		record.Order = head.Changes
		return []meta.Op{record.put()}, nil
	})
}

// DeleteRule removes a rule.
func (r *Registry) DeleteRule(ctx context.Context, kind RuleKind, match string) error {
	return r.change(ctx, func(s *snapshot, _ *headRecord) ([]meta.Op, error) {
		key := ruleKey(kind, match)
		if s.rules.Get(key) == nil {
			return nil, Errorf(ErrNotFound, "there is no %s rule for %s: see `terrace route list`", Quote(string(kind)), Quote(match))
		}
		return []meta.Op{meta.Delete(key)}, nil
	})
}

// Default returns the namespace of clients that nothing else places, or "" if they are refused.
func (r *Registry) Default() string { return r.current.Load().cluster.Default }

// SetDefault names the default namespace, or with "" switches it off.
func (r *Registry) SetDefault(ctx context.Context, path string) error {
	return r.change(ctx, func(s *snapshot, _ *headRecord) ([]meta.Op, error) {
		record := *s.cluster
		record.Default = ""
		if path != "" {
			scope, err := ParseNamespace(path)
			if err != nil {
				return nil, err
			}
			if _, err := s.namespace(scope); err != nil {
				return nil, err
			}
			record.Default = scope.String()
		}
		return []meta.Op{record.put()}, nil
	})
}
