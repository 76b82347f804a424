package groups

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
)

// setTopic makes, grows or with no partitions deletes a topic whose ID begins with its one-letter name.
func (w *world) setTopic(name string, partitions int32) {
	id := cluster.TopicID{name[0]}
	w.deleteTopic(cluster.PartitionID{Topic: id})
	if partitions > 0 {
		w.locked(func() {
			w.topics = append(w.topics, &cluster.Topic{ID: id, Namespace: testNamespace, Name: name, Partitions: partitions})
		})
	}
}

// beatOf is a heartbeat that says everything, of a subscriber to topic a.
func beatOf(member string, epoch int32, owned string) ConsumerHeartbeat {
	id, instance, _ := strings.Cut(member, "@")
	return ConsumerHeartbeat{
		Identity: Identity{id, instance}, Epoch: epoch, RebalanceTimeout: new(testRebalance), Topics: []string{"a"}, Owned: parts(owned),
	}
}

func (w *world) tryBeat(req ConsumerHeartbeat) error {
	_, err := w.ConsumerHeartbeat(w.Context(), testNamespace, "g", req)
	return err
}

// wantBeat compares the answer as "epoch: assignment", with a dash for none.
func (w *world) wantBeat(req ConsumerHeartbeat, want string) {
	w.Helper()
	standing, err := w.ConsumerHeartbeat(w.Context(), testNamespace, "g", req)
	wantError(w.T, err, nil)
	assignment := show(standing.Assignment)
	if standing.Assignment == nil {
		assignment = "-"
	}
	wantEqual(w.T, strings.TrimSpace(fmt.Sprintf("%d: %s", standing.Epoch, assignment)), want)
}

func (w *world) summary() string {
	w.Helper()
	listed, err := w.List(w.Context(), testNamespace)
	wantError(w.T, err, nil)
	if i := slices.IndexFunc(listed, func(s Summary) bool { return s.ID == "g" }); i >= 0 {
		return fmt.Sprint(listed[i].Type, " ", listed[i].State)
	}
	return "missing"
}

func (w *world) commitAs(member string, epoch int32, partitions string) error {
	req := CommitRequest{Identity: Identity{MemberID: member}, Generation: epoch, Offsets: Offsets{}}
	for _, id := range parts(partitions) {
		req.Offsets[id] = Offset{Offset: 1}
	}
	return w.Commit(w.Context(), testNamespace, "g", req)
}

// inBothWorlds runs a test with one coordinator, and again with a new one at each call of step.
func inBothWorlds(t *testing.T, test func(w *world, step func())) {
	t.Run("steady", func(t *testing.T) { inWorld(t, func(w *world) { test(w, func() {}) }) })
	t.Run("failing over", func(t *testing.T) {
		inWorld(t, func(w *world) {
			test(w, func() {
				synctest.Wait()
				w.failOver()
				w.summary()
			})
		})
	})
}

func TestPartitionMovesOnlyOnceRevoked(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.setTopic("a", 2)
		for _, row := range []struct {
			req         ConsumerHeartbeat
			want, state string
		}{
			{beatOf("x", 0, ""), "2: a0 a1", "Stable"},
			{ConsumerHeartbeat{Identity: Identity{MemberID: "x"}, Epoch: 2}, "2: -", "Stable"},
			{beatOf("y", 0, ""), "3:", "Reconciling"},
			{ConsumerHeartbeat{Identity: Identity{MemberID: "x"}, Epoch: 2}, "2: a0", "Reconciling"},
			{beatOf("x", 2, "a0 a1"), "2: a0", "Reconciling"},
			{beatOf("y", 3, ""), "3:", "Reconciling"},
			{beatOf("x", 2, "a0"), "3: a0", "Reconciling"},
			{beatOf("x", 2, "a0"), "3: a0", "Reconciling"}, // The answer was lost.
			{beatOf("y", 3, ""), "3: a1", "Stable"},
			{beatOf("y", 0, ""), "3: a1", "Stable"},
			{beatOf("x", -1, ""), "-1: -", "Assigning"},
			{beatOf("y", 3, "a1"), "4: a0 a1", "Stable"},
			{beatOf("y", -1, ""), "-1: -", "Empty"},
		} {
			w.wantBeat(row.req, row.want)
			step()
			wantEqual(w.T, w.summary(), "consumer "+row.state)
		}
		wantEqual(w.T, w.Delete(w.Context(), testNamespace, []string{"g"}), []error{nil})
		step()
		wantEqual(w.T, []any{w.summary(), w.savedState()}, []any{"missing", map[string]any{"bytes": 0}})
	})
}

func TestRefusedHeartbeatsChangeNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 2)
		w.setTopic("h", maxGroupBytes/partitionBytes)
		wantError(w.T, w.tryBeat(beatOf("x", 2, "")), ErrNotFound)
		w.wantBeat(beatOf("x@i", 0, ""), "2: a0 a1")
		w.wantBeat(beatOf("y", 0, ""), "3:")
		w.wantBeat(beatOf("x@i", 2, "a0"), "3: a0")
		before := w.savedState()
		with := func(change func(*ConsumerHeartbeat)) ConsumerHeartbeat {
			req := beatOf("z", 0, "")
			change(&req)
			return req
		}
		for _, row := range []struct {
			req  ConsumerHeartbeat
			want error
		}{
			{beatOf("x", 4, "a0"), ErrFencedMemberEpoch},
			{beatOf("x", 1, "a0"), ErrFencedMemberEpoch},
			{beatOf("x", 2, "a0 a1"), ErrFencedMemberEpoch},
			{beatOf("z", 3, ""), ErrUnknownMember},
			{beatOf("z", -1, ""), ErrUnknownMember},
			{beatOf("z@i", 0, ""), ErrUnreleasedInstance},
			{beatOf("z@i", 3, ""), ErrFencedInstance},
			{beatOf("y@i", 0, ""), ErrFencedInstance},
			{beatOf("", 0, ""), ErrInvalidRequest},
			{beatOf("z", 0, "a0"), ErrInvalidRequest},
			{beatOf("y", -2, ""), ErrInvalidRequest},
			{beatOf("y", -3, ""), ErrInvalidRequest},
			{with(func(r *ConsumerHeartbeat) { r.Topics = nil }), ErrInvalidRequest},
			{with(func(r *ConsumerHeartbeat) { r.RebalanceTimeout = nil }), ErrInvalidRequest},
			{with(func(r *ConsumerHeartbeat) { r.Assignor = new("sticky") }), ErrUnsupportedAssignor},
			{with(func(r *ConsumerHeartbeat) { r.Pattern = new("a)|(b") }), ErrInvalidPattern},
			{with(func(r *ConsumerHeartbeat) { r.Pattern = new(strings.Repeat("a{1000}", 9)) }), ErrInvalidPattern},
			{with(func(r *ConsumerHeartbeat) { r.Pattern = new(strings.Repeat("a", maxPatternBytes+1)) }), ErrInvalidPattern},
			{with(func(r *ConsumerHeartbeat) { r.Topics = []string{"h"} }), ErrGroupFull},
			{with(func(r *ConsumerHeartbeat) { r.MemberID, r.Topics = "x", []string{"h"} }), ErrGroupFull},
		} {
			wantError(w.T, w.tryBeat(row.req), row.want)
			wantEqual(w.T, w.savedState(), before)
		}
		wantEqual(w.T, w.Delete(w.Context(), testNamespace, []string{"g"}), []error{ErrNotEmpty})
		wantEqual(w.T, w.state("g"), State("missing")) // As a classic group.
	})
}

func TestNoMemberHearsOfWhatIsNotDurable(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 1)
		release := w.hold("append")
		first := start(func() error { return w.tryBeat(beatOf("x", 0, "")) })
		again := start(func() error { return w.tryBeat(beatOf("x", 0, "")) }) // It writes nothing itself.
		wantEqual(w.T, len(first)+len(again), 0)
		release()
		wantEqual(w.T, []error{<-first, <-again}, []error{nil, nil})
		written := w.term().end
		w.wantBeat(beatOf("x", 2, "a0"), "2: a0")
		wantEqual(w.T, w.term().end, written)
	})
}

