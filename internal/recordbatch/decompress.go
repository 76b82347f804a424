package recordbatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// MaxDecompressedBytes bounds what the records of one batch may expand to.
	MaxDecompressedBytes = 128 << 20
	// ordinaryBytes is how far a batch may expand while others do the same.
	ordinaryBytes = 8 << 20
	// maxPooledBytes keeps a rare large batch from pinning its buffer.
	maxPooledBytes = 4 << 20
	// maxZstdWindowBytes is what libzstd takes by default, and its highest level asks for.
	maxZstdWindowBytes = 128 << 20
	// xerialHeaderBytes counts the magic and two version numbers.
	xerialHeaderBytes = 16
	xerialMagic       = "\x82SNAPPY\x00"
)

var errExpandsTooFar = fmt.Errorf("%w: its records expand to more than %d MiB", ErrTooLarge, MaxDecompressedBytes>>20)

// decoder holds what decompression would otherwise allocate for each batch.
type decoder struct {
	large   bool // It may go past ordinaryBytes.
	source  bytes.Reader
	gzip    gzip.Reader
	lz4     *lz4.Reader
	zstd    *zstd.Decoder
	scratch []byte
}

var (
	decoders = sync.Pool{New: func() any { return new(decoder) }}
	// decoding bounds the decoders at work, and so their memory. More would only share the CPUs.
	decoding = make(chan struct{}, 2*runtime.GOMAXPROCS(0))
	// decodingLarge is the one place for a batch that expands further. A few kilobytes can
	// do that, so such batches must neither add up nor keep ordinary ones waiting.
	decodingLarge = make(chan struct{}, 1)
)

func (d *decoder) limit() int {
	if d.large {
		return MaxDecompressedBytes
	}
	return ordinaryBytes
}

// withRecords calls use with the uncompressed records, which last only until it returns.
// It holds one of the few places in decoding, so use must not block or call it again.
func (b Batch) withRecords(use func(records []byte) error) error {
	if b.Codec() == None {
		return use(b[HeaderBytes:])
	}
	if err := b.withOrdinaryRecords(use); !errors.Is(err, errExpandsTooFar) {
		return err
	}
	decodingLarge <- struct{}{}
	defer func() { <-decodingLarge }()
	return (&decoder{large: true}).run(b, use)
}

func (b Batch) withOrdinaryRecords(use func(records []byte) error) error {
	decoding <- struct{}{}
	d := decoders.Get().(*decoder)
	defer func() {
		d.source.Reset(nil)
		if cap(d.scratch) <= maxPooledBytes {
			decoders.Put(d)
		}
		<-decoding
	}()
	return d.run(b, use)
}

func (d *decoder) run(b Batch, use func(records []byte) error) error {
	switch err := d.decompress(b.Codec(), b[HeaderBytes:]); {
	case err == nil:
		return use(d.scratch)
	case errors.Is(err, ErrTooLarge), errors.Is(err, ErrUnsupportedCodec):
		return err
	default:
		return fmt.Errorf("%w: the records are not valid %s: %w", ErrInvalidRecord, b.Codec(), err)
	}
}

func (d *decoder) decompress(codec Codec, data []byte) (err error) {
	d.scratch = d.scratch[:0]
	d.source.Reset(data)
	switch codec {
	case Gzip:
		if err := d.gzip.Reset(&d.source); err != nil {
			return err
		}
		return d.drain(&d.gzip)
	case Snappy:
		return d.unsnappy(data)
	case LZ4:
		return d.unlz4(data)
	case Zstd:
		return d.unzstd(data)
	default:
		return fmt.Errorf("%w: %s", ErrUnsupportedCodec, codec)
	}
}

func (d *decoder) drain(r io.Reader) error {
	for {
		if len(d.scratch) == cap(d.scratch) {
			size := min(max(2*len(d.scratch), 64<<10), d.limit()+1)
			d.scratch = append(make([]byte, 0, size), d.scratch...)
		}
		n, err := r.Read(d.scratch[len(d.scratch):cap(d.scratch)])
		d.scratch = d.scratch[:len(d.scratch)+n]
		switch {
		case len(d.scratch) > d.limit():
			return errExpandsTooFar
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

func (d *decoder) unlz4(data []byte) error {
	size := lz4FrameBytes(data)
	if size < 0 {
		return errors.New("they are not a whole frame of independent blocks")
	}
	if d.lz4 == nil {
		d.lz4 = lz4.NewReader(nil)
	}
	d.source.Reset(data[:size])
	d.lz4.Reset(&d.source)
	return d.drain(d.lz4)
}

// lz4FrameBytes returns the size of the frame that data begins with, or -1. The library also reads
// linked blocks, legacy frames and further frames, on which Java's consumers would fail.
func lz4FrameBytes(data []byte) int64 {
	const (
		frameMagic, flagsAt, minHeaderBytes = 0x184d2204, 4, 7
		// The flags, and the bit of a block's size that marks it as not compressed.
		independent, blockChecksums, contentSize, contentChecksum = 0x20, 0x10, 0x08, 0x04
		storedBit                                                 = 1 << 31
	)
	le := binary.LittleEndian
	if len(data) < minHeaderBytes || le.Uint32(data) != frameMagic || data[flagsAt]&independent == 0 {
		return -1
	}
	optional := func(flag byte, bytes int64) int64 {
		if data[flagsAt]&flag == 0 {
			return 0
		}
		return bytes
	}
	at, end := minHeaderBytes+optional(contentSize, 8), int64(len(data))-optional(contentChecksum, 4)
	for at+4 <= end {
		size := int64(le.Uint32(data[at:]) &^ storedBit)
		if size == 0 {
			return at + 4 + optional(contentChecksum, 4)
		}
		at += 4 + size + optional(blockChecksums, 4)
	}
	return -1
}

func (d *decoder) unzstd(data []byte) (err error) {
	if d.zstd == nil {
		d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxMemory(uint64(d.limit())), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		if err != nil {
			return err
		}
	}
	d.scratch, err = d.zstd.DecodeAll(data, d.scratch)
	// The limit on memory also bounds the window, which the highest levels set above ordinaryBytes.
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || !d.large && errors.Is(err, zstd.ErrWindowSizeExceeded) {
		return errExpandsTooFar
	}
	return err
}

// unsnappy takes one raw block, as librdkafka sends it, or Java's xerial framing. The library's
// own reader of that framing accepts S2's extensions, on which every Kafka consumer would fail.
func (d *decoder) unsnappy(data []byte) error {
	if len(data) < xerialHeaderBytes || string(data[:len(xerialMagic)]) != xerialMagic {
		return d.unsnappyBlock(data)
	}
	for data = data[xerialHeaderBytes:]; len(data) > 0; {
		if len(data) < 4 || int64(be.Uint32(data)) > int64(len(data)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(data))
		if err := d.unsnappyBlock(data[4:end]); err != nil {
			return err
		}
		data = data[end:]
	}
	return nil
}

func (d *decoder) unsnappyBlock(block []byte) error {
	// Three bytes of snappy give at most 64, so a greater claim needs no buffer to be refuted.
	const maxRatio = 22
	size, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return err
	case size/maxRatio > len(block):
		return snappy.ErrCorrupt
	case size > d.limit()-len(d.scratch):
		return errExpandsTooFar
	}
	start := len(d.scratch)
	d.scratch = slices.Grow(d.scratch, size)[:start+size]
	_, err = snappy.DecodeStrict(d.scratch[start:], block)
	return err
}
