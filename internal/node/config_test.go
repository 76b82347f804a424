package node

import (
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/cluster"
)

func TestPoolAndClusterAreNamedAsPoliciesNameThem(t *testing.T) {
	loopback := Listener{Name: cluster.DefaultListener, Addr: "127.0.0.1:0"}
	for _, c := range []struct{ pool, cluster, wantPool, wantError string }{
		{pool: "Gold", cluster: "eu", wantPool: "gold"},
		{pool: "shared", cluster: "eu", wantPool: ""},
		{pool: "a b", cluster: "eu", wantError: "--pool"},
		{cluster: "none", wantError: "--cluster-name"},
	} {
		config := Config{
			DataDir: "data", ClusterName: c.cluster, Pool: c.pool, Roles: cluster.Roles{Broker: true, Bookie: true, Meta: true},
			Kafka: []Listener{loopback}, HTTP: loopback, Peer: loopback,
		}
		switch err := config.complete(); {
		case c.wantError == "" && (err != nil || config.Pool != c.wantPool):
			t.Errorf("%+v: got the pool %q, %v", c, config.Pool, err)
		case c.wantError != "" && (err == nil || !strings.Contains(err.Error(), c.wantError)):
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