func TestSubscribedTopicsAppearGrowAndGo(t *testing.T) {
	for _, pattern := range []*string{nil, new("a|[b-c]|d.|__.*")} {
		inBothWorlds(t, func(w *world, step func()) {
			w.setTopic("d", 1)
			req := beatOf("x", 0, "")
			if req.Topics, req.Pattern = []string{"b", "a", "b"}, pattern; pattern != nil {
				req.Topics = nil
			}
			w.wantBeat(req, "2:")
			for i, row := range []struct {
				topic      string
				partitions int32
				want       string
			}{{"a", 1, "3: a0"}, {"a", 2, "4: a0 a1"}, {"b", 1, "5: a0 a1 b0"}, {"a", 0, "5: b0"}} {
				w.setTopic(row.topic, row.partitions)
				step()
				time.Sleep(refreshPause)
				w.wantBeat(ConsumerHeartbeat{Identity: req.Identity, Epoch: int32(2 + i)}, row.want)
			}
			req.Epoch, req.Owned, req.Topics, req.Pattern = 5, parts(""), []string{"d"}, new("")
			w.wantBeat(req, "7: d0")
		})
	}
}

func TestDroppedTopicsJoinARevocationThatIsUnderWay(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.setTopic("a", 1)
		w.setTopic("b", 1)
		w.setTopic("c", 1)
		for _, row := range []struct {
			epoch               int32
			topics, owned, want string
		}{
			{0, "a b c", "", "2: a0 b0 c0"},
			{2, "b c", "a0 b0 c0", "2: b0 c0"},
			{2, "c", "a0 b0 c0", "2: c0"},
			{2, "c", "b0 c0", "2: c0"},
			{2, "c", "c0", "4: c0"},
		} {
			req := beatOf("x", row.epoch, row.owned)
			req.Topics = strings.Fields(row.topics)
			w.wantBeat(req, row.want)
			step()
		}
	})
}

func TestPatternsMatchWholeNamesAndNoInternalTopicUnawares(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 1)
		w.setTopic("bc", 1)
		for pattern, want := range map[string][]string{
			".*": {"a", "bc"}, "b": nil, "c": nil, "b|bc": {"bc"}, `\Qa`: {"a"}, "a|__consumer_offsets": {cluster.OffsetsTopic, "a"},
		} {
			matches, _, err := w.match(w.Context(), testNamespace, pattern, 0, nil)
			wantEqual(w.T, []any{matches[pattern], err}, []any{want, nil})
		}
	})
}

func TestStaticConsumerKeepsItsPartitionsWhileAway(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.setTopic("a", 2)
		w.wantBeat(beatOf("x@i", 0, ""), "2: a0 a1")
		w.wantBeat(beatOf("y", 0, ""), "3:")
		w.wantBeat(beatOf("x@i", 2, "a0 a1"), "2: a0")
		w.wantBeat(beatOf("x@i", -2, ""), "-2: -")
		step()
		w.wantBeat(beatOf("y", 3, ""), "3: a1")
		w.wantBeat(beatOf("z@i", 0, ""), "3: a0")
		step()
		wantError(w.T, w.tryBeat(beatOf("x@i", 2, "")), ErrFencedInstance)
		wantError(w.T, w.commitAs("x", 2, "a0"), ErrUnknownMember)
		outcomes, err := w.Leave(w.Context(), testNamespace, "g", []Identity{{InstanceID: "i"}, {InstanceID: "j"}})
		wantEqual(w.T, append(outcomes, err), []error{nil, ErrUnknownMember, nil})
		w.wantBeat(beatOf("y", 3, "a1"), "4: a0 a1")
	})
}

