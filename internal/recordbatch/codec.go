package recordbatch

import (
	"fmt"
	"slices"
)

// Codec is a compression, by its number on the wire.
type Codec uint8

// The codecs that Kafka defines.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = [...]string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}

// String returns the codec's name in a topic's compression.type.
func (c Codec) String() string {
	if c > Zstd {
		return fmt.Sprintf("codec %d", uint8(c))
	}
	return codecNames[c]
}

// CodecFor turns a topic's compression.type into Rules.Codec: nil for "producer", or for any
// other word that names no codec.
func CodecFor(compressionType string) *Codec {
	if i := slices.Index(codecNames[:], compressionType); i >= 0 {
		return new(Codec(i))
	}
	return nil
}
