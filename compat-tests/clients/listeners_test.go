package clients

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

var listenerOptions = []string{"plain", "tls", "auth", "tls,auth"}

// startWithEveryListener starts a node with certificates and short sessions, and returns its listeners by their options.
func startWithEveryListener(t *testing.T) (*harness.Cluster, map[string]string) {
	t.Helper()
	addrs, flags := map[string]string{}, []string{"--session-lifetime", "2s"}
	for _, options := range listenerOptions {
		addrs[options] = harness.FreeAddr(t)
		flags = append(flags, "--listener", strings.ReplaceAll(options, ",", "-")+"="+addrs[options]+","+options)
	}
	cluster := harness.StartTerrace(t, harness.Layout{Roles: make([]string, 1), Secure: true, Flags: flags})
	clientID := cluster.CreateNamespace(t, namespace)
	createUsers(t, cluster, "acme/alice")
	harness.CreateTopic(t, harness.Client(t, []string{addrs["plain"]}, clientID), loginTopic, 1, nil)
	return cluster, addrs
}

// listeners sees that each asks for what its options say, and leads its clients back to itself.
func listeners(t *testing.T, cluster *harness.Cluster, addrs map[string]string) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for _, options := range listenerOptions {
		g, settings := gate{seeds: []string{addrs[options]}}, []kgo.Opt{kgo.RequestRetries(0)}
		if strings.Contains(options, "tls") {
			g.certs = cluster.Certs
			if ping(ctx, harness.Client(t, g.seeds, namespace+"/plain", settings...)) == nil {
				t.Errorf("%s: a client without TLS is served", options)
			}
			settings = append(settings, kgo.DialTLSConfig(g.certs.TLS(t, "")))
		}
		client := harness.Client(t, g.seeds, namespace+"/anonymous", settings...)
		switch {
		case !strings.Contains(options, "auth"):
			expectNoPasswordChange(ctx, t, client)
		case ping(ctx, client) == nil:
			t.Errorf("%s: a client without a login is served", options)
		default:
			client = g.franz(t, everyLogin[0])
		}
		harness.Check(t, "writing and reading through "+options, franzRoundTrip(ctx, client, nil, options))
		client.Close()
	}
}

func expectNoPasswordChange(ctx context.Context, t *testing.T, anonymous *kgo.Client) {
	t.Helper()
	change := kadm.UpsertSCRAM{User: "alice", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "another"}
	altered, err := kadm.NewClient(anonymous).AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{change})
	if err = errors.Join(err, altered.Error()); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("changing a password without a login: got %v, want a refusal", err)
	}
}