func TestConsumerDeadlines(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.setTopic("a", 2)
		w.wantBeat(beatOf("x", 0, ""), "2: a0 a1")
		w.wantBeat(beatOf("y", 0, ""), "3:")
		w.wantBeat(beatOf("x", 2, "a0 a1"), "2: a0")
		step()
		time.Sleep(testRebalance - time.Second)
		w.wantBeat(beatOf("x", 2, "a0 a1"), "2: a0") // That buys no time to revoke.
		time.Sleep(2 * time.Second)
		wantError(w.T, w.tryBeat(beatOf("x", 2, "a0")), ErrUnknownMember)
		w.wantBeat(beatOf("y", 3, ""), "4: a0 a1")
		step()
		time.Sleep(consumerSessionTimeout - time.Second)
		wantEqual(w.T, w.summary(), "consumer Stable")
		time.Sleep(2 * time.Second)
		step()
		wantEqual(w.T, w.summary(), "consumer Empty")
	})
}

func TestOffsetsNeedTheMemberEpoch(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.setTopic("a", 1)
		w.wantBeat(beatOf("x", 0, ""), "2: a0")
		w.setTopic("a", 2)
		w.wantBeat(beatOf("x", 2, "a0"), "3: a0 a1")
		step()
		wantError(w.T, w.commitAs("x", 3, "a0 a1"), nil)
		wantError(w.T, w.commitAs("x", 2, "a0"), nil)
		wantError(w.T, w.commitAs("x", 2, "a0 a1"), ErrStaleMemberEpoch)
		wantError(w.T, w.commitAs("x", 2, "b0"), ErrStaleMemberEpoch)
		wantError(w.T, w.commitAs("x", 4, "a0"), ErrStaleMemberEpoch)
		wantError(w.T, w.commitAs("", -1, "a0"), ErrUnknownMember)
		fetch := func(member string, epoch int32) error {
			return w.AdmitFetch(w.Context(), testNamespace, "g", member, epoch)
		}
		wantEqual(w.T, []error{fetch("", -1), fetch("x", 3), fetch("y", 3)}, []error{nil, nil, ErrUnknownMember})
		wantError(w.T, fetch("x", 2), ErrStaleMemberEpoch)
		w.wantBeat(beatOf("x", -1, ""), "-1: -")
		wantError(w.T, w.commitAs("", -1, "a0"), nil)
	})
}

func partitionsByName(ids []cluster.PartitionID) map[string][]int32 {
	named := map[string][]int32{}
	for _, id := range ids {
		named[string(id.Topic[:1])] = append(named[string(id.Topic[:1])], id.Index)
	}
	return named
}

// classicJoinOf is the request of a classic consumer.
func classicJoinOf(who Identity, topics []string, owned []cluster.PartitionID) JoinRequest {
	metadata := kmsg.ConsumerMemberMetadata{Version: 3, Topics: topics}
	for name, indexes := range partitionsByName(owned) {
		metadata.OwnedPartitions = append(metadata.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: name, Partitions: indexes})
	}
	req := joinAs(who.MemberID, who.InstanceID)
	req.Protocols[0].Metadata = metadata.AppendTo(nil)
	return req
}

func classicAssignment(ids []cluster.PartitionID, userData []byte) []byte {
	assignment := kmsg.ConsumerMemberAssignment{UserData: userData}
	for name, indexes := range partitionsByName(ids) {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: name, Partitions: indexes})
	}
	return assignment.AppendTo(nil)
}

// rejoin has a classic consumer of topic a join and sync. As a leader it gives itself the assignment.
func (w *world) rejoin(memberID, owned string, assignment []byte) (Identity, string) {
	w.Helper()
	joined, err := w.Join(w.Context(), testNamespace, "g", classicJoinOf(Identity{MemberID: memberID}, []string{"a"}, parts(owned)))
	wantError(w.T, err, nil)
	who := Identity{MemberID: joined.MemberID}
	synced, err := w.Sync(w.Context(), testNamespace, "g",
		SyncRequest{Identity: who, Generation: joined.Generation, Assignments: map[string][]byte{joined.MemberID: assignment}})
	wantError(w.T, err, nil)
	var given kmsg.ConsumerMemberAssignment
	wantError(w.T, given.ReadFrom(synced.Assignment), nil)
	return who, fmt.Sprint(joined.Generation, given.Topics)
}

