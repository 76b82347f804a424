package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/tenancy"
)

const (
	// MaxLayoutBytes bounds a Layout, as a file and as a request.
	MaxLayoutBytes = 4 << 20
	// applyTimeout leaves time for a transaction for each of some thousands of users.
	applyTimeout = 5 * time.Minute
	// maxNamed bounds the removals that a question or a warning names.
	maxNamed = 20
)

// ApplyRequest asks that what exists be made to match a layout.
type ApplyRequest struct {
	Layout  Layout `json:"layout"`
	Tenant  string `json:"tenant,omitempty" doc:"Apply only this tenant's part"`
	DryRun  bool   `json:"dry_run,omitempty"`
	Prune   bool   `json:"prune,omitempty" doc:"Also remove what the layout's sections do not list"`
	Confirm bool   `json:"confirm,omitempty" doc:"Go ahead even if something is removed"`
	// Time passes while a person reads the question, and what is made meanwhile was not in it.
	Removals string `json:"removals,omitempty" doc:"The value in the error that asked for confirmation. With it, nothing else is removed"`
}

// Applied is what was changed or, in a dry run, would be.
type Applied struct {
	Outcome
	Differences []Difference `json:"differences"`
	Loss        string       `json:"loss,omitempty" doc:"The data that a dry run would delete"`
}

// applying is the way from what exists to a layout.
type applying struct {
	plan        *tenancy.Plan
	users       []userStep
	differences []Difference
}

func (a *api) addApply() {
	const path = "/v1/layout"
	serve(a, operation{http.MethodGet, path, "Export tenants, namespaces, policies, routes and roles", requestTimeout}, a.export, tenantAdmins)
	serve(a, operation{http.MethodPost, path, "Make tenants, namespaces, policies, routes and roles match a layout", applyTimeout},
		a.apply, tenantAdmins, bodyBytes(MaxLayoutBytes))
}

func (a *api) apply(ctx context.Context, in *struct{ Body ApplyRequest }) (Applied, error) {
	request := &in.Body
	r, err := readLayout(ctx, request)
	if err != nil {
		return Applied{}, err
	}
	syncCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := a.syncCaches(syncCtx, nothing{}); err != nil {
		return Applied{}, err
	}
	work := a.planLayout(r, request.Prune)
	if err := a.mayApply(ctx, work.plan); err != nil {
		return Applied{}, err
	}
	for _, p := range work.plan.Problems {
		if r.fault(r.placeOf(p), "%v", p.Err); errors.Is(p.Err, tenancy.ErrQuota) && !request.DryRun {
			_ = refused(ctx, http.StatusBadRequest, "%v", p.Err) // The reply lists every fault.
		}
	}
	if err := r.err(); err != nil {
		return Applied{}, err
	}

	applied := Applied{Differences: work.differences}
	applied.Warnings = a.layoutWarnings(r, work)
	if request.DryRun || !request.Confirm {
		applied.Loss = a.lossByLayout(ctx, work.plan)
	}
	removed := removals(work.differences)
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(removed, "\n"))))
	ask := func(question string) error {
		return huma.NewError(StatusUnconfirmed, question, &huma.ErrorDetail{Location: "body.removals", Message: "send this back with confirm", Value: digest})
	}
	switch {
	case len(work.differences) == 0:
		applied.Message = "nothing to change"
		return applied, nil
	case request.DryRun:
		applied.Message = "a dry run, which would have " + tally(work.differences)
		return applied, nil
	case !request.Confirm && len(removed) > 0:
		return Applied{}, ask("pruning removes " + named(removed) + "; " + cmp.Or(applied.Loss, "no records are deleted"))
	case applied.Loss != "":
		return Applied{}, ask(applied.Loss)
	case request.Removals != "" && request.Removals != digest:
		return Applied{}, huma.Error409Conflict("what pruning removes has changed since you were asked, so nothing was changed: apply the file again")
	}
	applied.Message = tally(work.differences)
	warnings, err := a.carryOut(ctx, work)
	applied.Warnings = append(applied.Warnings, warnings...)
	return applied, err
}

func (a *api) planLayout(r *reading, prune bool) applying {
	var pruning tenancy.Pruning
	if prune {
		pruning = r.pruning
	}
	work := applying{plan: a.Tenancy.Plan(r.layout, pruning)}
	work.users = a.planUsers(r, work.plan, prune)
	work.differences = differences(work.plan)
	for _, step := range work.users {
		work.differences = append(work.differences, step.difference)
	}
	return work
}

