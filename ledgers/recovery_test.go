package ledgers_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

func (r *rig) recover(client *ledgers.Client, id ledgers.ID) *ledgers.Reader {
	r.t.Helper()
	reader, err := client.Recover(within(r.t, time.Minute), id)
	must(r.t, err)
	return reader
}

func (r *rig) wantRecoveryToWait(client *ledgers.Client, id ledgers.ID) {
	r.t.Helper()
	_, err := client.Recover(within(r.t, time.Minute), id)
	if wantError(r.t, err, context.DeadlineExceeded); r.record(id).Closed() {
		r.t.Fatal("the ledger was closed")
	}
}

func TestRecoveryFencesTheWriter(t *testing.T) {
	for _, entries := range []bookie.EntryID{0, 1, 5} {
		withRig(t, 3, func(t *testing.T, r *rig) {
			p := r.create().write(int(entries))
			wantContents(t, r.recover(r.client(ledgers.Options{}, nil), p.ID()), entries-1)
			synctest.Wait()
			p.write(2).wantConfirmed(entries - 1)
			_, err := p.heard()
			wantError(t, err, ledgers.ErrFenced)
			wantContents(t, r.recover(r.Client, p.ID()), entries-1)
		})
	}
}

func TestRecoveryDoesNotWaitForADeadBookie(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create()
		for _, b := range r.Bookies {
			b.SetHung(true)
		}
		for range 500 { // None of these knows of an earlier one's confirmation.
			p.append()
		}
		p.Abandon()
		r.Bookies[1].SetHung(false)
		r.Bookies[2].SetHung(false)
		var calls counter
		client := r.client(ledgers.Options{}, calls.wrap)

		began := time.Now()
		reader := r.recover(client, p.ID())
		synctest.Wait()
		if counts := calls.take(); time.Since(began) != 0 || counts["Fence"] != 3 || counts["Read"] != 6 {
			t.Fatalf("recovery took %v and these calls: %v", time.Since(began), counts)
		}
		wantContents(t, reader, 499)
	})
}

func TestFencingNeedsAllButAQuorumLessOne(t *testing.T) {
	for _, shape := range []struct{ replicas, ackQuorum, needed int }{{3, 1, 3}, {3, 2, 2}, {3, 3, 1}, {5, 2, 4}} {
		withRig(t, shape.replicas, func(t *testing.T, r *rig) {
			id := r.createOn(r.Client, ledgers.Spec{Replicas: shape.replicas, AckQuorum: shape.ackQuorum}).ID()
			for _, b := range r.Bookies[shape.needed-1:] {
				b.SetDown(true)
			}
			r.wantRecoveryToWait(r.Client, id)
			r.Bookies[shape.needed-1].SetDown(false)
			wantContents(t, r.recover(r.Client, id), bookie.NoEntry)
		})
	}
}

// loneCopy returns a ledger whose entry 1 was confirmed by the first two bookies alone, of which
// the second has since died.
func loneCopy(r *rig) (ledgers.ID, []*ledgerstest.Bookie) {
	p := r.create().write(1)
	ensemble := r.ensemble(p.ID())
	ensemble[2].SetDown(true)
	p.write(1).wantConfirmed(1)
	p.Abandon()
	ensemble[2].SetDown(false)
	ensemble[1].SetDown(true)
	return p.ID(), ensemble
}

func TestOneCopyRecoversAnEntryAndIsWrittenBack(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id, ensemble := loneCopy(r)
		wantContents(t, r.recover(r.Client, id), 1)
		wantRuns(t, ensemble[2], id, run(0, 2))
	})
}

func TestOnlyAnExplicitAnswerIsAbsence(t *testing.T) {
	type read = func(context.Context, bookie.ReadRequest) (bookie.ReadResult, error)
	faults := map[string]func(bookie.Service) read{
		"error": func(bookie.Service) read {
			return func(_ context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
				return bookie.ReadResult{Next: request.From}, bookie.ErrDamaged
			}
		},
		"timeout": func(bookie.Service) read {
			return func(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
				<-ctx.Done()
				return bookie.ReadResult{Next: request.From}, ctx.Err()
			}
		},
		"bad checksum": corrupting,
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			withRig(t, 3, func(t *testing.T, r *rig) {
				id, ensemble := loneCopy(r)
				r.wantRecoveryToWait(r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
					if b == ensemble[0] {
						return tap{Service: b, read: fault(b)}
					}
					return b
				}), id)
				wantContents(t, r.recover(r.Client, id), 1)
			})
		})
	}
}

