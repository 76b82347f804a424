package admin

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
)

func TestATenantAdminSeesItsOwnUsageAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		s.must(`POST /v1/tenants {"name":"rival"}`, `POST /v1/namespaces {"name":"rival/prod"}`)
		for _, text := range []string{"acme/prod", "rival/prod", `"bookies"`} {
			expect(t, s.operator, "GET /v1/usage", http.StatusOK, text)
		}
		for _, line := range []string{"GET /v1/usage", "GET /v1/usage?tenant=acme"} {
			if body := expect(t, s.alice, line, http.StatusOK, "acme/prod"); strings.Contains(body, "rival") || strings.Contains(body, `"bookies"`) {
				t.Errorf("%s shows %s", line, body)
			}
		}
		expect(t, s.alice, "GET /v1/usage?tenant=rival", http.StatusNotFound, "")
		expect(t, s.alice, "GET /v1/usage?bookie=1", http.StatusForbidden, "")
	})
}
