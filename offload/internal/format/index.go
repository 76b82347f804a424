package format

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sort"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/recordbatch"
)

const (
	// MaxLogBytes keeps a .log within what Kafka's tools read.
	MaxLogBytes = 1<<31 - 1
	// MaxIndexBytes bounds an .idx, and so the memory of its readers.
	MaxIndexBytes = 256 << 20

	indexVersion = 1
	indexMagic   = "TIX"

	// batchLengthEnd is where a batch's length field ends, which counts the bytes after it.
	batchLengthEnd = 12
)

// The layout of an .idx, big-endian like the batches that it describes:
//
//	header    version (1), "TIX" (3), upload ID (16), base offset (8), end offset (8),
//	          and the number of rows (4) of each of the four tables
//	blocks    position (4), length (4), last offset (8), max timestamp (8), CRC-32C (4)
//	epochs    first offset (8), leader epoch (4)
//	origins   first offset (8), cluster (4), shift (8)
//	aborted   producer ID (8), first offset (8), last offset (8)
//	trailer   CRC-32C of all before it (4)
type indexHeader struct {
	Version                          uint8
	Magic                            [3]byte
	Upload                           uuid.UUID
	BaseOffset, EndOffset            int64
	Blocks, Epochs, Origins, Aborted uint32
}

const (
	indexHeaderBytes = 52
	blockRowBytes    = 28
	epochRowBytes    = 12
	originRowBytes   = 20
	abortedRowBytes  = 24
	trailerBytes     = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Block is a run of whole batches in the .log: the unit of a ranged read and of its checksum.
type Block struct {
	Position, Length         uint32
	LastOffset, MaxTimestamp int64
	Checksum                 uint32
}

// EpochRun gives the leader epoch of the batches from FirstOffset to the next run.
type EpochRun struct {
	FirstOffset int64
	Epoch       int32
}

// OriginRun says where the batches from FirstOffset to the next run were first written: on
// Cluster, at their offset here plus Shift. Cluster 0, or no run at all, means here.
type OriginRun struct {
	FirstOffset int64
	Cluster     uint32
	Shift       int64
}

// AbortedTxn is an aborted transaction, from its first record to its marker, both included.
// Either end may lie outside the segment.
type AbortedTxn struct {
	ProducerID, FirstOffset, LastOffset int64
}

// Index is a decoded .idx.
// Invariant: the blocks tile the .log from position 0, and their last offsets rise.
type Index struct {
	Upload                uuid.UUID
	BaseOffset, EndOffset int64
	Blocks                []Block
	Epochs                []EpochRun
	Origins               []OriginRun
	Aborted               []AbortedTxn
}

func (x *Index) header() indexHeader {
	return indexHeader{
		Version: indexVersion, Magic: [3]byte([]byte(indexMagic)),
		Upload: x.Upload, BaseOffset: x.BaseOffset, EndOffset: x.EndOffset,
		Blocks: uint32(len(x.Blocks)), Epochs: uint32(len(x.Epochs)),
		Origins: uint32(len(x.Origins)), Aborted: uint32(len(x.Aborted)),
	}
}

func (h indexHeader) encodedBytes() int64 {
	return indexHeaderBytes + blockRowBytes*int64(h.Blocks) + epochRowBytes*int64(h.Epochs) +
		originRowBytes*int64(h.Origins) + abortedRowBytes*int64(h.Aborted) + trailerBytes
}

// Encode returns the bytes of the .idx.
func (x *Index) Encode() ([]byte, error) {
	header := x.header()
	if size := header.encodedBytes(); size > MaxIndexBytes {
		return nil, fmt.Errorf("the index would take %d bytes, and the limit is %d", size, MaxIndexBytes)
	}
	data := make([]byte, 0, header.encodedBytes())
	for _, part := range []any{header, x.Blocks, x.Epochs, x.Origins, x.Aborted} {
		var err error
		if data, err = binary.Append(data, binary.BigEndian, part); err != nil {
			return nil, err
		}
	}
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli)), nil
}

