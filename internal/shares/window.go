package shares

import (
	"math"
	"slices"
	"sort"
)

const (
	unset = -1 // As the end of a window that has yet to be given a start.
	never = math.MaxInt64
)

// A phase is where an unfinished record stands. Its numbers are stored.
type phase uint8

const (
	available phase = iota
	acquired
	// adrift is acquired by a member that has lost its session, and that alone may have it again.
	adrift
	// rejected and exhausted records await their dead letters.
	rejected
	exhausted
	// finished spans last only until tidy.
	finished
)

func (p phase) locked() bool { return p == acquired || p == adrift }
func (p phase) doomed() bool { return p == rejected || p == exhausted }

// An owner is a hash of a member's ID.
type owner uint64

// A span is the records in [first, end), which are all alike.
type span struct {
	first, end int64
	// untilMs is when a lock ends, or when an available record may be delivered.
	untilMs int64
	owner   owner // Of a lock.
	// key is a hash, or zero for none. A span that has one is a single record.
	key        uint64
	deliveries int16
	phase      phase
	blocked    bool // An earlier record with its key is unfinished.
	// marker says that it is a transaction's marker, which clients expect once and answer as a gap.
	marker bool
}

func (s *span) size() int { return int(s.end - s.first) }

// rules are a group's settings, as a window needs them.
type rules struct {
	lockMs, delayMs int64
	deliveries      int16
	inFlight        int
	ordered         bool
	letters         bool
	renewals        bool
}

// A window is one group's state of one partition. It does no I/O and reads no clock.
//
// Invariant: spans are in order, apart, and below end. Every other offset below end is finished.
// The methods that change spans leave it to their caller to call tidy.
type window struct {
	rules
	spans []span
	end   int64
	// floor is where retention or eviction has got to. Nothing below it is delivered.
	floor int64
	// changes counts what must be saved before a client hears of it.
	changes uint64

	// Under order by key, the spans below keyedTo have their keys, and keys lists those.
	keyedTo int64
	keys    map[uint64]struct{}

	// As of tidy, except that records also follows what is admitted.
	records, locks, doomed int
	dueMs                  int64 // When expire next has work.
}

// first is the first offset that is not finished.
func (w *window) first() int64 {
	if len(w.spans) == 0 {
		return w.end
	}
	return w.spans[0].first
}

// follow applies a group's settings.
func (w *window) follow(r rules) {
	if r.ordered != w.ordered {
		w.keyedTo, w.keys = 0, nil
		for i := range w.spans {
			w.spans[i].key, w.spans[i].blocked = 0, false
		}
	}
	w.rules = r
}

// search returns the index of the first span that ends after an offset.
func (w *window) search(offset int64) int {
	return sort.Search(len(w.spans), func(i int) bool { return w.spans[i].end > offset })
}

// cut is search, after which no span has offsets on both sides of this one.
func (w *window) cut(offset int64) int {
	i := w.search(offset)
	if i == len(w.spans) || w.spans[i].first >= offset {
		return i
	}
	w.spans = slices.Insert(w.spans, i, w.spans[i])
	w.spans[i].end, w.spans[i+1].first = offset, offset
	return i + 1
}

// between returns the spans of [first, end), to be changed in place.
func (w *window) between(first, end int64) []span {
	if first >= end {
		return nil
	}
	i := w.cut(first)
	j := w.cut(end)
	return w.spans[i:j]
}

// tidy drops what is finished, joins what is alike, and takes stock.
func (w *window) tidy(nowMs int64) {
	w.forget(w.first(), w.floor)
	clear(w.keys)
	w.records, w.locks, w.doomed, w.dueMs = 0, 0, 0, never
	kept := w.spans[:0]
	for _, s := range w.spans {
		switch {
		case s.phase == finished:
			continue
		case s.phase.doomed():
			w.doomed += s.size()
		case s.phase.locked():
			w.locks, w.dueMs = w.locks+s.size(), min(w.dueMs, s.untilMs)
		case s.untilMs > nowMs:
			w.dueMs = min(w.dueMs, s.untilMs)
		default:
			s.untilMs = 0
		}
		w.records += s.size()
		s.blocked = w.queueUp(s.key)
		if n := len(kept); n > 0 && s.key == 0 && kept[n-1].precedes(s) {
			kept[n-1].end = s.end
		} else {
			kept = append(kept, s)
		}
	}
	const keptSpans = 64
	if w.spans = kept; cap(kept) > keptSpans+4*len(kept) {
		w.spans = slices.Clone(kept)
	}
	if len(kept) == 0 {
		w.keys = nil
	}
}

// precedes reports whether the two would make one span.
func (s span) precedes(next span) bool {
	touching := s.end == next.first
	s.first, s.end = next.first, next.end
	return touching && s == next
}

// queueUp notes the latest record of a key, and reports whether it has to wait for another.
func (w *window) queueUp(key uint64) (blocked bool) {
	if key == 0 {
		return false
	}
	if w.keys == nil {
		w.keys = map[uint64]struct{}{}
	}
	known := len(w.keys)
	w.keys[key] = struct{}{}
	return len(w.keys) == known
}

