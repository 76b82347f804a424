package shares

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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
	batches, _, err := p.Read(r.t.Context(), 0, partition.Limit{Bytes: 4 << 20})
	r.check(err)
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
		r.configure("")
		r.eventually("the group to give the letter up", func() bool { return r.position().Lag == 0 })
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
