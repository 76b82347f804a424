package chaos

import (
	"maps"
	"slices"
	"testing"
	"time"
)

// rightQueue has key a accepted after a release, then rejected, then accepted, and key b let time out.
func rightQueue() QueueHistory {
	jobs := []Job{{0, "a", "v0"}, {1, "b", "v1"}, {2, "a", "v2"}, {3, "a", "v3"}}
	lease := func(job int, member string, at time.Duration, verdict Verdict) Lease {
		return Lease{Job: jobs[job], Member: member, Asked: at, Got: at + 1, Verdict: verdict, Told: at + 5, Heard: at + 6, Outcome: Acknowledged}
	}
	return QueueHistory{
		Ordered: true, Lock: 50, Jobs: jobs, Letters: []Letter{{jobs[2], 27}},
		Leases: []Lease{
			lease(0, "x", 0, Released), lease(0, "y", 10, Accepted), lease(2, "x", 20, Rejected), lease(3, "y", 30, Accepted),
			lease(1, "x", 0, Silent), lease(1, "y", 60, Accepted),
		},
	}
}

func TestCheckQueues(t *testing.T) {
	again := func(h *QueueHistory, of int, asked time.Duration) {
		h.Leases = append(h.Leases, Lease{Job: h.Leases[of].Job, Member: "z", Asked: asked, Got: 200})
	}
	for name, c := range map[string]struct {
		spoil func(*QueueHistory)
		want  []Kind
	}{
		"nothing is wrong":             {func(*QueueHistory) {}, nil},
		"an accept is not answered":    {func(h *QueueHistory) { h.Leases[3].Outcome = Unknown }, nil},
		"a reply is slow":              {func(h *QueueHistory) { again(h, 3, 2) }, nil},
		"a dead letter comes twice":    {func(h *QueueHistory) { h.Letters = append(h.Letters, Letter{h.Jobs[2], 99}) }, nil},
		"a record is skipped":          {func(h *QueueHistory) { h.Jobs = append(h.Jobs, Job{4, "c", "v4"}) }, []Kind{Unfinished}},
		"the only accept is refused":   {func(h *QueueHistory) { h.Leases[3].Outcome = Failed }, []Kind{Unfinished}},
		"a dead letter is lost":        {func(h *QueueHistory) { h.Letters, h.Ordered = nil, false }, []Kind{Unfinished}},
		"an accept is forgotten":       {func(h *QueueHistory) { again(h, 3, 100) }, []Kind{Redelivered}},
		"a reject is forgotten":        {func(h *QueueHistory) { again(h, 2, 28) }, []Kind{Redelivered}},
		"a key passes a release":       {func(h *QueueHistory) { h.Leases[2].Asked, h.Leases[2].Got = 7, 12 }, []Kind{OutOfOrder}},
		"a key passes its dead letter": {func(h *QueueHistory) { h.Letters[0].At = 40 }, []Kind{OutOfOrder}},
		"a key goes back":              {func(h *QueueHistory) { h.Leases[1].Outcome = Unknown; again(h, 1, 100) }, []Kind{OutOfOrder}},
		"a lock ends early":            {func(h *QueueHistory) { h.Leases[5].Asked, h.Leases[5].Got = 30, 31 }, []Kind{KeyShared}},
		"an unordered lock ends early": {func(h *QueueHistory) { h.Leases[5].Asked, h.Leases[5].Got, h.Ordered = 30, 31, false }, nil},
		"a delivery is wrong":          {func(h *QueueHistory) { h.Leases[0].Value = "other" }, []Kind{WrongPayload}},
		"a dead letter is wrong":       {func(h *QueueHistory) { h.Letters = append(h.Letters, Letter{Job{2, "a", ""}, 99}) }, []Kind{WrongPayload}},
	} {
		h := rightQueue()
		c.spoil(&h)
		if findings := CheckQueues(h); !slices.Equal(slices.Sorted(maps.Keys(findings)), c.want) {
			t.Errorf("when %s: got %v, want %v", name, findings, c.want)
		}
	}
}
