package admin

import (
	"context"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/tenancy/access"
)

// A call is who sent a request, and what the audit log says of it.
type call struct {
	audit *access.Audit
	event access.Event
	// unpaused is set once no namespace of the caller's tenant was found paused: a layout may create thousands.
	unpaused *bool
}

type callKey struct{}

func eventOf(r *http.Request, who *access.Identity) access.Event {
	return access.Event{Who: who, Source: r.RemoteAddr, Action: r.Method + " " + r.URL.Path}
}

func withCall(r *http.Request, who *access.Identity, audit *access.Audit) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callKey{}, call{audit, eventOf(r, who), new(bool)}))
}

func callOf(ctx context.Context) call {
	c, _ := ctx.Value(callKey{}).(call)
	return c
}

// callerOf returns nil where no login is required.
func callerOf(ctx context.Context) *access.Identity { return callOf(ctx).event.Who }

// changed writes a change to the audit log.
func (*api) changed(ctx context.Context, what string) {
	c := callOf(ctx)
	c.event.Detail = what
	c.audit.Change(c.event)
}

// refused writes a refusal to the audit log, and returns it as an error.
func refused(ctx context.Context, status int, format string, args ...any) huma.StatusError {
	c := callOf(ctx)
	c.event.Detail = fmt.Sprintf(format, args...)
	c.audit.Refusal(c.event)
	return huma.NewError(status, c.event.Detail)
}

func forbidden(ctx context.Context, format string, args ...any) huma.StatusError {
	return refused(ctx, http.StatusForbidden, format, args...)
}

// logged records a change unless it failed, and passes its error on.
func (a *api) logged(ctx context.Context, outcome Outcome, err error) error {
	if err == nil {
		a.changed(ctx, outcome.Message)
	}
	return err
}
