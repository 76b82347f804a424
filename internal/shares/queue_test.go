package shares

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

func TestLocksEndAndAreRenewedAndReleasesWait(t *testing.T) {
	withRig(t, 1, "share.record.lock.duration.ms=4000 share.redelivery.delay.ms=1500 share.delivery.count.limit=2", func(r *rig) {
		a, b := r.consumer("a"), r.consumer("b")
		r.produce("----")
		a.want("0-3/1")
		a.ack(0, 0, Release)
		b.wantAfter(1500*time.Millisecond, "0-0/2")
		b.ack(0, 0, Release) // That was its last delivery.
		a.ack(1, 1, Renew)
		a.ack(3, 3, Accept)
		r.wantPosition(1, 2)
		b.wantAfter(2500*time.Millisecond, "2-2/2")
		if err := a.tryAck(Ack{2, 2, Accept}); !errors.Is(err, ErrNotHeld) {
			r.t.Errorf("an acknowledgement after the lock's end got %v", err)
		}
		b.wantAfter(1500*time.Millisecond, "1-1/2")
		b.ack(1, 2, Accept)
		r.wantPosition(4, 0)

		a.part(Leave)
		b.part(Leave)
		if homes := len(a.broker.shares.homes); homes != 0 {
			r.t.Errorf("an idle queue stays loaded")
		}
	})
}

func TestConfirmedStateSurvivesFailover(t *testing.T) {
	for _, keeper := range []cluster.NodeID{1, 2} {
		withRig(t, keeper, "share.redelivery.delay.ms=60000", func(r *rig) {
			a, b := r.consumer("a"), r.consumer("b")
			r.produce("--- ---")
			a.want("0-5/1")
			r.check(a.tryAck(Ack{0, 0, Accept}, Ack{2, 2, Release}, Ack{3, 3, Reject}, Ack{4, 4, Accept}))
			releasedAt := time.Now()
			r.failOver()
			r.wantPosition(1, 3)
			b.want("1-1/1 5-5/1") // As in Kafka, a delivery that the failover cut short does not count.
			r.check(b.tryAck(Ack{1, 1, Accept}, Ack{5, 5, Accept}))
			b.wantAfter(time.Minute-time.Since(releasedAt), "2-2/2")
		})
	}
}

func TestLocksSurviveAMoveOfTheState(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		a := r.consumer("a")
		time.Sleep(cluster.ReassignInterval)
		r.produce("--")
		a.want("0-1/1")
		r.move(r.stateLog(), 2)
		a.ack(0, 0, Accept)
		r.wantPosition(1, 1)
		r.consumer("b").want("")
	})
}

// A heldBookie takes no entry until it is let go.
type heldBookie struct {
	bookie.Service
	held *chan func()
}

func (b heldBookie) Add(request bookie.AddRequest, done bookie.AddObserver) {
	if *b.held == nil {
		b.Service.Add(request, done)
	} else {
		*b.held <- func() { b.Service.Add(request, done) }
	}
}

func TestNothingIsConfirmedBeforeItIsDurable(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		var held chan func()
		r.Wrap = func(s bookie.Service) bookie.Service { return heldBookie{s, &held} }
		r.start(3)
		time.Sleep(cluster.ReassignInterval)
		r.move(r.stateLog(), 3)
		a := r.consumer("a")
		r.produce("-")
		a.want("0-0/1")

		synctest.Wait()
		held = make(chan func(), 16)
		ticket, err := a.broker.shares.Acknowledge(a.member, r.jobs, []Ack{{0, 0, Accept}})
		r.check(err)
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		if err := ticket.Wait(ctx); !errors.Is(err, ErrNotAvailable) || len(held) != 1 {
			r.t.Fatalf("with %d entries held up the acknowledgement got %v", len(held), err)
		}
		synctest.Wait()
		add := <-held
		held = nil
		add()
		r.check(a.wait(ticket))
	})
}

func TestADeposedOwnerNeitherDeliversNorConfirms(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		a := r.consumer("a")
		r.produce("-")
		a.want("0-0/1")
		// A successor loads the state, and this owner hears nothing of it.
		of, epoch := groupRef{r.namespace, []byte(testGroup)}, a.handle.queue.source.Epoch()
		_, err := openMethod().ask(r.t.Context(), r.brokers[1].shares, of, openCall{of, r.jobs, epoch + 1, 99})
		r.check(err)

		r.produce("-")
		if _, err := a.fetch(0); !errors.Is(err, ErrStale) {
			r.t.Errorf("a delivery got %v", err)
		}
		if err := a.tryAck(Ack{0, 0, Accept}); err == nil {
			r.t.Errorf("an acknowledgement was confirmed")
		}
		a.part(Keep)
		if _, err := a.fetch(0); !errors.Is(err, partition.ErrNotOwner) {
			r.t.Errorf("loading again got %v", err)
		}
		r.wantPosition(0, 2)
	})
}

