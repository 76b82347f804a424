package shares

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// A modelRecord is one offset, kept in the plainest way.
type modelRecord struct {
	key        uint64
	gone       bool // Compacted away.
	phase      phase
	owner      owner
	deliveries int16
	untilMs    int64
}

// A model is a log and what a group has done with it, beside the window that is to agree.
type model struct {
	t       *testing.T
	random  *rand.Rand
	rules   rules
	records []modelRecord
	ends    []int64 // Of the batches.
	floor   int64
	nowMs   int64
	w       window
	seen    map[string]int
}

const modelMembers = 3

func (m *model) produce() {
	for range 1 + m.random.IntN(8) {
		m.records = append(m.records, modelRecord{key: m.random.Uint64N(6)})
	}
	m.ends = append(m.ends, int64(len(m.records)))
}

// compact removes only records that nobody holds, whose keys a successor could not learn otherwise.
func (m *model) compact() {
	for i := range m.records {
		if r := &m.records[i]; r.phase == available && m.random.IntN(20) == 0 {
			r.gone = true
		}
	}
}

func (m *model) extentAt(offset int64) extent {
	i, _ := slices.BinarySearch(m.ends, offset+1)
	e := extent{end: m.ends[i]}
	if i > 0 {
		e.first = m.ends[i-1]
	}
	e.listed = m.w.needsKeys(e.end) || slices.ContainsFunc(m.records[e.first:e.end], func(r modelRecord) bool { return r.gone })
	for at := e.first; at < e.end && e.listed; at++ {
		if r := m.records[at]; !r.gone && m.rules.ordered {
			e.records = append(e.records, keyed{at, r.key})
		} else if !r.gone {
			e.records = append(e.records, keyed{offset: at})
		}
	}
	return e
}

func (m *model) unfinished(offset int64) bool {
	r := m.records[offset]
	return r.phase != finished && (r.phase != available || !r.gone && offset >= m.floor)
}

func (m *model) mayHave(member owner, offset int64) bool {
	r := m.records[offset]
	for before := m.floor; m.rules.ordered && r.key != 0 && before < offset; before++ {
		if m.records[before].key == r.key && m.unfinished(before) {
			return false
		}
	}
	return m.unfinished(offset) && offset >= m.floor && (r.phase == available && r.untilMs <= m.nowMs || r.phase == adrift && r.owner == member)
}

func (m *model) acquire(member owner, d Demand) []Acquired {
	t := taking{Demand: d, member: member, nowMs: m.nowMs, mostRecords: maxWindowRecords}
	for cursor := int64(0); !t.satisfied(); {
		from, found := m.w.wanted(cursor, &t)
		if !found || from >= int64(len(m.records)) {
			break
		}
		e := m.extentAt(from)
		m.w.learn(from, e, t.mostRecords)
		m.w.take(e, &t)
		cursor = e.end
	}
	if d.Strict && t.taken > d.Records {
		m.t.Fatalf("a strict demand for %d got %v", d.Records, t.ranges)
	}
	var offsets []int64
	for _, r := range t.ranges {
		for offset := r.First; offset <= r.Last; offset++ {
			record := &m.records[offset]
			if !m.mayHave(member, offset) {
				m.t.Fatalf("member %d got offset %d: %+v", member, offset, *record)
			}
			if record.phase == available {
				record.deliveries++
			}
			if r.Deliveries != record.deliveries || r.Deliveries == m.rules.deliveries && record.phase == available && r.Deliveries > 2 && t.taken > 1 {
				m.t.Fatalf("offset %d, on delivery %d, came in %v", offset, record.deliveries, t.ranges)
			}
			m.seen[fmt.Sprint("taken from phase ", record.phase)]++
			record.phase, record.owner, record.untilMs = acquired, member, m.nowMs+m.rules.lockMs
			offsets = append(offsets, offset)
		}
	}
	if !slices.IsSorted(offsets) {
		m.t.Fatalf("%v is out of order", t.ranges)
	}
	return t.ranges
}

func (m *model) end(r *modelRecord, why phase, untilMs int64) {
	r.owner, r.untilMs = 0, 0
	switch {
	case why == exhausted && r.deliveries < m.rules.deliveries:
		r.phase, r.untilMs = available, untilMs
	case m.rules.letters:
		r.phase = why
	default:
		r.phase = finished
	}
}

func (m *model) each(visit func(offset int64, r *modelRecord)) {
	for i := range m.records {
		visit(int64(i), &m.records[i])
	}
}

