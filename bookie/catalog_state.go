package bookie

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/terrace/terrace/internal/vfs"
)

// The catalog is frames, numbered from 1, whose tables hold records. A record is a kind byte,
// then signed varints:
//
//	1 content     ledger, account, directory, file length, last chunk, confirmed,
//	              stored runs, damaged runs (each a count, then from and to for each run)
//	2 direct      ledger, account, directory: the file may go on beyond its recorded length
//	3 settled     ledger: it does not
//	4 fence       ledger
//	5 delete      ledger, the first journal frame whose entries for it still count; also fences
//	6 floor       ledger
//	7 checkpoint  journal file, offset, frame: where replay starts
//
// A frame with no records ends the catalog, and the next frame is written over it. It shows
// that the frame before it was durable, so damage there is not taken for a torn write.
const (
	recordContent byte = iota + 1
	recordDirect
	recordSettled
	recordFence
	recordDelete
	recordFloor
	recordCheckpoint

	// snapshotFrameBytes is roughly the most that one frame of a snapshot holds.
	snapshotFrameBytes = 256 << 10
)

// ledgerContent describes the durable part of a ledger's file.
type ledgerContent struct {
	account           Account
	dir               int
	length, lastChunk int64
	confirmed         EntryID
	stored, damaged   runSet
}

func appendRecord(dst []byte, kind byte, fields ...int64) []byte {
	dst = append(dst, kind)
	for _, field := range fields {
		dst = binary.AppendVarint(dst, field)
	}
	return dst
}

func appendContentRecord(dst []byte, id LedgerID, c ledgerContent) []byte {
	dst = appendRecord(dst, recordContent, int64(id), int64(c.account), int64(c.dir), c.length, c.lastChunk, int64(c.confirmed))
	for _, runs := range []runSet{c.stored, c.damaged} {
		dst = binary.AppendVarint(dst, int64(len(runs)))
		for _, run := range runs {
			dst = binary.AppendVarint(binary.AppendVarint(dst, int64(run.From)), int64(run.To))
		}
	}
	return dst
}

func appendDirectRecord(dst []byte, id LedgerID, account Account, dir int) []byte {
	return appendRecord(dst, recordDirect, int64(id), int64(account), int64(dir))
}

func appendCheckpointRecord(dst []byte, p journalPosition) []byte {
	return appendRecord(dst, recordCheckpoint, int64(p.file), p.offset, int64(p.number))
}

// catalogState is the sum of the catalog's records.
type catalogState struct {
	ledgers    map[LedgerID]ledgerContent
	direct     map[LedgerID]bool
	fences     map[LedgerID]bool
	deleted    map[LedgerID]uint64
	floor      LedgerID
	checkpoint journalPosition
}

func newCatalogState() *catalogState {
	return &catalogState{
		ledgers: map[LedgerID]ledgerContent{}, direct: map[LedgerID]bool{}, fences: map[LedgerID]bool{},
		deleted: map[LedgerID]uint64{}, checkpoint: journalPosition{file: 1, number: 1},
	}
}

// recordReader reads varints, and remembers if any was malformed.
type recordReader struct {
	data []byte
	bad  bool
}

func (r *recordReader) int() int64 {
	value, n := binary.Varint(r.data)
	if n <= 0 {
		r.bad = true
		return 0
	}
	r.data = r.data[n:]
	return value
}

func (r *recordReader) offset() int64 {
	offset := r.int()
	r.bad = r.bad || offset < 0 || offset%blockBytes != 0
	return offset
}

func (r *recordReader) runs() (runs runSet) {
	for count := r.int(); count > 0 && !r.bad; count-- {
		run := Run{EntryID(r.int()), EntryID(r.int())}
		r.bad = r.bad || run.From < 0 || run.From >= run.To || len(runs) > 0 && run.From <= runs.end()
		runs = append(runs, run)
	}
	return runs
}

func (s *catalogState) apply(records []byte) error {
	r := &recordReader{data: records}
	for len(r.data) > 0 && !r.bad {
		kind := r.data[0]
		r.data = r.data[1:]
		if kind < recordContent || kind > recordCheckpoint {
			return fmt.Errorf("catalog record kind %d is unknown", kind)
		}
		s.applyRecord(kind, r)
	}
	if r.bad {
		return errors.New("malformed catalog record")
	}
	return nil
}

