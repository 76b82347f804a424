package clients

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

const rightPassword = "correct horse, =battery"

// everyLogin also has each form of a user's name. No client is given a client ID, so the login alone finds the namespace.
// The wrong passwords are other users', since they slow the later logins of their own.
var everyLogin = []login{
	{name: "plain", mechanism: byPlain, user: "acme/prod/alice", password: rightPassword},
	{name: "scram-256", mechanism: byScram256, user: "acme/alice", password: rightPassword},
	{name: "scram-512", mechanism: byScram512, user: "alice", password: rightPassword},
	{name: "oidc", mechanism: byBearer, user: "alice"},
	{name: "certificate", mechanism: byCertificate},
	{name: "plain-wrong", mechanism: byPlain, user: "acme/carol", password: "wrong", refused: true},
	{name: "scram-wrong", mechanism: byScram512, user: "acme/dave", password: "wrong", refused: true},
	{name: "oidc-unknown", mechanism: byBearer, user: "nobody", refused: true},
}

func createUsers(t *testing.T, cluster *harness.Cluster, users ...string) {
	t.Helper()
	for _, user := range users {
		create := cluster.Nodes[0].CLI("user", "create", user, "--role", "prod=admin", "--password-stdin")
		create.Stdin = strings.NewReader(rightPassword + "\n")
		create.Run(t)
	}
}

func expectLogins(t *testing.T, client loginClient, g gate, until *os.File, logins ...login) {
	t.Helper()
	got, err := client(t, g, until, logins...)
	harness.Check(t, "logging in", err)
	want := ""
	for _, l := range logins {
		want += l.name + map[bool]string{false: " ok\n", true: " refused\n"}[l.refused]
	}
	expectText(t, "the outcomes", got, want)
}

func TestLogins(t *testing.T) {
	t.Parallel()
	issuer := startIssuer(t)
	// The client's own OIDC support needs jose4j, which comes with Kafka's jars and not with the client's.
	classPath := compileJava(t, "java/logins", "kafka", "java/tools")
	javaClient := harness.Java(t, classPath, "Logins")
	javaClient.Args = slices.Insert(javaClient.Args, 0, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+issuer.url+"/token")
	clients := map[string]loginClient{
		"java-4.4.0":      loginProgram(javaClient, gate.javaSettings),
		"confluent-kafka": loginProgram(harness.Command{Path: python(t).Path, Args: []string{"python/logins.py"}}, gate.librdkafkaSettings),
		"franz-go":        franzLogins,
	}

	// Most of this part is waiting for sessions to run out, so it goes on beside the rest.
	var beside sync.WaitGroup
	defer beside.Wait()
	beside.Go(func() {
		t.Run("one-node", func(t *testing.T) {
			node, addrs := startWithEveryListener(t)
			t.Run("listeners", func(t *testing.T) { listeners(t, node, addrs) })
			t.Run("renewal", func(t *testing.T) { renewal(t, node, addrs["auth"], clients) })
		})
	})

	auditLog := filepath.Join(t.TempDir(), "audit.log")
	cluster := harness.StartTerrace(t, harness.Layout{Roles: make([]string, 3), Secure: true, Flags: []string{"--audit-log", auditLog}})
	cluster.CreateNamespace(t, namespace)
	createUsers(t, cluster, "acme/alice", "acme/carol", "acme/dave")
	cluster.Admin(t, "oidc", "set", "sso", "--issuer", issuer.url, "--audience", audience, "--user", "acme/{sub}")
	g := gate{seeds: cluster.Seeds(), certs: cluster.Certs, userDir: cluster.Certs.UserDir(t, "acme/alice"), issuer: issuer}
	harness.CreateTopic(t, g.franz(t, everyLogin[0]), loginTopic, 1, nil)

	for name, client := range clients {
		t.Run(name, func(t *testing.T) { expectLogins(t, client, g, nil, everyLogin...) })
	}
	t.Run("kcat", g.kcatByScram)
	t.Run("config-tool", func(t *testing.T) { g.configTool(t, classPath) })
	t.Run("deletion", func(t *testing.T) { g.deletion(t, cluster) })
	t.Run("audit", func(t *testing.T) { expectAudited(t, auditLog) })
}

// kcatByScram has the system's librdkafka, which may be old enough to repeat its nonce.
func (g gate) kcatByScram(t *testing.T) {
	settings := writeFile(t, strings.Join(g.librdkafkaSettings(t, everyLogin[1]), "\n")+"\n")
	listed := harness.Command{Path: harness.Program(t, "kcat"), Args: []string{"-F", settings, "-L", "-m", "60"}}.Run(t)
	if !strings.Contains(listed, `topic "`+loginTopic+`"`) {
		t.Errorf("kcat does not list the topic:\n%s", listed)
	}
}