// DecodeIndex checks and decodes the .idx of the given upload.
func DecodeIndex(data []byte, upload uuid.UUID) (*Index, error) {
	if len(data) < 4 || string(data[1:4]) != indexMagic {
		return nil, fmt.Errorf("%w: it does not begin as an index does", ErrDamaged)
	}
	if data[0] != indexVersion {
		return nil, unknownVersion(int(data[0]), indexVersion)
	}
	body, trailer := data[:len(data)-trailerBytes], data[len(data)-trailerBytes:]
	if crc32.Checksum(body, castagnoli) != binary.BigEndian.Uint32(trailer) {
		return nil, fmt.Errorf("%w: it fails its checksum", ErrDamaged)
	}

	rest := bytes.NewReader(body)
	read := func(into any) error { return binary.Read(rest, binary.BigEndian, into) }
	var header indexHeader
	if read(&header) != nil || header.encodedBytes() != int64(len(data)) {
		return nil, fmt.Errorf("%w: its tables do not add up to its size", ErrDamaged)
	}
	if header.Upload != upload {
		return nil, fmt.Errorf("%w: it belongs to upload %s", ErrDamaged, header.Upload)
	}
	x := &Index{
		Upload: upload, BaseOffset: header.BaseOffset, EndOffset: header.EndOffset,
		Blocks: make([]Block, header.Blocks), Epochs: make([]EpochRun, header.Epochs),
		Origins: make([]OriginRun, header.Origins), Aborted: make([]AbortedTxn, header.Aborted),
	}
	if err := errors.Join(read(x.Blocks), read(x.Epochs), read(x.Origins), read(x.Aborted), x.checkBlocks()); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return x, nil
}

func (x *Index) checkBlocks() error {
	position, offset := int64(0), x.BaseOffset
	for i, block := range x.Blocks {
		if int64(block.Position) != position || block.Length < recordbatch.HeaderBytes ||
			block.End() > MaxLogBytes || block.LastOffset < offset || block.LastOffset >= x.EndOffset {
			return fmt.Errorf("block %d is out of place", i)
		}
		position, offset = block.End(), block.LastOffset+1
	}
	return nil
}

func unknownVersion(found, known int) error {
	return fmt.Errorf("it has format version %d, and this release reads version %d", found, known)
}

// FindBlock returns the first block that may hold a batch which ends at or after offset and has a
// timestamp of timeMs or more, or len(x.Blocks). Timestamps need not rise, so it may hold none.
func (x *Index) FindBlock(offset, timeMs int64) int {
	i := sort.Search(len(x.Blocks), func(i int) bool { return x.Blocks[i].LastOffset >= offset })
	for i < len(x.Blocks) && x.Blocks[i].MaxTimestamp < timeMs {
		i++
	}
	return i
}

// OriginOf returns the origin of one of the segment's batches.
func (x *Index) OriginOf(batch recordbatch.Batch) Origin {
	i := sort.Search(len(x.Origins), func(i int) bool { return x.Origins[i].FirstOffset > batch.BaseOffset() }) - 1
	if i < 0 || x.Origins[i].Cluster == 0 {
		return Origin{}
	}
	return Origin{Cluster: x.Origins[i].Cluster, Offset: batch.LastOffset() + x.Origins[i].Shift}
}

// End is the position after the block.
func (b Block) End() int64 { return int64(b.Position) + int64(b.Length) }

// Split checks the bytes that were read for the block, and returns its batches, which alias them.
// Their own checksums were checked when the block's was made, and cover no other bytes.
func (b Block) Split(data []byte) ([]recordbatch.Batch, error) {
	if len(data) != int(b.Length) {
		return nil, fmt.Errorf("%w: it ends before byte %d", ErrDamaged, b.End())
	}
	if crc32.Checksum(data, castagnoli) != b.Checksum {
		return nil, fmt.Errorf("%w: bytes %d to %d, which hold offsets up to %d, fail their checksum",
			ErrDamaged, b.Position, b.End()-1, b.LastOffset)
	}
	var batches []recordbatch.Batch
	for len(data) > 0 {
		size := int64(0)
		if len(data) >= recordbatch.HeaderBytes {
			size = batchLengthEnd + int64(binary.BigEndian.Uint32(data[batchLengthEnd-4:]))
		}
		if size < recordbatch.HeaderBytes || size > int64(len(data)) {
			return nil, fmt.Errorf("%w: no whole batch begins at byte %d", ErrDamaged, b.End()-int64(len(data)))
		}
		batches, data = append(batches, recordbatch.Batch(data[:size:size])), data[size:]
	}
	return batches, nil
}
