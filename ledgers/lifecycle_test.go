package ledgers_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

func (r *rig) wantShape(p *pen, replicas, ackQuorum int) {
	r.t.Helper()
	if gotR, gotA := len(r.ensemble(p.ID())), r.record(p.ID()).AckQuorum; gotR != replicas || gotA != ackQuorum {
		r.t.Fatalf("the ledger has %d replicas and a quorum of %d, want %d and %d", gotR, gotA, replicas, ackQuorum)
	}
}

func TestAutoGrowsWithTheClusterForGood(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		// A node that is wiped twice is still one node.
		for old := r.Bookies[0]; len(r.Client.Bookies()) < 3; {
			old.SetDown(true)
			old = r.AddBookie(ledgers.BookieInfo{Node: 1})
		}
		pass(2 * time.Second)
		r.wantShape(r.create(), 1, 1)

		second, third := r.AddBookie(ledgers.BookieInfo{Node: 2}), r.AddBookie(ledgers.BookieInfo{Node: 3})
		r.wantShape(r.create(), 3, 2)
		for _, b := range []*ledgerstest.Bookie{second, third} {
			b.SetDown(true)
			must(t, r.Client.Forget(t.Context(), b.ID()))
		}
		_, err := r.client(ledgers.Options{}, nil).Create(t.Context(), ledgers.Spec{}, newPen(t), nil)
		wantError(t, err, ledgers.ErrNotEnoughBookies)
	})
}

func TestThreeNodesWithOneMissingOpenLedgers(t *testing.T) {
	t.Run("down", func(t *testing.T) {
		withRig(t, 3, func(t *testing.T, r *rig) {
			r.Bookies[1].SetDown(true)
			pass(2 * time.Second)
			p := r.create().write(3)
			p.wantConfirmed(2)
			r.wantShape(p, 3, 2)
			if got := r.health().UnderReplicated; got != 1 {
				t.Fatalf("%d ledgers are shown as under-replicated, want 1", got)
			}
		})
	})
	t.Run("not yet started", func(t *testing.T) {
		withRig(t, 2, func(t *testing.T, r *rig) {
			must(t, r.Client.RequireReplication(t.Context()))
			p := r.create()
			r.wantShape(p, 3, 2)
			r.Bookies[0].SetHung(true)
			p.write(3).wantConfirmed(bookie.NoEntry)
			r.Bookies[0].SetHung(false)
			synctest.Wait()
			p.wantConfirmed(2)
		})
	})
}

func TestNewIdentityInheritsNothing(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create().write(2)
		old := r.Bookies[2]
		old.SetDown(true)
		fresh := r.AddBookie(ledgers.BookieInfo{Node: 3})
		r.Bookies[1].SetDown(true)
		pass(2 * time.Second)

		// Were the fresh bookie asked in the old one's place, two would say "never had it".
		_, err := r.Client.Recover(within(t, time.Minute), p.ID())
		if err == nil || fresh.Holding(p.ID()).Fenced {
			t.Fatalf("recovery went to the new identity: %v", err)
		}
		for _, status := range r.Client.Bookies() {
			if status.Replaced != (status.ID == old.ID()) || status.Up != (status.Node == 1 || status.ID == fresh.ID()) {
				t.Errorf("node %d: replaced %t, up %t", status.Node, status.Replaced, status.Up)
			}
		}
		if ensemble := r.ensemble(r.create().ID()); slices.Contains(ensemble, old) {
			t.Fatal("a new ledger was placed on the replaced identity")
		}
	})
}

// connection counts how often it is closed.
type connection struct {
	bookie.Service
	closed *atomic.Int32
}

func (c connection) Close() error {
	c.closed.Add(1)
	return nil
}

func TestConnectionsFollowTheList(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		var opened, closed atomic.Int32
		client := r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			opened.Add(1)
			return connection{b, &closed}
		})
		p := r.createOn(client, ledgers.Spec{}).write(1)
		info := client.Bookies()[0].BookieInfo
		before := r.store.Revision()
		must(t, client.Register(t.Context(), info))
		if r.store.Revision() != before {
			t.Fatal("registering unchanged wrote to the store")
		}
		info.Addr = "moved:3181"
		must(t, client.Register(t.Context(), info))
		p.write(1).wantConfirmed(1)
		if opened.Load() != 2 || closed.Load() != 1 {
			t.Fatalf("after a move: %d opened, %d closed", opened.Load(), closed.Load())
		}
		if client.Close(); closed.Load() != 2 {
			t.Fatalf("after Close: %d of 2 closed", closed.Load())
		}
	})
}

func TestCreateWaitsForABookieThatIsJustBack(t *testing.T) {
	withRig(t, 1, func(_ *testing.T, r *rig) {
		r.Bookies[0].SetDown(true)
		pass(1100 * time.Millisecond)
		r.Bookies[0].SetDown(false)
		r.create().write(1).wantConfirmed(0)
	})
}

