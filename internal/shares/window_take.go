package shares

// An extent is what a window needs to know of the batch of [first, end).
type extent struct {
	first, end int64
	// Unless listed is set, every offset has a record.
	listed  bool
	records []keyed
	marker  bool
}

type keyed struct {
	offset int64
	key    uint64
}

// A taking is one member's acquisition, batch by batch.
type taking struct {
	Demand
	member owner
	nowMs  int64
	// mostRecords is how many unfinished records the memory allows.
	mostRecords int

	ranges    []Acquired
	taken     int
	throttled bool
	stopped   bool
}

func (t *taking) satisfied() bool { return t.stopped || t.throttled || t.taken >= t.Records }

// hasRoom reports whether new records may enter. Kafka measures from the first unfinished record, so
// one that waits stops the partition. Where waiting is the point, only unfinished records count.
func (w *window) hasRoom(mostRecords int) bool {
	inFlight := w.end - max(w.first(), w.floor)
	if w.ordered || w.delayMs > 0 {
		inFlight = int64(w.records)
	}
	return inFlight < int64(w.inFlight) && w.records < mostRecords
}

func (s *span) offeredTo(t *taking) bool {
	return !s.blocked && (s.phase == available && s.untilMs <= t.nowMs || s.phase == adrift && s.owner == t.member)
}

// needsKeys reports whether learn must be given the keys of a batch that ends at an offset.
func (w *window) needsKeys(end int64) bool { return w.ordered && end > w.keyedTo }

// wanted returns the first offset from a cursor on whose batch may have something for a member, or
// has keys that must be known before any later record is delivered.
func (w *window) wanted(cursor int64, t *taking) (offset int64, found bool) {
	cursor = max(cursor, w.floor)
	for i := w.search(cursor); i < len(w.spans); i++ {
		switch s := &w.spans[i]; {
		case s.offeredTo(t):
			return max(s.first, cursor), true
		case w.needsKeys(s.end):
			return max(s.first, cursor, w.keyedTo), true
		}
	}
	return w.end, cursor <= w.end && w.hasRoom(t.mostRecords)
}

// mayNeed reports whether any of [first, end) is still to be delivered.
func (w *window) mayNeed(first, end int64) bool {
	for i := w.search(first); i < len(w.spans) && w.spans[i].first < end; i++ {
		if p := w.spans[i].phase; p == available || p == adrift {
			return true
		}
	}
	return end > w.end
}

// learn takes in the batch that a read at an offset from wanted has found.
func (w *window) learn(from int64, e extent, mostRecords int) {
	w.forgetAbsent(from, e)
	if w.needsKeys(e.end) {
		w.giveKeys(e)
	}
	if e.end > w.end && w.hasRoom(mostRecords) {
		w.admit(e, mostRecords)
	}
	if w.ordered {
		w.keyedTo = max(w.keyedTo, min(e.end, w.end))
	}
}

// forgetAbsent finishes what compaction has removed since it was admitted.
func (w *window) forgetAbsent(from int64, e extent) {
	if !e.listed {
		w.forget(from, e.first)
		return
	}
	for _, r := range e.records {
		w.forget(from, r.offset)
		from = max(from, r.offset+1)
	}
	w.forget(from, e.end)
}

func (w *window) giveKeys(e extent) {
	for _, r := range e.records {
		if r.key == 0 || r.offset < w.keyedTo {
			continue
		}
		if spans := w.between(r.offset, r.offset+1); len(spans) > 0 {
			spans[0].key, spans[0].blocked = r.key, w.queueUp(r.key)
		}
	}
}

func (w *window) admit(e extent, mostRecords int) {
	w.changes++
	add := func(s span) {
		w.records, w.end = w.records+s.size(), s.end
		if n := len(w.spans); n > 0 && s.key == 0 && w.spans[n-1].precedes(s) {
			w.spans[n-1].end = s.end
		} else {
			w.spans = append(w.spans, s)
		}
	}
	if !e.listed {
		first := max(e.first, w.end)
		add(span{first: first, end: min(e.end, first+int64(mostRecords-w.records)), marker: e.marker})
		return
	}
	for _, r := range e.records {
		if w.records >= mostRecords {
			return
		}
		if r.offset >= w.end {
			add(span{first: r.offset, end: r.offset + 1, key: r.key, blocked: w.queueUp(r.key)})
		}
	}
	w.end = e.end
}

// take acquires what a member may have of a batch that has been learnt, and returns how many records.
func (w *window) take(e extent, t *taking) int {
	before := t.taken
	for i := w.cut(max(e.first, w.floor)); i < len(w.spans) && w.spans[i].first < e.end && !t.stopped; i++ {
		if !w.spans[i].offeredTo(t) {
			continue
		}
		most := w.allowance(&w.spans[i], e, t)
		if most <= 0 {
			t.stopped = true
			break
		}
		w.cut(min(w.spans[i].end, e.end, w.spans[i].first+int64(most)))
		s := &w.spans[i]
		if s.phase == available {
			s.deliveries++
		}
		s.phase, s.owner, s.untilMs = acquired, t.member, t.nowMs+w.lockMs
		w.changes++
		t.note(s, t.taken == before)
	}
	return t.taken - before
}

// allowance is how many records of a span may be taken. As in Kafka, those that have used half their
// deliveries go in ever smaller lots, and alone on the last, so that one bad record takes no others
// with it.
func (w *window) allowance(s *span, e extent, t *taking) int {
	suspect := max(2, (w.deliveries+1)/2)
	if s.phase == available && s.deliveries >= suspect {
		last := s.deliveries >= w.deliveries-1
		if t.taken > 0 && (last || !t.throttled) {
			return 0
		}
		if !t.throttled {
			lot := max(1, int(e.end-e.first)>>(s.deliveries-suspect+1))
			if last {
				lot = 1
			}
			if t.Strict {
				lot = min(lot, t.Records)
			}
			t.throttled, t.Strict, t.Records = true, true, lot
		}
	}
	if t.Strict {
		return t.Records - t.taken
	}
	return s.size()
}

func (t *taking) note(s *span, opensBatch bool) {
	t.taken += s.size()
	if n := len(t.ranges); n > 0 {
		last := &t.ranges[n-1]
		long := opensBatch && !t.Strict && last.Last-last.First+1 >= int64(t.RangeRecords)
		if !long && last.Last+1 == s.first && last.Deliveries == s.deliveries {
			last.Last = s.end - 1
			return
		}
	}
	t.ranges = append(t.ranges, Acquired{s.first, s.end - 1, s.deliveries})
}
