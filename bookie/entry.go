package bookie

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/google/uuid"
)

// ID is a bookie's random identity. A wiped bookie gets a new one.
type ID = uuid.UUID

// LedgerID names a ledger. IDs rise, and none is ever reused.
type LedgerID uint64

// EntryID counts a ledger's entries from zero.
type EntryID int64

// NoEntry is the entry before the first.
const NoEntry EntryID = -1

// Account says whose bytes a ledger holds. A bookie only adds them up.
type Account uint64

// Class says why an entry is written.
type Class uint8

// The classes are sent, so their values are fixed.
const (
	// ClassNormal is a writer's entry.
	ClassNormal Class = 0
	// ClassDrain is a writer's entry that helps to free space, and may use the reserve.
	ClassDrain Class = 1
	// ClassRepair is a copy made by recovery or repair. It may use the reserve, passes a
	// fence, and replaces a damaged copy.
	ClassRepair Class = 2
)

// MaxPayloadBytes bounds one entry's payload.
const MaxPayloadBytes = 64 << 20

// Origin says where a replicated entry was first written. It is zero for a local one.
type Origin struct {
	Cluster  uint32
	Position int64
}

// Entry is the unit that a ledger holds.
type Entry struct {
	Ledger LedgerID
	ID     EntryID
	// Confirmed is the last entry that the writer knew to have an ack quorum when it made this one.
	Confirmed EntryID
	// Kind, Position, Time and Origin are the writer's. Position never falls within a ledger.
	// Time may.
	Kind     uint8
	Position int64
	Time     int64
	Origin   Origin
	// Checksum covers every other field. The writer sets it, and it travels with the entry
	// to the disk and back.
	Checksum uint32
	Payload  []byte
}

// EntryHeaderBytes is the size of an encoded entry without its payload.
//
// The layout, little-endian, is shared by the journal, ledger files and the wire,
// each of which carries its own version:
//
//	 0 checksum   4  CRC-32C of the payload followed by bytes 4 to 61
//	 4 length     4  of the payload
//	 8 ledger     8
//	16 entry      8
//	24 confirmed  8
//	32 position   8
//	40 time       8
//	48 origin    12  cluster (4), position (8)
//	60 kind       1
const EntryHeaderBytes = 61

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Seal sets the checksum, once the other fields are final.
func (e *Entry) Seal() { e.Checksum = e.checksum() }

// Intact reports whether the entry is as its writer sealed it.
func (e *Entry) Intact() bool { return e.Checksum == e.checksum() }

func (e *Entry) checksum() uint32 {
	var scratch [EntryHeaderBytes]byte
	header := e.appendHeader(scratch[:0])
	// By table, because a slice that is handed to crc32 escapes to the heap.
	sum := ^crc32.Checksum(e.Payload, castagnoli)
	for _, b := range header[4:] {
		sum = castagnoli[byte(sum)^b] ^ sum>>8
	}
	return ^sum
}

func (e *Entry) appendHeader(dst []byte) []byte {
	le := binary.LittleEndian
	dst = le.AppendUint32(dst, e.Checksum)
	dst = le.AppendUint32(dst, uint32(len(e.Payload)))
	dst = le.AppendUint64(dst, uint64(e.Ledger))
	dst = le.AppendUint64(dst, uint64(e.ID))
	dst = le.AppendUint64(dst, uint64(e.Confirmed))
	dst = le.AppendUint64(dst, uint64(e.Position))
	dst = le.AppendUint64(dst, uint64(e.Time))
	dst = le.AppendUint32(dst, e.Origin.Cluster)
	dst = le.AppendUint64(dst, uint64(e.Origin.Position))
	return append(dst, e.Kind)
}

// parseEntryHeader decodes EntryHeaderBytes, and returns the length of the payload that follows.
func parseEntryHeader(header []byte) (entry Entry, payloadBytes int) {
	le := binary.LittleEndian
	return Entry{
		Checksum:  le.Uint32(header),
		Ledger:    LedgerID(le.Uint64(header[8:])),
		ID:        EntryID(le.Uint64(header[16:])),
		Confirmed: EntryID(le.Uint64(header[24:])),
		Position:  int64(le.Uint64(header[32:])),
		Time:      int64(le.Uint64(header[40:])),
		Origin:    Origin{Cluster: le.Uint32(header[48:]), Position: int64(le.Uint64(header[52:]))},
		Kind:      header[60],
	}, int(le.Uint32(header[4:]))
}
