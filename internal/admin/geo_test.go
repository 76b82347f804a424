package admin

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/certs/certstest"
	"github.com/terrace/terrace/internal/geo"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/peer/peertest"
	"github.com/terrace/terrace/internal/schemas"
)

// openGeo returns a service that keeps remotes and roles, and that reaches no other cluster.
func openGeo(t *testing.T, b *partitiontest.Broker) *geo.Service {
	unreached := peer.NewServer(peer.ServerOptions{})
	registries := schemas.New(schemas.Options{Tenancy: b.Tenancy, Cluster: b.Cluster, Peers: unreached})
	t.Cleanup(registries.Close)
	service, err := geo.Open(t.Context(), geo.Options{
		Store: b.Store, Identity: meta.Identity{Name: "local"}, Tenancy: b.Tenancy, Cluster: b.Cluster, Schemas: registries,
		Peers: unreached, DialRemote: new(peertest.Network).Dial,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(service.Close)
	return service
}

func TestAPassOpensNothingButReplication(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		pass, err := certstest.New(t).Node("1").Pass("us", "local", time.Now())
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range []string{"GET /v1/tenants", "GET /v1/geo/remotes", "GET /metrics", "GET /registry/subjects"} {
			r := request(t, line)
			r.Header.Set("Authorization", "Bearer "+pass)
			expectOf(t, s.handler, r, http.StatusUnauthorized, "")
		}
	})
}

func TestATenantCannotAllowItselfACluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		const prod = "/v1/namespaces/acme/prod"
		expect(t, s.alice, `PATCH /v1/tenants/acme {"set":{"geo.allowed-clusters":"local,us"}}`, http.StatusForbidden, "operator")
		expect(t, s.alice, `PATCH `+prod+` {"set":{"geo.clusters":"local,us"}}`, http.StatusBadRequest, "geo.allowed-clusters")
		expect(t, s.alice, `POST `+prod+`/geo/promote {}`, http.StatusConflict, "not replicated")
		s.must(`PATCH /v1/tenants/acme {"set":{"geo.allowed-clusters":"local,us"}}`)
		expect(t, s.alice, `PATCH `+prod+` {"set":{"geo.clusters":"local,us","geo.primary":"us"}}`, http.StatusOK, "terrace geo remote add us")
		expect(t, s.alice, `POST `+prod+`/geo/promote {"timeout":"soon"}`, http.StatusBadRequest, "such as 90s")
		expect(t, s.alice, `POST `+prod+`/geo/promote {}`, http.StatusConflict, "--force")

		s.must(`PUT /v1/geo/remotes/us {"urls":["http://us.example:9680"]}`)
		expect(t, s.operator, `POST `+prod+`/geo/promote {}`, http.StatusConflict, "us.example")
		if reply := expect(t, s.alice, `POST `+prod+`/geo/promote {}`, http.StatusConflict, "--force"); strings.Contains(reply, "us.example") {
			t.Errorf("a tenant admin is told where the remote is: %s", reply)
		}
	})
}
