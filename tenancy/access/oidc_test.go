package access

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/terrace/terrace/tenancy"
)

// An issuer is an OIDC provider on loopback, which publishes the key whose number is current.
type issuer struct {
	*httptest.Server
	t                 *testing.T
	current, requests atomic.Int32
	down, plainKeys   atomic.Bool
}

func signingKey(number int32) jose.JSONWebKey {
	seed := make([]byte, ed25519.SeedSize)
	seed[0] = byte(number)
	return jose.JSONWebKey{Key: ed25519.NewKeyFromSeed(seed), KeyID: string('a' + number)}
}

func startIssuer(t *testing.T) *issuer {
	i := &issuer{t: t}
	i.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.requests.Add(1)
		key, root := signingKey(i.current.Load()), "https://"+r.Host
		if i.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/keys", http.StatusFound)
		}
		keys := root + "/keys"
		if i.plainKeys.Load() {
			keys = "http://" + r.Host + "/keys"
		}
		_ = json.NewEncoder(w).Encode(map[string]any{ // The client reports what it did not get.
			"issuer": root, "jwks_uri": keys, "keys": []any{map[string]string{"kty": "future"}, key.Public()},
		})
	}))
	t.Cleanup(i.Close)
	return i
}

func (i *issuer) provider(user string) Provider {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Certificate().Raw})
	return Provider{Name: "sso", Issuer: i.URL, Audience: "terrace", User: user, CA: string(ca)}
}

func (i *issuer) sign(key jose.SigningKey, changes map[string]any) string {
	claims := map[string]any{"iss": i.URL, "aud": []string{"other", "terrace"}, "sub": "alice", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	signer, err := jose.NewSigner(key, (&jose.SignerOptions{}).WithHeader("jku", i.URL+"/chosen-by-the-token"))
	must(i.t, err)
	text, err := jwt.Signed(signer).Claims(claims).Serialize()
	must(i.t, err)
	return text
}

func (i *issuer) token(number int32, changes map[string]any) string {
	return i.sign(jose.SigningKey{Algorithm: jose.EdDSA, Key: signingKey(number)}, changes)
}

func TestOIDCTokens(t *testing.T) {
	r, i := newRig(t), startIssuer(t)
	r.create("acme/alice", "")
	must(t, r.PutProvider(t.Context(), i.provider("acme/{sub}")))
	session := r.loggedIn(byBearer(i.token(0, nil)))
	equal(t, "who", session.String(), "acme/alice")
	equal(t, "the session ends with the token", time.Until(session.Expires).Round(time.Hour), time.Hour)

	forged, requests := signingKey(1), i.requests.Load()
	forged.KeyID = "a"
	for what, token := range map[string]string{
		"expired":        i.token(0, map[string]any{"exp": time.Now().Add(-time.Minute).Unix()}),
		"endless":        i.token(0, map[string]any{"exp": nil}),
		"early":          i.token(0, map[string]any{"nbf": time.Now().Add(time.Hour).Unix()}),
		"other audience": i.token(0, map[string]any{"aud": "other"}),
		"other issuer":   i.token(0, map[string]any{"iss": i.URL + "/other"}),
		"unknown user":   i.token(0, map[string]any{"sub": "bob"}),
		"slash":          i.token(0, map[string]any{"sub": "prod/alice"}),
		"number":         i.token(0, map[string]any{"sub": 7}),
		"forged":         i.sign(jose.SigningKey{Algorithm: jose.EdDSA, Key: forged}, nil),
		"symmetric":      i.sign(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(signingKey(0).Key.(ed25519.PrivateKey)[32:])}, nil),
		"unsigned":       "eyJhbGciOiJub25lIn0." + strings.Split(i.token(0, nil), ".")[1] + ".",
	} {
		if id, err := r.checkOIDCToken(t.Context(), token); err == nil {
			t.Errorf("the %s token logs in %s", what, id)
		}
	}
	equal(t, "requests that tokens caused", i.requests.Load(), requests)

	r.wantRefused(byBearer(i.token(0, map[string]any{"padding": strings.Repeat("x", maxTokenBytes)})))

	must(t, r.PutProvider(t.Context(), i.provider("acme/{sub}")))
	r.wantHolds(session, true)
	must(t, r.PutProvider(t.Context(), i.provider("{login}")))
	r.wantHolds(session, false)
	session = r.loggedIn(byBearer(i.token(0, map[string]any{"login": "acme/test/alice"})))
	equal(t, "roles outside the token's namespace", session.Roles(r.lookup("acme/prod")), 0)
	_, err := r.checkOIDCToken(t.Context(), i.token(0, map[string]any{"login": "alice"}))
	wantError(t, err, errNoUser, "")
	must(t, r.DeleteProvider(t.Context(), "sso"))
	r.wantHolds(session, false)
}

