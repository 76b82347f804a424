package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	maxProviders          = 64
	maxProviderFieldBytes = 1024
	maxProviderCABytes    = 32 << 10
)

// signatureAlgorithms are those with public keys: nothing that a provider publishes can sign a token.
var signatureAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Provider is an issuer of OIDC tokens that the operator trusts. Its addresses are the only ones that
// a login can make the server call.
type Provider struct {
	Name     string `json:"name"`
	Issuer   string `json:"issuer" doc:"What tokens have as iss"`
	Audience string `json:"audience" doc:"What tokens must have in aud"`
	User     string `json:"user" doc:"The user that a token logs in, with claims in braces: acme/{sub}, or {tenant}/{namespace}/{sub}"`
	KeysURL  string `json:"keys_url,omitempty" doc:"The JWKS, where the issuer has no discovery document"`
	CA       string `json:"ca,omitempty" doc:"PEM certificates to trust in place of the system's"`
}

var claimPattern = regexp.MustCompile(`\{[^{}]+\}`)

func (p *Provider) check() error {
	if _, err := tenancy.ParseTenant(p.Name); err != nil || p.Name != strings.ToLower(p.Name) {
		return tenancy.Errorf(tenancy.ErrInvalid, "%s cannot be the name of a provider: use lower-case letters, digits and '-'", tenancy.Quote(p.Name))
	}
	if max(len(p.Issuer), len(p.Audience), len(p.User), len(p.KeysURL)) > maxProviderFieldBytes || len(p.CA) > maxProviderCABytes {
		return tenancy.Errorf(tenancy.ErrInvalid, "a provider's settings may have %d bytes each, and its CA %d", maxProviderFieldBytes, maxProviderCABytes)
	}
	if p.Audience == "" {
		return tenancy.Errorf(tenancy.ErrInvalid, "a provider needs an audience, or its tokens for any other service would log in here")
	}
	if name, err := ParseName(claimPattern.ReplaceAllString(p.User, "x")); err != nil || name.Tenant == "" && !p.userIsOneClaim() {
		return tenancy.Errorf(tenancy.ErrInvalid, "%s does not map a token to a user: write tenant/user or tenant/namespace/user "+
			"with claims in braces, such as acme/{sub}", tenancy.Quote(p.User))
	}
	if err := cmp.Or(checkURL(p.Issuer), checkURL(cmp.Or(p.KeysURL, p.Issuer))); err != nil {
		return tenancy.Errorf(tenancy.ErrInvalid, "%v", err)
	}
	return nil
}

func (p *Provider) userIsOneClaim() bool {
	return p.User != "" && claimPattern.FindString(p.User) == p.User
}

// userOf fills in the provider's template. Unless a claim is the whole of that, it fills one part of
// the name, so that it cannot choose what the operator has fixed.
func (p *Provider) userOf(claims map[string]any) (Name, error) {
	var bad error
	text := claimPattern.ReplaceAllStringFunc(p.User, func(braced string) string {
		value, _ := claims[braced[1:len(braced)-1]].(string)
		if value == "" || strings.Contains(value, "/") && !p.userIsOneClaim() {
			bad = fmt.Errorf("claim %s is missing, is not text, or has a slash", braced)
		}
		// Some providers write the flag as text.
		if verified, said := claims["email_verified"]; braced == "{email}" && said && verified != true && verified != "true" {
			bad = errors.New("the provider has not verified the mail address")
		}
		return value
	})
	name, err := ParseName(text)
	return name, cmp.Or(bad, err)
}

// Providers returns the OIDC providers, sorted by name.
func (r *Registry) Providers() []Provider {
	r.mu.RLock()
	defer r.mu.RUnlock()
	providers := []Provider{}
	for _, name := range slices.Sorted(maps.Keys(r.records.providers)) {
		providers = append(providers, r.records.providers[name].Provider)
	}
	return providers
}

// PutProvider fetches a provider's keys, to see that it can, and then stores it. Replacing one ends
// the sessions that rest on it. Only the operator may call it.
func (r *Registry) PutProvider(ctx context.Context, p Provider) error {
	if err := p.check(); err != nil {
		return err
	}
	if _, err := fetchKeys(ctx, &p); err != nil {
		return tenancy.Errorf(tenancy.ErrInvalid, "cannot fetch the keys of %s: %v", p.Issuer, err)
	}
	return r.change(ctx, "", func(*headRecord) ([]meta.Op, error) {
		old := r.records.providers[p.Name]
		if old != nil && old.Provider == p {
			return nil, nil
		}
		if old == nil && len(r.records.providers) >= maxProviders {
			return nil, tenancy.Errorf(tenancy.ErrConflict, "the cluster has its limit of %d providers: delete one first", maxProviders)
		}
		for _, other := range r.records.providers {
			if other != old && other.Issuer == p.Issuer && other.Audience == p.Audience {
				return nil, tenancy.Errorf(tenancy.ErrConflict, "provider %s has the same issuer and audience: change or delete that one", other.Name)
			}
		}
		return []meta.Op{meta.Put(providerPrefix+p.Name, recordVersion, p)}, nil
	})
}

// DeleteProvider removes a provider, which ends the sessions that rest on it.
func (r *Registry) DeleteProvider(ctx context.Context, name string) error {
	return r.change(ctx, "", func(*headRecord) ([]meta.Op, error) {
		if r.records.providers[name] == nil {
			return nil, tenancy.Errorf(tenancy.ErrNotFound, "there is no provider %s: see `terrace oidc list`", tenancy.Quote(name))
		}
		return []meta.Op{meta.Delete(providerPrefix + name)}, nil
	})
}

// providerOf returns the first provider by name that a token says it is from, or nil.
func (r *Registry) providerOf(claims jwt.Claims) (first *providerRecord) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, p := range r.records.providers {
		if p.Issuer == claims.Issuer && claims.Audience.Contains(p.Audience) && (first == nil || p.Name < first.Name) {
			first = p
		}
	}
	return first
}

func (r *Registry) checkOIDCToken(ctx context.Context, text string) (*Identity, error) {
	var unverified jwt.Claims
	parsed, err := jwt.ParseSigned(text, signatureAlgorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&unverified) != nil {
		return nil, errors.New("neither an API token nor a JWT that is signed with a public-key algorithm")
	}
	provider := r.providerOf(unverified)
	if provider == nil {
		return nil, fmt.Errorf("no provider has the issuer %s and an audience in %s", tenancy.Quote(unverified.Issuer), tenancy.Quote(strings.Join(unverified.Audience, ",")))
	}
	keys, err := provider.keys.find(ctx, &provider.Provider, parsed.Headers[0].KeyID)
	if err != nil {
		return nil, fmt.Errorf("%w: provider %s: %w", ErrUnavailable, provider.Name, err)
	}
	config := &oidc.Config{ClientID: provider.Audience, SupportedSigningAlgs: []string{parsed.Headers[0].Algorithm}}
	token, err := oidc.NewVerifier(provider.Issuer, &oidc.StaticKeySet{PublicKeys: keys}, config).Verify(ctx, text)
	var claims map[string]any
	var name Name
	if err == nil {
		err = token.Claims(&claims)
	}
	if err == nil {
		name, err = provider.userOf(claims)
	}
	if err != nil {
		return nil, fmt.Errorf("provider %s: %w", provider.Name, err)
	}
	return r.resolve(Identity{
		Tenant: name.Tenant, Namespace: name.Namespace, Name: name.User, Method: MethodOIDC, Expires: token.Expiry, proof: proof{provider: provider},
	})
}
