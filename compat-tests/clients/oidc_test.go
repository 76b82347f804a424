package clients

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

const audience = "terrace"

// An issuer is an OIDC provider on loopback. It gives any client a token whose subject is the client's ID.
type issuer struct {
	t   *testing.T
	url string
	key *rsa.PrivateKey
}

func startIssuer(t *testing.T) *issuer {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	harness.Check(t, "making a key", err)
	i, mux := &issuer{t: t, key: key}, http.NewServeMux()
	serve := func(pattern string, document func(*http.Request) map[string]any) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(i.encode(document(r))) // The client reports a reply that it did not get.
		})
	}
	serve("GET /.well-known/openid-configuration", func(*http.Request) map[string]any {
		return map[string]any{"issuer": i.url, "jwks_uri": i.url + "/keys"}
	})
	serve("GET /keys", func(*http.Request) map[string]any {
		return map[string]any{"keys": []map[string]string{{"kty": "RSA", "kid": "1", "e": "AQAB", "n": base64URL(key.N.Bytes())}}}
	})
	serve("POST /token", func(r *http.Request) map[string]any {
		client, _, _ := r.BasicAuth()
		return map[string]any{"access_token": i.token(client), "token_type": "Bearer", "expires_in": 3600}
	})
	server := httptest.NewUnstartedServer(mux)
	i.url = "http://" + server.Listener.Addr().String()
	server.Start()
	t.Cleanup(server.Close)
	return i
}

func base64URL(data []byte) string { return base64.RawURLEncoding.EncodeToString(data) }

func (i *issuer) encode(document map[string]any) []byte {
	encoded, err := json.Marshal(document)
	if err != nil {
		i.t.Errorf("encoding %v: %v", document, err)
	}
	return encoded
}

func (i *issuer) token(subject string) string {
	now := time.Now().Unix()
	signed := base64URL(i.encode(map[string]any{"alg": "RS256", "kid": "1"})) + "." +
		base64URL(i.encode(map[string]any{"iss": i.url, "aud": audience, "sub": subject, "iat": now, "exp": now + 3600}))
	sum := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, sum[:])
	if err != nil {
		i.t.Errorf("signing a token: %v", err)
	}
	return signed + "." + base64URL(signature)
}
