package ledgers_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

func (r *rig) delete(ids ...ledgers.ID) {
	r.t.Helper()
	_, err := r.Client.Delete(r.t.Context(), ids, meta.Txn{})
	must(r.t, err)
	synctest.Wait()
}

func (r *rig) wantGone(marks int) {
	r.t.Helper()
	holders := 0
	for _, b := range r.Bookies {
		holders += min(1, len(b.Ledgers()))
	}
	if dead := r.health().Dead; holders != 0 || dead != marks {
		r.t.Fatalf("%d bookies hold entries and %d marks stand, want none and %d", holders, dead, marks)
	}
}

func TestDeletionIsPromptAndSharesTheCallersTransaction(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		var ids []ledgers.ID
		for range ledgers.MaxDelete {
			ids = append(ids, r.create().write(1).close())
		}
		reader := r.open(ids[0])
		_, err := r.Client.Delete(t.Context(), ids, refusal())
		wantError(t, err, meta.ErrConflict)
		synctest.Wait()
		wantContents(t, reader, 0)

		revision, err := r.Client.Delete(t.Context(), append(ids, ids[0]), put("chains/a"))
		if must(t, err); r.revisionOf("chains/a") != revision {
			t.Fatal("the caller's write is not at the returned revision")
		}
		synctest.Wait()
		r.wantGone(0)
		_, err = reader.Read(t.Context(), 0, bookie.Seek{}, 0)
		wantError(t, err, ledgers.ErrNotFound)
		r.delete(ids...)

		if _, err = r.Client.Delete(t.Context(), append(ids, 1), meta.Txn{}); err == nil {
			t.Fatal("more than MaxDelete ledgers were accepted")
		}
		_, err = r.Client.Delete(t.Context(), []ledgers.ID{r.create().ID()}, meta.Txn{})
		wantError(t, err, ledgers.ErrNotClosed)
	})
}

func TestDeleteCopesWithARecordThatRepairChanges(t *testing.T) {
	withRig(t, 4, func(t *testing.T, r *rig) {
		id := r.create().write(1).close()
		record, spare := r.record(id), r.outsider(id)
		var once sync.Once
		client := r.client(ledgers.Options{Store: hookedStore{r.store, func(ctx context.Context, _ meta.Txn) {
			once.Do(func() { must(t, r.Client.AddHolder(ctx, record, spare.ID())) })
		}}}, nil)
		_, err := client.Delete(t.Context(), []ledgers.ID{id}, meta.Txn{})
		must(t, err)
		if synctest.Wait(); !spare.Holding(id).Fenced {
			t.Fatal("the holder that repair had added was not told")
		}
	})
}

func TestMarkStaysUntilEveryHolderHasConfirmedOrIsForgotten(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := r.create().write(1).close()
		r.Bookies[0].SetDown(true)
		r.Bookies[1].SetDown(true)
		r.delete(id)
		r.maintain(r.client(ledgers.Options{}, nil))
		r.Bookies[0].SetDown(false)
		pass(10 * time.Second)
		if len(r.Bookies[0].Ledgers()) != 0 || r.health().Dead != 1 {
			t.Fatalf("with one holder left: %v on the other, %d marks", r.Bookies[0].Ledgers(), r.health().Dead)
		}
		must(t, r.Client.Forget(t.Context(), r.Bookies[1].ID()))
		if pass(10 * time.Second); r.health().Dead != 0 {
			t.Fatal("the mark waits for a forgotten bookie")
		}
	})
}

func TestDeletionReachesAReplacedBookie(t *testing.T) {
	withRig(t, 2, func(t *testing.T, r *rig) {
		p := r.createOn(r.Client, ledgers.Spec{Replicas: 1})
		old := r.ensemble(p.ID())[0]
		old.SetHung(true)
		p.write(1)
		pass(6 * time.Second)
		old.SetHung(false) // It stores an entry of a fragment that no longer names it.
		synctest.Wait()
		wantRuns(t, old, p.ID(), run(0, 1))
		r.delete(p.close())
		r.wantGone(0)
	})
}

