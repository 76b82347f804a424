package bookie

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/bufpool"
	"github.com/terrace/terrace/internal/vfs"
)

// The journal is frames, numbered without a gap, in numbered files. A frame's body is payloads,
// and its table has a record for each, little-endian:
//
//	0 account       8
//	8 replaces      1  1 if the ledger held a copy of the entry already
//	9 entry header 61
//
// With the headers in the table, damage to a payload still says which entry it was.
const (
	journalRecordBytes = 9 + EntryHeaderBytes
	journalSuffix      = ".journal"

	// journalWarmUpBytes are written before a second file is prepared, so that a node which is
	// barely used stays small.
	journalWarmUpBytes = 256 << 10
	// zeroFillBytes is small enough for a sync of the journal to get its turn between two writes.
	zeroFillBytes = 256 << 10
)

// journalPosition is where a frame starts, and the number that it has.
type journalPosition struct {
	file   uint64
	offset int64
	number uint64
}

func (p journalPosition) after(f frame) journalPosition {
	if f.last {
		return journalPosition{file: p.file + 1, number: p.number + 1}
	}
	return journalPosition{file: p.file, offset: f.end(), number: p.number + 1}
}

func journalPath(dir string, file uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%016x%s", file, journalSuffix))
}

func parseJournalName(name string) (uint64, bool) {
	digits, ok := strings.CutSuffix(name, journalSuffix)
	file, err := strconv.ParseUint(digits, 16, 64)
	return file, ok && err == nil && len(digits) == 16
}

// journal is appended to by one goroutine, while another prepares its next file. Writing over
// blocks that were written before makes a sync three times as fast, so files are recycled.
// The writer never waits for one: until it is ready, the current file grows.
type journal struct {
	disk      vfs.FS
	dir       string
	secret    uint64
	fileBytes int64

	position      journalPosition
	file          vfs.File
	preparedBytes int64 // Of the current file.
	asked         bool  // For the next file.

	wanted   chan uint64
	next     chan vfs.File
	keepFrom atomic.Uint64 // The file of the last durable checkpoint. Those before it are free.
}

// append makes the entries durable, and returns the bytes that it wrote. After an error the
// position is unchanged.
func (j *journal) append(commits []commit) (int64, error) {
	f := frame{kind: journalFrame, secret: j.secret, number: j.position.number, offset: j.position.offset}
	for _, c := range commits {
		for add := range c.adds.written {
			f.tableBytes += journalRecordBytes
			f.bodyBytes += len(add.Entry.Payload)
		}
	}
	if f.tableBytes == 0 {
		return 0, nil
	}
	f.last = f.end() >= j.preparedBytes && len(j.next) > 0
	buffer := bufpool.Get(int(f.size()))
	defer bufpool.Put(buffer)
	encodeJournalFrame(buffer, f, commits)
	if _, err := j.file.WriteAt(buffer, f.offset); err != nil {
		return 0, err
	}
	if err := j.file.Sync(); err != nil {
		return 0, syncFailure(err)
	}
	j.position = j.position.after(f)
	if f.last {
		_ = j.file.Close() // It is synced.
		j.file, j.preparedBytes, j.asked = <-j.next, j.fileBytes, false
	}
	if !j.asked && (f.last || f.end() >= min(journalWarmUpBytes, j.fileBytes/2)) {
		j.asked = true
		j.wanted <- j.position.file + 1
	}
	return f.size(), nil
}

func encodeJournalFrame(buffer []byte, f frame, commits []commit) {
	table, body := f.parts(buffer)
	table, body = table[:0], body[:0]
	for _, c := range commits {
		for add := range c.adds.written {
			table = binary.LittleEndian.AppendUint64(table, uint64(c.ledger.account))
			table = add.Entry.appendHeader(append(table, boolByte(add.replaces)))
			body = append(body, add.Entry.Payload...)
		}
	}
	f.seal(buffer)
}

// prepareFiles makes each next file ready when the writer asks for it.
func (j *journal) prepareFiles(ctx context.Context, noteFailure func(error) error) {
	for {
		var number uint64
		select {
		case number = <-j.wanted:
		case <-ctx.Done():
			return
		}
		for {
			file, err := j.prepare(ctx, number)
			if err == nil {
				j.next <- file
				break
			}
			if ctx.Err() != nil {
				return
			}
			if !isPassing(err) {
				_ = noteFailure(err)
				return
			}
			select {
			case <-time.After(spaceInterval):
			case <-ctx.Done():
				return
			}
		}
	}
}

func (j *journal) prepare(ctx context.Context, number uint64) (vfs.File, error) {
	if err := j.recycle(number); err != nil {
		return nil, err
	}
	file, err := j.disk.Open(journalPath(j.dir, number), vfs.Create|vfs.Direct)
	if err != nil {
		return nil, err
	}
	err = j.resize(ctx, file)
	if err == nil {
		err = syncFailure(errors.Join(file.Sync(), j.disk.SyncDir(j.dir)))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// recycle gives a free file the new number, unless one has it, and removes any surplus.
func (j *journal) recycle(number uint64) error {
	files, err := j.list()
	if err != nil {
		return err
	}
	exists, keepFrom := slices.Contains(files, number), j.keepFrom.Load()
	for i, file := range files {
		switch {
		case file >= keepFrom:
			return nil
		case len(files)-i > journalFiles:
			err = j.disk.Remove(journalPath(j.dir, file))
		case exists:
			return nil
		default:
			return j.disk.Rename(journalPath(j.dir, file), journalPath(j.dir, number))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *journal) resize(ctx context.Context, file vfs.File) error {
	size, err := file.Size()
	if err != nil || size == j.fileBytes {
		return err
	}
	if size > j.fileBytes {
		return file.Truncate(j.fileBytes)
	}
	zeros := bufpool.Get(zeroFillBytes)
	defer bufpool.Put(zeros)
	clear(zeros)
	for offset := size &^ (blockBytes - 1); offset < j.fileBytes; offset += zeroFillBytes {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := file.WriteAt(zeros[:min(zeroFillBytes, j.fileBytes-offset)], offset); err != nil {
			return err
		}
	}
	return nil
}

// list returns the numbers of the files, in rising order.
func (j *journal) list() ([]uint64, error) {
	names, err := j.disk.List(j.dir)
	var files []uint64
	for _, name := range names {
		if file, ok := parseJournalName(name); ok {
			files = append(files, file)
		}
	}
	return files, err
}

func (j *journal) close() error {
	var err error
	if j.file != nil {
		err = j.file.Close()
	}
	if len(j.next) > 0 {
		err = errors.Join(err, (<-j.next).Close())
	}
	return err
}