func TestRecoveryReadsFence(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		first, third := r.Bookies[0], r.Bookies[2]
		// Entry 0 reaches the first bookie, never the second, and the third after recovery.
		var deliver func()
		p := r.createOn(r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			return tap{Service: b, add: func(request bookie.AddRequest, done bookie.AddObserver) {
				switch b {
				case first:
					b.Add(request, done)
				case third:
					deliver = func() { b.Add(request, done) }
				}
			}}
		}), ledgers.Spec{}).write(1)

		// The fence misses the third bookie, and the read misses the first.
		wantContents(t, r.recover(r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			s := tap{Service: b}
			switch b {
			case first:
				s.read = func(context.Context, bookie.ReadRequest) (bookie.ReadResult, error) {
					return bookie.ReadResult{}, bookie.ErrUnavailable
				}
			case third:
				s.fence = func(context.Context, ledgers.ID) (bookie.EntryID, error) { return 0, bookie.ErrUnavailable }
			}
			return s
		}), p.ID()), bookie.NoEntry)
		deliver()
		synctest.Wait()
		p.wantConfirmed(bookie.NoEntry)
	})
}

func TestRecoveryStartsAtTheLastFragment(t *testing.T) {
	withRig(t, 2, func(t *testing.T, r *rig) {
		p := r.createOn(r.Client, ledgers.Spec{Replicas: 1}).write(3)
		old, spare := r.ensemble(p.ID())[0], r.outsider(p.ID())
		old.SetDown(true)
		spare.SetHung(true)
		p.write(1)
		pass(1500 * time.Millisecond)
		p.Abandon()
		// The last fragment's bookie has nothing, and knows of no confirmation.
		spare.SetDown(true)
		spare.SetHung(false)
		synctest.Wait()
		spare.SetDown(false)
		wantRuns(t, spare, p.ID())

		reader := r.recover(r.Client, p.ID())
		old.SetDown(false)
		wantContents(t, reader, 2)
	})
}

func TestRecoverysEnsembleChangeStaysLocalUntilTheClose(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.createOn(r.Client, ledgers.Spec{Replicas: 2, AckQuorum: 2}).write(3)
		ensemble, spare := r.ensemble(p.ID()), r.outsider(p.ID())
		ensemble[1].SetDown(true)
		spare.SetHung(true)
		_, err := r.Client.Recover(within(t, 1900*time.Millisecond), p.ID())
		wantError(t, err, context.DeadlineExceeded)
		if record := r.record(p.ID()); !slices.Equal(r.ensemble(p.ID()), ensemble) || !slices.Contains(record.Others, spare.ID()) {
			t.Fatalf("before the close, the record is %+v", record)
		}

		spare.SetHung(false)
		wantContents(t, r.recover(r.Client, p.ID()), 2)
		if record := r.record(p.ID()); len(record.Fragments) != 2 || record.Fragments[1].First != 2 || r.ensemble(p.ID())[1] != spare {
			t.Fatalf("after the close, the record is %+v", record)
		}
		wantRuns(t, spare, p.ID(), run(2, 3))
	})
}

func TestVacantSlotNeedsNoFence(t *testing.T) {
	withRig(t, 2, func(t *testing.T, r *rig) {
		must(t, r.Client.RequireReplication(t.Context()))
		p := r.create().write(2)
		r.Bookies[0].SetDown(true)
		late := r.AddBookie(ledgers.BookieInfo{Node: 3})
		wantContents(t, r.recover(r.Client, p.ID()), 1)
		wantRuns(t, late, p.ID(), run(1, 2))
	})
}

func TestForgottenBookieNeverOutvotesACopy(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id, ensemble := loneCopy(r)
		must(t, r.Client.Forget(t.Context(), ensemble[1].ID()))
		ensemble[0].SetDown(true)
		r.wantRecoveryToWait(r.Client, id)
		ensemble[0].SetDown(false)
		wantContents(t, r.recover(r.Client, id), 1)
	})
}

func TestForgettingFreesARecoveryThatWaits(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		p := r.create().write(2)
		r.Bookies[0].SetDown(true)
		var forgetting sync.WaitGroup
		defer forgetting.Wait()
		forgetting.Go(func() {
			time.Sleep(30 * time.Second)
			if err := r.Client.Forget(t.Context(), r.Bookies[0].ID()); err != nil {
				t.Error(err)
			}
		})
		began := time.Now()
		if wantContents(t, r.recover(r.Client, p.ID()), bookie.NoEntry); time.Since(began) < 30*time.Second {
			t.Fatal("recovery gave up a bookie that was merely down")
		}
	})
}

func TestManyRecoveriesAtOnce(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		var ids []ledgers.ID
		for range 150 {
			ids = append(ids, r.create().write(2).ID())
		}
		r.Bookies[0].SetHung(true)
		began := time.Now()
		var group sync.WaitGroup
		for _, client := range []*ledgers.Client{r.Client, r.client(ledgers.Options{}, nil)} {
			for _, id := range ids {
				group.Go(func() {
					if reader, err := client.Recover(t.Context(), id); err != nil || reader.Last() != 1 {
						t.Errorf("recovering ledger %d: %v", id, err)
					}
				})
			}
		}
		if group.Wait(); time.Since(began) != 0 {
			t.Fatalf("recovery waited for %v", time.Since(began))
		}
	})
}
