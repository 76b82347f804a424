package groups

import (
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
)

type positions = map[cluster.PartitionID]int64

func TestCommitIsShownOnlyOnceDurableAndSettlesAfterItsTimeout(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.newTopic()
		wantError(w.T, w.commit("g", id, 1), nil)
		release := w.hold("append")
		wantError(w.T, w.commit("g", id, 2), ErrNotAvailable)
		third := start(func() error { return w.commit("g", id, 3) })
		wantEqual(w.T, w.committed("g"), positions{id: 1})
		wantEqual(w.T, len(third), 0)

		w.locked(func() { w.refuseCount = 3 })
		release()
		wantError(w.T, <-third, nil)
		wantEqual(w.T, w.committed("g"), positions{id: 3})
		wantEqual(w.T, w.term().end, int64(3))
		w.failOver()
		wantEqual(w.T, w.committed("g"), positions{id: 3})
	})
}

func TestWaitingCommitsShareOneAppend(t *testing.T) {
	inWorld(t, func(w *world) {
		id, release := w.newTopic(), w.hold("append")
		var results []chan error
		for i := range 20 {
			results = append(results, start(func() error { return w.commit(strings.Repeat("g", i), id, 5) }))
		}
		release()
		for _, result := range results {
			wantError(w.T, <-result, nil)
		}
		wantEqual(w.T, len(w.term().batches), 2)
	})
}

func TestNothingIsServedBeforeReplayEnds(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.newTopic()
		wantError(w.T, w.commit("g", id, 1), nil)
		release := w.hold("read")
		w.failOver()
		_, err := w.FetchAll(w.Context(), testNamespace, "g")
		wantError(w.T, err, ErrLoading)
		_, err = w.List(w.Context(), testNamespace)
		wantError(w.T, err, ErrLoading)
		patient := start(func() error { return w.commit("g", id, 2) })
		release()
		wantError(w.T, <-patient, nil)
	})
}

func TestUnreadableLogIsNotServed(t *testing.T) {
	inWorld(t, func(w *world) {
		future := recordbatch.Build([]recordbatch.Record{{Key: []byte{recordVersion + 1}}}, recordbatch.BuildOptions{})
		_, err := w.term().AppendWait(w.Context(), future, bookie.ClassDrain)
		wantError(w.T, err, nil)
		_, err = w.FetchAll(w.Context(), testNamespace, "g")
		wantError(w.T, err, ErrNotAvailable)
		wantEqual(w.T, strings.Contains(err.Error(), "version 2"), true)
	})
}

func TestLosingThePartitionAnswersWaitersAndKeepsTheGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		id, member := w.newTopic(), w.lead("g")
		before, _ := w.Describe(w.Context(), testNamespace, "g")
		syncing, err := w.Join(w.Context(), testNamespace, "other", joinAs("", ""))
		wantError(w.T, err, nil)
		w.hold("ack")
		waiters := []chan error{
			start(func() error { return w.commit("simple", id, 9) }),
			start(func() error { return w.assign("other", syncing) }),
			start(func() error {
				_, err := w.Join(w.Context(), testNamespace, "g", joinAs("", ""))
				return err
			}),
		}
		began := time.Now()
		w.failOver()
		for _, waiter := range waiters {
			wantError(w.T, <-waiter, ErrNotCoordinator)
		}
		wantEqual(w.T, time.Since(began), time.Duration(0))
		after, _ := w.Describe(w.Context(), testNamespace, "g")
		wantEqual(w.T, after, before)
		wantEqual(w.T, w.committed("simple"), positions{id: 9}) // It was durable, and not acknowledged.
		wantError(w.T, w.Heartbeat(w.Context(), testNamespace, "g", Identity{MemberID: member.MemberID}, 1), nil)
	})
}

func TestSessionsExpireAndIdleGroupsCostNoGoroutine(t *testing.T) {
	inWorld(t, func(w *world) {
		w.lead("g")
		wantError(w.T, w.commit("simple", w.newTopic(), 1), nil)
		synctest.Wait()
		stacks := make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		wantEqual(w.T, strings.Contains(string(stacks), "(*shard)"), false)
		time.Sleep(testSession + 1)
		w.failOver()
		wantEqual(w.T, w.state("g"), Empty)
	})
}

func TestDeleteFollowsEarlierWritesAndKeepsMembersOut(t *testing.T) {
	inWorld(t, func(w *world) {
		first, second, member := w.newTopic(), w.newTopic(), w.lead("g")
		wantEqual(w.T, w.Delete(w.Context(), testNamespace, []string{"g", "x"}), []error{ErrNotEmpty, ErrNotFound})
		_, err := w.Leave(w.Context(), testNamespace, "g", []Identity{{MemberID: member.MemberID}})
		wantError(w.T, err, nil)

		release := w.hold("append")
		start(func() error { return w.commit("g", first, 1) })
		start(func() error { return w.commit("g", second, 1) })
		deleted := start(func() error { return w.Delete(w.Context(), testNamespace, []string{"g"})[0] })
		_, err = w.Join(w.Context(), testNamespace, "g", joinAs("", ""))
		wantError(w.T, err, ErrNotAvailable)
		release()
		wantError(w.T, <-deleted, nil)
		for range 2 {
			wantEqual(w.T, w.state("g"), State("missing"))
			w.failOver()
		}
		wantEqual(w.T, w.lead("g").Generation, int32(1))
	})
}

