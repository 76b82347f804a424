package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// Rule leads connections to a namespace.
type Rule struct {
	Kind      string `json:"kind" enum:"listener,exact,prefix,pattern"`
	Match     string `json:"match"`
	Namespace string `json:"namespace"`
	Missing   bool   `json:"missing,omitempty" readOnly:"true" doc:"The namespace is deleted, so matching clients are refused"`
}

// DefaultRoute is where clients go that nothing else places.
type DefaultRoute struct {
	Namespace string `json:"namespace" doc:"Empty when such clients are refused"`
}

// Routes is the rules, in the order in which they apply, and the default.
type Routes struct {
	Rules   []Rule `json:"rules"`
	Default string `json:"default" doc:"Empty when switched off"`
}

// Routing is where a client goes. It has a namespace or a refusal.
type Routing struct {
	ClientID  string `json:"client_id"`
	Listener  string `json:"listener"`
	User      string `json:"user,omitempty" doc:"Who it logged in as"`
	Namespace string `json:"namespace,omitempty"`
	By        string `json:"by" doc:"The client ID, a rule, or the default"`
	Refusal   string `json:"refusal,omitempty"`
}

// Sighting is a client that brokers have routed lately.
type Sighting struct {
	Routing
	Brokers []int32   `json:"brokers"`
	Count   int64     `json:"count"`
	Last    time.Time `json:"last"`
}

// Seen is the recent clients of all brokers, newest first.
type Seen struct {
	Clients  []Sighting `json:"clients"`
	Warnings []string   `json:"warnings,omitempty"`
}

type deleteRuleInput struct {
	Kind  string `query:"kind" required:"true" enum:"listener,exact,prefix,pattern"`
	Match string `query:"match" required:"true"`
}

type testRouteInput struct {
	ClientID string `query:"client_id"`
	Listener string `query:"listener" default:"default"`
}

func (a *api) addRoutes() {
	const path = "/v1/routes"
	serve(a, operation{http.MethodGet, path, "List the routing rules", requestTimeout}, a.listRules)
	serveChange(a, operation{http.MethodPost, path, "Add a routing rule", requestTimeout}, a.addRule)
	serveChange(a, operation{http.MethodDelete, path, "Delete a routing rule", requestTimeout}, a.deleteRule)
	serveChange(a, operation{http.MethodPut, path + "/default", "Name the default namespace, or switch it off", requestTimeout}, a.setDefault)
	serve(a, operation{http.MethodGet, path + "/test", "Say where a client would go", requestTimeout}, a.testRoute)
	serve(a, operation{http.MethodGet, path + "/seen", "List the recent clients of all brokers", requestTimeout}, a.seen)
}

func (a *api) listRules(context.Context, *nothing) (Routes, error) {
	routes := Routes{Rules: []Rule{}, Default: a.Tenancy.Default()}
	for _, rule := range a.Tenancy.Rules() {
		_, err := a.Tenancy.Lookup(rule.Namespace)
		routes.Rules = append(routes.Rules, Rule{string(rule.Kind), rule.Match, rule.Namespace, err != nil})
	}
	return routes, nil
}

func (a *api) addRule(ctx context.Context, in *struct{ Body Rule }) (Outcome, error) {
	rule := tenancy.Rule{Kind: tenancy.RuleKind(in.Body.Kind), Match: in.Body.Match, Namespace: in.Body.Namespace}
	outcome := done("%s %q leads to %s", rule.Kind, rule.Match, rule.Namespace)
	// Binding first is the safe order, so a listener that does not exist yet is no error.
	listens := func(node cluster.NodeStatus) bool { return node.Listeners[rule.Match] != "" }
	if rule.Kind == tenancy.RuleListener && !slices.ContainsFunc(a.Cluster.Nodes(), listens) {
		outcome.Warnings = []string{fmt.Sprintf("no broker has a listener named %q: start each with --listener NAME=HOST:PORT", rule.Match)}
	}
	return outcome, a.Tenancy.AddRule(ctx, rule)
}

func (a *api) deleteRule(ctx context.Context, in *deleteRuleInput) (Outcome, error) {
	return done("deleted the rule for %s %q", in.Kind, in.Match), a.Tenancy.DeleteRule(ctx, tenancy.RuleKind(in.Kind), in.Match)
}

func (a *api) setDefault(ctx context.Context, in *struct{ Body DefaultRoute }) (Outcome, error) {
	if in.Body.Namespace == "" {
		return done("there is no default namespace: clients that nothing places are refused"), a.Tenancy.SetDefault(ctx, "")
	}
	before, _ := a.Tenancy.Lookup(in.Body.Namespace) // SetDefault reports one that does not exist.
	if err := a.Tenancy.SetDefault(ctx, in.Body.Namespace); err != nil {
		return Outcome{}, err
	}
	outcome := done("the default namespace is %s", a.Tenancy.Default())
	outcome.Warnings = a.autoCreationEnded(before)
	return outcome, nil
}

func (a *api) testRoute(_ context.Context, in *testRouteInput) (Routing, error) {
	decision := a.Tenancy.Explain(in.Listener, in.ClientID)
	routing := Routing{ClientID: in.ClientID, Listener: in.Listener, By: decision.By()}
	if decision.Refusal != nil {
		routing.Refusal = decision.Refusal.Error()
	} else {
		routing.Namespace = decision.Namespace.String()
	}
	return routing, nil
}

func (a *api) seenHere(context.Context, nothing) ([]Sighting, error) {
	var sightings []Sighting
	for _, s := range a.Tenancy.Seen() {
		routing := Routing{ClientID: s.ClientID, Listener: s.Listener, User: s.User, Namespace: s.Namespace, By: s.By, Refusal: s.Refusal}
		sightings = append(sightings, Sighting{Routing: routing, Count: s.Count, Last: s.Last})
	}
	return sightings, nil
}

// seen merges the brokers' lists. A client on which they disagree has a row for each outcome.
func (a *api) seen(ctx context.Context, _ *nothing) (Seen, error) {
	seen := Seen{Clients: []Sighting{}}
	rows := map[Routing]int{}
	for _, answer := range askBrokers(ctx, a, methodSeen, a.seenHere) {
		if answer.err != nil {
			seen.Warnings = append(seen.Warnings, fmt.Sprintf("the clients of broker %d are missing: %v", answer.broker, answer.err))
		}
		for _, s := range answer.value {
			if _, known := rows[s.Routing]; !known {
				rows[s.Routing] = len(seen.Clients)
				seen.Clients = append(seen.Clients, Sighting{Routing: s.Routing})
			}
			row := &seen.Clients[rows[s.Routing]]
			row.Brokers = append(row.Brokers, answer.broker)
			row.Count += s.Count
			if s.Last.After(row.Last) {
				row.Last = s.Last
			}
		}
	}
	slices.SortStableFunc(seen.Clients, func(a, b Sighting) int { return b.Last.Compare(a.Last) })
	return seen, nil
}
