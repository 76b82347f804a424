package recordbatch

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// defaultLevel asks each codec for the level that Kafka's configs default to.
	defaultLevel = 0
	// Kafka's LZ4 is the fast one at this level, and the thorough one at every other.
	fastLZ4Level     = 9
	maxLZ4Level      = 17
	defaultZstdLevel = 3
)

// streamWriter is what the gzip and LZ4 writers share.
type streamWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

// Writers are kept by level, since making one costs more than a batch.
var (
	gzipWriters  [gzip.BestCompression + 1]sync.Pool
	lz4Writers   [maxLZ4Level + 1]sync.Pool
	zstdEncoders [zstd.SpeedBestCompression + 1]sync.Pool
)

// appendCompressed appends records to dst in a form that every Kafka client reads. The level is a
// valid compression.<codec>.level, or defaultLevel.
func appendCompressed(dst []byte, codec Codec, level int, records []byte) []byte {
	switch codec {
	case Gzip:
		level = max(level, defaultLevel)
		return appendStream(dst, &gzipWriters[level], records, func() (streamWriter, error) {
			return gzip.NewWriterLevel(nil, cmp.Or(level, gzip.DefaultCompression))
		})
	case Snappy:
		return append(dst, xerial.Encode(nil, records)...)
	case LZ4:
		level = cmp.Or(level, fastLZ4Level)
		return appendStream(dst, &lz4Writers[level], records, func() (streamWriter, error) { return newLZ4Writer(level) })
	case Zstd:
		return appendZstd(dst, zstd.EncoderLevelFromZstd(cmp.Or(level, defaultZstdLevel)), records)
	default:
		return append(dst, records...)
	}
}

func newLZ4Writer(level int) (streamWriter, error) {
	effort := lz4.Fast
	if level != fastLZ4Level {
		effort = lz4.Level1 << (level / 2) // The library has nine.
	}
	w := lz4.NewWriter(nil)
	return w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(effort))
}

func appendStream(dst []byte, writers *sync.Pool, records []byte, create func() (streamWriter, error)) []byte {
	var err error
	w, pooled := writers.Get().(streamWriter)
	if !pooled {
		w, err = create()
		must(err)
	}
	defer writers.Put(w)
	out := bytes.NewBuffer(dst)
	w.Reset(out)
	_, err = w.Write(records)
	must(errors.Join(err, w.Close()))
	return out.Bytes()
}

func appendZstd(dst []byte, level zstd.EncoderLevel, records []byte) []byte {
	encoder, pooled := zstdEncoders[level].Get().(*zstd.Encoder)
	if !pooled {
		var err error
		encoder, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
		must(err)
	}
	defer zstdEncoders[level].Put(encoder)
	return encoder.EncodeAll(records, dst)
}

// must is for calls that only a bug can fail: valid options, and writes to memory.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
