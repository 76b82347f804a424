package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// Token describes an API token.
type Token struct {
	ID       string    `json:"id"`
	Owner    string    `json:"owner" doc:"tenant/user, tenant/namespace/user, or an operator's name"`
	Operator bool      `json:"operator"`
	Note     string    `json:"note,omitempty"`
	Created  time.Time `json:"created"`
	Expires  time.Time `json:"expires"`
}

// TokenRequest asks for a token.
type TokenRequest struct {
	Owner    string `json:"owner" doc:"tenant/user, or tenant/namespace/user for a token with rights in that namespace alone"`
	Operator bool   `json:"operator,omitempty" doc:"The owner is the name of an operator"`
	Lifetime string `json:"lifetime,omitempty" doc:"Such as 12h or 90d. The default is 30d"`
	Note     string `json:"note,omitempty"`
}

// NewToken is a token with its text, which is given this once.
type NewToken struct {
	Token
	Text     string   `json:"token"`
	Warnings []string `json:"warnings,omitempty"`
}

type tokenInput struct {
	Token string `path:"token" doc:"The token's ID"`
}

func (a *api) addTokens() {
	const tokens = "/v1/tokens"
	serve(a, operation{http.MethodGet, tokens, "List the tokens of all the caller's tenants", requestTimeout}, a.listTokens, tenantAdmins)
	serve(a, operation{http.MethodPost, tokens, "Create a token", requestTimeout}, a.createToken, tenantAdmins)
	serveChange(a, operation{http.MethodDelete, tokens + "/{token}", "Revoke a token, and end its connections", requestTimeout}, a.revokeToken, tenantAdmins)
}

func describeToken(token access.Token) Token {
	return Token{
		ID: token.ID, Owner: token.Owner.String(), Operator: token.Owner.Tenant == "",
		Note: token.Note, Created: token.Created, Expires: token.Expires,
	}
}

func (t Token) String() string {
	if t.Operator {
		return fmt.Sprintf("token %s of operator %s", t.ID, t.Owner)
	}
	return fmt.Sprintf("token %s of %s", t.ID, t.Owner)
}

func (a *api) listTokens(ctx context.Context, _ *nothing) ([]Token, error) {
	tenants := a.administered(ctx)
	if callerOf(ctx).IsOperator() {
		tenants = append([]string{""}, tenants...)
	}
	tokens := []Token{}
	for _, tenant := range tenants {
		for _, token := range a.Access.Tokens(tenant) {
			tokens = append(tokens, describeToken(token))
		}
	}
	return tokens, nil
}

func (a *api) createToken(ctx context.Context, in *struct{ Body TokenRequest }) (NewToken, error) {
	owner, err := tokenOwner(ctx, in.Body)
	if err != nil {
		return NewToken{}, err
	}
	lifetime := access.DefaultTokenLifetime
	if in.Body.Lifetime != "" {
		if lifetime, err = tenancy.ParseTime(in.Body.Lifetime); err != nil {
			return NewToken{}, huma.Error400BadRequest(fmt.Sprintf("the lifetime cannot be %.40q: write a time such as 12h or 90d", in.Body.Lifetime))
		}
	}
	token, text, err := a.Access.CreateToken(ctx, owner, lifetime, in.Body.Note)
	if err != nil {
		return NewToken{}, err
	}
	created := describeToken(token)
	a.changed(ctx, fmt.Sprintf("created %s, until %s", created, created.Expires.Format(time.RFC3339)))
	return NewToken{Token: created, Text: text, Warnings: a.spread(ctx)}, nil
}

// tokenOwner reads whose token is asked for, and checks that the caller may make it.
func tokenOwner(ctx context.Context, request TokenRequest) (access.Name, error) {
	owner, err := access.ParseName(request.Owner)
	switch {
	case err != nil:
		return owner, err
	case request.Operator != (owner.Tenant == ""):
		return owner, huma.Error400BadRequest("a token belongs to tenant/user, to tenant/namespace/user or, with --operator, to a bare name")
	case request.Operator && !callerOf(ctx).IsOperator():
		return owner, forbidden(ctx, "only an operator may make an operator's token")
	}
	return owner, mayAdminister(ctx, owner.Tenant)
}

func (a *api) revokeToken(ctx context.Context, in *tokenInput) (Outcome, error) {
	token, err := a.Access.RevokeToken(ctx, callerOf(ctx), in.Token)
	if errors.Is(err, tenancy.ErrNotFound) && !callerOf(ctx).IsOperator() {
		return Outcome{}, refused(ctx, http.StatusNotFound, "%v", err) // It may be another tenant's.
	}
	return done("revoked %s", describeToken(token)), err
}
