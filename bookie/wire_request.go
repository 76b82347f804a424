package bookie

import (
	"fmt"
	"maps"
	"slices"
)

// The other lanes carry peer requests. A request is an operation (1) and its fields. A reply is an
// outcome and, after success, its fields. A list is a count (4) and the elements; flags take one
// byte and other numbers eight.
//
//	read     ledger, from, to, max bytes, position, time, flags: by position, by time, fence
//	         -> next, list of entries
//	fence    ledger -> confirmed
//	inspect  list of ledgers -> list of (flag: fenced, bytes, list of (from, to))
//	delete   floor, list of ledgers -> nothing
//	status   nothing -> read-only text, capacity, free, used, ledgers,
//	         list of (account, bytes), list of damaged ledgers
const (
	wireOpRead    = 1
	wireOpFence   = 2
	wireOpInspect = 3
	wireOpDelete  = 4
	wireOpStatus  = 5
)

const (
	// wireMaxLedgers bounds a request's list. The client splits a longer one.
	wireMaxLedgers      = 1024
	wireMaxRequestBytes = 16 + 8*wireMaxLedgers
	// A read that asks for more than these is answered in part, which Next shows.
	wireMaxReadBytes   = 16 << 20
	wireMaxReadEntries = 1 << 16
)

func encodeWireRead(r ReadRequest) []byte {
	dst := appendWireInts([]byte{wireOpRead},
		int64(r.Ledger), int64(r.From), int64(r.To), int64(r.MaxBytes), r.Seek.Position, r.Seek.Time)
	return appendWireBool(appendWireBool(appendWireBool(dst, r.Seek.ByPosition), r.Seek.ByTime), r.Fence)
}

func (d *wireDecoder) readRequest() (r ReadRequest) {
	r.Ledger, r.From, r.To = LedgerID(d.signed()), EntryID(d.signed()), EntryID(d.signed())
	r.MaxBytes = int(min(d.signed(), wireMaxReadBytes))
	r.Seek.Position, r.Seek.Time = d.signed(), d.signed()
	r.Seek.ByPosition, r.Seek.ByTime, r.Fence = d.flag(), d.flag(), d.flag()
	return r
}

func (g *wireGather) readResult(result ReadResult) {
	if len(result.Entries) > wireMaxReadEntries {
		result = ReadResult{Entries: result.Entries[:wireMaxReadEntries], Next: result.Entries[wireMaxReadEntries].ID}
	}
	g.fields = appendWireCount(appendWireInts(g.fields, result.Next), len(result.Entries))
	for i := range result.Entries {
		g.entry(&result.Entries[i])
	}
}

func (d *wireDecoder) readResult() ReadResult {
	next := EntryID(d.signed())
	return ReadResult{Next: next, Entries: decodeWireList(d, EntryHeaderBytes, d.entry)}
}

// verifyWireEntries catches what the network did to entries that left the bookie intact.
func verifyWireEntries(entries []Entry) error {
	for i := range entries {
		if entry := &entries[i]; !entry.Intact() {
			return fmt.Errorf("%w: entry %d of ledger %d arrived with a wrong checksum", ErrDamaged, entry.ID, entry.Ledger)
		}
	}
	return nil
}

func decodeWireList[T any](d *wireDecoder, minBytes int, element func() T) []T {
	count := d.count(minBytes)
	list := slices.Grow([]T(nil), count)
	for range count {
		list = append(list, element())
	}
	return list
}

func appendWireLedgers(dst []byte, ledgers []LedgerID) []byte {
	return appendWireInts(appendWireCount(dst, len(ledgers)), ledgers...)
}

func (d *wireDecoder) ledgers() []LedgerID {
	return decodeWireList(d, 8, func() LedgerID { return LedgerID(d.signed()) })
}

func appendWireHoldings(dst []byte, holdings []Holding) []byte {
	dst = appendWireCount(dst, len(holdings))
	for _, holding := range holdings {
		dst = appendWireInts(appendWireBool(dst, holding.Fenced), holding.Bytes)
		dst = appendWireCount(dst, len(holding.Runs))
		for _, run := range holding.Runs {
			dst = appendWireInts(dst, run.From, run.To)
		}
	}
	return dst
}

func (d *wireDecoder) holdings() []Holding {
	run := func() Run { return Run{From: EntryID(d.signed()), To: EntryID(d.signed())} }
	return decodeWireList(d, 13, func() Holding {
		return Holding{Fenced: d.flag(), Bytes: d.signed(), Runs: decodeWireList(d, 16, run)}
	})
}

func appendWireStatus(dst []byte, s Status) []byte {
	dst = appendWireText(dst, s.ReadOnly, wireMaxTextBytes)
	dst = appendWireInts(dst, s.CapacityBytes, s.FreeBytes, s.UsedBytes, int64(s.Ledgers))
	dst = appendWireCount(dst, len(s.AccountBytes))
	for _, account := range slices.Sorted(maps.Keys(s.AccountBytes)) {
		dst = appendWireInts(dst, int64(account), s.AccountBytes[account])
	}
	return appendWireLedgers(dst, s.Damaged)
}

func (d *wireDecoder) status() Status {
	s := Status{ReadOnly: d.text(), AccountBytes: map[Account]int64{}}
	s.CapacityBytes, s.FreeBytes, s.UsedBytes, s.Ledgers = d.signed(), d.signed(), d.signed(), int(d.signed())
	for range d.count(16) {
		account := Account(d.signed())
		s.AccountBytes[account] = d.signed()
	}
	s.Damaged = d.ledgers()
	return s
}