// acknowledge now and then adds a record that the member does not hold, which must spoil the whole.
func (m *model) acknowledge(member owner, verdicts ...Verdict) {
	var acks []Ack
	spoilt := false
	m.each(func(offset int64, r *modelRecord) {
		held := r.phase.locked() && r.owner == member
		if held && m.random.IntN(4) > 0 || !held && offset >= m.w.first() && m.random.IntN(400) == 0 {
			verdict := verdicts[m.random.IntN(len(verdicts))]
			if n := len(acks); n > 0 && acks[n-1].Last == offset-1 && acks[n-1].Verdict == verdict {
				acks[n-1].Last++
			} else {
				acks = append(acks, Ack{offset, offset, verdict})
			}
			spoilt = spoilt || !held
		}
	})
	if err := m.w.acknowledge(member, acks, m.nowMs); spoilt != (err != nil) {
		m.t.Fatalf("%v of member %d got %v", acks, member, err)
	} else if spoilt {
		m.seen["refused"]++
		return
	}
	for _, ack := range acks {
		for offset := ack.First; offset <= ack.Last; offset++ {
			switch r := &m.records[offset]; ack.Verdict {
			case Renew:
				r.phase, r.untilMs = acquired, m.nowMs+m.rules.lockMs
			case Release:
				m.end(r, exhausted, m.nowMs+m.rules.delayMs)
			case Reject:
				m.end(r, rejected, 0)
			default:
				r.phase = finished
			}
		}
	}
}

func (m *model) wait(ms int64) {
	if m.nowMs += ms; m.nowMs >= m.w.dueMs {
		m.w.expire(m.nowMs)
	}
	m.each(func(_ int64, r *modelRecord) {
		if r.phase.locked() && r.untilMs <= m.nowMs {
			m.end(r, exhausted, 0)
		}
	})
}

func (m *model) part(member owner, how Parting) {
	m.w.part(member, how)
	m.each(func(_ int64, r *modelRecord) {
		switch {
		case !r.phase.locked() || r.owner != member || how == Keep:
		case how == Vanish && m.rules.ordered:
			r.phase = adrift
		default:
			m.end(r, exhausted, 0)
		}
	})
}

func (m *model) undeliver(r *modelRecord) {
	if m.rules.ordered {
		r.phase, r.untilMs = adrift, m.nowMs+m.rules.lockMs
	} else {
		r.phase, r.owner, r.untilMs, r.deliveries = available, 0, 0, r.deliveries-1
	}
}

func (m *model) failOver() {
	saved, err := decodeProgress(progress{end: m.w.end, spans: m.w.spans}.encode())
	if err != nil {
		m.t.Fatalf("%+v: %v", m.w.spans, err)
	}
	m.w = window{rules: m.rules}
	m.w.inherit(saved, m.nowMs)
	m.w.raiseFloor(m.floor)
	m.each(func(_ int64, r *modelRecord) {
		if r.phase.locked() {
			m.undeliver(r)
		}
	})
}

func (m *model) post() {
	for _, d := range m.w.debts(0, 5) {
		if r := &m.records[d.offset]; r.phase != d.why || r.deliveries != d.deliveries {
			m.t.Fatalf("%+v is owed for %+v", d, *r)
		}
		m.seen[fmt.Sprint("letter for phase ", d.why)]++
		m.records[d.offset].phase = finished
		m.w.discharge(d.offset)
	}
}

// compare lets the window keep a record that is gone until it next reads there.
func (m *model) compare() {
	m.w.tidy(m.nowMs)
	got := map[int64]span{}
	for i, s := range m.w.spans {
		if s.first >= s.end || s.end > m.w.end || i > 0 && m.w.spans[i-1].end > s.first {
			m.t.Fatalf("the spans are in disorder: %+v", m.w.spans)
		}
		for offset := s.first; offset < s.end; offset++ {
			got[offset] = s
		}
	}
	const batchRecords = 8
	if len(got) != m.w.records || len(got) >= m.rules.inFlight+batchRecords {
		m.t.Fatalf("the window has %d records, counts %d, and may have %d", len(got), m.w.records, m.rules.inFlight)
	}
	m.each(func(offset int64, r *modelRecord) {
		s, found := got[offset]
		switch {
		case r.gone && r.phase == available && (!found || s.phase == available):
		case offset >= m.w.end && r.phase == available && r.deliveries == 0:
		case found != m.unfinished(offset),
			found && (s.phase != r.phase || s.owner != r.owner || s.deliveries != r.deliveries || max(s.untilMs, m.nowMs) != max(r.untilMs, m.nowMs)):
			m.t.Fatalf("offset %d is %+v (%v), and should be %+v", offset, s, found, *r)
		}
	})
}

func (m *model) step() {
	member := owner(1 + m.random.IntN(modelMembers))
	demand := Demand{Records: 1 + m.random.IntN(12), Strict: m.random.IntN(2) == 0, RangeRecords: 4}
	switch luck := m.random.IntN(100); {
	case luck < 12:
		m.produce()
	case luck < 45:
		m.acquire(member, demand)
	case luck < 48:
		ranges := m.acquire(member, demand)
		m.w.takeBack(member, ranges)
		for _, r := range ranges {
			for offset := r.First; offset <= r.Last; offset++ {
				m.undeliver(&m.records[offset])
			}
		}
	case luck < 70:
		m.acknowledge(member, Accept, Accept, Release, Release, Release, Reject, Renew, Gap)
	case luck < 82:
		m.wait(m.random.Int64N(40))
	case luck < 86:
		m.part(member, Parting(m.random.IntN(3)))
	case luck < 90:
		m.failOver()
	case luck < 97:
		m.post()
	case luck < 99:
		m.compact()
	default:
		m.floor = min(max(m.floor, m.w.first()+m.random.Int64N(6)), int64(len(m.records)))
		m.w.raiseFloor(m.floor)
	}
}

