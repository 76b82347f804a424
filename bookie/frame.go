package bookie

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/terrace/terrace/internal/bufpool"
	"github.com/terrace/terrace/internal/vfs"
)

// A frame is one write to the journal, the catalog or a ledger file. It starts on a block and is
// padded with zeros to the next, so no write touches a block of an earlier one. Little-endian:
//
//	 0 version         1
//	 1 kind            1
//	 2 last            1  1 if the journal goes on in its next file
//	 3 zero            1
//	 4 table checksum  4  CRC-32C
//	 8 secret          8  of this bookie
//	16 number          8  of the frame; in a ledger file, of the ledger
//	24 offset          8  of the frame in its file
//	32 table length    4
//	36 body length     4
//	40 checksum        4  CRC-32C of bytes 0 to 40
//	44 table, then body
//
// The body holds entries, which carry their own checksums. No payload passes for a frame: users
// cannot know the secret, and a copy of a real frame has an old number or the wrong offset.
const (
	frameVersion     = 1
	frameHeaderBytes = 44
	blockBytes       = vfs.BlockBytes
	// readAheadBytes is the size of the reads that replay and scan a file.
	readAheadBytes = 256 << 10
)

type frameKind uint8

const (
	journalFrame frameKind = 'J'
	catalogFrame frameKind = 'C'
	ledgerFrame  frameKind = 'L'
)

// errNoFrame means that the bytes at an offset are unwritten, stale, torn or damaged.
var errNoFrame = errors.New("no intact frame")

func roundUp(bytes int64) int64 { return (bytes + blockBytes - 1) &^ (blockBytes - 1) }

type frame struct {
	kind                  frameKind
	last                  bool
	secret, number        uint64
	offset                int64
	tableBytes, bodyBytes int
	tableChecksum         uint32
}

func (f frame) usedBytes() int { return frameHeaderBytes + f.tableBytes + f.bodyBytes }

func (f frame) size() int64 { return roundUp(int64(f.usedBytes())) }

func (f frame) end() int64 { return f.offset + f.size() }

// parts divides the buffer that holds the frame.
func (f frame) parts(buffer []byte) (table, body []byte) {
	split := frameHeaderBytes + f.tableBytes
	return buffer[frameHeaderBytes:split:split], buffer[split:f.usedBytes():f.usedBytes()]
}

// seal writes the header and the padding, once the table is in the buffer.
func (f frame) seal(buffer []byte) {
	le := binary.LittleEndian
	table, _ := f.parts(buffer)
	header := buffer[:0]
	header = append(header, frameVersion, byte(f.kind), boolByte(f.last), 0)
	header = le.AppendUint32(header, crc32.Checksum(table, castagnoli))
	header = le.AppendUint64(header, f.secret)
	header = le.AppendUint64(header, f.number)
	header = le.AppendUint64(header, uint64(f.offset))
	header = le.AppendUint32(header, uint32(f.tableBytes))
	header = le.AppendUint32(header, uint32(f.bodyBytes))
	le.PutUint32(buffer[len(header):], crc32.Checksum(header, castagnoli))
	clear(buffer[f.usedBytes():f.size()])
}

func boolByte(value bool) byte {
	if value {
		return 1
	}
	return 0
}

// frameReader reads the frames of one file. What it returns is valid until its next call.
type frameReader struct {
	file      vfs.File
	kind      frameKind
	secret    uint64
	size      int64
	readAhead int64
	window    []byte // The file's bytes from start.
	start     int64
}

func newFrameReader(file vfs.File, kind frameKind, secret uint64, readAhead int64) (*frameReader, error) {
	size, err := file.Size()
	return &frameReader{file: file, kind: kind, secret: secret, size: size, readAhead: readAhead}, err
}

func (r *frameReader) bytes(offset int64, length int) ([]byte, error) {
	end := offset + int64(length)
	if end > r.size {
		return nil, errNoFrame
	}
	if offset < r.start || end > r.start+int64(len(r.window)) {
		want := int(roundUp(min(max(int64(length), r.readAhead), r.size-offset)))
		if cap(r.window) < want {
			r.window = bufpool.New(want)
		}
		n, err := r.file.ReadAt(r.window[:want], offset)
		r.window, r.start = r.window[:n], offset
		if n < length {
			return nil, fmt.Errorf("read frame at byte %d: %w", offset, errors.Join(err, io.ErrUnexpectedEOF))
		}
	}
	return r.window[offset-r.start : end-r.start], nil
}

func (r *frameReader) header(offset int64) (frame, error) {
	le := binary.LittleEndian
	data, err := r.bytes(offset, frameHeaderBytes)
	if err != nil {
		return frame{}, err
	}
	if le.Uint64(data[8:]) != r.secret || le.Uint32(data[40:]) != crc32.Checksum(data[:40], castagnoli) {
		return frame{}, errNoFrame
	}
	if data[0] != frameVersion {
		return frame{}, fmt.Errorf("frame version %d is unknown, and this release reads version %d", data[0], frameVersion)
	}
	f := frame{
		kind: frameKind(data[1]), last: data[2] == 1, tableChecksum: le.Uint32(data[4:]), secret: r.secret,
		number: le.Uint64(data[16:]), offset: int64(le.Uint64(data[24:])),
		tableBytes: int(le.Uint32(data[32:])), bodyBytes: int(le.Uint32(data[36:])),
	}
	if f.kind != r.kind || f.offset != offset {
		return frame{}, errNoFrame
	}
	return f, nil
}

// table returns the frame at offset, if it has that number, and its verified table.
func (r *frameReader) table(offset int64, number uint64) (frame, []byte, error) {
	f, err := r.header(offset)
	if err != nil {
		return frame{}, nil, err
	}
	if f.number != number {
		return frame{}, nil, errNoFrame
	}
	data, err := r.bytes(offset, frameHeaderBytes+f.tableBytes)
	if err != nil {
		return frame{}, nil, err
	}
	if crc32.Checksum(data[frameHeaderBytes:], castagnoli) != f.tableChecksum {
		return frame{}, nil, errNoFrame
	}
	return f, data[frameHeaderBytes:], nil
}

// whole is table, with the body too.
func (r *frameReader) whole(offset int64, number uint64) (f frame, table, body []byte, err error) {
	if f, _, err = r.table(offset, number); err != nil {
		return frame{}, nil, nil, err
	}
	data, err := r.bytes(offset, int(f.size()))
	if err != nil {
		return frame{}, nil, nil, err
	}
	table, body = f.parts(data)
	return f, table, body, nil
}

// hasLater reports whether a frame with a greater number starts in [from, to). A frame is written
// only once the one before it is durable, so a later one proves that a bad one is not merely torn.
func (r *frameReader) hasLater(from, to int64, number uint64) (bool, error) {
	for offset := from; offset < to; offset += blockBytes {
		f, err := r.header(offset)
		if errors.Is(err, errNoFrame) {
			continue
		}
		if err != nil || f.number > number {
			return err == nil, err
		}
	}
	return false, nil
}
