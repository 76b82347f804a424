package cluster

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// The node that a cluster grew from holds the local store, and its flags do not say that there are others.
func TestLosingTheFirstNode(t *testing.T) {
	cluster := harness.NewTerrace(t, harness.Nodes(1))
	first := cluster.Nodes[0]
	first.Flags = []string{"--meta-addr", harness.FreeMetaAddr(t)}
	cluster.Start(t)
	lines := newLineTopic(t, cluster, cluster.CreateNamespace(t, "acme/prod", "offload.store=local"), "orders", 1)
	lines.send(t, randomTexts(1, 10))
	cluster.Admin(t, "offload", "run", "acme/prod", "--free")
	second := cluster.Join(t)
	cluster.Start(t)
	cluster.Admin(t, "meta", "add", "2")
	harness.Eventually(t, "node 1 to leave etcd", func(ctx context.Context) error {
		_, err := second.CLI("meta", "remove", "1").Output(ctx)
		if err != nil && strings.Contains(err.Error(), "is no member") {
			return nil // An attempt that seemed to fail did it.
		}
		return err
	})
	first.Stop(t)

	harness.Check(t, "wiping the node", os.RemoveAll(first.DataDir))
	for range 2 { // As a supervisor would.
		before := len(first.Log())
		first.Launch(t)
		if err := first.AwaitExit(t); err == nil || !strings.Contains(first.Log()[before:], "--join "+second.PeerAddr) {
			t.Fatalf("the wiped node ended with %v, and must say how to rejoin", err)
		}
	}

	forget := func(want string) {
		t.Helper()
		harness.Eventually(t, "the refusal to forget node 1", func(ctx context.Context) error {
			_, err := second.CLI("cluster", "forget", "1").Output(ctx)
			if err == nil {
				t.Fatal("the node that holds the local store was forgotten")
			}
			if !strings.Contains(err.Error(), want) {
				return errors.Join(errors.New("another refusal"), err)
			}
			return nil
		})
	}
	forget("is named by")
	cluster.SetPolicies(t, "acme/prod", "offload.store=none")
	forget("has segments of topics")
	cluster.Admin(t, "cluster", "forget", "1", "--lose-local-store")

	harness.Check(t, "emptying the node", os.RemoveAll(first.DataDir))
	first.Flags = []string{"--join", second.PeerAddr}
	cluster.Start(t)
}

// With etcd gone too, no node is declared down, and only a backup helps.
func TestLosingTheOnlyMember(t *testing.T) {
	cluster := harness.NewTerrace(t, harness.Nodes(1))
	first := cluster.Nodes[0]
	first.Flags = []string{"--meta-addr", harness.FreeMetaAddr(t)}
	cluster.Join(t)
	cluster.Start(t)
	first.Kill(t)

	harness.Check(t, "wiping the node", os.RemoveAll(first.DataDir))
	first.Launch(t)
	if err := first.AwaitExit(t); err == nil || !strings.Contains(first.Log(), "terrace meta restore") {
		t.Fatalf("the wiped node ended with %v, and must say how to recover", err)
	}
}