func TestBadInputIsRefused(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		for _, spec := range []ledgers.Spec{{Replicas: 2, AckQuorum: 3}, {Replicas: -1}, {AckQuorum: -1}, {Replicas: 17}} {
			if _, err := r.Client.Create(t.Context(), spec, newPen(t), nil); err == nil || !strings.Contains(err.Error(), "ack quorum") {
				t.Errorf("%+v: got %v", spec, err)
			}
		}
		_, err := r.Client.Create(t.Context(), ledgers.Spec{Pools: []string{"gold"}}, newPen(t), nil)
		if wantError(t, err, ledgers.ErrNotEnoughBookies); !strings.Contains(err.Error(), "gold") {
			t.Errorf("the error does not name the pool: %v", err)
		}
		if r.Client.Register(t.Context(), ledgers.BookieInfo{}) == nil {
			t.Error("a bookie without an identity was registered")
		}
		wantError(t, r.Client.Drain(t.Context(), uuid.New()), ledgers.ErrUnknownBookie)
		wantError(t, r.Client.Forget(t.Context(), uuid.New()), ledgers.ErrUnknownBookie)
		_, err = r.Client.Recover(t.Context(), 7)
		wantError(t, err, ledgers.ErrNotFound)
		_, err = r.Client.OpenReader(t.Context(), r.create().ID())
		wantError(t, err, ledgers.ErrNotClosed)
	})
}

func TestCreateAndRollShareTheCallersTransaction(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		_, err := r.Client.Create(t.Context(), ledgers.Spec{}, newPen(t), func(ledgers.ID) meta.Txn { return refusal() })
		if wantError(t, err, meta.ErrConflict); r.health().Ledgers != 0 {
			t.Fatal("a ledger was created although the caller's condition failed")
		}

		first, second := r.create().write(3), newPen(t)
		before := r.store.Revision()
		var told ledgers.ID
		second.Writer, err = first.Roll(t.Context(), ledgers.Spec{}, second, func(next ledgers.ID) meta.Txn {
			told = next
			return put("chains/a")
		})
		must(t, err)
		if second.Revision() != before+1 || r.revisionOf("chains/a") != before+1 || r.store.Revision() != before+1 {
			t.Fatal("the roll was not one transaction")
		}
		if told != second.ID() || told <= first.ID() || uint64(told)>>38 != r.Identity.LedgerIncarnation {
			t.Fatalf("ledger %d follows %d, and the caller was told %d", second.ID(), first.ID(), told)
		}
		first.write(1).wantConfirmed(2)
		second.write(1).wantConfirmed(0)
		wantContents(t, first.Reader(), 2)
		wantContents(t, r.open(first.ID()), 2)
	})
}

func TestRollWithoutBookiesLeavesTheWriterUsable(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create().write(1)
		_, err := p.Roll(t.Context(), ledgers.Spec{Replicas: 5, AckQuorum: 4}, newPen(t), nil)
		wantError(t, err, ledgers.ErrNotEnoughBookies)
		p.write(1).wantConfirmed(1)
	})
}

func TestCloseTellsFencingFromTheCallersConflict(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create().write(2)
		must(t, r.Client.AddHolder(t.Context(), r.record(p.ID()), uuid.New()))
		_, err := p.Close(t.Context(), refusal())
		if wantError(t, err, meta.ErrConflict); errors.Is(err, ledgers.ErrFenced) || r.record(p.ID()).Closed() {
			t.Fatalf("after the caller's conflict: %v", err)
		}
		must(t, r.Client.AddHolder(t.Context(), r.record(p.ID()), uuid.New()))
		if record := r.record(p.close()); record.Last != 1 || len(record.Others) != 2 {
			t.Fatalf("the close lost another's change: %+v", record)
		}

		p = r.create().write(2)
		_, err = r.Client.Recover(t.Context(), p.ID())
		must(t, err)
		_, err = p.Roll(t.Context(), ledgers.Spec{}, newPen(t), func(ledgers.ID) meta.Txn { return put("chains/a") })
		if wantError(t, err, ledgers.ErrFenced); errors.Is(err, meta.ErrConflict) || r.revisionOf("chains/a") != 0 {
			t.Fatalf("a fenced roll: %v", err)
		}
	})
}

func TestCloseRefusesUnconfirmedEntries(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		p := r.create()
		r.Bookies[0].SetHung(true)
		if _, err := p.write(1).Close(t.Context(), meta.Txn{}); err == nil || r.record(p.ID()).Closed() {
			t.Fatalf("closed with an entry in flight: %v", err)
		}
		r.Bookies[0].SetHung(false)
		synctest.Wait()
		wantContents(t, r.open(p.close()), 0)
	})
}

func TestCloseWaitsForAnEnsembleChange(t *testing.T) {
	withRig(t, 4, func(t *testing.T, r *rig) {
		client, commits := r.gatedClient()
		p := r.createOn(client, ledgers.Spec{})
		spare := r.outsider(p.ID())
		r.ensemble(p.ID())[0].SetDown(true)
		open := commits.shut()
		p.write(2)
		pass(2 * time.Second)
		time.AfterFunc(time.Second, open)
		record := r.record(p.close())
		if record.Last != 1 || len(record.Fragments) != 1 || !slices.Equal(record.Others, []bookie.ID{spare.ID()}) {
			t.Fatalf("closed as %+v", record)
		}
		pass(time.Second)
	})
}

func TestNoAppendsAfterACloseOfUnknownOutcome(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create().write(1)
		r.store.SetAvailable(false)
		_, err := p.Close(within(t, time.Second), meta.Txn{})
		wantError(t, err, meta.ErrUnknownOutcome)
		p.write(1).wantConfirmed(0)
		wantRuns(t, r.Bookies[0], p.ID(), run(0, 1))
		if p.Verify(t.Context()) == nil {
			t.Fatal("a ledger that may be closed was verified")
		}
	})
}