func TestLateCallsChangeNothing(t *testing.T) {
	withRig(t, 2, "", func(r *rig) {
		ctx, s, of := r.t.Context(), r.brokers[1].shares, groupRef{r.namespace, []byte(testGroup)}
		r.produce("---------")
		_, source := r.owner(r.jobs)
		open := openCall{of, r.jobs, source.Epoch(), 7}
		for _, change := range []uint64{2, 1} {
			_, err := openMethod().ask(ctx, s, of, open)
			r.check(err)
			_, err = saveMethod().ask(ctx, s, of, saveCall{of, r.jobs, 7, change, 0, progress{end: int64(change)}.encode()})
			r.check(err)
		}
		r.wantPosition(2, 7)

		at := func(offset int64) map[cluster.PartitionID]int64 { return map[cluster.PartitionID]int64{r.jobs: offset} }
		topics := []groups.ShareTopic{{ID: r.jobs.Topic, Partitions: 1}}
		r.check(s.Alter(ctx, r.namespace, testGroup, 10, at(5)))
		r.check(s.Alter(ctx, r.namespace, testGroup, 9, at(4)))
		r.check(s.Delete(ctx, r.namespace, testGroup, 8, topics))
		r.check(s.Initialize(ctx, r.namespace, testGroup, 11, at(0)))
		r.wantPosition(5, 4)
		r.check(s.Delete(ctx, r.namespace, testGroup, 12, topics))
		if err := s.Initialize(ctx, r.namespace, testGroup, 11, at(0)); !errors.Is(err, ErrStale) || r.position().Known {
			r.t.Errorf("a late call brought a deleted state back: %v", err)
		}
		if _, err := r.consumer("a").fetch(0); !errors.Is(err, ErrNoState) {
			r.t.Errorf("a fetch of a deleted state got %v", err)
		}
	})
}

func TestStartOffsets(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		r.produce("--")
		time.Sleep(20 * time.Second)
		r.produce("--")
		a := r.consumer("a")
		a.want("0-3/1")
		for reset, want := range map[string]string{"latest": "", "earliest": "0-3/1", "by_duration:PT15S": "2-3/1"} {
			r.configure("share.auto.offset.reset=" + reset)
			r.check(r.brokers[1].shares.Alter(r.t.Context(), r.namespace, testGroup, r.nextStamp(), map[cluster.PartitionID]int64{r.jobs: -1}))
			r.wantPosition(-1, -1)
			if _, err := a.fetch(0); !errors.Is(err, ErrStale) {
				r.t.Fatalf("a queue outlived its state: %v", err)
			}
			a.part(Keep)
			a.want(want)
		}
	})
}

func (r *rig) transact(producer int64, keys string) (end func(commit bool)) {
	_, p := r.owner(r.jobs)
	wait := func(start func(partition.AppendObserver)) {
		_, err := partition.Wait(r.t.Context(), start)
		r.check(err)
	}
	guard, _, err := p.TxnGuard(r.t.Context(), producer, 0)
	r.check(err)
	batch := batchOf(recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: producer}, Transactional: true}, keys)
	wait(func(done partition.AppendObserver) { p.AppendTxn(batch, bookie.ClassNormal, guard, done) })
	return func(commit bool) {
		wait(func(done partition.AppendObserver) {
			p.AppendMarker(partition.Marker{ProducerID: producer, Commit: commit}, false, done)
		})
	}
}

// offload leaves the records in the archive alone, and the partition with an owner that has cached none.
func (r *rig) offload() {
	b, p := r.owner(r.jobs)
	_, err := b.Partitions.Remote().Offload(r.t.Context(), p.Settings().Topic, true)
	r.check(err)
	r.failOver()
}

func TestTransactionsFromEitherTier(t *testing.T) {
	for _, cold := range []bool{false, true} {
		withRig(t, 1, "share.isolation.level=read_committed", func(r *rig) {
			r.transact(1, "--")(false)
			r.transact(2, "--")(true)
			if cold {
				r.offload()
			}
			end := r.transact(3, "-")
			a := r.consumer("a")
			var got string
			for more := "?"; more != ""; got += more {
				var err error
				more, err = a.fetch(time.Second)
				r.check(err)
			}
			if got != "2-5/1" {
				r.t.Fatalf("got %q, want the markers and what was committed", got)
			}
			a.ack(2, 5, Release) // A marker is not delivered again.
			a.want("3-4/2")
			a.ack(3, 4, Accept)
			r.wantPosition(6, 1)
			end(true)
			a.want("6-7/1")
		})
	}
}

