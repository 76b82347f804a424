package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Kind is a way in which a history can be wrong.
type Kind string

// The kinds of anomaly.
const (
	Lost           Kind = "lost"
	Duplicated     Kind = "duplicated"
	Reordered      Kind = "reordered"
	NeverDelivered Kind = "never delivered"
	TwoValues      Kind = "two values at one offset"
	FailedAppears  Kind = "failed send appears"
	NeverSent      Kind = "never sent"
	CommitWentBack Kind = "committed offset went back"
	NeverCommitted Kind = "never committed"
)

// maxExamples bounds the report of a run in which everything went wrong.
const maxExamples = 5

// Finding is the anomalies of one kind.
type Finding struct {
	Count    int
	Examples []string
}

// Findings is empty for a history that is right.
type Findings map[Kind]Finding

func (f Findings) add(kind Kind, format string, args ...any) {
	finding := f[kind]
	if finding.Count++; finding.Count <= maxExamples {
		finding.Examples = append(finding.Examples, fmt.Sprintf(format, args...))
	}
	f[kind] = finding
}

// Check returns every anomaly in a history. Its time and memory are close to linear in the history's size.
func Check(h History) Findings {
	c := checker{History: h, findings: Findings{}, offsets: map[Record]int64{}, logs: map[Partition]map[int64]Record{}}
	for _, read := range h.Final {
		c.observeRead(read)
	}
	for i, send := range h.Sends {
		if send.Outcome == Acknowledged {
			c.observe("the acknowledgement", send.Partition, Delivery{send.Offset, Record(i)})
		}
	}
	for _, read := range h.Reads {
		c.observeRead(read)
	}
	c.checkKept()
	c.checkDelivered()
	c.checkProducerOrder()
	c.checkRealTimeOrder()
	checkCommits(h, c.findings)
	return c.findings
}

// checker holds the first that was heard of each record and of each offset. All else must agree with that.
type checker struct {
	History
	findings Findings
	offsets  map[Record]int64
	logs     map[Partition]map[int64]Record
}

func (c *checker) describe(record Record) string {
	if record < 0 || int(record) >= len(c.Sends) {
		return "an unknown value"
	}
	send := c.Sends[record]
	return fmt.Sprintf("record %d (from %s to %s at %v)", record, send.Producer, send.Partition, send.Began.Round(time.Millisecond))
}

func (c *checker) observeRead(read Read) {
	next := read.From
	for _, d := range read.Deliveries {
		if d.Offset < next {
			c.findings.add(Reordered, "%s was at offset %d of %s, and got %d", read.Consumer, next, read.Partition, d.Offset)
		} else if d.Offset > next {
			c.findings.add(NeverDelivered, "%s skipped from offset %d of %s to %d", read.Consumer, next, read.Partition, d.Offset)
		}
		next = d.Offset + 1
		c.observe(read.Consumer, read.Partition, d)
	}
}

func (c *checker) observe(witness string, p Partition, d Delivery) {
	if d.Record < 0 || int(d.Record) >= len(c.Sends) || c.Sends[d.Record].Partition != p {
		c.findings.add(NeverSent, "%s has %s at offset %d of %s", witness, c.describe(d.Record), d.Offset, p)
		return
	}
	if offset, known := c.offsets[d.Record]; !known {
		c.offsets[d.Record] = d.Offset
		if c.Sends[d.Record].Outcome == Failed {
			c.findings.add(FailedAppears, "%s has %s at offset %d", witness, c.describe(d.Record), d.Offset)
		}
	} else if offset != d.Offset {
		c.findings.add(Duplicated, "%s is at offset %d, and %s has it at %d", c.describe(d.Record), offset, witness, d.Offset)
	}
	if c.logs[p] == nil {
		c.logs[p] = map[int64]Record{}
	}
	if record, known := c.logs[p][d.Offset]; !known {
		c.logs[p][d.Offset] = d.Record
	} else if record != d.Record {
		c.findings.add(TwoValues, "offset %d holds %s, and %s has %s there", d.Offset, c.describe(record), witness, c.describe(d.Record))
	}
}

// delivered marks the records that are in any of the reads.
func (c *checker) delivered(reads []Read, counts func(Read) bool) []bool {
	marks := make([]bool, len(c.Sends))
	for _, read := range reads {
		if !counts(read) {
			continue
		}
		for _, d := range read.Deliveries {
			if d.Record >= 0 && int(d.Record) < len(marks) {
				marks[d.Record] = true
			}
		}
	}
	return marks
}

func anyRead(Read) bool { return true }

// checkKept also holds for a record that was never acknowledged, once a consumer has seen it.
func (c *checker) checkKept() {
	for i, kept := range c.delivered(c.Final, anyRead) {
		if offset, seen := c.offsets[Record(i)]; seen && !kept {
			c.findings.add(Lost, "%s was at offset %d", c.describe(Record(i)), offset)
		}
	}
}

func (c *checker) checkDelivered() {
	kept := c.delivered(c.Final, anyRead)
	for _, subscriber := range c.Subscribers {
		for i, got := range c.delivered(c.Reads, func(read Read) bool { return read.Consumer == subscriber }) {
			if kept[i] && !got {
				c.findings.add(NeverDelivered, "%s never got %s at offset %d", subscriber, c.describe(Record(i)), c.offsets[Record(i)])
			}
		}
	}
}

// checkProducerOrder leaves out the sends with no known outcome, which may arrive at any later time.
func (c *checker) checkProducerOrder() {
	type stream struct {
		producer  string
		partition Partition
	}
	latest := map[stream]Record{}
	for i, send := range c.Sends {
		if send.Outcome != Acknowledged {
			continue
		}
		key := stream{send.Producer, send.Partition}
		if before, found := latest[key]; found && c.Sends[before].Offset > send.Offset {
			c.findings.add(Reordered, "%s is ahead of the earlier %s", c.describe(Record(i)), c.describe(before))
		}
		latest[key] = Record(i)
	}
}

// checkRealTimeOrder requires a record to follow all, of any producer, that were acknowledged before it was sent.
func (c *checker) checkRealTimeOrder() {
	var acknowledged []Record
	for i, send := range c.Sends {
		if send.Outcome == Acknowledged {
			acknowledged = append(acknowledged, Record(i))
		}
	}
	slices.SortFunc(acknowledged, func(a, b Record) int { return cmp.Compare(c.Sends[a].Ended, c.Sends[b].Ended) })
	highest := map[Partition]Record{}
	for i, send := range c.Sends {
		for ; len(acknowledged) > 0 && c.Sends[acknowledged[0]].Ended < send.Began; acknowledged = acknowledged[1:] {
			done := c.Sends[acknowledged[0]]
			if before, found := highest[done.Partition]; !found || c.Sends[before].Offset < done.Offset {
				highest[done.Partition] = acknowledged[0]
			}
		}
		offset, seen := c.offsets[Record(i)]
		if before, found := highest[send.Partition]; seen && found && offset < c.Sends[before].Offset {
			c.findings.add(Reordered, "%s is ahead of %s, which had been acknowledged", c.describe(Record(i)), c.describe(before))
		}
	}
}
