package admin

import (
	"context"
	"net/http"

	"github.com/terrace/terrace/tenancy/access"
)

type providerInput struct {
	Provider string `path:"provider"`
}

func (a *api) addProviders() {
	const providers = "/v1/oidc"
	serve(a, operation{http.MethodGet, providers, "List OIDC providers", requestTimeout}, a.listProviders)
	serveChange(a, operation{http.MethodPost, providers, "Try an OIDC provider, and define or replace it", requestTimeout}, a.putProvider)
	serveChange(a, operation{http.MethodDelete, providers + "/{provider}", "Delete an OIDC provider", requestTimeout}, a.deleteProvider)
}

func (a *api) listProviders(context.Context, *nothing) ([]access.Provider, error) {
	return a.Access.Providers(), nil
}

func (a *api) putProvider(ctx context.Context, in *struct{ Body access.Provider }) (Outcome, error) {
	p := in.Body
	return done("provider %s: tokens from %s for %s log in as %s", p.Name, p.Issuer, p.Audience, p.User), a.Access.PutProvider(ctx, p)
}

func (a *api) deleteProvider(ctx context.Context, in *providerInput) (Outcome, error) {
	return done("deleted provider %s", in.Provider), a.Access.DeleteProvider(ctx, in.Provider)
}
