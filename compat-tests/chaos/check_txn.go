package chaos

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

// The kinds of anomaly that transactions and compaction add.
const (
	AbortedRead     Kind = "aborted read"
	Torn            Kind = "torn transaction"
	LostTransaction Kind = "lost transaction"
	StuckStable     Kind = "stuck last stable offset"
	LostKey         Kind = "lost key"
	ResurrectedKey  Kind = "resurrected key"
	WrongValue      Kind = "wrong latest value"
	TornOffset      Kind = "offset apart from its transaction"
)

// Compaction counts the writes that took effect, and that the final read no longer has.
type Compaction struct{ Values, Tombstones int }

// CheckTransactions returns every anomaly in a history, and what compaction has removed.
func CheckTransactions(h TxnHistory) (Findings, Compaction) {
	c := txnChecker{
		TxnHistory: h, findings: Findings{}, offsets: map[Record]int64{}, holders: map[logOffset]Record{},
		visible: map[int]bool{}, effective: map[Log][]Delivery{}, latest: map[logKey]Record{},
	}
	for i, write := range h.Writes {
		if write.Offset != NoOffset {
			c.place("the acknowledgement", Delivery{write.Offset, Record(i)})
		}
	}
	for _, read := range slices.Concat(h.Final, h.Reads) {
		c.observe(read)
	}
	c.settle()
	for _, read := range h.Reads {
		if n := len(read.Deliveries); n > 0 {
			c.checkWhole(read, read.Deliveries[n-1].Offset, NeverDelivered)
		}
	}
	var removed Compaction
	for log := range c.effective {
		final := CommittedRead{Consumer: "the final read", Log: log}
		if i := slices.IndexFunc(h.Final, func(read CommittedRead) bool { return read.Log == log }); i >= 0 {
			final = h.Final[i]
		}
		if log.Compacted {
			c.checkKeys(final, &removed)
		} else {
			c.checkWhole(final, math.MaxInt64, Lost)
		}
	}
	c.checkStable()
	c.checkOffsets()
	return c.findings, removed
}

type logOffset struct {
	log    Log
	offset int64
}

type logKey struct {
	log Log
	key string
}

type txnChecker struct {
	TxnHistory
	findings Findings
	// The first that was heard of each record and of each offset. All else must agree with that.
	offsets map[Record]int64
	holders map[logOffset]Record
	// The transactions of which any consumer got a part.
	visible map[int]bool
	// The writes that took effect, by offset, and the last of them for each key.
	effective map[Log][]Delivery
	latest    map[logKey]Record
}

func (c *txnChecker) sentTo(log Log, record Record) bool {
	return record >= 0 && int(record) < len(c.Writes) && c.Writes[record].Log == log
}

func (c *txnChecker) describe(record Record) string {
	write := c.Writes[record]
	text := fmt.Sprintf("record %d (key %q at offset %d of %s", record, write.Key, c.offsets[record], write.Log)
	if write.Transaction != NoTransaction {
		txn := c.Transactions[write.Transaction]
		text += fmt.Sprintf(", in the %s transaction %d of %s from %v to %v",
			txn.Fate, write.Transaction, txn.Producer, txn.Began.Round(time.Millisecond), txn.Ended.Round(time.Millisecond))
	}
	return text + ")"
}

func (c *txnChecker) place(witness string, d Delivery) {
	if offset, known := c.offsets[d.Record]; !known {
		c.offsets[d.Record] = d.Offset
	} else if offset != d.Offset {
		c.findings.add(Duplicated, "%s also has %s at offset %d", witness, c.describe(d.Record), d.Offset)
	}
	at := logOffset{c.Writes[d.Record].Log, d.Offset}
	if record, known := c.holders[at]; !known {
		c.holders[at] = d.Record
	} else if record != d.Record {
		c.findings.add(TwoValues, "%s has %s in the place of %s", witness, c.describe(d.Record), c.describe(record))
	}
}

func (c *txnChecker) observe(read CommittedRead) {
	next := read.From
	for _, d := range read.Deliveries {
		if d.Offset < next {
			c.findings.add(Reordered, "%s was at offset %d of %s, and got %d", read.Consumer, next, read.Log, d.Offset)
		}
		next = d.Offset + 1
		if !c.sentTo(read.Log, d.Record) {
			c.findings.add(NeverSent, "%s has an unknown value at offset %d of %s", read.Consumer, d.Offset, read.Log)
			continue
		}
		c.place(read.Consumer, d)
		txn := c.Writes[d.Record].Transaction
		c.visible[txn] = true
		if txn != NoTransaction && c.Transactions[txn].Fate == Aborted {
			c.findings.add(AbortedRead, "%s, reading from offset %d, got %s", read.Consumer, read.From, c.describe(d.Record))
		}
	}
}

