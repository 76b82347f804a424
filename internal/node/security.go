package node

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/terrace/terrace/internal/certs"
)

// protection says what guards a listener.
func (c *Config) protection(l Listener) (encrypted, authenticated bool) {
	if l.TLS || l.Auth || l.Plain {
		return l.TLS, l.Auth
	}
	return c.CertsDir != "", c.CertsDir != ""
}

// checkExposure keeps a listener that lacks TLS or logins off the network, unless told otherwise.
func (c *Config) checkExposure(flag, host string, l Listener) error {
	encrypted, authenticated := c.protection(l)
	if encrypted && c.CertsDir == "" {
		return fmt.Errorf("%s: tls needs --certs-dir, a directory that `terrace certs init` makes", flag)
	}
	var lacks, waivers []string
	if !authenticated && !c.AllowAnonymous {
		lacks, waivers = append(lacks, "no authentication"), append(waivers, "--allow-anonymous")
	}
	if !encrypted && !c.AllowPlaintext {
		lacks, waivers = append(lacks, "no encryption"), append(waivers, "--allow-plaintext")
	}
	if len(lacks) == 0 || isLoopback(host) {
		return nil
	}
	remedy := "give --certs-dir"
	if c.CertsDir != "" {
		remedy = "give it both tls and auth"
	}
	return fmt.Errorf("%s %q reaches beyond loopback with %s: %s or, on a network that you trust, add %s",
		flag, l.Addr, strings.Join(lacks, " and "), remedy, strings.Join(waivers, " and "))
}

// checkExternalEtcd keeps a node with certificates from sending its metadata in the clear.
func (c *Config) checkExternalEtcd(urls []string) error {
	for _, url := range urls {
		addr, plain := strings.CutPrefix(strings.TrimSuffix(url, "/"), "http://")
		if host, _, _ := net.SplitHostPort(addr); plain && !isLoopback(host) && (!c.AllowPlaintext || !c.AllowAnonymous) {
			return fmt.Errorf("etcd at %s is beyond loopback, with no authentication and no encryption: "+
				"use https:// or, on a network that you trust, add --allow-anonymous and --allow-plaintext", url)
		}
	}
	return nil
}

func (n *Node) openKeyring() (err error) {
	if n.config.CertsDir == "" {
		return nil
	}
	if n.keyring, err = certs.Open(n.config.CertsDir, certs.Options{Log: n.log, Metrics: n.metrics}); err != nil {
		return fmt.Errorf("--certs-dir: %w", err)
	}
	n.dial = n.keyring.DialNode
	n.runUntilStop(func(ctx context.Context) error {
		n.keyring.Watch(ctx)
		return nil
	})
	return nil
}

// loginsRequired is true of the HTTP API.
func (n *Node) loginsRequired() bool { return n.keyring != nil }

// loginListeners says of each Kafka listener whether it requires a login.
func (n *Node) loginListeners() map[string]bool {
	required := map[string]bool{}
	for _, l := range n.config.Kafka {
		_, required[l.Name] = n.config.protection(l)
	}
	return required
}

// warnOfListener names what the operator of a node with certificates may not have meant.
func (n *Node) warnOfListener(l Listener) {
	if n.keyring == nil {
		return
	}
	encrypted, authenticated := n.config.protection(l)
	if !authenticated {
		n.log.Warn().Str("listener", l.Name).Msg("a listener has no auth: whoever reaches it needs no login")
	}
	if host, _, _ := net.SplitHostPort(n.self.Listeners[l.Name]); encrypted && !n.keyring.Covers(host) {
		n.log.Warn().Str("listener", l.Name).Str("host", host).
			Msgf("clients will refuse the certificate, which lacks the advertised host: add it with `terrace certs renew --node %d=HOST,...`", n.self.ID)
	}
}

// httpHosts are the names of this node that it knows. A web site controls none of them.
func (n *Node) httpHosts() []string {
	hosts := slices.Clone(n.config.HTTPHosts)
	if name, err := os.Hostname(); err == nil {
		hosts = append(hosts, name)
	}
	addrs := append([]string{n.self.HTTPAddr, n.self.PeerAddr}, n.config.HTTPHosts...)
	for _, addr := range n.self.Listeners {
		addrs = append(addrs, addr)
	}
	for _, addr := range addrs {
		if host, _, err := net.SplitHostPort(addr); err == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