func TestLiveGroupChangesProtocolAndBack(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.setTopic("a", 2)
		old, _ := w.rejoin("", "", classicAssignment(parts("a0 a1"), nil))
		heartbeat := func(generation int32, want error) {
			w.Helper()
			step()
			wantError(w.T, w.Heartbeat(w.Context(), testNamespace, "g", old, generation), want)
		}
		wantRejoin := func(owned, want string) {
			w.Helper()
			_, got := w.rejoin(old.MemberID, owned, classicAssignment(parts("a0 a1"), nil))
			wantEqual(w.T, got, want)
		}
		wantError(w.T, w.commitAs(old.MemberID, 1, "a0"), nil)

		w.wantBeat(beatOf("x", 0, ""), "2:")
		heartbeat(1, ErrRebalancing)
		wantRejoin("a0 a1", "1 [{a [0]}]")
		w.wantBeat(beatOf("x", 2, ""), "2:")
		heartbeat(1, ErrRebalancing)
		wantRejoin("a0", "2 [{a [0]}]")
		w.wantBeat(beatOf("x", 2, ""), "2: a1")
		heartbeat(2, nil)
		wantError(w.T, w.commitAs(old.MemberID, 1, "a0"), nil)
		wantError(w.T, w.commitAs(old.MemberID, 1, "a1"), ErrIllegalGeneration)
		_, err := w.Join(w.Context(), testNamespace, "g", joinAs("", "", "other"))
		wantError(w.T, err, ErrInconsistentProtocol)
		wantEqual(w.T, w.summary(), "consumer Stable")

		w.wantBeat(beatOf("x", -1, ""), "-1: -")
		heartbeat(2, ErrRebalancing)
		wantRejoin("a0", "3 [{a [0 1]}]")
		heartbeat(3, nil)
		wantEqual(w.T, []any{w.summary(), len(w.committed("g"))}, []any{"classic Stable", 1})
	})
}

func TestUpgradeDuringARebalanceRespectsWhatMembersStillHold(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 3)
		w.rejoin("", "", classicAssignment(parts("a0 a1 a2"), nil))
		waiting := start(func() error {
			_, err := w.Join(w.Context(), testNamespace, "g", classicJoinOf(Identity{}, []string{"a"}, nil))
			return err
		})
		w.wantBeat(beatOf("x", 0, ""), "2:")
		wantError(w.T, <-waiting, ErrRebalancing)
	})
}

func TestOnlyPlainConsumersAreUpgraded(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 1)
		w.rejoin("", "", classicAssignment(parts("a0"), []byte("tasks")))
		wantError(w.T, w.tryBeat(beatOf("x", 0, "")), ErrNotFound)
		wantEqual(w.T, w.summary(), "classic Stable")

		// An empty group takes whichever protocol comes.
		time.Sleep(testSession + time.Second)
		w.wantBeat(beatOf("x", 0, ""), "2: a0")
		w.wantBeat(beatOf("x", -1, ""), "-1: -")
		w.lead("g")
		w.failOver()
		wantEqual(w.T, w.summary(), "classic Stable")
		wantError(w.T, w.tryBeat(beatOf("x", 0, "")), ErrNotFound) // Its subscription is malformed.
	})
}

func FuzzClassicConsumerProtocol(f *testing.F) {
	f.Add(classicJoinOf(Identity{}, []string{"a", "b"}, parts("a0 a7")).Protocols[0].Metadata)
	f.Add(classicAssignment(parts("a1 b0"), nil))
	topic := letterTopics(2)[0]
	find := func(name string) (topicShape, bool) { return map[string]topicShape{"a": topic}[name], name == "a" }
	f.Fuzz(func(t *testing.T, data []byte) {
		subscribed, _ := parseSubscription(data, find)
		assigned, _ := parseAssignment(data, find)
		for _, id := range append(assigned, subscribed.owned...) {
			if !slices.Contains(parts("a0 a1"), id) {
				t.Errorf("%v does not exist", id)
			}
		}
	})
}