// drain shows that nothing is stuck: willing consumers finish every record.
func (m *model) drain() {
	for round := 0; m.w.first() < int64(len(m.records)); round++ {
		if round > 10*len(m.records) {
			m.t.Fatalf("stuck at %d of %d: %+v", m.w.first(), len(m.records), m.w.spans)
		}
		m.acquire(1, Demand{Records: 100})
		m.w.tidy(m.nowMs)
		m.acknowledge(1, Accept)
		m.post()
		m.w.tidy(m.nowMs)
		m.wait(20)
		m.compare()
	}
}

func TestWindowAgreesWithAModel(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(48) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rules{
				lockMs: 100, deliveries: int16(2 + seed%3), inFlight: 20, renewals: true,
				ordered: seed&1 == 0, letters: seed&2 == 0, delayMs: int64(seed&4) * 10,
			}
			m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), rules: r, w: window{rules: r}, nowMs: 1000, seen: seen}
			for range 250 {
				m.step()
				m.compare()
			}
			m.drain()
		})
	}
	if len(seen) != 5 {
		t.Errorf("the runs met only %v", seen)
	}
}

func takeAll(w *window, member owner, e extent) []Acquired {
	t := taking{Demand: Demand{Records: 500, RangeRecords: 500}, member: member, mostRecords: maxWindowRecords}
	if from, found := w.wanted(0, &t); found && from < e.end {
		w.learn(from, e, t.mostRecords)
		w.take(e, &t)
	}
	w.tidy(0)
	return t.ranges
}

func TestRecordsThatKeepFailingAreDeliveredInSmallerLots(t *testing.T) {
	w := window{rules: rules{lockMs: 1, deliveries: 5, inFlight: 100}}
	var got []Acquired
	for range 7 {
		ranges := takeAll(&w, 1, extent{end: 8})
		got = append(got, ranges...)
		w.part(1, Leave)
		w.tidy(0)
	}
	// That is what Kafka 4.4 does, until the second half has its turn.
	if want := []Acquired{{0, 7, 1}, {0, 7, 2}, {0, 7, 3}, {0, 3, 4}, {0, 0, 5}, {1, 1, 5}, {2, 2, 5}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOneWaitingRecordStopsAWindowOnlyWhereKafkaWould(t *testing.T) {
	for delayMs, goesOn := range map[int64]bool{0: false, 5: true} {
		w := window{rules: rules{lockMs: 1, deliveries: 5, inFlight: 100, delayMs: delayMs}}
		takeAll(&w, 1, extent{end: 120})
		if err := w.acknowledge(1, []Ack{{1, 119, Accept}}, 0); err != nil {
			t.Fatal(err)
		}
		w.tidy(0)
		if got := takeAll(&w, 2, extent{first: 120, end: 130}); (len(got) > 0) != goesOn {
			t.Errorf("with a delay of %d ms the next batch gave %v", delayMs, got)
		}
	}
}

func TestAHugeBatchEntersInParts(t *testing.T) {
	w := window{rules: rules{lockMs: 1, deliveries: 5, inFlight: 100}}
	for _, want := range []Acquired{{0, maxWindowRecords - 1, 1}, {maxWindowRecords, 2*maxWindowRecords - 1, 1}} {
		if got := takeAll(&w, 1, extent{end: 1 << 30}); !slices.Equal(got, []Acquired{want}) {
			t.Fatalf("got %v, want %v", got, want)
		}
		if err := w.acknowledge(1, []Ack{{want.First, want.Last, Accept}}, 0); err != nil {
			t.Fatal(err)
		}
		w.tidy(0)
	}
}

func TestRefusedAcknowledgements(t *testing.T) {
	w := window{rules: rules{lockMs: 1, deliveries: 5, inFlight: 100}, end: 10}
	takeAll(&w, 1, extent{first: 10, end: 14})
	for _, c := range []struct {
		acks []Ack
		want error
	}{
		{[]Ack{{12, 14, Accept}}, ErrNeverAcquired},
		{[]Ack{{10, 11, Accept}, {11, 12, Accept}}, ErrNotHeld},
		{[]Ack{{10, 10, Accept}, {11, 11, Renew}}, ErrNoRenewals},
		{[]Ack{{0, 9, Reject}}, nil},
	} {
		err := w.acknowledge(1, c.acks, 0)
		if w.tidy(0); !errors.Is(err, c.want) || w.locks != 4 {
			t.Errorf("%v got %v, want %v, and left %d locks", c.acks, err, c.want, w.locks)
		}
	}
}
