package groups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// A ledgerOfStates is a ShareStates that only remembers where each partition was to start.
type ledgerOfStates struct {
	t *testing.T

	mu      sync.Mutex
	starts  map[cluster.PartitionID]int64
	stamp   int64
	failure error
	gate    chan struct{}
}

func (w *world) keepStates() *ledgerOfStates {
	states := &ledgerOfStates{t: w.T, starts: map[cluster.PartitionID]int64{}}
	w.SetShareStates(states)
	return states
}

func (l *ledgerOfStates) call(ctx context.Context, stamp int64, do func()) error {
	l.mu.Lock()
	gate := l.gate
	if stamp <= l.stamp {
		l.t.Errorf("stamp %d follows %d", stamp, l.stamp)
	}
	l.stamp = stamp
	l.mu.Unlock()
	if gate != nil {
		select {
		case <-gate:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure == nil {
		do()
	}
	return l.failure
}

func (l *ledgerOfStates) Initialize(ctx context.Context, _ tenancy.NamespaceID, _ string, stamp int64, starts map[cluster.PartitionID]int64) error {
	return l.call(ctx, stamp, func() {
		for id, start := range starts {
			if _, found := l.starts[id]; !found {
				l.starts[id] = start
			}
		}
	})
}

func (l *ledgerOfStates) Delete(ctx context.Context, _ tenancy.NamespaceID, _ string, stamp int64, topics []ShareTopic) error {
	return l.call(ctx, stamp, func() {
		for _, topic := range topics {
			maps.DeleteFunc(l.starts, func(id cluster.PartitionID, _ int64) bool { return id.Topic == topic.ID && id.Index < topic.Partitions })
		}
	})
}

func (l *ledgerOfStates) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
}

func (l *ledgerOfStates) hold() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	gate := make(chan struct{})
	l.gate = gate
	return func() { close(gate) }
}

func (l *ledgerOfStates) want(want string) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	var words []string
	for _, id := range slices.SortedFunc(maps.Keys(l.starts), comparePartitions) {
		words = append(words, fmt.Sprintf("%c%d=%d", id.Topic[0], id.Index, l.starts[id]))
	}
	wantEqual(l.t, strings.Join(words, " "), want)
}

func sharing(member string, epoch int32, topics ...string) ShareHeartbeat {
	return ShareHeartbeat{MemberID: member, Epoch: epoch, Topics: topics}
}

func (w *world) tryShare(req ShareHeartbeat) error {
	_, err := w.ShareHeartbeat(w.Context(), testNamespace, "g", req)
	return err
}

// wantShare compares the answer as wantBeat does.
func (w *world) wantShare(req ShareHeartbeat, want string) {
	w.Helper()
	standing, err := w.ShareHeartbeat(w.Context(), testNamespace, "g", req)
	wantError(w.T, err, nil)
	assignment := show(standing.Assignment)
	if standing.Assignment == nil {
		assignment = "-"
	}
	wantEqual(w.T, strings.TrimSpace(fmt.Sprintf("%d: %s", standing.Epoch, assignment)), want)
}

func (w *world) deleteGroup() error { return w.Delete(w.Context(), testNamespace, []string{"g"})[0] }

func (w *world) shareTopics() (names string) {
	w.Helper()
	topics, err := w.ShareTopics(w.Context(), testNamespace, "g")
	wantError(w.T, err, nil)
	for _, topic := range topics {
		names += fmt.Sprint(topic.Name, topic.Partitions)
	}
	return names
}

