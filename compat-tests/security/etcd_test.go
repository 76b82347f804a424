package security

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// The node moves, by a backup, from its embedded member to an etcd that has an authority of its own.
func TestExternalEtcdWithTLS(t *testing.T) {
	cluster := harness.StartTerrace(t, harness.Layout{Roles: []string{""}, Secure: true})
	node, backup := cluster.Nodes[0], filepath.Join(t.TempDir(), "backup")
	cluster.Admin(t, "tenant", "create", "acme")
	cluster.Admin(t, "meta", "backup", backup)
	cluster.Stop(t)

	theirs := harness.NewCerts(t)
	server, client := theirs.NodeDir(t, 1), theirs.NodeDir(t, 2)
	url, peerURL := "https://"+harness.FreeAddr(t), "http://"+harness.FreeAddr(t)
	harness.NewProcess(t, "etcd", harness.Command{Path: harness.Tool(t, "etcd/bin/etcd"), Args: []string{
		"--name", "external", "--data-dir", harness.TempDir(t), "--listen-client-urls", url, "--advertise-client-urls", url,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "external=" + peerURL,
		"--cert-file", filepath.Join(server, "tls.crt"), "--key-file", filepath.Join(server, "tls.key"), "--trusted-ca-file", theirs.CAFile(),
		"--client-cert-auth", "--client-cert-allowed-hostname", "node.terrace.invalid",
	}}, "").Launch(t)
	health := func(ctx context.Context, dir string) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/health", nil)
		if err != nil {
			return err
		}
		response, err := theirs.HTTPClient(t, dir).Do(request)
		if err != nil {
			return err
		}
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			return fmt.Errorf("etcd answers %s", response.Status)
		}
		return nil
	}
	harness.Eventually(t, "etcd to serve", func(ctx context.Context) error { return health(ctx, client) })
	if health(t.Context(), theirs.OperatorDir()) == nil {
		t.Error("with the documented flags, etcd lets an operator's certificate in")
	}

	dir := cluster.Certs.NodeDir(t, 1)
	for from, to := range map[string]string{"ca.crt": "etcd-ca.crt", "tls.crt": "etcd.crt", "tls.key": "etcd.key"} {
		harness.Check(t, "placing "+to, os.Symlink(filepath.Join(client, from), filepath.Join(dir, to)))
	}
	node.CLI("meta", "restore", backup, "--etcd", url, "--certs-dir", dir).Run(t)
	node.Flags = []string{"--etcd", url}
	cluster.Start(t)
	if tenants := cluster.Admin(t, "tenant", "list"); !strings.Contains(tenants, "acme") {
		t.Errorf("the tenants are\n%s", tenants)
	}
}
