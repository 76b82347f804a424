package usage

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/txn"
)

// initProducer is for a rig of one broker.
func (r *rig) initProducer(id string) (producer txn.Producer, err error) {
	service := r.brokers[1].txn
	_, err = service.Find(r.t.Context(), r.id, id)
	r.check(err)
	return service.Init(r.t.Context(), r.id, id, txn.NoProducer, time.Minute)
}

func (r *rig) enlist(id string, producer txn.Producer, participants ...txn.Participant) error {
	_, err := r.brokers[1].txn.Enlist(r.t.Context(), r.id, txn.Enlistment{TransactionalID: id, Producer: producer, Participants: participants})
	return err
}

func (r *rig) end(id string, producer txn.Producer) {
	r.t.Helper()
	_, err := r.brokers[1].txn.End(r.t.Context(), r.id, id, producer, true, false)
	r.check(err)
}

func participantsOf(partitions []cluster.PartitionID) (participants []txn.Participant) {
	for _, id := range partitions {
		participants = append(participants, txn.Participant{Partition: id})
	}
	return participants
}

func TestEmptyTransactionsCannotFillTheDisks(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=2MiB", func(r *rig) {
		partitions := r.topic("orders", 8, nil)
		participants := participantsOf(partitions)
		open, err := r.initProducer("open")
		r.check(err)
		r.check(r.enlist("open", open, participants...))
		r.fill(ErrHeld, "quota.hot-storage", partitions...)

		full := r.onDisk()
		empty, err := r.initProducer("empty")
		for i := 0; i < 200 && err == nil; i++ {
			if err = r.enlist("empty", empty, participants...); err == nil {
				r.end("empty", empty)
			}
		}
		if r.wantRefusal(err, txn.ErrNotAvailable, "quota.hot-storage"); r.onDisk()-full > 2*minSpareBytes {
			r.t.Errorf("they have taken %d bytes", r.onDisk()-full)
		}

		r.end("open", open)
		offsets, err := r.brokers[1].groups.Locate(r.t.Context(), r.id, "readers")
		r.check(err)
		r.check(r.enlist("empty", empty, txn.Participant{Partition: offsets, Group: "readers"}))
		r.end("empty", empty)

		r.set("quota.hot-storage=4MiB")
		r.eventually("transactions go on", func() bool { return r.enlist("empty", empty, participants...) == nil })
	})
}

func TestTransactionalIDsCannotFillTheDisks(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=1", func(r *rig) {
		name := func(i int) string { return fmt.Sprint(i, strings.Repeat("x", 1000)) }
		_, err := r.initProducer(name(0))
		r.eventually("the namespace is full", func() bool { return r.usage().State == StateHeld })
		for i := 1; i < 400 && err == nil; i++ {
			_, err = r.initProducer(name(i))
		}
		r.wantRefusal(err, txn.ErrNotAvailable, "quota.hot-storage")
		_, err = r.initProducer(name(0))
		r.check(err)
	})
}

func TestOpenTransactionsOweOnlySoManyMarkers(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=16MiB", func(r *rig) {
		// The coordinator takes the word of its caller that partitions exist.
		participants := make([]txn.Participant, 10_000)
		for i := range participants {
			participants[i].Partition.Index = int32(i)
		}
		var err error
		opened := 0
		for ; opened < 5 && err == nil; opened++ {
			id := fmt.Sprint("large-", opened)
			producer, initErr := r.initProducer(id)
			r.check(initErr)
			time.Sleep(2 * surveyEvery)
			err = r.enlist(id, producer, participants...)
		}
		if r.wantRefusal(err, txn.ErrNotAvailable, "end some"); opened == 1 {
			r.t.Error("not even one transaction may be of the largest size")
		}
	})
}

func TestMembersCannotFillTheDisks(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=2MiB", func(r *rig) {
		r.fill(ErrHeld, "quota.hot-storage", r.topic("orders", 1, nil)...)
		full, service := r.onDisk(), r.coordinator("readers")
		request := groups.JoinRequest{ProtocolType: "consumer", Profile: groups.Profile{
			SessionTimeout: time.Minute, RebalanceTimeout: time.Minute,
			Protocols: []groups.Protocol{{Name: "range", Metadata: make([]byte, 2*minSpareBytes)}},
		}}
		if _, err := service.Join(r.t.Context(), r.id, "readers", request); !errors.Is(err, groups.ErrGroupFull) {
			r.t.Fatalf("a bulky member got %v", err)
		}

		request.Protocols[0].Metadata = make([]byte, minSpareBytes/4)
		rebalance := func() error {
			joined, err := service.Join(r.t.Context(), r.id, "readers", request)
			if err != nil {
				return err
			}
			request.MemberID = joined.MemberID
			_, err = service.Sync(r.t.Context(), r.id, "readers", groups.SyncRequest{Identity: request.Identity, Generation: joined.Generation})
			return err
		}
		for done := range 100 {
			r.eventually("the group rebalances", func() bool { return rebalance() == nil })
			if grown := r.onDisk() - full; grown > 12*minSpareBytes {
				r.t.Fatalf("%d rebalances have taken %d bytes", done, grown)
			}
		}
	})
}