func TestShareMembersOutnumberPartitions(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		states := w.keepStates()
		w.setTopic("a", 2)
		for _, row := range []struct {
			req         ShareHeartbeat
			want, state string
		}{
			{sharing("x", 0, "a"), "3: a0 a1", "Stable"},
			{sharing("x", 3), "3: -", "Stable"},
			{sharing("y", 0, "a", "a"), "4: a1", "Stable"},
			{sharing("x", 3), "4: a0", "Stable"},
			{sharing("x", 3), "4: a0", "Stable"}, // The answer was lost.
			{sharing("z", 0, "a"), "5: a0", "Stable"},
			{sharing("w", 0, "a"), "6: a1", "Stable"},
			{sharing("x", 4), "6: -", "Stable"},
			{sharing("y", 4), "6: -", "Stable"},
			{sharing("y", 0, "a"), "6: a1", "Stable"},
			{sharing("w", -1), "-1: -", "Stable"},
			{sharing("z", -1), "-1: -", "Stable"},
			{sharing("y", 6, []string{}...), "9:", "Stable"},
			{sharing("x", 6), "9: a0 a1", "Stable"},
			{sharing("y", -1), "-1: -", "Stable"},
			{sharing("x", -1), "-1: -", "Empty"},
		} {
			w.wantShare(row.req, row.want)
			step()
			wantEqual(w.T, w.summary(), "share "+row.state)
		}
		states.want("a0=-1 a1=-1")
		time.Sleep(2 * offsetRetention)
		wantEqual(w.T, w.summary(), "share Empty")
		wantError(w.T, w.deleteGroup(), nil)
		step()
		wantEqual(w.T, w.summary(), "missing")
		states.want("")
		w.wantShare(sharing("x", 0, "a"), "3: a0 a1")
	})
}

func TestShareEpochsAndBadRequests(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 1)
		wantError(w.T, w.tryShare(sharing("x", 1)), ErrNotFound)
		wantError(w.T, w.tryShare(sharing("x", -1)), ErrNotFound)
		for _, bad := range []ShareHeartbeat{
			sharing("x", 0), sharing(" ", 0, "a"), sharing(strings.Repeat("x", 37), 0, "a"), sharing("x", -2), {MemberID: "x", Rack: new(""), Topics: []string{"a"}},
		} {
			wantError(w.T, w.tryShare(bad), ErrInvalidRequest)
		}
		wantEqual(w.T, w.summary(), "missing")
		w.wantShare(sharing("x", 0, "a"), "3: a0")
		wantError(w.T, w.tryShare(sharing("x", 4)), ErrFencedMemberEpoch)
		wantError(w.T, w.tryShare(sharing("x", 1)), ErrFencedMemberEpoch)
		wantError(w.T, w.tryShare(sharing("y", 3)), ErrUnknownMember)
		wantError(w.T, w.tryShare(sharing("y", -1)), ErrUnknownMember)
		wantError(w.T, w.deleteGroup(), ErrNotEmpty)
		_, err := w.DescribeShares(w.Context(), testNamespace+1, "g")
		wantError(w.T, err, ErrNotCoordinator)
	})
}

func TestShareGroupFollowsItsTopics(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		states := w.keepStates()
		w.setTopic("a", 1)
		w.wantShare(sharing("x", 0, "a", "b"), "3: a0")
		step()
		w.setTopic("a", 3)
		w.setTopic("b", 1)
		w.wantShare(sharing("x", 3), "5: a0 a1 a2 b0")
		step()
		w.wantShare(sharing("x", 3), "5: a0 a1 a2 b0") // It never heard of epoch 4 either.
		states.want("a0=-1 a1=0 a2=0 b0=-1")
		w.setTopic("a", 0)
		wantEqual(w.T, w.shareTopics(), "b1")
		w.wantShare(sharing("x", 5), "6: b0")
		w.wantShare(sharing("x", -1), "-1: -")
		time.Sleep(sweepInterval + time.Second)
		step()
		wantError(w.T, w.readShare(w.Context(), testNamespace, "g", func(_ *shard, g *shareGroup) { wantEqual(w.T, len(g.header.topics), 1) }), nil)
	})
}