// tookEffect holds a transaction in doubt to be committed once any consumer has got any part of it.
func (c *txnChecker) tookEffect(write Write) bool {
	if write.Transaction == NoTransaction {
		return true
	}
	fate := c.Transactions[write.Transaction].Fate
	return fate == Committed || fate == InDoubt && c.visible[write.Transaction]
}

func byOffset(d Delivery, offset int64) int { return cmp.Compare(d.Offset, offset) }

func (c *txnChecker) settle() {
	for i, write := range c.Writes {
		if offset, placed := c.offsets[Record(i)]; placed && c.tookEffect(write) {
			c.effective[write.Log] = append(c.effective[write.Log], Delivery{offset, Record(i)})
		}
	}
	for log, writes := range c.effective {
		slices.SortFunc(writes, func(a, b Delivery) int { return byOffset(a, b.Offset) })
		for _, d := range writes {
			c.latest[logKey{log, c.Writes[d.Record].Key}] = d.Record
		}
	}
}

func recordsOf(read CommittedRead) map[Record]bool {
	got := map[Record]bool{}
	for _, d := range read.Deliveries {
		got[d.Record] = true
	}
	return got
}

// checkWhole requires a read to have all that took effect up to an offset, and that compaction may never remove.
func (c *txnChecker) checkWhole(read CommittedRead, upTo int64, outsideTransaction Kind) {
	got, writes := recordsOf(read), c.effective[read.Log]
	first, _ := slices.BinarySearchFunc(writes, read.From, byOffset)
	for _, d := range writes[first:] {
		if d.Offset > upTo {
			return
		}
		write := c.Writes[d.Record]
		removable := read.Log.Compacted && (write.Tombstone || c.latest[logKey{read.Log, write.Key}] != d.Record)
		if got[d.Record] || removable {
			continue
		}
		kind := outsideTransaction
		if write.Transaction != NoTransaction {
			if kind = LostTransaction; c.visible[write.Transaction] {
				kind = Torn
			}
		}
		c.findings.add(kind, "%s, reading from offset %d, missed %s", read.Consumer, read.From, c.describe(d.Record))
	}
}

// checkKeys requires the table that the final read builds to be the one that the writes built.
func (c *txnChecker) checkKeys(final CommittedRead, removed *Compaction) {
	table := map[string]Record{}
	for _, d := range final.Deliveries {
		if !c.sentTo(final.Log, d.Record) {
			continue
		}
		if write := c.Writes[d.Record]; write.Tombstone {
			delete(table, write.Key)
		} else {
			table[write.Key] = d.Record
		}
	}
	kept := recordsOf(final)
	for _, d := range c.effective[final.Log] {
		write := c.Writes[d.Record]
		if !kept[d.Record] && write.Tombstone {
			removed.Tombstones++
		} else if !kept[d.Record] {
			removed.Values++
		}
		if c.latest[logKey{final.Log, write.Key}] != d.Record {
			continue
		}
		switch value, present := table[write.Key]; {
		case write.Tombstone && present:
			c.findings.add(ResurrectedKey, "%s was deleted by %s", c.describe(value), c.describe(d.Record))
		case !write.Tombstone && !present:
			c.findings.add(LostKey, "its latest value was %s", c.describe(d.Record))
		case present && value != d.Record:
			c.findings.add(WrongValue, "%s stands for %s", c.describe(value), c.describe(d.Record))
		}
	}
}

func (c *txnChecker) checkStable() {
	ends := map[Log]int64{}
	for at := range c.holders {
		ends[at.log] = max(ends[at.log], at.offset+1)
	}
	for log, end := range ends {
		if c.Stable[log] < end {
			c.findings.add(StuckStable, "that of %s is %d, and its records end at %d", log, c.Stable[log], end)
		}
	}
}

// checkOffsets requires each group's offset to be that of its producer's last transaction that took effect.
func (c *txnChecker) checkOffsets() {
	last := map[string]int{}
	for i, txn := range c.Transactions {
		want, found := last[txn.Producer]
		if !found {
			want = NoTransaction
		}
		if txn.Follows != want {
			c.findings.add(TornOffset, "transaction %d of %s found the offset of transaction %d, and not of %d", i, txn.Producer, txn.Follows, want)
		}
		if txn.Fate == Committed || txn.Fate == InDoubt && c.visible[i] {
			last[txn.Producer] = i
		}
	}
}
