package inspect

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
)

func TestLagOfAConsumerGroupFollowsItsMembersAndCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t, nil), t.Context()
		r.append("a", "b", "c", "d")
		broker := must(r.brokers[1].options.Groups.Find(ctx, r.n.ID, "billing"))
		time.Sleep(time.Second)
		coordinator, member := r.brokers[broker].options.Groups, groups.Identity{MemberID: "one"}
		expect := func(want string) {
			t.Helper()
			g := must(r.brokers[1].Groups(ctx, r.n, GroupQuery{ID: "billing"})).Groups[0]
			got := fmt.Sprintf("%s %s %v, lag %d in %d%s", g.Type, g.State, g.Members, g.Lag, g.PartitionCount, g.Error)
			for _, p := range g.Partitions {
				if p.Partition == r.id.Index {
					got += fmt.Sprintf(": %q at %d of %d, lag %d", p.ClientID, p.Offset, p.EndOffset, p.Lag)
				}
			}
			if got != want {
				t.Errorf("\n got %s\nwant %s", got, want)
			}
		}

		standing := must(coordinator.ConsumerHeartbeat(ctx, r.n.ID, "billing", groups.ConsumerHeartbeat{
			Identity: member, ClientID: "app", ClientHost: "/127.0.0.1", RebalanceTimeout: new(time.Minute),
			Topics: []string{"orders"}, Owned: []cluster.PartitionID{},
		}))
		expect(`consumer Stable [{one app 127.0.0.1 2}], lag 0 in 2: "app" at -1 of 4, lag -1`)

		commit := groups.CommitRequest{Identity: member, Generation: standing.Epoch, Offsets: groups.Offsets{r.id: {Offset: 1}}}
		if err := coordinator.Commit(ctx, r.n.ID, "billing", commit); err != nil {
			t.Fatal(err)
		}
		expect(`consumer Stable [{one app 127.0.0.1 2}], lag 3 in 2: "app" at 1 of 4, lag 3`)

		must(coordinator.ConsumerHeartbeat(ctx, r.n.ID, "billing", groups.ConsumerHeartbeat{Identity: member, Epoch: -1}))
		expect(`consumer Empty [], lag 3 in 1: "" at 1 of 4, lag 3`)
	})
}
