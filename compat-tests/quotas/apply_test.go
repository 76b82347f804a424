package quotas

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/compat-tests/harness"
)

const tenantsFile = `
templates:
  archived:
    offload.store: cold
    offload.keep: 30d
tenants:
  acme:
    templates: [archived]
    namespaces:
      prod:
      audit:
routes:
  - prefix: billing-
    namespace: acme/prod
`

func TestApplyThenDeleteFromEveryTier(t *testing.T) {
	bucket, c := harness.StartMinIO(t), harness.StartTerrace(t, harness.Nodes(1))
	bucket.CreateStore(t, c, "cold", "minio")
	wantOutput := func(stdin, line string, texts ...string) {
		t.Helper()
		command := c.Nodes[0].CLI(strings.Fields(line)...)
		command.Stdin = strings.NewReader(stdin)
		output := strings.Join(strings.Fields(command.Run(t)), " ")
		for _, text := range texts {
			if !strings.Contains(output, text) {
				t.Fatalf("terrace %s: no %q in: %s", line, text, output)
			}
		}
	}
	wantOutput(tenantsFile, "apply -f -", "created 4")
	wantOutput(c.Admin(t, "export"), "apply -f - --prune", "nothing to change")

	for namespace, clientID := range map[string]string{"acme/prod": "billing-7", "acme/audit": "acme/audit/app"} {
		w := newPoolWriter(t, c.Seeds(), clientID)
		w.send(t)
		c.Admin(t, "offload", "run", namespace)
		w.send(t)
	}
	if len(bucket.Objects(t, "acme/prod", ".log")) < poolPartitions {
		t.Fatal("little was offloaded")
	}
	wantOutput(strings.Replace(tenantsFile, "      prod:\n", "", 1), "apply -f - --prune --dry-run", "- namespace acme/prod", "deletes 120 records")

	wantOutput("", "namespace delete acme/prod --yes --wait", "gone topics", "gone ledgers on bookies", "gone objects in stores")
	if left := bucket.Objects(t, "acme/prod", ""); len(left) > 0 || len(bucket.Objects(t, "acme/audit", ".log")) < poolPartitions {
		t.Errorf("the bucket keeps %v, or has lost another namespace's objects", left)
	}
	for _, clientID := range []string{"billing-7", "acme/prod/app"} {
		admin := kadm.NewClient(harness.Client(t, c.Seeds(), clientID))
		harness.Eventually(t, clientID+" to be refused", func(ctx context.Context) error {
			if _, err := admin.CreateTopic(ctx, 1, -1, nil, "stray"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
				return fmt.Errorf("creating a topic: %w", err)
			}
			return nil
		})
	}
	if topics := c.Admin(t, "topic", "list", "public/default"); strings.Contains(topics, "stray") {
		t.Errorf("the default namespace has:\n%s", topics)
	}

	bucket.KeepVersions(t)
	wantOutput("", "tenant delete acme --yes --wait", "acme/audit gone ledgers on bookies", "acme/audit remains the bucket of store cold is versioned")
	if left, held := bucket.Objects(t, "acme", ""), ledgersOnNode(t, c, 1); len(left)+held > 0 {
		t.Errorf("the bucket keeps %v, and the bookie %d ledgers", left, held)
	}
}
