package security

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/terrace/terrace/compat-tests/harness"
)

const aclToolProperties = `security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location=%s
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="acme/prod/alice" password="%s";
`

func TestKafkasACLToolBindsAClient(t *testing.T) {
	const password = "correct-horse-battery"
	dir := harness.TempDir(t)
	auditLog, properties := filepath.Join(dir, "audit.log"), filepath.Join(dir, "admin.properties")
	c := harness.StartTerrace(t, harness.Layout{Roles: []string{""}, Secure: true, Flags: []string{"--audit-log", auditLog}})
	c.Nodes[0].CLI("tenant", "create", "acme").Run(t)
	c.Nodes[0].CLI("namespace", "create", "acme/prod").Run(t)
	clients := map[string]*kgo.Client{}
	for user, role := range map[string]string{"alice": "admin", "bob": "member"} {
		create := c.Nodes[0].CLI("user", "create", "acme/"+user, "--role", "prod="+role, "--password-stdin")
		create.Stdin = strings.NewReader(password)
		create.Run(t)
		clients[user] = harness.Client(t, c.Seeds(), "app", kgo.DialTLSConfig(c.Certs.TLS(t, "")), kgo.DisableIdempotentWrite(),
			kgo.SASL(plain.Auth{User: "acme/" + user, Pass: password}.AsMechanism()))
	}
	harness.CreateTopic(t, clients["alice"], "pay.in", 1, nil)
	harness.CreateTopic(t, clients["alice"], "pay.out", 1, nil)

	harness.Check(t, "configuring the tool", os.WriteFile(properties, fmt.Appendf(nil, aclToolProperties, c.Certs.CAFile(), password), 0o600))
	tool := func(args string) string {
		t.Helper()
		return harness.KafkaTool(t, "org.apache.kafka.tools.AclCommand",
			append(strings.Fields(args), "--bootstrap-server", c.Seeds()[0], "--command-config", properties)...).Run(t)
	}
	// The client remembers a refusal until it next asks for metadata.
	bobWrites := func(topic string, want error) {
		t.Helper()
		harness.Eventually(t, fmt.Sprintf("a write to %s to end with %v", topic, want), func(ctx context.Context) error {
			if err := clients["bob"].ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(); !errors.Is(err, want) {
				clients["bob"].PurgeTopicsFromProducing(topic)
				return cmp.Or(err, errors.New("it succeeded"))
			}
			return nil
		})
	}

	bobWrites("pay.in", kerr.TopicAuthorizationFailed)
	tool("--add --allow-principal User:bob --producer --topic pay. --resource-pattern-type prefixed")
	tool("--add --deny-principal User:* --deny-host 127.0.0.1 --operation Write --topic pay.out")
	bobWrites("pay.in", nil)
	bobWrites("pay.out", kerr.TopicAuthorizationFailed)

	listed := tool("--list --topic pay.out --resource-pattern-type match")
	for _, want := range []string{
		"name=pay., patternType=PREFIXED", "principal=User:bob, host=*, operation=WRITE, permissionType=ALLOW",
		"name=pay.out, patternType=LITERAL", "principal=User:*, host=127.0.0.1, operation=WRITE, permissionType=DENY",
	} {
		if !strings.Contains(listed, want) {
			t.Errorf("the list lacks %q:\n%s", want, listed)
		}
	}

	tool("--remove --force --topic pay. --resource-pattern-type prefixed")
	bobWrites("pay.in", kerr.TopicAuthorizationFailed)

	audited, err := os.ReadFile(auditLog)
	harness.Check(t, "reading the audit log", err)
	for _, want := range []string{"added the ACL: DENY User:*", "deleted the ACL: ALLOW User:bob", `"audit":"refusal","who":"acme/bob"`} {
		if !strings.Contains(string(audited), want) {
			t.Errorf("the audit log lacks %q:\n%s", want, audited)
		}
	}
}
