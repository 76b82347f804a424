package bookie

import (
	"encoding/binary"
	"errors"
	"math"
)

// A chunk is a frame of a ledger file. Its body is entries, each header followed by its payload.
// Its table, little-endian:
//
//	 0 previous  8  offset of the chunk before those whose spans are listed here, or -1
//	 8 synced    8  the file was durable up to here when this chunk was written
//	16 end       8  the entry after the greatest in the file so far
//	24 spans, oldest first:
//	    0 first     8  entry
//	    8 count     4
//	   12 length    4
//	   16 offset    8  in the file
//	   24 position  8  the greatest
//	   32 time      8  the greatest
//
// A chunk lists its own spans. Every so often one is a summary, and lists those of the chunks
// since the last summary too, so that loading the index reads few of them.
const (
	chunkTableBytes = 24
	chunkSpanBytes  = 40
	noChunk         = -1

	// spanBytes bounds a span of several entries, and so what a read of one entry costs.
	spanBytes = 64 << 10
	// A summary is due after this many chunks, or spans.
	summaryChunks = 64
	summarySpans  = 1024
)

// span locates consecutive entries that lie side by side.
type span struct {
	// Run is the entries to be read from here. It is narrower than the bytes where
	// newer copies of some have been written.
	Run
	first          EntryID // The entry at offset.
	offset, length int64
	position, time int64
}

// mayHold reports whether the span might hold an entry that the seek selects.
func (s span) mayHold(seek Seek) bool {
	return seek.Selects(&Entry{Position: s.position, Time: s.time})
}

// entries calls visit with each entry of the span's run, and nil for one that is not intact,
// until it returns false. The span's bytes are in data, which may be cut short.
func (s span) entries(ledger LedgerID, data []byte, visit func(EntryID, *Entry) bool) bool {
	var entry Entry
	for id := s.first; id < s.To; id++ {
		whole := len(data) >= EntryHeaderBytes
		if whole {
			var length int
			entry, length = parseEntryHeader(data)
			if whole = length <= len(data)-EntryHeaderBytes; whole {
				end := EntryHeaderBytes + length
				entry.Payload, data = data[EntryHeaderBytes:end:end], data[end:]
			}
		}
		if id < s.From {
			continue
		}
		found := &entry
		if !whole || entry.Ledger != ledger || entry.ID != id || !entry.Intact() {
			found = nil
		}
		if !visit(id, found) {
			return false
		}
	}
	return true
}

func encodedBytes(entry *Entry) int64 { return int64(EntryHeaderBytes + len(entry.Payload)) }

// appendSpan notes an entry at offset, just behind the last span. Spans before open never grow.
func appendSpan(spans []span, open int, entry *Entry, offset int64) []span {
	if len(spans) > open {
		last := &spans[len(spans)-1]
		if last.To == entry.ID && last.length+encodedBytes(entry) <= spanBytes {
			last.To++
			last.length += encodedBytes(entry)
			last.position, last.time = max(last.position, entry.Position), max(last.time, entry.Time)
			return spans
		}
	}
	return append(spans, span{
		Run: runOf(entry.ID), first: entry.ID, offset: offset, length: encodedBytes(entry),
		position: entry.Position, time: entry.Time,
	})
}

type chunkTable struct {
	previous, synced int64
	end              EntryID
	spans            []span
}

func (t chunkTable) append(dst []byte) []byte {
	le := binary.LittleEndian
	dst = le.AppendUint64(dst, uint64(t.previous))
	dst = le.AppendUint64(dst, uint64(t.synced))
	dst = le.AppendUint64(dst, uint64(t.end))
	for _, s := range t.spans {
		dst = le.AppendUint64(dst, uint64(s.first))
		dst = le.AppendUint32(dst, uint32(s.To-s.first))
		dst = le.AppendUint32(dst, uint32(s.length))
		dst = le.AppendUint64(dst, uint64(s.offset))
		dst = le.AppendUint64(dst, uint64(s.position))
		dst = le.AppendUint64(dst, uint64(s.time))
	}
	return dst
}

var errBadChunk = errors.New("malformed chunk table")

func parseChunkTable(f frame, data []byte) (chunkTable, error) {
	le := binary.LittleEndian
	if len(data) < chunkTableBytes || (len(data)-chunkTableBytes)%chunkSpanBytes != 0 {
		return chunkTable{}, errBadChunk
	}
	t := chunkTable{previous: int64(le.Uint64(data)), synced: int64(le.Uint64(data[8:])), end: EntryID(le.Uint64(data[16:]))}
	if t.previous >= f.offset || t.previous != noChunk && (t.previous < 0 || t.previous%blockBytes != 0) || t.synced > f.offset {
		return chunkTable{}, errBadChunk
	}
	for data = data[chunkTableBytes:]; len(data) > 0; data = data[chunkSpanBytes:] {
		first, count := EntryID(le.Uint64(data)), EntryID(le.Uint32(data[8:]))
		s := span{
			Run: Run{first, first + count}, first: first, length: int64(le.Uint32(data[12:])), offset: int64(le.Uint64(data[16:])),
			position: int64(le.Uint64(data[24:])), time: int64(le.Uint64(data[32:])),
		}
		if first < 0 || count == 0 || first > math.MaxInt64-count || s.length < int64(count)*EntryHeaderBytes ||
			s.offset < 0 || s.offset > f.offset+int64(f.usedBytes())-s.length {
			return chunkTable{}, errBadChunk
		}
		t.spans = append(t.spans, s)
	}
	return t, nil
}
