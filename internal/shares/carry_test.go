package shares

import (
	"errors"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

func TestTheLaterStartOffsetStands(t *testing.T) {
	own, followed := summary{Start: 10, MovedMs: 5}, summary{Start: 10, MovedMs: 5, Followed: true}
	for _, c := range []struct {
		name            string
		ours            summary
		offset, movedMs int64
		want            bool
	}{
		{"no start here", summary{Start: unset}, 3, 0, true},
		{"the same start", own, 10, 9, false},
		{"a later reset", own, 0, 6, true},
		{"an earlier start", own, 20, 4, false},
		{"a tie", own, 20, 5, false},
		{"more data has come", followed, 20, 5, true},
		{"an earlier start than the one followed", followed, 20, 4, false},
	} {
		if got := c.ours.yieldsTo(c.offset, c.movedMs); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}

func TestWhatIsCarriedIncludesLettersThatAreOwed(t *testing.T) {
	withRig(t, 1, withLetters, func(r *rig) {
		a, keeper := r.consumer("a"), r.brokers[1].shares
		r.produce("abcd")
		a.want("0-3/1")
		time.Sleep(time.Second)
		movedMs := time.Now().UnixMilli()
		r.check(a.tryAck(Ack{0, 0, Accept}, Ack{1, 1, Reject}))
		time.Sleep(time.Second)
		a.ack(2, 3, Accept)
		keeper.Skip(r.t.Context(), r.namespace, map[cluster.TopicID][]int64{r.jobs.Topic: {4}})
		all, err := keeper.Committed(r.t.Context(), r.namespace, r.stateLog())
		if got := all[testGroup][r.jobs]; err != nil || got.Offset != 1 || got.TimeMs != movedMs || got.Followed {
			r.t.Errorf("got %+v and %v, want offset 1 as of %d", got, err, movedMs)
		}
	})
}

func TestARewindForgetsOnlyTheTail(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		a := r.consumer("a")
		r.produce("abcde")
		a.want("0-4/1")
		r.check(a.tryAck(Ack{0, 0, Accept}, Ack{2, 4, Accept}))
		r.check(r.brokers[1].shares.Rewind(r.t.Context(), r.namespace, r.stateLog(), r.jobs, 3))
		if err := a.tryAck(Ack{1, 1, Accept}); !errors.Is(err, ErrStale) {
			r.t.Fatalf("the queue from before got %v", err)
		}
		a.part(Keep)
		a.want("1-1/1 3-4/1")
	})
}
