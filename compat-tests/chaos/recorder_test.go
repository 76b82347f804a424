package chaos

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	minValueBytes = 16
	maxValueBytes = 600
	maxComplaints = 10
)

// valueOf returns a record's value: its number, then bytes that follow from the number.
func valueOf(record Record) []byte {
	random := rand.NewPCG(uint64(record), 0)
	size := minValueBytes + int(random.Uint64()%(maxValueBytes-minValueBytes))
	value := binary.BigEndian.AppendUint32(make([]byte, 0, size+8), uint32(record))
	for len(value) < size {
		value = binary.BigEndian.AppendUint64(value, random.Uint64())
	}
	return value[:size]
}

func recordOf(value []byte) Record {
	if len(value) >= minValueBytes {
		if record := Record(binary.BigEndian.Uint32(value)); bytes.Equal(value, valueOf(record)) {
			return record
		}
	}
	return Garbled
}

// recorder writes down the history for all clients at once.
type recorder struct {
	began time.Time

	mu       sync.Mutex
	history  History
	progress map[Partition]*progress
	// failures counts the reasons for which sends were not acknowledged.
	failures map[string]int
	// complaints are errors that no fault excuses, such as an offset out of range.
	complaints []string
}

// progress is how far the clients have come on a partition.
type progress struct {
	// acknowledgedSend and acknowledgedCommit are when the latest that succeeded began.
	acknowledgedSend, acknowledgedCommit time.Duration
	acknowledgedEnd, committed           int64
	deliveredEnd                         map[string]int64 // By consumer.
}

func newRecorder(partitions []Partition) *recorder {
	r := &recorder{began: time.Now(), progress: map[Partition]*progress{}, failures: map[string]int{}}
	for _, p := range partitions {
		r.progress[p] = &progress{deliveredEnd: map[string]int64{}}
	}
	return r
}

func (r *recorder) now() time.Duration { return time.Since(r.began) }

func (r *recorder) beginSend(producer string, p Partition) Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.Sends = append(r.history.Sends, Send{Span: Span{Began: r.now()}, Partition: p, Producer: producer})
	return Record(len(r.history.Sends) - 1)
}

func (r *recorder) acknowledge(record Record, offset int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	send := &r.history.Sends[record]
	send.Ended, send.Outcome, send.Offset = r.now(), Acknowledged, offset
	at := r.progress[send.Partition]
	at.acknowledgedSend, at.acknowledgedEnd = max(at.acknowledgedSend, send.Began), max(at.acknowledgedEnd, offset+1)
}

func (r *recorder) giveUp(record Record, outcome Outcome, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	send := &r.history.Sends[record]
	send.Ended, send.Outcome = r.now(), outcome
	r.failures[reason]++
}

// acksSince counts the acknowledged sends that began after a time, and returns how long the slowest took.
func (r *recorder) acksSince(since time.Duration) (count int, slowest time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, send := range slices.Backward(r.history.Sends) {
		if send.Began < since {
			break
		}
		if send.Outcome == Acknowledged {
			count, slowest = count+1, max(slowest, send.Ended-send.Began)
		}
	}
	return count, slowest
}

// beginRead returns the read's index in the history.
func (r *recorder) beginRead(consumer string, p Partition, from int64) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.Reads = append(r.history.Reads, Read{Consumer: consumer, Partition: p, From: from})
	return len(r.history.Reads) - 1
}

func (r *recorder) deliver(index int, offset int64, value []byte) {
	delivery := Delivery{offset, recordOf(value)}
	r.mu.Lock()
	defer r.mu.Unlock()
	read := &r.history.Reads[index]
	read.Deliveries = append(read.Deliveries, delivery)
	ends := r.progress[read.Partition].deliveredEnd
	ends[read.Consumer] = max(ends[read.Consumer], offset+1)
}

func (r *recorder) commit(c Commit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.Commits = append(r.history.Commits, c)
	if at := r.progress[c.Partition]; c.Outcome == Acknowledged {
		at.acknowledgedCommit, at.committed = max(at.acknowledgedCommit, c.Began), max(at.committed, c.Offset)
	}
}

func (r *recorder) lookUp(l Lookup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.Lookups = append(r.history.Lookups, l)
	at := r.progress[l.Partition]
	at.committed = max(at.committed, l.Offset)
}

func (r *recorder) complain(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.complaints) < maxComplaints {
		r.complaints = append(r.complaints, fmt.Sprintf("at %v: ", r.now().Round(time.Millisecond))+fmt.Sprintf(format, args...))
	}
}

func (r *recorder) acknowledgedEnd(p Partition) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress[p].acknowledgedEnd
}

func (r *recorder) committed(p Partition) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress[p].committed
}

// lacking returns the partitions that have not come as far as wanted.
func (r *recorder) lacking(wanted func(Partition, *progress) bool) (lacking []Partition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for p, at := range r.progress {
		if !wanted(p, at) {
			lacking = append(lacking, p)
		}
	}
	return lacking
}