func TestNothingIsDeletedWithoutAMark(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		id := r.create().write(1).close()
		// As after the restore of an older backup, nothing refers to the ledger.
		records, _, err := r.store.List(t.Context(), ledgers.LedgerPrefix)
		must(t, err)
		r.maintain(r.Client)
		_, err = r.store.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Delete(records[0].Key)}})
		must(t, err)
		pass(2 * ledgers.FloorInterval)
		wantRuns(t, r.Bookies[0], id, run(0, 1))
	})
}

func TestFloorStaysBelowOpenLedgersAndBarsOldIDs(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		early := r.client(ledgers.Options{}, nil)
		r.createOn(early, ledgers.Spec{}).close() // It keeps the rest of the first block of IDs.
		open := r.create()
		last := r.create().close()
		r.maintain(r.Client)
		if pass(ledgers.FloorInterval); r.Bookies[0].Floor() != open.ID() {
			t.Fatalf("the floor is %d, want the open ledger %d", r.Bookies[0].Floor(), open.ID())
		}
		open.write(1).close()
		if pass(ledgers.FloorInterval); r.Bookies[0].Floor() != last+1 {
			t.Fatalf("the floor is %d, want %d", r.Bookies[0].Floor(), last+1)
		}
		r.createOn(early, ledgers.Spec{}).write(1).wantConfirmed(0)
	})
}

func TestFloorSparesALedgerCreatedJustBeforeItRises(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		early := r.client(ledgers.Options{}, nil)
		r.createOn(early, ledgers.Spec{}).close()
		high := r.create().close()
		controller, commits := r.gatedClient()
		open := commits.shut()
		r.maintain(controller)
		pass(ledgers.FloorInterval)
		p := r.createOn(early, ledgers.Spec{})
		open()
		if r.revisionOf(ledgers.FloorKey) == 0 || p.ID() > high || r.Bookies[0].Floor() != p.ID() {
			t.Fatalf("the floor is %d, with ledger %d open below %d", r.Bookies[0].Floor(), p.ID(), high)
		}
		p.write(1).wantConfirmed(0)
	})
}

func TestIdleClusterIsLeftAlone(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		r.create().write(1).close()
		r.create().write(1)
		var calls counter
		r.maintain(r.client(ledgers.Options{}, calls.wrap))
		pass(ledgers.FloorInterval)
		if first := calls.take(); first["Inspect"] != 3 || first["Delete"] != 3 {
			t.Fatalf("the first round made these calls: %v", first)
		}
		before := r.store.Revision()
		pass(2 * ledgers.FloorInterval)
		if idle := calls.take(); len(idle) != 0 || r.store.Revision() != before {
			t.Fatalf("while idle: calls %v, and %d commits", idle, r.store.Revision()-before)
		}
		if !slices.ContainsFunc(r.Client.Bookies(), func(b ledgers.BookieStatus) bool { return b.Status.UsedBytes > 0 }) {
			t.Fatal("the bookies' space is not reported")
		}
	})
}

func TestNodeFromBeforeARestoreCannotCreate(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		stale := r.Client
		old := r.create().close()
		r.Identity.LedgerIncarnation++
		restored := r.client(ledgers.Options{}, nil)
		if id := r.createOn(restored, ledgers.Spec{}).close(); id>>38 != old>>38+1 {
			t.Fatalf("ledger %x follows %x across a restore", id, old)
		}
		r.maintain(restored)
		pass(ledgers.FloorInterval)
		if _, err := stale.Create(t.Context(), ledgers.Spec{}, newPen(t), nil); err == nil || !strings.Contains(err.Error(), "restart") {
			t.Fatalf("got %v, want the advice to restart", err)
		}
	})
}

func TestWriteBackThatLandsAfterTheDeletionLeaksNothing(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := r.create().write(2).ID()
		slow := r.Bookies[0]
		r.recover(r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			if b != slow {
				return b
			}
			return tap{Service: b, read: corrupting(b), add: func(request bookie.AddRequest, done bookie.AddObserver) {
				time.AfterFunc(time.Second, func() { b.Add(request, done) })
			}}
		}), id)
		r.delete(id)
		r.wantGone(0)
		pass(2 * time.Second)
		r.wantGone(0)
	})
}
