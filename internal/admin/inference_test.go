package admin

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
)

// write puts a record in the topic orders, which opens a ledger.
func (s *securedAPI) write(namespace string) {
	s.t.Helper()
	n, _ := s.broker.Tenancy.Lookup(namespace)
	topic, _ := s.broker.Cluster.Topic(n.ID, "orders")
	synctest.Wait()
	p, err := s.broker.Partitions.Lookup(cluster.PartitionID{Topic: topic.ID})
	if err == nil {
		err = p.Ready(s.t.Context())
	}
	if err == nil {
		batch := recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().UnixMilli(), Value: []byte("x")}}, recordbatch.BuildOptions{})
		_, err = p.AppendWait(s.t.Context(), batch, bookie.ClassNormal)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	time.Sleep(3 * time.Second) // Usage is measured.
}

func TestNothingThatATenantAdminReadsChangesWithAnotherTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cases := newSecuredAPI(t), routeCases()
		s.must("POST /v1/tenants/acme/users/carol {}", `PUT /v1/routes/default {"namespace":"acme/prod"}`, "DELETE /v1/tenants/public?confirm=true")
		s.createTopics("acme/prod", "orders")
		s.write("acme/prod")
		read := func() map[string]string {
			replies := map[string]string{}
			for route := range cases {
				if strings.HasPrefix(route, "GET") && !strings.Contains(route, "openapi") {
					_, replies[route] = aim(t, s.alice, route, "acme", "none")
				}
			}
			return replies
		}
		alone := read()
		s.furnishGlobex()
		s.write("globex/prod")
		beside := read()
		for _, route := range slices.Sorted(maps.Keys(alone)) {
			if alone[route] != beside[route] {
				t.Errorf("%s was\n%s\nand beside another tenant is\n%s", route, alone[route], beside[route])
			}
		}

		// These come from counters that all tenants share.
		for path, member := range map[string]string{
			"/v1/namespaces?tenant=acme": `"id":`, "/v1/namespaces/acme/prod": `"id":`, "/v1/namespaces/acme/prod/topics/orders": `"ledger":`,
		} {
			if body := expect(t, s.operator, "GET "+path, http.StatusOK, ""); !strings.Contains(body, member) {
				t.Errorf("%s hides %s from the operator", path, member)
			}
			if body := expect(t, s.alice, "GET "+path, http.StatusOK, ""); strings.Contains(body, member) {
				t.Errorf("%s shows a tenant %s", path, member)
			}
		}
	})
}

func TestARefusalAtTheQuotaOfNamespacesIsAudited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		s.must(`PATCH /v1/tenants/acme {"set":{"quota.namespaces":"1"}}`)
		for line, status := range map[string]int{
			`POST /v1/namespaces {"name":"acme/more"}`:                                               http.StatusConflict,
			`POST /v1/layout {"layout":{"version":1,"tenants":{"acme":{"namespaces":{"more":{}}}}}}`: http.StatusBadRequest,
		} {
			s.audited()
			expect(t, s.alice, line, status, "quota.namespaces")
			if lines := s.audited(); !strings.HasPrefix(lines, "refusal acme/alice") || !strings.Contains(lines, "quota.namespaces") {
				t.Errorf("after %s the audit log has %q", line, lines)
			}
		}
	})
}
