package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/internal/geo"
	"github.com/terrace/terrace/tenancy"
)

const (
	// defaultPromoteTimeout is how long a planned switch is waited for.
	defaultPromoteTimeout = 5 * time.Minute
	// maxAnnounced is how many namespaces one change tells their other clusters of before it replies.
	maxAnnounced = 4
)

// RemoteRequest describes another cluster.
type RemoteRequest struct {
	URLs []string `json:"urls" doc:"HTTP addresses of its nodes, or of a proxy for them. One is enough"`
	CA   string   `json:"ca,omitempty" doc:"Its ca.crt. Needed where this cluster has certificates"`
}

// PromoteRequest asks for this cluster to become a namespace's primary.
type PromoteRequest struct {
	Force   bool   `json:"force,omitempty" doc:"Do without the present primary, and lose what it has not sent"`
	Timeout string `json:"timeout,omitempty" doc:"How long to wait, such as 90s. By default 5m"`
}

// Promoted is the reply to a PromoteRequest.
type Promoted struct {
	Outcome
	geo.Promotion
}

type putRemoteInput struct {
	Remote string `path:"remote"`
	Body   RemoteRequest
}

type deleteRemoteInput struct {
	Remote string `path:"remote"`
	Force  bool   `query:"force" doc:"Also if a namespace lists it"`
}

type promoteInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `path:"namespace"`
	Body      PromoteRequest
}

func (a *api) addGeo() {
	const all, one = "/v1/geo/remotes", "/v1/geo/remotes/{remote}"
	serve(a, operation{http.MethodGet, all, "List the other clusters, and call each", requestTimeout},
		func(ctx context.Context, _ *nothing) ([]geo.RemoteStatus, error) { return a.Geo.Remotes(ctx), nil })
	serveChange(a, operation{http.MethodPut, one, "Add another cluster, or change how it is reached", requestTimeout}, a.putRemote)
	serveChange(a, operation{http.MethodDelete, one, "Forget another cluster, and its credential", requestTimeout}, a.deleteRemote)
	serve(a, operation{http.MethodGet, "/v1/geo/status", "Say how each replicated namespace stands", slowTimeout}, a.listGeo, tenantAdmins)
	serve(a, operation{http.MethodGet, namespacePath + "/geo", "Say how a namespace's replication stands", slowTimeout}, a.getGeo, namespaceAdmins)
	serve(a, operation{http.MethodPost, namespacePath + "/geo/promote", "Make this cluster the namespace's primary", noTimeout}, a.promote, tenantAdmins)
}

func (a *api) putRemote(ctx context.Context, in *putRemoteInput) (Outcome, error) {
	remote, err := a.Geo.AddRemote(ctx, geo.Remote{Name: in.Remote, URLs: in.Body.URLs, CA: in.Body.CA})
	if err != nil {
		return Outcome{}, err
	}
	outcome := done("added remote %s; a tenant's data may go there once its %s has both %s and %s, in both clusters",
		remote.Name, tenancy.KeyGeoAllowed, a.Identity.Name, remote.Name)
	if err := a.Geo.Greet(ctx, remote.Name); err != nil {
		outcome.Warnings = append(outcome.Warnings, "the link does not work yet: "+err.Error())
	}
	if remote.CA == "" {
		outcome.Warnings = append(outcome.Warnings, "without --certs-dir the link is not encrypted, and a cluster is known by its name alone")
	}
	return outcome, nil
}

func (a *api) deleteRemote(ctx context.Context, in *deleteRemoteInput) (Outcome, error) {
	return done("removed remote %s; nothing was deleted, here or there", in.Remote), a.Geo.RemoveRemote(ctx, in.Remote, in.Force)
}

func (a *api) listGeo(ctx context.Context, in *listNamespacesInput) ([]geo.NamespaceStatus, error) {
	scope, err := within(ctx, in.Tenant)
	if err != nil {
		return nil, err
	}
	if _, err := a.Tenancy.Settings(scope); err != nil {
		return nil, err
	}
	return a.Geo.Status(ctx, callerOf(ctx), a.namespacesOf(scope.Tenant)), nil
}

// getGeo returns an empty list for a namespace that is not replicated.
func (a *api) getGeo(ctx context.Context, in *namespaceInput) ([]geo.NamespaceStatus, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return nil, err
	}
	return a.Geo.Status(ctx, callerOf(ctx), []*tenancy.Namespace{n}), nil
}