func (s *catalogState) applyRecord(kind byte, r *recordReader) {
	if kind == recordCheckpoint {
		s.checkpoint = journalPosition{file: uint64(r.int()), offset: r.offset(), number: uint64(r.int())}
		return
	}
	id := LedgerID(r.int())
	switch kind {
	case recordContent:
		s.ledgers[id] = ledgerContent{
			account: Account(r.int()), dir: int(r.int()), length: r.offset(), lastChunk: r.int(),
			confirmed: EntryID(r.int()), stored: r.runs(), damaged: r.runs(),
		}
	case recordDirect:
		empty := ledgerContent{account: Account(r.int()), dir: int(r.int()), lastChunk: noChunk, confirmed: NoEntry}
		if _, known := s.ledgers[id]; !known {
			s.ledgers[id] = empty
		}
		s.direct[id] = true
	case recordSettled:
		delete(s.direct, id)
	case recordFence:
		s.fences[id] = true
	case recordDelete:
		delete(s.ledgers, id)
		delete(s.direct, id)
		s.fences[id], s.deleted[id] = true, uint64(r.int())
	case recordFloor:
		s.floor = max(s.floor, id)
	}
}

// prune drops the fences that the floor covers, and the deletions that replay cannot meet.
func (s *catalogState) prune() {
	maps.DeleteFunc(s.fences, func(id LedgerID, _ bool) bool { return id < s.floor })
	maps.DeleteFunc(s.deleted, func(_ LedgerID, frame uint64) bool { return frame < s.checkpoint.number })
}

// catalogEnd is where the catalog's next frame goes.
type catalogEnd struct {
	offset int64
	number uint64
}

// appendFrame encodes the records as the next frame, and moves on.
func (e *catalogEnd) appendFrame(dst []byte, secret uint64, records []byte) []byte {
	f := frame{kind: catalogFrame, secret: secret, number: e.number, offset: e.offset, tableBytes: len(records)}
	start := len(dst)
	dst = append(dst, make([]byte, f.size())...)
	copy(dst[start+frameHeaderBytes:], records)
	f.seal(dst[start:])
	e.offset, e.number = f.end(), e.number+1
	return dst
}

// appendEndMark encodes the empty frame, and stays.
func (e catalogEnd) appendEndMark(dst []byte, secret uint64) []byte {
	return e.appendFrame(dst, secret, nil)
}

// snapshot encodes a whole catalog with this state.
func (s *catalogState) snapshot(secret uint64) ([]byte, catalogEnd) {
	var file []byte
	end := catalogEnd{number: 1}
	records := appendRecord(appendCheckpointRecord(nil, s.checkpoint), recordFloor, int64(s.floor))
	cut := func() []byte {
		if len(records) < snapshotFrameBytes {
			return records
		}
		file = end.appendFrame(file, secret, records)
		return records[:0]
	}
	for _, id := range slices.Sorted(maps.Keys(s.deleted)) {
		records = appendRecord(cut(), recordDelete, int64(id), int64(s.deleted[id]))
	}
	for _, id := range slices.Sorted(maps.Keys(s.fences)) {
		records = appendRecord(cut(), recordFence, int64(id))
	}
	for _, id := range slices.Sorted(maps.Keys(s.ledgers)) {
		content := s.ledgers[id]
		records = appendContentRecord(cut(), id, content)
		if s.direct[id] {
			records = appendDirectRecord(records, id, content.account, content.dir)
		}
	}
	file = end.appendFrame(file, secret, records)
	return end.appendEndMark(file, secret), end
}

func readCatalog(file vfs.File, secret uint64) (*catalogState, catalogEnd, error) {
	state, end := newCatalogState(), catalogEnd{number: 1}
	reader, err := newFrameReader(file, catalogFrame, secret, readAheadBytes)
	if err != nil {
		return nil, end, err
	}
	for {
		f, records, err := reader.table(end.offset, end.number)
		if errors.Is(err, errNoFrame) || err == nil && len(records) == 0 {
			break
		}
		if err == nil {
			err = state.apply(records)
		}
		if err != nil {
			return nil, end, err
		}
		end = catalogEnd{offset: f.end(), number: end.number + 1}
	}
	later, err := reader.hasLater(end.offset, reader.size, end.number)
	if err != nil {
		return nil, end, err
	}
	// The first frame is durable before the file has its name, so it is never torn.
	if later || end.offset == 0 {
		return nil, end, fmt.Errorf("the frame at byte %d is damaged: %s", end.offset, wipeRemedy)
	}
	state.prune()
	return state, end, nil
}