// mayApply holds a plan to the rules of the single routes. It comes before the plan's own problems,
// which could tell a tenant which stores exist.
func (a *api) mayApply(ctx context.Context, plan *tenancy.Plan) error {
	if callerOf(ctx).IsOperator() {
		return nil
	}
	for _, c := range plan.Scopes {
		check := func() error { return a.mayAsk(ctx, c.Scope, c.Change()) }
		if c.Created {
			check = func() error { return a.mayCreate(ctx, c.Scope, c.After) }
		}
		if err := check(); err != nil {
			return err
		}
	}
	for _, n := range a.doomedBy(plan) {
		if err := a.mayDelete(ctx, n); err != nil {
			return err
		}
	}
	return a.mayInherit(ctx, plan.Effects)
}

func (a *api) doomedBy(plan *tenancy.Plan) (doomed []*tenancy.Namespace) {
	for _, scope := range plan.Deleted {
		if n, err := a.Tenancy.Lookup(scope.String()); err == nil {
			doomed = append(doomed, n)
		}
	}
	return doomed
}

func (a *api) lossByLayout(ctx context.Context, plan *tenancy.Plan) string {
	ctx, cancel := context.WithTimeout(ctx, slowTimeout)
	defer cancel()
	var parts []string
	if doomed := a.doomedBy(plan); len(doomed) > 0 {
		parts = append(parts, fmt.Sprintf("deleting %s deletes %s", count(len(doomed), "namespace"), a.lossOfAll(ctx, doomed)))
	}
	if lost := a.lossByPolicies(ctx, plan.Effects); lost != "" {
		parts = append(parts, lost)
	}
	return strings.Join(parts, "; ")
}

// carryOut audits each difference, and a failure too, since that may come part of the way.
func (a *api) carryOut(ctx context.Context, work applying) (warnings []string, err error) {
	formerDefault, _ := a.Tenancy.Lookup(work.plan.DefaultAfter) // Nil when there is none, or not yet.
	allow := func(fresh *tenancy.Plan) error { return a.mayApply(ctx, fresh) }
	if err := a.Tenancy.Apply(ctx, work.plan, allow); err != nil {
		a.changed(ctx, "failed, perhaps in part, to apply a layout that would have "+tally(work.differences))
		return nil, err
	}
	for _, scope := range work.plan.Deleted {
		if scope.Namespace == "" {
			a.sweepUsers(ctx, scope.Tenant)
		}
	}
	for _, d := range differences(work.plan) {
		a.audit(ctx, d)
	}
	for _, step := range work.users {
		if err := step.run(ctx); err != nil {
			return nil, fmt.Errorf("%s, and the users after it, are not applied, but all else is: %w", step.difference, err)
		}
		a.audit(ctx, step.difference)
	}
	var created []*tenancy.Namespace
	for _, c := range work.plan.Scopes {
		if n, err := a.Tenancy.Lookup(c.Scope.String()); err == nil && c.Created {
			created = append(created, n)
		}
	}
	if callerOf(ctx).IsOperator() {
		warnings = a.autoCreationEnded(formerDefault)
	}
	return slices.Concat(warnings, a.poolWarnings(created), a.announce(ctx, created...), a.announceChange(ctx, work.plan.Effects), a.spread(ctx)), nil
}

func (a *api) audit(ctx context.Context, d Difference) {
	text := "applied: " + d.Action + " " + d.String()
	for _, f := range d.Fields {
		text += " " + f.Key + "=" + cmp.Or(f.After, "(removed)")
	}
	a.changed(ctx, text)
}

// layoutWarnings says what stays although the file does not list it.
func (a *api) layoutWarnings(r *reading, work applying) []string {
	warnings := slices.Concat(a.tooFewBookies(work.plan.Effects), a.poolsAfter(work.plan.Effects))
	if !r.request.Prune {
		if unlisted := removals(a.planLayout(r, true).differences); len(unlisted) > 0 {
			warnings = append(warnings, "not in the file, and kept without --prune: "+named(unlisted))
		}
		return warnings
	}
	spared, _ := tenancy.ParseNamespace(work.plan.DefaultAfter)
	_, tenantListed := r.scopes[tenancy.Scope{Tenant: spared.Tenant}]
	pruned := r.pruning.Complete[tenancy.Scope{Tenant: spared.Tenant}] || r.pruning.Complete[tenancy.Scope{}] && !tenantListed
	if _, listed := r.scopes[spared]; pruned && !listed && spared.Tenant != "" {
		warnings = append(warnings, spared.String()+" is not in the file, and is kept since it is the default namespace")
	}
	if len(work.plan.KeptRules) > 0 {
		var kept []string
		for _, rule := range work.plan.KeptRules {
			kept = append(kept, routeName(rule.Kind, rule.Match))
		}
		warnings = append(warnings, "routes to deleted namespaces are kept, so that their clients are refused, until `terrace route delete`: "+named(kept))
	}
	return warnings
}
