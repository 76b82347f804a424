package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace/terrace/tenancy"
)

// The actions of a Difference.
const (
	ActionCreate = "create"
	ActionChange = "change"
	ActionDelete = "delete"
)

// Difference is one thing that is not as the layout has it.
type Difference struct {
	Action string  `json:"action" enum:"create,change,delete"`
	Kind   string  `json:"kind" enum:"cluster,tenant,namespace,user,route"`
	Name   string  `json:"name,omitempty"`
	Fields []Field `json:"fields,omitempty"`
}

// Field is a value that differs. It has no before if it is added, and no after if it is removed.
type Field struct {
	Key    string `json:"key"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

func (d Difference) String() string { return strings.TrimSpace(d.Kind + " " + d.Name) }

func routeName(kind tenancy.RuleKind, match string) string {
	return string(kind) + " " + strconv.Quote(match)
}

func differences(plan *tenancy.Plan) []Difference {
	all := []Difference{}
	for _, c := range plan.Scopes {
		all = append(all, scopeDifference(c.Scope, actionOf(!c.Created, true), compareFields(c.Before, c.After)))
	}
	if plan.DefaultBefore != plan.DefaultAfter {
		field := Field{"default-namespace", cmp.Or(plan.DefaultBefore, defaultOff), cmp.Or(plan.DefaultAfter, defaultOff)}
		if len(all) == 0 || all[0].Name != "" {
			all = slices.Insert(all, 0, scopeDifference(tenancy.Scope{}, ActionChange, nil))
		}
		all[0].Fields = append(all[0].Fields, field)
	}
	for _, c := range plan.Rules {
		field := Field{"namespace", c.Before, c.After}
		if c.Before == c.After {
			field = Field{Key: "turn", After: "after the patterns above it"}
		}
		all = append(all, Difference{actionOf(c.Before != "", c.After != ""), "route", routeName(c.Kind, c.Match), []Field{field}})
	}
	for _, scope := range plan.Deleted {
		all = append(all, scopeDifference(scope, ActionDelete, nil))
	}
	return all
}

func actionOf(exists, stays bool) string {
	switch {
	case !exists:
		return ActionCreate
	case !stays:
		return ActionDelete
	}
	return ActionChange
}

func scopeDifference(scope tenancy.Scope, action string, fields []Field) Difference {
	switch {
	case scope.Namespace != "":
		return Difference{action, "namespace", scope.String(), fields}
	case scope.Tenant != "":
		return Difference{action, "tenant", scope.String(), fields}
	}
	return Difference{action, "cluster", "", fields}
}

func compareFields(before, after map[string]string) (fields []Field) {
	keys := slices.Concat(sortedKeys(before), sortedKeys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if before[key] != after[key] {
			fields = append(fields, Field{key, before[key], after[key]})
		}
	}
	return fields
}

// removals names what the differences take away, the gravest first, since a long list is cut short.
func removals(differences []Difference) []string {
	var fields []string
	things := map[string][]string{}
	for _, d := range differences {
		if d.Action == ActionDelete {
			things[d.Kind] = append(things[d.Kind], d.String())
			continue
		}
		for _, f := range d.Fields {
			if f.After == "" {
				fields = append(fields, f.Key+" of "+d.String())
			}
		}
	}
	return slices.Concat(things["tenant"], things["namespace"], things["user"], things["route"], fields)
}

func named(things []string) string {
	if len(things) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(things[:maxNamed], ", "), len(things)-maxNamed)
	}
	return strings.Join(things, ", ")
}

func tally(differences []Difference) string {
	counts := map[string]int{}
	for _, d := range differences {
		counts[d.Action]++
	}
	return fmt.Sprintf("created %d, changed %d and deleted %d", counts[ActionCreate], counts[ActionChange], counts[ActionDelete])
}
