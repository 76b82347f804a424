package ledgers

import (
	"errors"
	"time"

	"github.com/terrace/terrace/bookie"
)

const (
	// stuckAfter is how long a bookie that serves others may fail one ledger before it is replaced.
	stuckAfter = 5 * time.Second
	// backlogPatience is how long entries are kept for a replica that takes none.
	backlogPatience = time.Minute
)

// replica feeds one writer's entries to one bookie. The writer's mutex guards it.
//
// After an error it is paused: nothing is sent but one probe at each of the member's polls, until
// a probe is stored. Then all that the bookie lacks is sent again.
type replica struct {
	writer *Writer
	member *member
	slot   int

	backlog      backlog
	paused       bool
	probe        bookie.EntryID // The probe in flight, or NoEntry.
	failingSince time.Time      // When it paused, if it has stored nothing since.
	retired      bool           // Its answers no longer count.
	// noSpareAt is the registry's generation at which no spare was found.
	noSpareAt uint64
}

func newReplica(w *Writer, m *member, slot int) *replica {
	r := &replica{writer: w, member: m, slot: slot, probe: bookie.NoEntry}
	m.attach(r)
	return r
}

// Added implements bookie.AddObserver.
func (r *replica) Added(id bookie.EntryID, err error) {
	fenced := err != nil && errors.Is(err, bookie.ErrFenced)
	r.member.answered(err != nil && !fenced)
	w := r.writer
	w.mu.Lock()
	switch {
	case r.retired:
	case fenced && w.state == writerClosed:
		r.retire() // The ledger was deleted, or the floor has passed it.
	case fenced:
		w.fail()
	default:
		r.onAnswer(id, err == nil)
		w.confirm()
	}
	w.notifyAndUnlock()
}

func (r *replica) onAnswer(id bookie.EntryID, stored bool) {
	switch window := &r.writer.window; {
	case id > window.confirmed:
		window.onAnswer(r.slot, id, stored)
	case stored:
		r.backlog.find(id).state = settled
	default:
		r.backlog.find(id).state = unsent
	}
	wasProbe := id == r.probe
	if wasProbe {
		r.probe = bookie.NoEntry
	}
	if stored {
		r.failingSince = time.Time{}
	}
	switch {
	case !stored:
		r.pause()
	case wasProbe:
		r.resume()
	}
	r.trim()
}

func (r *replica) add(entry *bookie.Entry, class bookie.Class) bool {
	sent := r.member.add(bookie.AddRequest{Entry: *entry, Account: r.writer.account, Class: class}, r)
	if !sent {
		r.pause()
	}
	return sent
}

// sendPending sends an unconfirmed entry, unless the bookie is too far behind.
func (r *replica) sendPending(p *pending) bool {
	if r.writer.client.lag.exhausted(r.member) {
		r.pause()
		return false
	}
	if !r.add(&p.entry, p.class) {
		return false
	}
	p.sent.add(r.slot)
	return true
}

// sendUnsent sends what the bookie lacks, oldest first, or only a probe. It reports whether
// nothing was left to send when it ended.
func (r *replica) sendUnsent(probeOnly bool) bool {
	for i := range r.backlog.count {
		item := r.backlog.at(i)
		if item.state != unsent {
			continue
		}
		if !r.add(&item.entry, item.class) {
			return false
		}
		if item.state = inFlight; probeOnly {
			r.probe = item.entry.ID
			return false
		}
	}
	entries := &r.writer.window.entries
	for i := range entries.count {
		p := entries.at(i)
		if p.sent.has(r.slot) {
			continue
		}
		if !r.sendPending(p) {
			return false
		}
		if probeOnly {
			r.probe = p.entry.ID
			return false
		}
	}
	return true
}

func (r *replica) pause() {
	if r.failingSince.IsZero() {
		r.failingSince = time.Now()
	}
	if !r.paused {
		r.paused = true
		r.member.setPaused(r, true)
	}
}

func (r *replica) resume() {
	if r.sendUnsent(false) && r.paused {
		r.paused, r.failingSince = false, time.Time{}
		r.member.setPaused(r, false)
	}
}

// owe takes over a confirmed entry that the bookie has not acknowledged, or leaves a gap.
func (r *replica) owe(p *pending) {
	lag := &r.writer.client.lag
	item := owed{entry: p.entry, class: p.class}
	if p.sent.has(r.slot) {
		item.state = inFlight
	} else if lag.exhausted(r.member) {
		r.skipped(1)
		return
	}
	r.backlog.push(item)
	lag.charge(r.member, item.cost())
}

func (r *replica) skipped(entries int) {
	if entries > 0 {
		r.writer.gaps.add(r.slot)
		r.writer.client.metrics.skippedEntries.Add(float64(entries))
	}
}

// trim frees what is settled. A closed ledger's replica lives on until it is owed nothing.
func (r *replica) trim() {
	r.writer.client.lag.charge(r.member, -r.backlog.trim())
	if r.writer.state == writerClosed && r.backlog.count == 0 {
		r.retire()
	}
}

func (r *replica) retire() {
	if r.retired {
		return
	}
	r.retired = true
	r.skipped(r.backlog.giveUp(true))
	r.writer.client.lag.charge(r.member, -r.backlog.trim())
	r.backlog = backlog{}
	r.member.detach(r)
}

// tend is the replica's timer. It reports whether it wants to be called again soon.
func (r *replica) tend(now time.Time, answers, unfit bool) bool {
	w := r.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.retired {
		return false
	}
	var failing time.Duration
	if !r.failingSince.IsZero() {
		failing = now.Sub(r.failingSince)
	}
	// An idle writer stays as it is: a bookie's restart must not rewrite every ledger's record.
	lacking := r.backlog.count > 0 || w.window.lacks(r.slot)
	if lacking && (unfit || failing >= stuckAfter) && w.replace(r) {
		return false
	}
	if failing >= backlogPatience {
		r.skipped(r.backlog.giveUp(false))
		r.trim()
	}
	if r.retired {
		return false
	}
	if r.paused && answers && r.probe == bookie.NoEntry && r.sendUnsent(true) {
		r.resume()
	}
	if r.paused && !answers && r.noSpareAt == w.client.bookies.generation.Load() {
		r.member.strand(r)
	}
	return lacking
}
