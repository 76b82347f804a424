package node

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/cluster"
)

// missingFlags returns those that an error asks for.
func missingFlags(err error) string {
	return strings.Join(slices.DeleteFunc([]string{"--allow-anonymous", "--allow-plaintext"}, func(flag string) bool {
		return !strings.Contains(fmt.Sprint(err), flag)
	}), " ")
}

// Nothing is bound here: these are the checks that come before it.
func TestEverySocketNeedsProtectionOrLeave(t *testing.T) {
	const local, exposed, both = "127.0.0.1:1", "0.0.0.0:2", "--allow-anonymous --allow-plaintext"
	checks := map[string]func(c *Config) error{
		"kafka": func(c *Config) error { c.Kafka[0].Addr = exposed; return c.checkListeners() },
		"http":  func(c *Config) error { c.HTTP.Addr = exposed; return c.checkListeners() },
		"peer":  func(c *Config) error { c.Peer.Addr = exposed; return c.checkListeners() },
		"meta":  func(c *Config) error { c.Meta.Addr = exposed; return c.checkListeners() },
		"etcd":  func(c *Config) error { return (&Node{config: *c}).memberOptions().MayListen("a.example:2380") },
	}
	for socket, check := range checks {
		for _, c := range []struct {
			config Config
			want   string
		}{
			{Config{}, both},
			{Config{AllowAnonymous: true}, "--allow-plaintext"},
			{Config{AllowPlaintext: true}, "--allow-anonymous"},
			{Config{AllowAnonymous: true, AllowPlaintext: true}, ""},
			{Config{CertsDir: "certs"}, ""},
		} {
			c.config.Roles, c.config.HTTP.Addr, c.config.Peer.Addr = cluster.Roles{Broker: true}, local, local
			c.config.Kafka = []Listener{{Name: cluster.DefaultListener, Addr: local}}
			if err := check(&c.config); missingFlags(err) != c.want || (err == nil) != (c.want == "") {
				t.Errorf("%s with %+v: got %v, want it to ask for %q", socket, c.config, err, c.want)
			}
		}
	}

	secured := Config{CertsDir: "certs"}
	for options, want := range map[string]string{"": "", ",TLS,auth": "", ",tls": "--allow-anonymous", ",auth": "--allow-plaintext", ",plain": both} {
		l, err := ParseListener("a=" + exposed + options)
		if err == nil {
			err = secured.checkListener("--listener", "", l)
		}
		if missingFlags(err) != want || (err == nil) != (want == "") {
			t.Errorf("a listener with %q: got %v, want it to ask for %q", options, err, want)
		}
	}
	for url, want := range map[string]string{"http://a.example:2379/": both, "http://localhost:2379": "", "https://a.example:2379": "", "a.example:2379": ""} {
		if got := missingFlags(secured.checkExternalEtcd([]string{url})); got != want {
			t.Errorf("etcd at %s asks for %q, want %q", url, got, want)
		}
	}
}

func TestWhichListenersRequireALogin(t *testing.T) {
	listeners := []Listener{{Name: "bare"}, {Name: "tls", TLS: true}, {Name: "auth", Auth: true}, {Name: "plain", Plain: true}}
	for _, dir := range []string{"", "certs"} {
		n := &Node{config: Config{CertsDir: dir, Kafka: listeners}}
		if got := n.loginListeners(); !maps.Equal(got, map[string]bool{"bare": dir != "", "tls": false, "auth": true, "plain": false}) {
			t.Errorf("with --certs-dir %q: got %v", dir, got)
		}
	}
}
