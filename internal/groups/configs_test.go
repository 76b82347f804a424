package groups

import (
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

var consumerSessionTimeout = groupconfig.Defaults().Consumer.SessionTimeout

// configure replaces the configs of group g with names and values. The first call comes before any request.
func (w *world) configure(pairs ...string) {
	w.Helper()
	if w.configs == nil {
		store := metatest.NewStore()
		tenants, err := tenancy.Open(w.Context(), tenancy.Options{Store: store})
		wantError(w.T, err, nil)
		w.Cleanup(tenants.Close)
		w.configs, err = groupconfig.Open(w.Context(), groupconfig.Options{Store: store, Tenancy: tenants})
		wantError(w.T, err, nil)
		w.Cleanup(w.configs.Close)
	}
	values := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		values[pairs[i]] = pairs[i+1]
	}
	wantError(w.T, w.configs.Replace(w.Context(), testNamespace, "g", values), nil)
}

func (w *world) tryJoin(req JoinRequest) error {
	_, err := w.Join(w.Context(), testNamespace, "g", req)
	return err
}

func TestSessionsFollowTheGroupsConfigs(t *testing.T) {
	for kind, join := range map[string]func(*world) (ConsumerStanding, error){
		"consumer": func(w *world) (ConsumerStanding, error) {
			return w.ConsumerHeartbeat(w.Context(), testNamespace, "g", beatOf("x", 0, ""))
		},
		"share": func(w *world) (ConsumerStanding, error) {
			return w.ShareHeartbeat(w.Context(), testNamespace, "g", sharing("x", 0, "a"))
		},
	} {
		inBothWorlds(t, func(w *world, step func()) {
			w.configure()
			standing, _ := join(w)
			wantEqual(w.T, standing.Interval, 5*time.Second)
			w.configure(kind+".session.timeout.ms", "3000", kind+".heartbeat.interval.ms", "700")
			standing, _ = join(w)
			wantEqual(w.T, standing.Interval, 700*time.Millisecond)
			step()
			time.Sleep(2900 * time.Millisecond)
			wantEqual(w.T, w.summary(), kind+" Stable")
			time.Sleep(200 * time.Millisecond)
			wantEqual(w.T, w.summary(), kind+" Empty")
		})
	}
}

func TestExclusiveConsumerGroup(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.configure("consumer.exclusive", "true")
		w.setTopic("a", 2)
		refused := func() {
			w.Helper()
			step()
			if err := w.tryBeat(beatOf("other@two", 0, "")); err == nil || !strings.Contains(err.Error(), "consumer.exclusive") {
				w.Fatalf("got %v", err)
			}
			wantError(w.T, w.tryBeat(beatOf("other", 0, "")), ErrGroupFull)
			wantError(w.T, w.tryJoin(joinAs("", "")), ErrGroupFull)
		}
		w.wantBeat(beatOf("x@one", 0, ""), "2: a0 a1")
		refused()
		w.wantBeat(beatOf("x@one", 0, ""), "2: a0 a1")
		w.wantBeat(beatOf("x@one", -2, ""), "-2: -")
		refused()
		w.wantBeat(beatOf("y@one", 0, ""), "2: a0 a1")
		w.wantBeat(beatOf("y@one", -1, ""), "-1: -")
		w.wantBeat(beatOf("z", 0, ""), "4: a0 a1")
		refused()
		time.Sleep(consumerSessionTimeout + time.Second)
		w.wantBeat(beatOf("other", 0, ""), "6: a0 a1")
		wantError(w.T, w.commitAs("z", 4, "a0"), ErrUnknownMember)
		wantError(w.T, w.tryBeat(beatOf("z", 0, "")), ErrGroupFull)

		w.configure()
		w.wantBeat(beatOf("z", 0, ""), "7:")
		w.configure("consumer.exclusive", "true")
		w.wantBeat(beatOf("z", 0, ""), "7:")
		wantError(w.T, w.tryBeat(beatOf("third", 0, "")), ErrGroupFull)
	})
}

func TestExclusiveClassicGroup(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.configure("consumer.exclusive", "true")
		join := func(req JoinRequest) Joined {
			w.Helper()
			joined, err := w.Join(w.Context(), testNamespace, "g", req)
			wantError(w.T, err, nil)
			wantError(w.T, w.assign("g", joined), nil)
			return joined
		}
		first := join(joinAs("", "one"))
		step()
		wantError(w.T, w.tryJoin(joinAs("", "")), ErrGroupFull)
		wantError(w.T, w.tryJoin(joinAs("", "two")), ErrGroupFull)
		wantError(w.T, w.tryBeat(beatOf("other", 0, "")), ErrGroupFull)
		wantError(w.T, w.Heartbeat(w.Context(), testNamespace, "g", Identity{first.MemberID, "one"}, first.Generation), nil)

		restarted := join(joinAs("", "one"))
		wantEqual(w.T, restarted.Generation, first.Generation)
		step()
		time.Sleep(testSession + time.Second)
		second := join(joinAs("", ""))
		_, err := w.Leave(w.Context(), testNamespace, "g", []Identity{{MemberID: second.MemberID}})
		wantError(w.T, err, nil)

		// Two that start together are both given an ID, and the loser's holds nothing up.
		var ids []string
		for range 2 {
			req := joinAs("", "")
			req.RequireMemberID = true
			joined, err := w.Join(w.Context(), testNamespace, "g", req)
			wantError(w.T, err, ErrMemberIDRequired)
			ids = append(ids, joined.MemberID)
		}
		join(joinAs(ids[0], ""))
		wantError(w.T, w.tryJoin(joinAs(ids[1], "")), ErrGroupFull)
		began := time.Now()
		join(joinAs(ids[0], ""))
		wantEqual(w.T, time.Since(began), time.Duration(0))
	})
}