func TestNamespacesDoNotMeet(t *testing.T) {
	inWorld(t, func(w *world) {
		const other = testNamespace + 1
		w.lead("g")
		_, err := w.Describe(w.Context(), other, "g")
		wantError(w.T, err, ErrNotCoordinator)
		w.locked(func() { w.etcdDown = true })
		_, err = w.Find(w.Context(), other, "g")
		wantError(w.T, err, ErrNotAvailable)
		_, err = w.Find(w.Context(), testNamespace, "g")
		wantError(w.T, err, nil)
		w.locked(func() { w.etcdDown = false })
		_, err = w.Find(w.Context(), other, "g")
		wantError(w.T, err, nil)
		_, err = w.Describe(w.Context(), other, "g")
		wantError(w.T, err, ErrNotFound)
	})
}

func TestSweepDropsWhatIsDeadSoThatCompactionBoundsTheLog(t *testing.T) {
	inWorld(t, func(w *world) {
		kept, doomed := w.newTopic(), w.newTopic()
		w.lead("vacant")
		wantError(w.T, w.commit("quiet", kept, 7), nil)
		wantError(w.T, w.commit("quiet", doomed, 8), nil)
		wantError(w.T, w.commit("orphan", doomed, 9), nil)
		for i := range int64(200) {
			wantError(w.T, w.commit("busy", kept, i), nil)
		}
		w.deleteTopic(doomed)

		w.locked(func() { w.etcdDown = true })
		time.Sleep(testSession + vacantGroupAge + sweepInterval)
		wantEqual(w.T, w.committed("quiet"), positions{kept: 7, doomed: 8}) // The catalogue may be behind.
		w.locked(func() { w.etcdDown = false })
		time.Sleep(sweepInterval)
		for range 2 {
			wantEqual(w.T, w.committed("quiet"), positions{kept: 7})
			wantEqual(w.T, w.committed("busy"), positions{kept: 199})
			wantEqual(w.T, []State{w.state("vacant"), w.state("orphan")}, []State{"missing", "missing"})
			w.failOver()
		}
		wantEqual(w.T, len(w.term().batches), 3) // The two offsets, and the empty batch that ends the log.
	})
}

func TestLimitsRefuseOnlyGrowth(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.newTopic()
		wantError(w.T, w.commit("g", id, 1), nil)
		sh := w.shards[w.logID()]
		set := func(counter *int, value int) {
			synctest.Wait()
			sh.mu.Lock()
			defer sh.mu.Unlock()
			*counter = value
		}
		set(&sh.savedBytes, maxSavedBytes)
		wantError(w.T, w.commit("h", id, 1), ErrOffsetsFull)
		wantError(w.T, w.commit("g", id, 2), nil)
		wantEqual(w.T, w.state("h"), State("missing"))
		set(&sh.memberBytes, maxMemberBytes)
		_, err := w.Join(w.Context(), testNamespace, "g", joinAs("", ""))
		wantError(w.T, err, ErrGroupFull)
		set(&sh.queuedBytes, maxQueuedBytes+1)
		wantError(w.T, w.commit("g", id, 3), ErrNotAvailable)
		wantEqual(w.T, w.committed("g"), positions{id: 2})
	})
}

func TestBadRequests(t *testing.T) {
	inWorld(t, func(w *world) {
		join := func(group string, edit func(*JoinRequest)) error {
			req := joinAs("", "")
			edit(&req)
			_, err := w.Join(w.Context(), testNamespace, group, req)
			return err
		}
		long := strings.Repeat("x", maxIDBytes+1)
		wantError(w.T, join("", func(*JoinRequest) {}), ErrInvalidGroupID)
		wantError(w.T, join(long, func(*JoinRequest) {}), ErrInvalidGroupID)
		wantError(w.T, join("g", func(r *JoinRequest) { r.SessionTimeout = minSessionTimeout - 1 }), ErrInvalidSessionTimeout)
		wantError(w.T, join("g", func(r *JoinRequest) { r.SessionTimeout = maxSessionTimeout + 1 }), ErrInvalidSessionTimeout)
		wantError(w.T, join("g", func(r *JoinRequest) { r.MemberID = "stranger" }), ErrUnknownMember)
		wantError(w.T, join("g", func(r *JoinRequest) { r.Protocols = nil }), ErrInconsistentProtocol)
		wantError(w.T, join("g", func(r *JoinRequest) { r.ProtocolType = long }), ErrInconsistentProtocol)
		wantError(w.T, w.Commit(w.Context(), testNamespace, "g", CommitRequest{Generation: 1}), ErrNotFound)
		wantEqual(w.T, len(w.shards[w.logID()].groups), 0)
		wantError(w.T, join("g", func(r *JoinRequest) { r.Protocols = append(r.Protocols, r.Protocols...) }), nil)
	})
}

func TestDeposedCoordinatorGivesNoOffsets(t *testing.T) {
	inWorld(t, func(w *world) {
		wantError(w.T, w.commit("g", w.newTopic(), 1), nil)
		defer w.hold("confirm")()
		fetched := start(func() error {
			_, err := w.FetchAll(w.Context(), testNamespace, "g")
			return err
		})
		wantEqual(w.T, len(fetched), 0)
		w.failOver()
		wantError(w.T, <-fetched, ErrNotCoordinator)
	})
}
