package harness

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
)

// Certs is what `terrace certs` has made for one cluster. Each holder's directory has ca.crt, tls.crt and tls.key.
type Certs struct {
	Root string
}

// NewCerts makes an authority, with certificates for node 1 and the operator admin.
func NewCerts(t T) *Certs {
	t.Helper()
	c := &Certs{Root: TempDir(t)}
	c.Run(t, "init")
	return c
}

// Run runs a `terrace certs` command that must succeed, and returns the directory of the first certificate it names.
func (c *Certs) Run(t T, args ...string) string {
	t.Helper()
	output := Command{Path: Binary(t), Args: append([]string{"certs", "--dir", c.Root, "--output", "json"}, args...)}.Run(t)
	var made []struct{ Dir string }
	Check(t, "reading the output of terrace certs", json.Unmarshal([]byte(output), &made))
	return made[0].Dir
}

// CAFile returns the authority's certificate.
func (c *Certs) CAFile() string { return filepath.Join(c.Root, "authority", "ca.crt") }

// OperatorDir returns the first operator's directory.
func (c *Certs) OperatorDir() string { return filepath.Join(c.Root, "operators", "admin") }

// UserDir issues a certificate to tenant/user or tenant/namespace/user, once, and returns its directory.
func (c *Certs) UserDir(t T, user string) string {
	t.Helper()
	return c.Run(t, "issue", "--user", user)
}

// NodeDir returns a node's directory, which it issues if need be.
func (c *Certs) NodeDir(t T, id int) string {
	t.Helper()
	if _, err := os.Stat(c.nodeDir(id)); err != nil {
		c.Run(t, "issue", "--node", strconv.Itoa(id))
	}
	return c.nodeDir(id)
}

func (c *Certs) nodeDir(id int) string { return filepath.Join(c.Root, "nodes", strconv.Itoa(id)) }

// TLS returns settings that trust the cluster, and show the certificate in dir unless that is empty.
func (c *Certs) TLS(t T, dir string) *tls.Config {
	t.Helper()
	authority, err := os.ReadFile(c.CAFile())
	Check(t, "reading the authority's certificate", err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	if dir != "" {
		pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
		Check(t, "reading a certificate", err)
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

// HTTPClient returns a client with the settings of TLS. On nil it returns a plain one.
func (c *Certs) HTTPClient(t T, dir string) *http.Client {
	t.Helper()
	if c == nil {
		return http.DefaultClient
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: c.TLS(t, dir), DisableKeepAlives: true}}
}