func (a *api) promote(ctx context.Context, in *promoteInput) (reply Promoted, err error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return reply, err
	}
	timeout := defaultPromoteTimeout
	if in.Body.Timeout != "" {
		if timeout, err = tenancy.ParseTime(in.Body.Timeout); err != nil || timeout <= 0 {
			return reply, huma.Error400BadRequest(fmt.Sprintf("the timeout cannot be %s: write a time such as 90s or 10m", tenancy.Quote(in.Body.Timeout)))
		}
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if reply.Promotion, err = a.Geo.Promote(waiting, callerOf(ctx), n.ID, in.Body.Force); err != nil {
		return reply, err
	}
	reply.Outcome = describePromotion(n, reply.Promotion)
	a.changed(ctx, reply.Message)
	reply.Warnings = append(reply.Warnings, a.spread(ctx)...)
	return reply, nil
}

func describePromotion(n *tenancy.Namespace, p geo.Promotion) Outcome {
	switch {
	case p.Former == p.Primary:
		return done("%s is the primary of %s, in term %d, and takes writes", p.Primary, n, p.Term)
	case p.Missing == nil:
		return done("%s has taken %s over from %s, in term %d; nothing was lost", p.Primary, n, p.Former, p.Term)
	}
	missing := fmt.Sprintf("any amount, since no partition has heard from %s since this cluster's brokers started", p.Former)
	if heard := p.Missing.LastContact; !heard.IsZero() {
		missing = fmt.Sprintf("%s that %s was known to have, and all that it took after %s (%s ago)", count(int(p.Missing.Records), "record"),
			p.Former, heard.UTC().Format(time.RFC3339), time.Since(heard).Round(time.Second))
	}
	outcome := done("%s has taken %s over from %s by force, in term %d; may be missing: %s", p.Primary, n, p.Former, p.Term, missing)
	outcome.Warnings = []string{fmt.Sprintf("%s takes writes until it hears of this; it then moves what is missing here to its topics *.diverged, "+
		"and follows. Its last schemas and group offsets may be missing too", p.Former)}
	outcome.Warnings = append(outcome.Warnings, "partitions were copied independently, so each of the last transactions may be committed in some of its "+
		"partitions and aborted or missing in others, and its group offsets may not match: reconcile them from the *.diverged topics")
	if p.Missing.Incomplete != "" {
		outcome.Warnings = append(outcome.Warnings, "more may be missing: "+p.Missing.Incomplete)
	}
	return outcome
}

// announce tells the other clusters of namespaces that have just changed, and returns what failed.
func (a *api) announce(ctx context.Context, changed ...*tenancy.Namespace) (warnings []string) {
	changed = slices.DeleteFunc(slices.Clone(changed), func(n *tenancy.Namespace) bool { return n.StoredGeo() == nil && n.Policy.Geo.Clusters == "" })
	if a.Geo == nil || len(changed) > maxAnnounced {
		return nil
	}
	for _, n := range changed {
		warnings = append(warnings, a.Geo.Announce(ctx, callerOf(ctx), n)...)
	}
	return warnings
}

// keptElsewhere is the end of a sentence about deleting a namespace.
func keptElsewhere(n *tenancy.Namespace) string {
	if len(n.Remotes()) == 0 {
		return ""
	}
	return fmt.Sprintf("; the other clusters of %s keep what they have, and get nothing more", n.Policy.Geo.Clusters)
}

// announceChange is announce for a change of policies. It also says where a shorter retention reaches.
func (a *api) announceChange(ctx context.Context, effects []tenancy.Effect) (warnings []string) {
	var changed []*tenancy.Namespace
	for _, e := range effects {
		before, after := e.Before.Policy, e.After.Policy
		if shorter := after.RetentionTime < before.RetentionTime || after.RetentionBytes < before.RetentionBytes; shorter && len(e.After.Remotes()) > 0 {
			warnings = []string{fmt.Sprintf("the settings of %s follow, so its shorter retention may delete records in all of %s", e.After, after.Geo.Clusters)}
		}
		if after.Geo.Clusters != before.Geo.Clusters {
			changed = append(changed, e.After)
		}
	}
	return append(warnings, a.announce(ctx, changed...)...)
}