func TestNoPartitionIsAssignedBeforeItsState(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		states := w.keepStates()
		w.setTopic("a", 2)
		states.fail(errors.New("away"))
		w.wantShare(sharing("x", 0, "a"), "2:")
		step()
		wantEqual(w.T, w.shareTopics(), "a2")

		states.fail(nil)
		release := states.hold()
		w.wantShare(sharing("x", 2), "2: -") // It does not wait for long.
		second := start(func() error { w.wantShare(sharing("y", 0, "a"), "4: a1"); return nil })
		release()
		<-second
		step()
		w.wantShare(sharing("x", 2), "4: a0")
		states.want("a0=-1 a1=-1")
	})
}

func TestShareAnswersWaitForTheLog(t *testing.T) {
	inWorld(t, func(w *world) {
		states := w.keepStates()
		w.setTopic("a", 1)
		w.hold("append")
		joining := start(func() error { return w.tryShare(sharing("x", 0, "a")) })
		wantEqual(w.T, len(joining), 0)
		w.failOver()
		wantError(w.T, <-joining, ErrNotCoordinator)
		states.want("")
		wantEqual(w.T, w.summary(), "missing")
	})
}

func TestShareSessionsEnd(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 2)
		w.wantShare(sharing("x", 0, "a"), "3: a0 a1")
		w.wantShare(sharing("y", 0, "a"), "4: a1")
		time.Sleep(consumerSessionTimeout - time.Second)
		w.failOver() // Sessions start afresh.
		w.wantShare(sharing("x", 3), "4: a0")
		time.Sleep(consumerSessionTimeout - time.Second)
		w.wantShare(sharing("x", 4), "4: -")
		time.Sleep(2 * time.Second)
		w.wantShare(sharing("x", 4), "5: a0 a1")
		wantError(w.T, w.tryShare(sharing("y", 4)), ErrUnknownMember)
	})
}

func TestShareOffsetsChangeOnlyWhileTheGroupIsKeptEmpty(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		states, a, b := w.keepStates(), cluster.TopicID{'a'}, cluster.TopicID{'b'}
		w.setTopic("a", 2)
		w.setTopic("b", 1)
		starts := map[cluster.PartitionID]int64{{Topic: a}: 7}
		alter := func() error {
			return w.AlterShareOffsets(w.Context(), testNamespace, "g", []ShareTopic{{"a", a, 2}}, starts, func(ctx context.Context, stamp int64) error {
				return states.call(ctx, stamp, func() { maps.Copy(states.starts, starts) })
			})
		}
		_, err := w.DeleteShareOffsets(w.Context(), testNamespace, "g", nil)
		wantError(w.T, err, ErrNotFound)
		release := states.hold()
		altering := start(alter)
		wantError(w.T, w.tryShare(sharing("x", 0, "a")), ErrNotAvailable)
		wantError(w.T, w.deleteGroup(), ErrNotAvailable)
		release()
		wantError(w.T, <-altering, nil)
		step()
		w.wantShare(sharing("x", 0, "a", "b"), "3: a0 a1 b0")
		states.want("a0=7 a1=0 b0=-1")
		wantError(w.T, alter(), ErrNotEmpty)
		w.wantShare(sharing("x", -1), "-1: -")

		known, err := w.DeleteShareOffsets(w.Context(), testNamespace, "g", []cluster.TopicID{a, {'c'}})
		wantError(w.T, err, nil)
		wantEqual(w.T, known, map[cluster.TopicID]bool{a: true})
		step()
		wantEqual(w.T, w.shareTopics(), "b1")

		// A deletion that fails may have taken effect.
		states.fail(errors.New("no answer"))
		wantError(w.T, w.deleteGroup(), ErrNotAvailable)
		states.fail(nil)
		delete(states.starts, cluster.PartitionID{Topic: b})
		step()
		w.wantShare(sharing("x", 0, "a", "b"), "6: a0 a1 b0")
		states.want("a0=-1 a1=-1 b0=-1")

		// With all of its partitions altered, a topic needs no further epoch to be assigned.
		w.wantShare(sharing("x", -1), "-1: -")
		wantError(w.T, w.deleteGroup(), nil)
		starts[cluster.PartitionID{Topic: a, Index: 1}] = 8
		wantError(w.T, alter(), nil)
		step()
		w.wantShare(sharing("x", 0, "a"), "2: a0 a1")
	})
}

