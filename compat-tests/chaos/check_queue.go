package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// The kinds of anomaly of share groups.
const (
	Unfinished   Kind = "neither accepted nor dead-lettered"
	Redelivered  Kind = "delivered after a confirmed accept or reject"
	OutOfOrder   Kind = "delivered out of its key's order"
	KeyShared    Kind = "one key with two consumers"
	WrongPayload Kind = "delivery or dead letter differs from its record"
)

const forever = time.Duration(1<<63 - 1)

// Job is a record of a queue's partition.
type Job struct {
	Offset     int64
	Key, Value string
}

// Verdict is an acknowledgement, by Kafka's number. A consumer that lets its lock end gives none.
type Verdict int8

// The verdicts.
const (
	Silent Verdict = iota
	Accepted
	Released
	Rejected
)

// Lease is one delivery of a job. Its fetch was sent at Asked, and answered at Got.
type Lease struct {
	Job
	Member     string
	Asked, Got time.Duration
	// The verdict was sent at Told, and its Outcome learnt at Heard.
	Verdict     Verdict
	Told, Heard time.Duration
	Outcome     Outcome
}

// Letter is a job's dead letter, which was made at At.
type Letter struct {
	Job
	At time.Duration
}

// QueueHistory is what one share group did with one partition, until it had no lag.
type QueueHistory struct {
	Name    string
	Ordered bool
	Lock    time.Duration
	Jobs    []Job // The whole partition, in order.
	Leases  []Lease
	Letters []Letter
}

// A fate is all that happened to one job.
type fate struct {
	Job
	leases []Lease
	// finishedAt is the earliest at which it can have been accepted or dead-lettered.
	finishedAt time.Duration
}

// CheckQueues returns every anomaly in the histories of share groups.
func CheckQueues(histories ...QueueHistory) Findings {
	findings := Findings{}
	for _, h := range histories {
		report := func(kind Kind, job Job, format string, args ...any) {
			findings.add(kind, "%s, offset %d: %s", h.Name, job.Offset, fmt.Sprintf(format, args...))
		}
		last := map[string]*fate{}
		for _, f := range fatesOf(h, report) {
			if f.finishedAt == forever {
				report(Unfinished, f.Job, "its deliveries were %+v", f.leases)
			}
			f.checkFinal(report)
			if h.Ordered {
				f.checkExclusive(h.Lock, report)
				f.checkFollows(last[f.Key], report)
				last[f.Key] = f
			}
		}
	}
	return findings
}

type reporter func(kind Kind, job Job, format string, args ...any)

func fatesOf(h QueueHistory, report reporter) []*fate {
	fates, byJob := make([]*fate, len(h.Jobs)), map[Job]*fate{}
	for i, job := range h.Jobs {
		fates[i] = &fate{Job: job, finishedAt: forever}
		byJob[job] = fates[i]
	}
	for _, lease := range slices.SortedFunc(slices.Values(h.Leases), func(a, b Lease) int { return cmp.Compare(a.Got, b.Got) }) {
		f := byJob[lease.Job]
		if f == nil {
			report(WrongPayload, lease.Job, "%s got %+v", lease.Member, lease.Job)
			continue
		}
		if f.leases = append(f.leases, lease); lease.Verdict == Accepted && lease.Outcome != Failed {
			f.finishedAt = min(f.finishedAt, lease.Told)
		}
	}
	for _, letter := range h.Letters {
		if f := byJob[letter.Job]; f != nil {
			f.finishedAt = min(f.finishedAt, letter.At)
		} else {
			report(WrongPayload, letter.Job, "its dead letter has %+v", letter.Job)
		}
	}
	return fates
}

// checkFinal allows for a fetch that was sent before the confirmation, whose reply may have been on its way.
func (f *fate) checkFinal(report reporter) {
	for _, final := range f.leases {
		if final.Outcome != Acknowledged || final.Verdict != Accepted && final.Verdict != Rejected {
			continue
		}
		for _, lease := range f.leases {
			if lease.Asked > final.Heard {
				report(Redelivered, f.Job, "%+v came after %+v", lease, final)
			}
		}
	}
}

// checkExclusive finds a job that went to one member while another surely held it. Since a key's jobs
// come one after another, that is enough for the key.
func (f *fate) checkExclusive(lock time.Duration, report reporter) {
	for i, held := range f.leases {
		until := held.Asked + lock
		if held.Verdict != Silent {
			until = min(until, held.Told)
		}
		for _, other := range f.leases[i+1:] {
			// Whichever was acquired first, its lock had not ended, and neither had been answered.
			if other.Member != held.Member && other.Got < min(until, other.Asked+lock) && !f.inDoubt(held) && !f.inDoubt(other) {
				report(KeyShared, f.Job, "%+v came during %+v", other, held)
			}
		}
	}
}

// inDoubt reports whether a lock may have been ended by an earlier verdict of its member that was never
// answered, or by a later one after the member had lost its session and got the job again.
func (f *fate) inDoubt(held Lease) bool {
	return slices.ContainsFunc(f.leases, func(l Lease) bool {
		earlier := l.Got < held.Got && l.Outcome == Unknown
		later := l.Got > held.Got && held.Verdict == Silent
		return l.Member == held.Member && l.Verdict != Silent && (earlier || later)
	})
}

// checkFollows holds a job to the one before it with its key.
func (f *fate) checkFollows(before *fate, report reporter) {
	if before == nil || len(f.leases) == 0 {
		return
	}
	first := f.leases[0]
	if first.Got < before.finishedAt {
		report(OutOfOrder, f.Job, "%+v came before offset %d was finished", first, before.Offset)
	}
	for _, lease := range before.leases {
		if lease.Asked > first.Got {
			report(OutOfOrder, before.Job, "%+v came after %+v", lease, first)
		}
	}
}
