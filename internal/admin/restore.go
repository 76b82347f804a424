package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/archiving"
	"github.com/terrace/terrace/tenancy"
)

// RestoreRequest asks for an archived namespace to be attached to this cluster.
type RestoreRequest struct {
	Store          string `json:"store"`
	Namespace      string `json:"namespace" doc:"The tenant/namespace in the archive"`
	To             string `json:"to,omitempty" doc:"The tenant/namespace here, if it is another"`
	Cluster        string `json:"cluster,omitempty" doc:"Which cluster's, if several have written there: its ID, or ID.INCARNATION for one of its saved states"`
	TakeOver       bool   `json:"take_over,omitempty" doc:"Write and delete there, and stop any other cluster from that"`
	AllowGaps      bool   `json:"allow_gaps,omitempty" doc:"Go ahead although segments are missing"`
	ApplyRetention bool   `json:"apply_retention,omitempty" doc:"Let retention delete what has expired as soon as it is taken over"`
}

type restoreInput struct{ Body RestoreRequest }

// addRestore is for the operator alone: a store holds the archives of many tenants.
func (a *api) addRestore() {
	serve(a, operation{http.MethodPost, "/v1/restores", "Attach an archived namespace, or catch up with it", noTimeout}, a.restoreArchive)
}

func (r RestoreRequest) parse() (request archiving.Request, err error) {
	request = archiving.Request{Store: r.Store, TakeOver: r.TakeOver, AllowGaps: r.AllowGaps, ApplyRetention: r.ApplyRetention}
	if request.From, err = tenancy.ParseNamespace(r.Namespace); err != nil {
		return request, err
	}
	if request.To, err = tenancy.ParseNamespace(cmp.Or(r.To, r.Namespace)); err != nil {
		return request, err
	}
	if r.ApplyRetention && !r.TakeOver {
		return request, huma.Error400BadRequest("--apply-retention needs --take-over: a read-only restore deletes nothing")
	}
	if r.Cluster != "" {
		id, incarnation, older := strings.Cut(r.Cluster, ".")
		if request.Cluster, err = uuid.Parse(id); err == nil && older {
			request.Incarnation = new(uint64)
			*request.Incarnation, err = strconv.ParseUint(incarnation, 10, 64)
		}
		if err != nil {
			return request, huma.Error400BadRequest(fmt.Sprintf("%q is not a cluster's ID: without --cluster, a restore lists those to choose from", r.Cluster))
		}
	}
	return request, nil
}

func (a *api) restoreArchive(ctx context.Context, in *restoreInput) (archiving.Restored, error) {
	request, err := in.Body.parse()
	if err != nil {
		return archiving.Restored{}, err
	}
	restored, err := a.Archiving.Restore(ctx, request)
	if errors.Is(err, archiving.ErrRefused) {
		return restored, huma.Error409Conflict(err.Error())
	} else if err != nil {
		return restored, fmt.Errorf("%w; running it again goes on from where it stopped", err)
	}
	verb := "restored read-only"
	if request.TakeOver {
		verb = "took over"
	}
	a.changed(ctx, fmt.Sprintf("%s %s of store %s as %s", verb, request.From, request.Store, request.To))
	restored.Warnings = append(restored.Warnings, a.spread(ctx)...)
	return restored, nil
}