func TestAGroupIDHasOneType(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.setTopic("a", 1)
		ctx, id := w.Context(), parts("a0")[0]
		w.wantShare(sharing("x", 0, "a"), "3: a0")
		for range 2 {
			step()
			_, err := w.Join(ctx, testNamespace, "g", joinAs("", ""))
			wantError(w.T, err, ErrInconsistentProtocol)
			wantError(w.T, w.assign("g", Joined{MemberID: "x", Generation: 3}), ErrUnknownMember)
			wantError(w.T, w.Heartbeat(ctx, testNamespace, "g", Identity{MemberID: "x"}, 3), ErrUnknownMember)
			_, err = w.Leave(ctx, testNamespace, "g", []Identity{{MemberID: "x"}})
			wantError(w.T, err, ErrUnknownMember)
			wantError(w.T, w.tryBeat(beatOf("x", 0, "")), ErrNotFound)
			wantError(w.T, w.commit("g", id, 1), ErrShareGroup)
			wantError(w.T, w.CommitTxn(ctx, testNamespace, "g", TxnCommitRequest{
				CommitRequest: CommitRequest{Generation: NoGeneration, Offsets: Offsets{id: {}}},
				Enlist:        func(cluster.PartitionID) (int32, error) { return 0, nil },
			}), ErrShareGroup)
			_, err = w.DeleteOffsets(ctx, testNamespace, "g", nil)
			wantError(w.T, err, ErrNotFound)
			wantEqual(w.T, w.state("g"), State("missing"))
			_ = w.tryShare(sharing("x", -1)) // The second round is with no member.
		}
		wantError(w.T, w.deleteGroup(), nil)

		release := w.hold("append")
		committing := start(func() error { return w.commit("g", id, 1) })
		wantError(w.T, w.tryShare(sharing("x", 0, "a")), ErrNotAvailable)
		release()
		wantError(w.T, <-committing, nil)
		wantError(w.T, w.tryShare(sharing("x", 0, "a")), ErrNotFound)
		wantError(w.T, w.AlterShareOffsets(ctx, testNamespace, "g", nil, nil, nil), ErrNotFound)
	})
}

func TestShareLimitsChangeNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 1)
		w.setTopic("b", maxGroupBytes/partitionBytes)
		wantError(w.T, w.tryShare(sharing("x", 0, "b")), ErrGroupFull)
		wantEqual(w.T, w.summary(), "missing")
		w.wantShare(sharing("x", 0, "a"), "3: a0")
		wantError(w.T, w.tryShare(sharing("x", 3, "b")), ErrGroupFull)
		w.wantShare(sharing("x", 3), "3: -")
		wantEqual(w.T, w.shareTopics(), "a1")

		w.wantShare(sharing("x", -1), "-1: -")
		wantError(w.T, w.deleteGroup(), nil)
		synctest.Wait()
		sh, _ := w.serve(w.Context(), testNamespace, "g", func(*shard) error { return nil })
		wantEqual(w.T, []int{len(sh.groups), sh.savedBytes, sh.memberBytes}, []int{0, 0, 0})
	})
	saved := shareState{members: map[string]*shareMember{}}
	for i := range MaxShareMembers {
		saved.members[fmt.Sprint(i)] = &shareMember{id: fmt.Sprint(i)}
	}
	g, around := newShareGroup(saved, time.Time{}), surroundings{roomBytes: maxGroupBytes, findTopic: func(string) (none topicShape, _ bool) { return none, false }}
	_, err := g.heartbeat(around, sharing("x", 0, "a"), time.Second)
	wantError(t, err, ErrGroupFull)
	_, err = g.heartbeat(around, sharing("7", 0, "a"), time.Second)
	wantError(t, err, nil)
}
