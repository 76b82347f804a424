package bookie

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/terrace/terrace/internal/vfs"
)

// journalRecord is an entry read back from the journal.
type journalRecord struct {
	entry             Entry
	account           Account
	replaces, damaged bool
}

var errBadJournalFrame = errors.New("malformed journal frame")

func parseJournalFrame(records []journalRecord, table, body []byte) ([]journalRecord, error) {
	for ; len(table) >= journalRecordBytes; table = table[journalRecordBytes:] {
		entry, length := parseEntryHeader(table[9:])
		if length > len(body) || runOf(entry.ID).To <= 0 {
			return nil, errBadJournalFrame
		}
		entry.Payload, body = body[:length], body[length:]
		records = append(records, journalRecord{
			entry: entry, account: Account(binary.LittleEndian.Uint64(table)), replaces: table[8] == 1, damaged: !entry.Intact(),
		})
	}
	if len(table) != 0 || len(body) != 0 {
		return nil, errBadJournalFrame
	}
	return records, nil
}

// replay passes each frame from j.position on to apply, with its number, and leaves the journal
// ready to write over its torn tail. j.position is past the frame when apply is called.
func (j *journal) replay(apply func(number uint64, records []journalRecord) error) error {
	for {
		file := j.position.file
		if err := j.replayFile(apply); err != nil {
			return fmt.Errorf("replay %s: %w", journalPath(j.dir, file), err)
		}
		if j.position.file == file {
			return nil
		}
		err := j.file.Close()
		if j.file = nil; err != nil {
			return err
		}
	}
}

func (j *journal) replayFile(apply func(uint64, []journalRecord) error) error {
	file, err := j.disk.Open(journalPath(j.dir, j.position.file), vfs.Direct)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the file is missing: %s", wipeRemedy)
	}
	if err != nil {
		return err
	}
	j.file = file
	// A process that was killed may have left its last frame unsynced.
	if err := file.Sync(); err != nil {
		return err
	}
	reader, err := newFrameReader(file, journalFrame, j.secret, readAheadBytes)
	if err != nil {
		return err
	}
	j.preparedBytes = reader.size
	var records []journalRecord
	for {
		f, table, body, err := reader.whole(j.position.offset, j.position.number)
		if errors.Is(err, errNoFrame) {
			return j.checkEnd()
		}
		if err == nil {
			records, err = parseJournalFrame(records[:0], table, body)
		}
		if err != nil {
			return err
		}
		if slices.ContainsFunc(records, func(r journalRecord) bool { return r.damaged }) {
			if durable, err := j.goesOn(); err != nil || !durable {
				return err
			}
		}
		j.position = j.position.after(f)
		if err := apply(f.number, records); err != nil || f.last {
			return err
		}
	}
}

// checkEnd refuses a journal that stops at an unreadable frame and goes on behind it. Nothing
// says which ledgers that frame held, so no ledger's absences could be trusted.
func (j *journal) checkEnd() error {
	later, err := j.goesOn()
	if err == nil && later {
		err = fmt.Errorf("the frame at byte %d is damaged, and acknowledged entries follow it: %s", j.position.offset, wipeRemedy)
	}
	return err
}

// goesOn reports whether any frame follows the one at j.position.
func (j *journal) goesOn() (bool, error) {
	files, err := j.list()
	if err != nil {
		return false, err
	}
	for _, number := range files {
		if number < j.position.file {
			continue
		}
		if later, err := j.fileGoesOn(number); err != nil || later {
			return later, err
		}
	}
	return false, nil
}

func (j *journal) fileGoesOn(number uint64) (later bool, err error) {
	file, err := j.disk.Open(journalPath(j.dir, number), vfs.Direct)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	reader, err := newFrameReader(file, journalFrame, j.secret, readAheadBytes)
	if err != nil {
		return false, err
	}
	if number == j.position.file {
		return reader.hasLater(j.position.offset, reader.size, j.position.number)
	}
	// A file is filled from its start.
	return reader.hasLater(0, min(reader.size, readAheadBytes), j.position.number)
}