func TestRetentionAndCompactionOvertakeAGroup(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		a := r.consumer("a")
		r.produce("-- --")
		a.want("0-3/1")
		a.ack(0, 2, Release)
		r.produce("abab c")
		_, p := r.owner(r.jobs)
		r.check(p.Trim(r.t.Context(), 5))
		a.want("5-8/1")
		a.ack(3, 3, Accept) // What was held when it went can still be acknowledged.
		a.ack(5, 8, Release)
		r.wantPosition(5, 4)

		r.produce("bd")
		r.setTopic(r.jobs, "cleanup.policy=compact max.compaction.lag.ms=1000 min.cleanable.dirty.ratio=0")
		r.failOver()
		r.eventually("compaction", func() bool {
			_, p := r.owner(r.jobs)
			batches, _, err := p.Read(r.t.Context(), 5, partition.Limit{Bytes: 1 << 20})
			return err == nil && len(r.recordsOf(batches)) == 4
		})
		b := r.consumer("b")
		b.want("6-6/2 8-8/2 9-10/1")
		r.check(b.tryAck(Ack{6, 6, Accept}, Ack{8, 10, Accept}))
		r.wantPosition(11, 0)
	})
}

func TestOrderByKey(t *testing.T) {
	withRig(t, 2, "share.order.by.key=true share.record.lock.duration.ms=10000", func(r *rig) {
		a, b := r.consumer("a"), r.consumer("b")
		r.produce("xxxxxy x--z")
		a.want("0-0/1 5-5/1 7-9/1")
		r.wantOffsets(a.last.Batches, 0, 5, 6, 7, 8, 9) // The first batch is cut down.
		b.want("")
		r.check(a.tryAck(Ack{0, 0, Release}, Ack{5, 5, Accept}, Ack{7, 9, Accept}))
		b.wantAfter(0, "0-0/2")
		r.produce("y")
		a.want("10-10/1")
		a.ack(10, 10, Accept)
		a.wantAfter(10*time.Second, "0-0/3")
		a.ack(0, 0, Accept)
		b.want("1-1/1")

		// A member that loses its connection may still be at work, and so may one whose broker dies.
		b.part(Vanish)
		a.want("")
		b.want("1-1/1")
		r.failOver()
		a, b = r.consumer("a"), r.consumer("b")
		a.want("")
		b.want("1-1/1")
		b.part(Vanish)
		a.wantAfter(10*time.Second, "1-1/2")
		a.part(Leave)
		b.want("1-1/3")
		b.ack(1, 1, Reject)
		b.want("2-2/1")
	})
}

func TestAMembersNewSessionTakesOverFromItsOld(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		old, young := r.consumer("a"), r.consumer("a")
		old.want("")
		r.produce("-")
		young.want("0-0/1")
		if _, err := old.fetch(0); !errors.Is(err, ErrStale) {
			r.t.Errorf("the old session got %v", err)
		}
		old.part(Vanish)
		young.ack(0, 0, Accept)
	})
}

func TestShortMemoryShrinksTheWindow(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		r.brokers[2].shares.mostRecords = 0
		a := r.consumer("a")
		r.produce("--------------------")
		a.want("0-15/1")
		a.want("")
		a.ack(0, 15, Accept)
		a.want("16-19/1")
	})
}

func TestADeletedTopicsStateGoes(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		a := r.consumer("a")
		r.produce("-")
		a.want("0-0/1")
		r.check(r.brokers[1].Cluster.DeleteTopic(r.t.Context(), r.jobs.Topic))
		r.eventually("the sweep", func() bool { return !r.position().Known })
		if _, err := a.fetch(0); !errors.Is(err, partition.ErrNotOwner) {
			r.t.Errorf("a fetch got %v", err)
		}

		r.check(r.brokers[1].Tenancy.DeleteNamespace(r.t.Context(), "acme/prod"))
		r.eventually("the namespace's log to go", func() bool {
			synctest.Wait()
			return len(r.brokers[1].shares.loadedShards(r.namespace)) == 0 && !r.brokers[1].shares.HasState(r.namespace)
		})
	})
}
