package shares

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

const (
	withLetters = "errors.deadletterqueue.topic.name=dead share.delivery.count.limit=2 "
	withCopies  = withLetters + "errors.deadletterqueue.copy.record.enable=true "
	fit         = keyTakesLetters + "=true "
)

// letters returns those of a topic as "key|value|header values", with the names of those that are not Kafka's.
func (r *rig) letters(id cluster.PartitionID) (letters []string) {
	r.t.Helper()
	synctest.Wait()
	_, p := r.owner(id)
	var batches []recordbatch.Batch
	for offset := int64(0); ; offset = batches[len(batches)-1].LastOffset() + 1 { // A read ends with its ledger.
		more, _, err := p.Read(r.t.Context(), offset, partition.Limit{Bytes: 4 << 20})
		if r.check(err); len(more) == 0 {
			break
		}
		batches = append(batches, more...)
	}
	for _, record := range r.recordsOf(batches) {
		parts := []string{string(record.Key), fmt.Sprintf("%.12s", record.Value)}
		for _, h := range record.Headers {
			if strings.HasPrefix(h.Key, "__dlq.errors.") {
				parts = append(parts, string(h.Value))
			} else {
				parts = append(parts, h.Key+"="+string(h.Value))
			}
		}
		letters = append(letters, strings.Join(parts, "|"))
	}
	return letters
}

func (r *rig) wantLetters(id cluster.PartitionID, want ...string) {
	r.t.Helper()
	r.eventually("the dead letters", func() bool { return len(r.letters(id)) >= len(want) })
	if got := r.letters(id); !slices.Equal(got, want) {
		r.t.Fatalf("got the dead letters\n%q, want\n%q", got, want)
	}
}

func (r *rig) wantHeld(start int64, why string) {
	r.t.Helper()
	r.eventually("the reason "+why, func() bool { return strings.Contains(r.position().Held, why) })
	if p := r.position(); p.Start != start {
		r.t.Fatalf("a held record has left the group: %+v", p)
	}
}

func TestDeadLettersSayWhereFromAndWhy(t *testing.T) {
	withRig(t, 1, withLetters, func(r *rig) {
		dead := r.topic("dead", fit)
		r.move(dead, 1)
		a := r.consumer("a")
		r.produce("abcd")
		a.want("0-3/1")
		r.check(a.tryAck(Ack{0, 0, Reject}, Ack{1, 1, Gap}, Ack{2, 3, Release}))
		first := "||jobs|0|0|workers|1|Offset rejected by client."
		r.wantLetters(dead, first)

		r.configure(withCopies)
		a.want("2-3/2")
		a.ack(2, 2, Release)
		time.Sleep(30 * time.Second)
		r.wantLetters(dead, first,
			"c|value of c|jobs|0|2|workers|2|Offset delivery count exceeded the threshold.",
			"d|value of d|jobs|0|3|workers|2|Offset delivery count exceeded the threshold.")
		r.wantPosition(4, 0)
	})
}

type testStorage struct{ refusal atomic.Pointer[error] }

func (*testStorage) Charge(tenancy.NamespaceID, int) (int64, error) { return tenancy.Unlimited, nil }

func (s *testStorage) AdmitDeadLetters(*tenancy.Namespace, int) error { return *s.refusal.Load() }

func TestARecordIsHeldUntilItsDeadLetterIsDurable(t *testing.T) {
	withRig(t, 2, withCopies+"share.order.by.key=true", func(r *rig) {
		storage := &testStorage{}
		storage.refusal.Store(new(errors.New("quota.storage is reached")))
		for _, b := range r.brokers {
			b.shares.SetStorage(storage)
		}
		a := r.consumer("a")
		r.produce("kk")
		a.want("0-0/1")
		a.ack(0, 0, Reject)
		r.wantHeld(0, "does not exist")
		dead := r.topic("dead", "")
		r.wantHeld(0, keyTakesLetters)
		r.setTopic(dead, fit+"cleanup.policy=compact")
		r.wantHeld(0, "compacted")
		r.setTopic(dead, "cleanup.policy=delete")
		r.wantHeld(0, "quota.storage")
		a.want("") // Nor does its key go on.

		// No consumer comes to the next owner.
		r.failOver()
		storage.refusal.Store(new(error))
		r.wantLetters(dead, "k|value of k|jobs|0|0|workers|1|Offset rejected by client.")
		r.wantPosition(1, 1)
		if held := r.position().Held; held != "" {
			r.t.Errorf("the reason %q stays", held)
		}
	})
}

