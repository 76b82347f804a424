package admin

import (
	"context"
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/internal/inspect"
	"github.com/terrace/terrace/tenancy"
)

type groupsInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `path:"namespace"`
	Group     string `query:"group" maxLength:"1024" doc:"Only this group, with its members and partitions"`
	Contains  string `query:"contains" maxLength:"1024" doc:"Only groups with this in their ID"`
	After     string `query:"after" doc:"The value of next in an earlier answer"`
}

func (a *api) addGroups() {
	op := operation{http.MethodGet, namespacePath + "/groups", "List consumer and share groups with their lag, 200 at a time", requestTimeout}
	serve(a, op, a.listGroups, namespaceAdmins)
}

func (a *api) listGroups(ctx context.Context, in *groupsInput) (inspect.Groups, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return inspect.Groups{}, err
	}
	found, err := a.Inspect.Groups(ctx, n, inspect.GroupQuery{ID: in.Group, Contains: in.Contains, After: in.After})
	if err != nil && !errors.Is(err, tenancy.ErrNotFound) && !errors.Is(err, tenancy.ErrInvalid) {
		err = huma.Error503ServiceUnavailable("the group's coordinator may not have answered (" + forCaller(ctx, err.Error()) + "): try again")
	}
	for i := range found.Groups {
		found.Groups[i].Error = forCaller(ctx, found.Groups[i].Error)
	}
	for i := range found.Warnings {
		found.Warnings[i] = forCaller(ctx, found.Warnings[i])
	}
	return found, err
}
