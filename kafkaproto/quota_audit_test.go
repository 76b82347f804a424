package kafkaproto

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/access"
)

func TestRefusalsAtCountQuotasAreAudited(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addSecured(t)
		b.namespace(t, "acme/prod", map[string]string{"quota.connections": "1", "quota.partitions": "1"})
		b.addUser(t, "acme/alice", access.UserChange{TenantAdmin: new(true)})
		c := b.enter(t, "acme/alice", "acme/prod/app")
		c.createTopic("orders", 1)
		b.audited(t)
		wantOneLine := func(quota string) {
			t.Helper()
			lines := b.auditedBriefly(t)
			if strings.Count(lines, "\n") != 1 || !strings.HasPrefix(lines, "refusal acme/alice ") || !strings.Contains(lines, quota) {
				t.Errorf("for %s the audit log has:\n%s", quota, lines)
			}
		}

		create := kmsg.NewPtrCreateTopicsRequest()
		create.Version, create.Topics = 5, []kmsg.CreateTopicsRequestTopic{{Topic: "more", NumPartitions: 1, ReplicationFactor: -1}}
		wantCode(t, call[*kmsg.CreateTopicsResponse](c, create).Topics[0].ErrorCode, kerr.PolicyViolation)
		wantOneLine("quota.partitions")

		call[*kmsg.ListGroupsResponse](b.enter(t, "acme/alice", "acme/prod/app"), kmsg.NewPtrListGroupsRequest())
		wantOneLine("quota.connections")
	})
}
