package quota_test

import (
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/terrace/terrace/tenancy/quota"
)

func TestANamespaceWorksOnOnlySoManyRequestsBesideAnother(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespaces, processors := c.tenant(nil, nil, nil), runtime.GOMAXPROCS(0)
		begin := func(client *quota.Client, count int) chan quota.Shift {
			begun := make(chan quota.Shift, count)
			for range count {
				go func() { begun <- client.BeginShift(t.Context()) }()
			}
			synctest.Wait()
			return begun
		}
		want := func(what string, begun chan quota.Shift, count int) {
			t.Helper()
			if len(begun) != count {
				t.Fatalf("%s: %d requests are at work, want %d", what, len(begun), count)
			}
		}
		busy := c.connect(0, namespaces[0], "")
		want("alone", begin(busy, 3*processors), 3*processors)

		quiet := c.connect(0, namespaces[1], "")
		crowd := begin(busy, 3*processors)
		want("beside another", crowd, processors)
		want("the other", begin(quiet, 1), 1)
		(<-crowd).End()
		synctest.Wait()
		want("after one has ended", crowd, processors)
	})
}
