package groups

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"
)

const (
	testSession   = 10 * time.Second
	testRebalance = 30 * time.Second
)

// A bench drives one classic group by hand, as its driver would.
type bench struct {
	*testing.T
	g   *classicGroup
	now time.Time
}

func newBench(t *testing.T) *bench {
	now := time.Unix(1_000_000, 0)
	return &bench{T: t, g: newClassicGroup(nil, now), now: now}
}

// joinAs makes a request. Each protocol's metadata is its name.
func joinAs(memberID, instanceID string, protocols ...string) JoinRequest {
	req := JoinRequest{ProtocolType: "consumer", Profile: Profile{
		Identity: Identity{memberID, instanceID}, ClientID: "client", SessionTimeout: testSession, RebalanceTimeout: testRebalance,
	}}
	if len(protocols) == 0 {
		protocols = []string{"range"}
	}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols, Protocol{name, []byte(name)})
	}
	return req
}

func (b *bench) join(req JoinRequest, freshID string) reply[Joined] {
	answer := newReply[Joined]()
	b.g.join(b.now, req, freshID, maxMemberBytes, answer)
	return answer
}

// sync assigns each member its own ID, if it is the leader's.
func (b *bench) sync(id string) reply[Synced] {
	answer := newReply[Synced]()
	req := SyncRequest{Identity: Identity{MemberID: id}, Generation: b.g.generation, Assignments: map[string][]byte{}}
	for member := range b.g.members {
		req.Assignments[member] = []byte(member)
	}
	b.g.sync(b.now, req, maxMemberBytes, answer)
	return answer
}

func (b *bench) store() *membership {
	b.Helper()
	saving := b.g.unsaved
	if saving == nil {
		b.Fatal("nothing is to be saved")
	}
	b.g.unsaved = nil
	b.g.saved(b.now, saving)
	return saving
}

// pass lets time go by, while some members send heartbeats. It ticks only when asked to.
func (b *bench) pass(d time.Duration, alive ...string) {
	for end := b.now.Add(d); b.now.Before(end); {
		for _, id := range alive {
			_ = b.g.heartbeat(b.now, Identity{MemberID: id}, b.g.generation)
		}
		b.now = b.now.Add(min(time.Second, end.Sub(b.now)))
		for reached := b.now; !b.g.wakeAt.IsZero() && !b.g.wakeAt.After(reached); {
			b.g.tick(b.g.wakeAt)
		}
	}
}

// form makes a stable generation 1. A member is static if its name is upper case.
func (b *bench) form(ids ...string) *membership {
	for _, id := range ids {
		req := joinAs("", "")
		if id < "a" {
			req.InstanceID = id
		}
		b.join(req, id)
	}
	b.pass(2 * initialDelay)
	for _, id := range ids {
		b.sync(id)
	}
	defer b.want(Stable, 1, ids...)
	return b.store()
}

func (b *bench) want(state State, generation int32, members ...string) {
	b.Helper()
	var got []string
	for _, m := range b.g.byArrival() {
		got = append(got, m.MemberID)
	}
	if b.g.state != state || b.g.generation != generation || !slices.Equal(got, members) {
		b.Fatalf("got %s %d %v, want %s %d %v", b.g.state, b.g.generation, got, state, generation, members)
	}
}

func answered[T any](b *bench, r reply[T], want error) T {
	b.Helper()
	if len(r) == 0 {
		b.Fatalf("no answer, want %v", want)
	}
	got := <-r
	wantError(b.T, got.err, want)
	return got.value
}