func (g gate) configTool(t *testing.T, classPath string) {
	b := startToolbox(t, classPath, server{}, strings.Join(g.seeds, ","))
	tool := "ConfigCommand --command-config " + writeFile(t, strings.Join(g.javaSettings(t, everyLogin[2]), "\n")) + " --entity-type users "
	bob := login{mechanism: byScram512, user: "acme/bob", password: "bobs-secret"}

	b.run(t, tool+"--entity-name bob --alter --add-config SCRAM-SHA-512=[iterations=4096,password=bobs-secret]", "Completed updating")
	b.run(t, tool+"--describe", `'alice' are SCRAM-SHA-256=iterations=(4096|8192), SCRAM-SHA-512=iterations=(4096|8192)`, `'bob' are SCRAM-SHA-512=iterations=4096`)
	harness.Check(t, "logging in as the new user", ping(t.Context(), g.franz(t, bob)))
	b.fail(t, tool+"--entity-name bob --alter --delete-config SCRAM-SHA-256", "ResourceNotFoundException")
	b.run(t, tool+"--entity-name bob --alter --delete-config SCRAM-SHA-512", "Completed updating")
	if err := ping(t.Context(), g.franz(t, bob)); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("logging in as the deleted user: got %v, want a failed login", err)
	}
}

// deletion leaves a connection idle on every broker, and sees each broker end its own.
func (g gate) deletion(t *testing.T, cluster *harness.Cluster) {
	client := g.franz(t, everyLogin[0], kgo.ConnIdleTimeout(harness.Patience))
	for _, node := range cluster.Nodes {
		_, err := client.Broker(node.ID).RetriableRequest(t.Context(), kmsg.NewPtrListGroupsRequest())
		harness.Check(t, "reaching a broker", err)
	}
	operator := cluster.Certs.HTTPClient(t, cluster.Certs.OperatorDir())
	const ended = `terrace_kafka_connections_closed_total{reason="login revoked"}`
	var before []float64
	for _, node := range cluster.Nodes {
		metrics, err := node.Metrics(t.Context(), operator)
		harness.Check(t, "reading metrics", err)
		before = append(before, metrics[ended])
	}
	cluster.Admin(t, "user", "delete", "acme/alice")
	for i, node := range cluster.Nodes {
		harness.Eventually(t, "an idle connection to end", func(ctx context.Context) error { return metricMoved(ctx, operator, node, ended, before[i]) })
	}
	if err := ping(t.Context(), g.franz(t, everyLogin[0])); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("logging in as the deleted user: got %v, want a failed login", err)
	}
}

func metricMoved(ctx context.Context, client *http.Client, node *harness.Node, series string, before float64) error {
	metrics, err := node.Metrics(ctx, client)
	if err == nil && metrics[series] <= before {
		return fmt.Errorf("%s is still %v", series, before)
	}
	return err
}

func expectAudited(t *testing.T, path string) {
	log, err := os.ReadFile(path)
	harness.Check(t, "reading the audit log", err)
	for _, pattern := range []string{
		`"audit":"change","who":"operator:admin".*created user acme/alice: prod=admin; password set`,
		`"audit":"refusal".*"claimed":"acme/carol".*"action":"login by PLAIN","detail":"wrong password"`,
		`"audit":"change","who":"acme/alice".*AlterUserSCRAMCredentials.*acme/bob`,
		`"audit":"refusal","who":"acme/alice".*login revoked`,
	} {
		if !regexp.MustCompile(pattern).Match(log) {
			t.Errorf("the audit log has no %#q:\n%s", pattern, log)
		}
	}
	if secret := regexp.MustCompile(`horse|bobs-secret|eyJ`).Find(log); secret != nil {
		t.Errorf("the audit log has a secret: %s", secret)
	}
}

// renewal keeps each client writing until it has logged in again on a live connection. The listener has no TLS.
func renewal(t *testing.T, cluster *harness.Cluster, addr string, clients map[string]loginClient) {
	operator := cluster.Certs.HTTPClient(t, cluster.Certs.OperatorDir())
	const renewals = "terrace_kafka_reauthentications_total"
	for name, client := range clients {
		t.Run(name, func(t *testing.T) {
			before, err := cluster.Nodes[0].Metrics(t.Context(), operator)
			harness.Check(t, "reading metrics", err)
			until, enough, err := os.Pipe()
			harness.Check(t, "making a pipe", err)
			defer until.Close()
			var watcher sync.WaitGroup
			t.Cleanup(watcher.Wait)
			watcher.Go(func() { // The client fails by its own timeout if this never writes.
				defer enough.Close()
				for t.Context().Err() == nil && metricMoved(t.Context(), operator, cluster.Nodes[0], renewals, before[renewals]) != nil {
					time.Sleep(50 * time.Millisecond)
				}
				fmt.Fprintln(enough)
			})
			expectLogins(t, client, gate{seeds: []string{addr}}, until, everyLogin[1])
			harness.Check(t, "renewing a login", metricMoved(t.Context(), operator, cluster.Nodes[0], renewals, before[renewals]))
		})
	}
}
