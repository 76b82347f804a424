package access

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/terrace/terrace/tenancy"
)

const (
	// A provider's keys are fetched again after keyLifetime, or for a token with an unknown key, but
	// never within minFetchInterval: anyone can send such a token.
	keyLifetime      = 15 * time.Minute
	minFetchInterval = 10 * time.Second
	fetchTimeout     = 5 * time.Second
	maxDocumentBytes = 1 << 20
	maxKeys          = 64
)

// A keyCache keeps a provider's last keys, which serve on while it cannot be reached.
type keyCache struct {
	current atomic.Pointer[keySet]

	turn    chan struct{} // Held while fetching. Guards the rest.
	tried   time.Time
	failure error // Of the last try.
}

type keySet struct {
	keys    []jose.JSONWebKey
	fetched time.Time
}

func newKeyCache() *keyCache {
	c := &keyCache{turn: make(chan struct{}, 1)}
	c.current.Store(&keySet{})
	return c
}

// named returns the keys with an ID, or all for a token that names none.
func (s *keySet) named(id string) (keys []crypto.PublicKey) {
	for _, key := range s.keys {
		if id == "" || key.KeyID == id {
			keys = append(keys, key.Key)
		}
	}
	return keys
}

// find returns the keys that may have signed a token. It fails only if it cannot tell that there are none.
func (c *keyCache) find(ctx context.Context, p *Provider, id string) ([]crypto.PublicKey, error) {
	// A key that is known serves while another caller waits for the provider.
	set := c.current.Load()
	if keys := set.named(id); len(keys) > 0 && (time.Since(set.fetched) < keyLifetime || len(c.turn) > 0) {
		return keys, nil
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Since(c.tried) >= minFetchInterval {
		// Others rely on this fetch, so it does not end with its caller.
		fetched, err := fetchKeys(context.WithoutCancel(ctx), p)
		if c.tried, c.failure = time.Now(), err; err == nil {
			c.current.Store(&keySet{fetched, c.tried})
		}
	}
	if keys := c.current.Load().named(id); len(keys) > 0 {
		return keys, nil
	}
	return nil, c.failure
}

// checkURL allows plain HTTP only where nobody can come between.
func checkURL(text string) error {
	if u, err := url.Parse(text); err == nil && u.Host != "" && u.User == nil {
		address, _ := netip.ParseAddr(u.Hostname())
		if u.Scheme == "https" || u.Scheme == "http" && (address.IsLoopback() || u.Hostname() == "localhost") {
			return nil
		}
	}
	return fmt.Errorf("%s is not an https URL without a password, nor an http URL on loopback", tenancy.Quote(text))
}

func usesTLS(address string) bool { return strings.HasPrefix(strings.ToLower(address), "https://") }

func fetchKeys(ctx context.Context, p *Provider) ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	client, err := clientFor(p)
	if err != nil {
		return nil, err
	}
	var discovered struct {
		Issuer  string `json:"issuer"`
		KeysURL string `json:"jwks_uri"`
	}
	if discovered.KeysURL = p.KeysURL; p.KeysURL == "" {
		if err := getJSON(ctx, client, strings.TrimSuffix(p.Issuer, "/")+"/.well-known/openid-configuration", &discovered); err != nil {
			return nil, err
		}
		if discovered.Issuer != p.Issuer {
			return nil, fmt.Errorf("it calls itself %s, which must be given exactly", tenancy.Quote(discovered.Issuer))
		}
		if usesTLS(p.Issuer) && !usesTLS(discovered.KeysURL) { // It could otherwise aim the node at its own loopback ports.
			return nil, fmt.Errorf("it has its keys at %s, which is not an https URL", tenancy.Quote(discovered.KeysURL))
		}
	}
	var published struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := getJSON(ctx, client, discovered.KeysURL, &published); err != nil {
		return nil, err
	}
	var keys []jose.JSONWebKey
	for _, raw := range published.Keys {
		// A key of an unknown kind does not spoil the others.
		if key := new(jose.JSONWebKey); key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" && len(keys) < maxKeys {
			keys = append(keys, *key)
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s has no public keys for signatures", discovered.KeysURL)
	}
	return keys, nil
}

func clientFor(p *Provider) (*http.Client, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if p.CA != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(strings.TrimPrefix(p.CA, "\ufeff"))) {
			return nil, errors.New("the CA holds no PEM certificate")
		}
	}
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &http.Client{Transport: transport, CheckRedirect: noRedirects}, nil
}

func getJSON(ctx context.Context, client *http.Client, address string, document any) error {
	if err := checkURL(address); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", address, response.Status)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxDocumentBytes)).Decode(document); err != nil {
		return fmt.Errorf("reading %s: %w", address, err)
	}
	return nil
}