func waiting[T any](b *bench, r reply[T]) {
	b.Helper()
	if len(r) > 0 {
		b.Fatalf("answered too early with %+v", <-r)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestMembersThatStartTogetherShareOneRebalance(t *testing.T) {
	b := newBench(t)
	first := b.join(joinAs("", ""), "a")
	b.pass(initialDelay - 1)
	second := b.join(joinAs("", ""), "b")
	b.pass(initialDelay)
	waiting(b, first)
	b.pass(1)
	leader, follower := answered(b, first, nil), answered(b, second, nil)
	wantEqual(t, follower, Joined{MemberID: "b", Leader: "a", Generation: 1, ProtocolType: "consumer", Protocol: "range"})
	wantEqual(t, len(leader.Members), 2)
	wantEqual(t, leader.Members[1].Metadata, []byte("range"))
}

func TestFollowersWaitForTheLeadersDurableAssignment(t *testing.T) {
	b := newBench(t)
	b.join(joinAs("", ""), "a")
	b.join(joinAs("", ""), "b")
	b.pass(time.Second)
	follower := b.sync("b")
	b.pass(2*testSession, "a") // A member that waits needs no heartbeat.
	waiting(b, follower)
	given, leader := b.sync("a"), b.sync("a")
	answered(b, given, ErrRebalancing)
	waiting(b, follower)
	wantEqual(t, b.g.describe("g").Members[1].Assignment, []byte(nil))
	wantError(t, b.g.admitCommit(b.now, Identity{MemberID: "a"}, 1), ErrRebalancing)
	b.store()
	wantEqual(t, answered(b, follower, nil), Synced{"consumer", "range", []byte("b")})
	wantEqual(t, answered(b, leader, nil).Assignment, []byte("a"))
	wantEqual(t, answered(b, b.sync("b"), nil).Assignment, []byte("b"))
}

func TestMemberThatNeverSyncsIsRemoved(t *testing.T) {
	for silent, other := range map[string]string{"a": "b", "b": "a"} { // The leader, and a follower.
		b := newBench(t)
		b.join(joinAs("", ""), "a")
		b.join(joinAs("", ""), "b")
		b.pass(2 * initialDelay)
		synced := b.sync(other)
		if other == "a" {
			b.store()
		}
		b.pass(testRebalance-1, "a", "b")
		wantEqual(t, len(b.g.members), 2)
		b.pass(1)
		b.want(Preparing, 1, other)
		answered(b, synced, map[string]error{"a": ErrRebalancing}[silent])
	}
}

func TestSlowWriteFailsTheSyncAndItsLateSuccessChangesNothing(t *testing.T) {
	b := newBench(t)
	b.join(joinAs("", ""), "a")
	b.pass(initialDelay)
	synced := b.sync("a")
	late := b.g.unsaved
	b.pass(writeTimeout)
	answered(b, synced, ErrNotAvailable)
	answered(b, b.join(joinAs("a", ""), ""), nil)
	synced = b.sync("a")
	b.g.saved(b.now, late)
	waiting(b, synced)
	b.want(Completing, 2, "a")
}

func TestMemberIDRequired(t *testing.T) {
	b := newBench(t)
	b.form("a")
	req := joinAs("", "")
	req.RequireMemberID = true
	for _, id := range []string{"b", "lost"} {
		wantEqual(t, answered(b, b.join(req, id), ErrMemberIDRequired).MemberID, id)
	}
	b.want(Stable, 1, "a")
	joined := b.join(joinAs("b", ""), "")
	b.join(joinAs("a", ""), "")
	b.pass(testSession - 1)
	waiting(b, joined) // For the other ID that was handed out.
	b.pass(1)
	b.want(Completing, 2, "a", "b")
	answered(b, b.join(joinAs("lost", ""), ""), ErrUnknownMember)
}

func TestSessionAndRebalanceTimeouts(t *testing.T) {
	b := newBench(t)
	b.form("a", "b", "c", "D")
	b.pass(testSession-1, "b", "c", "D")
	b.want(Stable, 1, "a", "b", "c", "D")
	b.pass(1)
	b.want(Preparing, 1, "b", "c", "D")
	wantError(t, b.g.heartbeat(b.now, Identity{MemberID: "a"}, 1), ErrUnknownMember)
	wantError(t, b.g.heartbeat(b.now, Identity{MemberID: "b"}, 1), ErrRebalancing)
	wantError(t, b.g.admitCommit(b.now, Identity{MemberID: "b"}, 1), nil)
	answered(b, b.sync("b"), ErrRebalancing)

	joined := b.join(joinAs("c", ""), "")
	b.pass(testRebalance, "b", "D")
	b.want(Completing, 2, "c", "D") // A static member outlasts the rebalance timeout.
	wantEqual(t, answered(b, joined, nil).Leader, "c")
	wantError(t, b.g.heartbeat(b.now, Identity{MemberID: "c"}, 1), ErrIllegalGeneration)

	b.pass(testSession)
	b.want(Empty, 3)
	wantEqual(t, b.store().generation, int32(3))
	b.pass(time.Hour)
	wantEqual(t, []any{b.g.bytes, b.g.wakeAt}, []any{0, time.Time{}})
}

func TestWhichRejoinsRebalance(t *testing.T) {
	for name, test := range map[string]struct {
		req  JoinRequest
		want State
	}{
		"follower that missed its answer": {joinAs("b", ""), Stable},
		"follower with other metadata":    {joinAs("b", "", "range", "sticky"), Preparing}, // As a cooperative one.
		"leader":                          {joinAs("a", ""), Preparing},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.form("a", "b")
			answers := len(b.join(test.req, ""))
			b.want(test.want, 1, "a", "b")
			wantEqual(t, answers == 1, test.want == Stable)
		})
	}
}

func TestProtocolSelection(t *testing.T) {
	b := newBench(t)
	answered(b, b.join(JoinRequest{ProtocolType: "consumer"}, "x"), ErrInconsistentProtocol)
	first := b.join(joinAs("", "", "own", "range", "sticky"), "a")
	b.join(joinAs("", "", "sticky", "range"), "b")
	b.join(joinAs("", "", "own", "sticky", "range"), "c")
	answered(b, b.join(joinAs("", "", "own"), "x"), ErrInconsistentProtocol)
	other := joinAs("", "")
	other.ProtocolType = "connect"
	answered(b, b.join(other, "x"), ErrInconsistentProtocol)
	b.pass(time.Second)
	joined := answered(b, first, nil)
	wantEqual(t, []string{joined.Protocol, string(joined.Members[0].Metadata)}, []string{"sticky", "sticky"})

	answer := newReply[Synced]()
	b.g.sync(b.now, SyncRequest{Identity: Identity{MemberID: "a"}, Generation: 1, Protocol: new("range")}, 0, answer)
	answered(b, answer, ErrInconsistentProtocol)
}