// forget finishes the available records of [first, end), which are gone from the log.
func (w *window) forget(first, end int64) {
	spans := w.between(first, end)
	for i := range spans {
		if spans[i].phase == available {
			spans[i].phase = finished
			w.changes++
		}
	}
}

// raiseFloor reports whether the floor has moved. Locks stand, and so do dead letters that are owed.
func (w *window) raiseFloor(offset int64) bool {
	if offset <= w.floor {
		return false
	}
	if offset > w.first() {
		w.changes++
	}
	w.floor, w.end, w.keyedTo = offset, max(w.end, offset), max(w.keyedTo, offset)
	return true
}

// fail ends a delivery that nobody accepted.
func (w *window) fail(s *span, untilMs int64) {
	if s.marker || s.deliveries >= w.deliveries {
		w.doom(s, exhausted)
		return
	}
	s.phase, s.owner, s.untilMs = available, 0, untilMs
	w.changes++
}

func (w *window) doom(s *span, why phase) {
	if s.phase, s.owner, s.untilMs = why, 0, 0; s.marker || !w.letters {
		s.phase = finished
	}
	w.changes++
}

// expire ends the locks that are due, and returns how many.
func (w *window) expire(nowMs int64) (records int) {
	for i := range w.spans {
		if s := &w.spans[i]; s.phase.locked() && s.untilMs <= nowMs {
			records += s.size()
			w.fail(s, 0)
		}
	}
	return records
}

// part deals with the records of a member whose session has ended.
func (w *window) part(member owner, how Parting) {
	for i := range w.spans {
		switch s := &w.spans[i]; {
		case how == Keep || !s.phase.locked() || s.owner != member:
		case how == Leave || !w.ordered:
			w.fail(s, 0)
		default:
			s.phase = adrift
		}
	}
}

// takeBack undoes a delivery that was never sent.
func (w *window) takeBack(member owner, ranges []Acquired) {
	for _, r := range ranges {
		spans := w.between(r.First, r.Last+1)
		for i := range spans {
			if s := &spans[i]; s.phase == acquired && s.owner == member {
				w.undeliver(s, s.untilMs)
			}
		}
	}
}

// undeliver is for a delivery that may not have reached its member, and so does not count. Under order
// by key the member may have the record all the same, and keeps its lock.
func (w *window) undeliver(s *span, untilMs int64) {
	if w.ordered {
		s.phase, s.untilMs = adrift, untilMs
	} else {
		s.phase, s.owner, s.untilMs, s.deliveries = available, 0, 0, s.deliveries-1
	}
	w.changes++
}

// inherit takes over what another term saved. Its locks begin anew, so they rest on no other clock.
func (w *window) inherit(saved progress, nowMs int64) {
	w.spans, w.end = saved.spans, saved.end
	for i := range w.spans {
		if s := &w.spans[i]; s.phase.locked() {
			w.undeliver(s, nowMs+w.lockMs)
		}
	}
}

// acknowledge applies all of a member's verdicts, which are in order, or none.
func (w *window) acknowledge(member owner, acks []Ack, nowMs int64) error {
	from := w.first() // As in Kafka, a verdict on anything earlier succeeds.
	if err := w.checkAcks(member, acks, from); err != nil {
		return err
	}
	for _, ack := range acks {
		spans := w.between(max(ack.First, from), ack.Last+1)
		for i := range spans {
			w.changes++
			switch s := &spans[i]; ack.Verdict {
			case Renew:
				s.phase, s.untilMs = acquired, nowMs+w.lockMs
			case Release:
				w.fail(s, nowMs+w.delayMs)
			case Reject:
				w.doom(s, rejected)
			default:
				s.phase = finished
			}
		}
	}
	return nil
}

func (w *window) checkAcks(member owner, acks []Ack, from int64) error {
	checkedTo := from
	for _, ack := range acks {
		at := max(ack.First, from)
		switch {
		case ack.Last < from:
			continue
		case len(w.spans) == 0 || at < checkedTo:
			return ErrNotHeld
		case ack.Last >= w.end:
			return ErrNeverAcquired
		}
		for i := w.search(at); at <= ack.Last; i++ {
			if i == len(w.spans) || w.spans[i].first > at || !w.spans[i].phase.locked() || w.spans[i].owner != member {
				return ErrNotHeld
			}
			at = w.spans[i].end
		}
		if ack.Verdict == Renew && !w.renewals {
			return ErrNoRenewals
		}
		checkedTo = ack.Last + 1
	}
	return nil
}

// A debt is a dead letter that is owed.
type debt struct {
	offset     int64
	deliveries int16
	why        phase
}

// debts lists the first of those from an offset on.
func (w *window) debts(from int64, most int) (debts []debt) {
	for _, s := range w.spans[w.search(from):] {
		for offset := max(s.first, from); s.phase.doomed() && offset < s.end && len(debts) < most; offset++ {
			debts = append(debts, debt{offset, s.deliveries, s.phase})
		}
	}
	return debts
}

// discharge finishes a record whose dead letter is durable.
func (w *window) discharge(offset int64) {
	if spans := w.between(offset, offset+1); len(spans) > 0 && spans[0].phase.doomed() {
		spans[0].phase = finished
		w.changes++
	}
}
