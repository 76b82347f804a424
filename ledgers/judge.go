package ledgers

import (
	"time"

	"github.com/terrace/terrace/bookie"
)

const (
	// slowAfter is how long a bookie may take to answer the entries that it was sent.
	slowAfter = 2 * time.Second
	// refusalMemory is how long failed writes count against a bookie that is sent no more.
	refusalMemory = 5 * time.Second
)

// health is an immutable verdict on a bookie. A wrong one costs time or copies, never an entry.
type health struct {
	condition condition
	status    bookie.Status // The last that it gave.
	// unfitSince is when it stopped being healthy, and downSince when it stopped answering.
	unfitSince, downSince time.Time
}

// writeCounts are the entries sent to a bookie, and its answers. They only rise.
type writeCounts struct {
	sent, acked, failed int64
}

// judge turns polls and write counts into verdicts. Status alone is not enough: a bookie answers
// that without its disk.
type judge struct {
	verdict health
	counts  writeCounts
	// The bookie is slow if it has not given dueCount answers by dueAt.
	dueCount int64
	dueAt    time.Time
	// refusedUntil is in the future if the latest answers were all failures.
	refusedUntil time.Time
}

func (j *judge) observe(now time.Time, status bookie.Status, answered bool, counts writeCounts) health {
	slow := j.isSlow(now, counts)
	switch {
	case counts.acked > j.counts.acked:
		j.refusedUntil = time.Time{}
	case counts.failed > j.counts.failed:
		j.refusedUntil = now.Add(refusalMemory)
	}
	j.counts = counts

	v := &j.verdict
	switch {
	case !answered:
		v.condition = down
		j.refusedUntil = time.Time{} // Being down explains the failures.
	case status.ReadOnly != "":
		v.condition = readOnly
		j.refusedUntil = time.Time{}
	case slow || now.Before(j.refusedUntil):
		v.condition = impaired
	default:
		v.condition = healthy
	}
	if answered {
		v.status = status
	}
	v.unfitSince = since(v.unfitSince, now, v.condition != healthy)
	v.downSince = since(v.downSince, now, !answered)
	return *v
}

func (j *judge) isSlow(now time.Time, counts writeCounts) bool {
	if counts.acked+counts.failed >= j.dueCount {
		j.dueCount, j.dueAt = counts.sent, now.Add(slowAfter)
	}
	return !now.Before(j.dueAt)
}

// since keeps the time at which something began to hold, and is zero while it does not.
func since(began, now time.Time, holds bool) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case began.IsZero():
		return now
	default:
		return began
	}
}