func TestStaticMemberReturnsWithoutRebalance(t *testing.T) {
	for _, canSkip := range []bool{false, true} {
		t.Run(fmt.Sprint(canSkip), func(t *testing.T) {
			b := newBench(t)
			b.form("A", "b")
			req := joinAs("", "A")
			req.CanSkipAssignment = canSkip
			answer := b.join(req, "A2")
			waiting(b, answer)
			wantEqual(t, b.store().leader, "A2")
			joined := answered(b, answer, nil)
			want := map[bool][]any{false: {"A", 0, false}, true: {"A2", 2, true}}[canSkip]
			wantEqual(t, []any{joined.Leader, len(joined.Members), joined.SkipAssignment}, want)
			b.want(Stable, 1, "A2", "b")
			wantEqual(t, answered(b, b.sync("A2"), nil).Assignment, []byte("A"))

			old := Identity{"A", "A"}
			wantError(t, b.g.heartbeat(b.now, old, 1), ErrFencedInstance)
			wantError(t, b.g.admitCommit(b.now, old, 1), ErrFencedInstance)
			answered(b, b.join(joinAs("A", "A"), ""), ErrFencedInstance)
		})
	}
}

func TestStaticMemberReplacedAtAwkwardTimes(t *testing.T) {
	b := newBench(t)
	b.form("a", "B")
	slow := b.join(joinAs("", "B"), "B2")
	b.pass(writeTimeout, "a")
	answered(b, slow, ErrNotAvailable)
	fenced := b.join(joinAs("", "B"), "B3")
	overtaken := b.join(joinAs("", "B"), "B4")
	answered(b, fenced, ErrFencedInstance)

	b.join(joinAs("", ""), "c") // A rebalance begins before the new ID is durable.
	b.store()
	waiting(b, overtaken)
	b.join(joinAs("a", ""), "")
	wantEqual(t, answered(b, overtaken, nil).Generation, int32(2))

	synced := b.sync("B4")
	b.join(joinAs("", "B"), "B5") // The leader has been told the old ID.
	answered(b, synced, ErrFencedInstance)
	b.want(Preparing, 2, "a", "B5", "c")
}

func TestLeave(t *testing.T) {
	b := newBench(t)
	b.form("a", "B", "C")
	got := b.g.leave(b.now, []Identity{{"x", ""}, {"x", "B"}, {"", "X"}, {"", ""}})
	wantEqual(t, got, []error{ErrUnknownMember, ErrFencedInstance, ErrUnknownMember, ErrUnknownMember})
	b.want(Stable, 1, "a", "B", "C")
	wantEqual(t, b.g.leave(b.now, []Identity{{"a", ""}, {"", "B"}}), []error{nil, nil})
	b.want(Preparing, 1, "C")
	wantError(t, b.g.admitCommit(b.now, Identity{}, NoGeneration), ErrUnknownMember)
	b.g.leave(b.now, []Identity{{"C", "C"}})
	b.want(Empty, 2)
	wantError(t, b.g.admitCommit(b.now, Identity{}, NoGeneration), nil)
}

func TestGroupLimits(t *testing.T) {
	b := newBench(t)
	huge := joinAs("", "")
	huge.Protocols[0].Metadata = make([]byte, maxGroupBytes)
	answered(b, b.join(huge, "x"), ErrGroupFull)

	b.join(joinAs("", ""), "a")
	b.pass(initialDelay)
	answer := newReply[Synced]()
	b.g.sync(b.now, SyncRequest{Identity: Identity{MemberID: "a"}, Generation: 1, Assignments: map[string][]byte{"a": {1, 2}}}, 1, answer)
	answered(b, answer, ErrGroupFull)

	req := joinAs("", "")
	req.RequireMemberID = true
	for i := range maxMembers - 1 {
		answered(b, b.join(req, fmt.Sprint(i)), ErrMemberIDRequired)
	}
	answered(b, b.join(req, "x"), ErrGroupFull)
	waiting(b, b.join(joinAs("7", ""), ""))
}

func TestSavedGroupComesBackTheSame(t *testing.T) {
	b := newBench(t)
	saved := b.form("a", "B")
	before := b.g.describe("g")
	b.pass(testSession - time.Second)
	b.g = newClassicGroup(saved, b.now)
	wantEqual(t, b.g.describe("g"), before)
	b.pass(testSession - 1)
	b.want(Stable, 1, "a", "B")
	b.pass(1)
	b.want(Empty, 2)
}