func TestAnUnverifiedMailAddressNamesNobody(t *testing.T) {
	byMail, bySubject := Provider{User: "acme/{email}"}, Provider{User: "acme/{sub}"}
	for verified, want := range map[any]bool{true: true, "true": true, false: false, "false": false} {
		claims := map[string]any{"sub": "alice", "email": "alice@acme.example", "email_verified": verified}
		_, err := byMail.userOf(claims)
		equal(t, fmt.Sprintf("accepted with %#v", verified), err == nil, want)
		_, err = bySubject.userOf(claims)
		must(t, err)
	}
}

func TestOIDCKeysRotateAndOutliveTheirProvider(t *testing.T) {
	i, cache := startIssuer(t), newKeyCache()
	provider := i.provider("acme/{sub}")
	want := func(what, id string, keys int, fails bool, requests int32) {
		t.Helper()
		before := i.requests.Load()
		found, err := cache.find(t.Context(), &provider, id)
		if len(found) != keys || (err != nil) != fails || i.requests.Load()-before != requests {
			t.Errorf("%s: %d keys, error %v, %d requests", what, len(found), err, i.requests.Load()-before)
		}
	}
	age := func(by time.Duration) {
		cache.tried = time.Now().Add(-by)
		cache.current.Store(&keySet{cache.current.Load().keys, cache.tried})
	}
	want("the first token", "a", 1, false, 2)
	i.current.Store(1)
	age(-time.Hour) // However slow this test is, the fetch stays recent.
	want("an unknown key, too soon", "b", 0, false, 0)
	age(minFetchInterval)
	want("a new key", "b", 1, false, 2)
	i.down.Store(true)
	age(keyLifetime)
	want("an old key while the provider is down", "b", 1, false, 1)
	age(minFetchInterval)
	want("an unknown key while the provider is down", "c", 0, true, 1)
	i.down.Store(false)
	i.current.Store(2)
	age(keyLifetime)
	want("a withdrawn key", "b", 0, false, 2)
}

func TestBadProviders(t *testing.T) {
	r, i := newRig(t), startIssuer(t)
	for text, spoil := range map[string]func(*Provider){
		"needs an audience":      func(p *Provider) { p.Audience = "" },
		"does not map":           func(p *Provider) { p.User = "user-{sub}" },
		"name of a provider":     func(p *Provider) { p.Name = "a/b" },
		"not an https URL":       func(p *Provider) { p.KeysURL = "file:///keys" },
		"must be given exactly":  func(p *Provider) { p.Issuer += "/" },
		"302 Found":              func(p *Provider) { p.KeysURL = i.URL + "/moved" },
		"no PEM certificate":     func(p *Provider) { p.CA = "none" },
		"failed to verify certi": func(p *Provider) { p.CA = "" },
	} {
		provider := i.provider("acme/{sub}")
		spoil(&provider)
		wantError(t, r.PutProvider(t.Context(), provider), tenancy.ErrInvalid, text)
	}
	i.plainKeys.Store(true)
	wantError(t, r.PutProvider(t.Context(), i.provider("acme/{sub}")), tenancy.ErrInvalid, "has its keys at")
	equal(t, "plain HTTP beyond loopback is taken", checkURL("http://sso.example/keys") == nil, false)
	equal(t, "providers", len(r.Providers()), 0)
}