func TestALetterThatIsRefusedHoldsUpNoOther(t *testing.T) {
	withRig(t, 1, withCopies, func(r *rig) {
		r.checkSchemas = func(batch recordbatch.Batch) error {
			if slices.ContainsFunc(r.recordsOf([]recordbatch.Batch{batch}), func(r recordbatch.Record) bool { return string(r.Key) == "s" }) {
				return errors.New("no such schema")
			}
			return nil
		}
		dead := r.topic("dead", fit+"max.message.bytes=600 schemas.validate=id")
		var noise []byte
		for i := range 400 {
			noise = fmt.Append(noise, i*i*i)
		}
		r.append(r.jobs, recordbatch.Build([]recordbatch.Record{
			{Key: []byte("big"), Value: noise}, {Key: []byte("s")},
			{Key: []byte("z"), Value: []byte(strings.Repeat("z", 5000)), Headers: []recordbatch.Header{{Key: "trace", Value: []byte("7")}, {Key: headerOffset}}},
		}, recordbatch.BuildOptions{}))
		a := r.consumer("a")
		a.want("0-2/1")
		a.ack(0, 2, Reject)
		squeezed := "z|zzzzzzzzzzzz|trace=7|jobs|0|2|workers|1|Offset rejected by client."
		r.wantLetters(dead, squeezed)
		r.wantHeld(0, "too large")

		// Retention takes the record, and not the debt.
		_, p := r.owner(r.jobs)
		r.check(p.Trim(r.t.Context(), 1))
		r.wantLetters(dead, squeezed, "||jobs|0|0|workers|1|Offset rejected by client.|"+headerMissing+"=true")
		r.wantHeld(1, "no such schema")
		if empty := testutil.ToFloat64(r.brokers[2].shares.metrics.emptyLetters); empty != 1 {
			r.t.Errorf("%v letters without their record were counted", empty)
		}
	})
}

func TestLettersThatAreOwedOutlastTheSetting(t *testing.T) {
	withRig(t, 1, withCopies, func(r *rig) {
		a := r.consumer("a")
		r.produce("abc")
		a.want("0-2/1")
		a.ack(0, 0, Reject)
		r.wantHeld(0, "does not exist")
		r.configure("")
		a.ack(1, 1, Reject) // This one is discarded.
		dead := r.topic("dead", fit)
		first := "a|value of a|jobs|0|0|workers|1|Offset rejected by client."
		r.wantLetters(dead, first)

		// The next owner never knew the topic.
		r.setTopic(dead, "cleanup.policy=compact")
		r.configure(withCopies)
		a.ack(2, 2, Reject)
		r.wantHeld(2, "compacted")
		r.configure("")
		r.failOver()
		r.wantHeld(2, "has lost its "+keyLetterTopic)
		r.setTopic(dead, "cleanup.policy=delete")
		r.configure(withCopies)
		r.wantLetters(dead, first, "c|value of c|jobs|0|2|workers|1|Offset rejected by client.")
	})
}

func TestALetterMayBeLargerThanACall(t *testing.T) {
	withRig(t, 1, withCopies, func(r *rig) {
		dead := r.topic("dead", fit+"max.message.bytes=8000000")
		r.move(dead, 1)
		value := make([]byte, maxPostBytes+1000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value) // It never fails.
		r.append(r.jobs, recordbatch.Build([]recordbatch.Record{{}, {Value: value}, {}}, recordbatch.BuildOptions{}))
		a := r.consumer("a")
		a.want("0-2/1")
		a.ack(0, 2, Reject)
		r.eventually("the letters", func() bool { return r.position().Lag == 0 })
		_, p := r.owner(dead)
		batches, _, err := p.Read(r.t.Context(), 0, partition.Limit{Bytes: 4 << 20})
		r.check(err)
		if letters := r.recordsOf(batches); len(letters) != 3 || !bytes.Equal(letters[1].Value, value) {
			r.t.Errorf("the second of %d letters is not the record", len(letters))
		}
		for range r.brokers[2].shares.parcels.Range {
			r.t.Error("the sender still has the letter")
		}
	})
}

func TestQueuesGoRoundACutBetweenTwoBrokers(t *testing.T) {
	withRig(t, 1, withLetters, func(r *rig) {
		r.start(3)
		dead := r.topic("dead", fit)
		for id, owner := range map[cluster.PartitionID]cluster.NodeID{dead: 1, r.stateLog(): 1, r.jobs: 2} {
			r.move(id, owner)
		}
		r.estranged.Store(true)
		a := r.consumer("a")
		r.produce("ab")
		a.want("0-1/1")
		r.check(a.tryAck(Ack{0, 0, Accept}, Ack{1, 1, Reject}))
		r.wantLetters(dead, "||jobs|0|1|workers|1|Offset rejected by client.")
		r.eventually("no lag", func() bool { return r.position().Lag == 0 }) // The call that finds the cut fails.
		if via, _ := r.brokers[2].shares.router.Route(1); via != 3 {
			r.t.Errorf("the calls went to broker %d", via)
		}
	})
}

func TestDeadLettersDoNotGoRound(t *testing.T) {
	withRig(t, 1, "errors.deadletterqueue.topic.name=jobs", func(r *rig) {
		r.setTopic(r.jobs, fit)
		r.topic("first", fit)
		r.topic("second", fit)
		last := r.topic("last", fit)
		headers := []recordbatch.Header{{Key: headerTopic, Value: []byte("second")}, {Key: headerPath, Value: []byte("first")}}
		r.append(r.jobs, recordbatch.Build([]recordbatch.Record{{Headers: headers}}, recordbatch.BuildOptions{}))
		a := r.consumer("a")
		a.want("0-0/1")
		a.ack(0, 0, Reject)
		for _, visited := range []string{"jobs", "first", "second"} {
			r.configure("errors.deadletterqueue.topic.name=" + visited)
			r.wantHeld(0, "topic "+visited+" does not take that of offset 0: the record has been there already")
		}
		r.configure("errors.deadletterqueue.topic.name=last")
		r.wantLetters(last, "||jobs|0|0|workers|1|Offset rejected by client.|"+headerPath+"=first,second")
	})
}
