package recordbatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/pierrec/lz4/v4"
)

// edited returns a batch of three records with a header field changed, and the checksum right.
func edited(at int, field ...byte) Batch {
	b := Build(timed(1000, 2000, 3000), BuildOptions{})
	copy(b[at:], field)
	b.seal()
	return b
}

// holding returns a batch that declares count records, and holds payload as it is.
func holding(codec Codec, count int, payload []byte) Batch {
	b := slices.Concat(Build(timed(make([]int64, count)...), BuildOptions{Codec: codec})[:HeaderBytes], payload)
	b.seal()
	return b
}

func TestValidateRefusesBatches(t *testing.T) {
	good := edited(0)
	flipped := bytes.Clone(good)
	flipped[len(flipped)-2] ^= 1
	record := good[HeaderBytes : HeaderBytes+9]

	for name, c := range map[string]struct {
		data  []byte
		rules Rules
		want  error
	}{
		"nothing":                   {nil, Rules{}, ErrInvalidRecord},
		"cut short":                 {good[:len(good)-1], Rules{}, ErrInvalidRecord},
		"two batches":               {slices.Concat(good, good), Rules{}, ErrInvalidRecord},
		"length of no message":      {make([]byte, 100), Rules{}, ErrCorrupt},
		"length below a header":     {slices.Concat(good[:lengthAt], []byte{0, 0, 0, 20}, good[leaderEpochAt:32]), Rules{}, ErrCorrupt},
		"format 1":                  {edited(magicAt, 1), Rules{}, ErrUnsupportedMagic},
		"format 1, as Kafka has it": {edited(magicAt, 1), Rules{}, ErrInvalidRecord},
		"format 3":                  {edited(magicAt, 3), Rules{}, ErrCorrupt},
		"checksum":                  {flipped, Rules{}, ErrCorrupt},
		"size before checksum":      {flipped, Rules{MaxBytes: len(good) - 1}, ErrTooLarge},
		"base offset":               {edited(baseOffsetAt+7, 5), Rules{}, ErrInvalidRecord},
		"codec":                     {edited(attributesAt+1, 5), Rules{}, ErrUnsupportedCodec},
		"control":                   {edited(attributesAt+1, controlBit), Rules{}, ErrInvalidRecord},
		"transaction of nobody":     {edited(attributesAt+1, transactionalBit), Rules{}, ErrInvalidRecord},
		"producer without sequence": {edited(producerIDAt, 0), Rules{}, ErrInvalidRecord},
		"no records":                {Build(nil, BuildOptions{}), Rules{}, ErrInvalidRecord},
		"count and offsets differ":  {edited(lastOffsetDeltaAt+3, 9), Rules{}, ErrInvalidRecord},
		"fewer records":             {holding(None, 2, record), Rules{}, ErrInvalidRecord},
		"more records":              {holding(None, 1, slices.Concat(record, record)), Rules{}, ErrInvalidRecord},
		"offset twice":              {holding(None, 2, slices.Concat(record, record)), Rules{}, ErrInvalidRecord},
		"value past the record":     {holding(None, 1, []byte{12, 0, 0, 0, 1, 40, 0}), Rules{}, ErrInvalidRecord},
		"slack in the record":       {holding(None, 1, []byte{14, 0, 0, 0, 1, 1, 0, 0}), Rules{}, ErrInvalidRecord},
		"negative header count":     {holding(None, 1, []byte{12, 0, 0, 0, 1, 1, 1}), Rules{}, ErrInvalidRecord},
		"null header key":           {holding(None, 1, []byte{16, 0, 0, 0, 1, 1, 2, 1, 1}), Rules{}, ErrInvalidRecord},
		"varint of six bytes":       {holding(None, 1, []byte{22, 0, 0, 128, 128, 128, 128, 128, 0, 1, 1, 0}), Rules{}, ErrInvalidRecord},
		"not gzip":                  {holding(Gzip, 1, record), Rules{}, ErrInvalidRecord},
		"not snappy":                {holding(Snappy, 1, record), Rules{}, ErrInvalidRecord},
		"not lz4":                   {holding(LZ4, 1, record), Rules{}, ErrInvalidRecord},
		"not zstd":                  {holding(Zstd, 1, record), Rules{}, ErrInvalidRecord},
		"client sets append time":   {edited(attributesAt+1, logAppendTimeBit), Rules{LogAppendTime: true}, ErrInvalidTimestamp},
	} {
		if _, err := Validate(c.data, c.rules); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	if _, err := Validate(holding(None, 1, []byte{12, 0, 0, 0, 1, 1, 0}), Rules{}); err != nil {
		t.Errorf("the record that the malformed ones derive from: %v", err)
	}
	if got, err := Validate(append(bytes.Clone(good), 0, 0, 0), Rules{MaxBytes: len(good)}); err != nil || !bytes.Equal(got, good) {
		t.Errorf("a batch of the greatest size, with stray bytes after it: %v", err)
	}
}

func TestValidateNamesTheRecordAtFault(t *testing.T) {
	window := Rules{NowMs: 1000, MaxBeforeMs: 100, MaxAfterMs: 10, RequireKeys: true}
	keyless := timed(1000, 1000, 1000)
	keyless[0].Key, keyless[1].Key = []byte{}, nil
	both := slices.Concat(keyless, timed(1))

	for name, c := range map[string]struct {
		records []Record
		rules   Rules
		want    error
		index   int
	}{
		"edges of the window": {timed(900, 1010, NoTimestamp), window, nil, 0},
		"too early":           {timed(900, 899, 1), window, ErrInvalidTimestamp, 1},
		"too late":            {timed(1011), window, ErrInvalidTimestamp, 0},
		"no limits":           {timed(0, math.MaxInt64), Rules{NowMs: 1000, MaxBeforeMs: math.MaxInt64, MaxAfterMs: math.MaxInt64}, nil, 0},
		"broker's time":       {timed(1), Rules{NowMs: 1000, LogAppendTime: true}, nil, 0},
		"null key":            {keyless, window, ErrInvalidRecord, 1},
		"time outranks key":   {both, window, ErrInvalidTimestamp, 3},
	} {
		_, err := Validate(Build(c.records, BuildOptions{Codec: Snappy}), c.rules)
		if at, ok := errors.AsType[*RecordError](err); !errors.Is(err, c.want) || (err != nil && (!ok || at.Index != c.index)) {
			t.Errorf("%s: got %v, want %v in record %d", name, err, c.want, c.index)
		}
	}
}

func TestValidateSetsTheGreatestTimestamp(t *testing.T) {
	b, err := Validate(edited(maxTimestampAt, bytes.Repeat([]byte{0xff}, 8)...), Rules{})
	if err != nil || !bytes.Equal(b, edited(0)) {
		t.Fatalf("an unset timestamp was not mended: %v", err)
	}
	if b, err = Validate(b, Rules{LogAppendTime: true, NowMs: 42}); err != nil {
		t.Fatal(err)
	}
	wantRecords(t, b, timed(42, 42, 42))
}

func TestValidateRecompresses(t *testing.T) {
	for _, from := range allCodecs {
		for _, to := range allCodecs {
			data, want := javaBatch(t, from)
			b, err := Validate(data, Rules{Codec: CodecFor(to.String())})
			if err != nil || b.Codec() != to || b.ProducerID() != 7 || b.BaseSequence() != 40 {
				t.Fatalf("%s to %s: %v", from, to, err)
			}
			wantRecords(t, b, want)
		}
	}
	data, _ := javaBatch(t, Gzip)
	if _, err := Validate(data, Rules{Codec: new(None), MaxBytes: len(data)}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a batch that outgrows the limit: %v", err)
	}
	if CodecFor("producer") != nil {
		t.Error(`"producer" names a codec`)
	}
}

func TestValidateRenumbersCompressedRecords(t *testing.T) {
	record := Build(timed(0), BuildOptions{})[HeaderBytes:]
	b, err := Validate(holding(Gzip, 3, appendCompressed(nil, Gzip, defaultLevel, bytes.Repeat(record, 3))), Rules{})
	if err != nil {
		t.Fatal(err)
	}
	wantRecords(t, b, timed(0, 0, 0))
}

func TestSnappyIsRawOrFramedButNeverS2(t *testing.T) {
	want := timed(0)
	want[0].Value = bytes.Repeat([]byte("abcd"), 1000)
	records := Build(want, BuildOptions{})[HeaderBytes:]
	b, err := Validate(holding(Snappy, 1, snappy.Encode(nil, records)), Rules{})
	if err != nil {
		t.Fatal(err)
	}
	wantRecords(t, b, want)

	// Two literal bytes, a copy of four, and then S2's "repeat", which is a copy from offset 0.
	extended := []byte{10, 1 << 2, 'a', 'b', 1, 2, 1, 0}
	if _, err := s2.Decode(nil, extended); err != nil {
		t.Fatal(err)
	}
	if err := new(decoder).decompress(Snappy, extended); err == nil {
		t.Error("S2 passed for snappy")
	}
	framed := appendCompressed(nil, Snappy, defaultLevel, records)
	if _, err := Validate(holding(Snappy, 1, framed[:len(framed)-1]), Rules{}); !errors.Is(err, ErrInvalidRecord) {
		t.Errorf("a cut frame: %v", err)
	}
}

func TestLZ4IsOnlyWhatJavaReads(t *testing.T) {
	records := Build(timed(0, 0), BuildOptions{})[HeaderBytes:]
	frame := func(data []byte, options ...lz4.Option) []byte {
		var out bytes.Buffer
		w := lz4.NewWriter(&out)
		must(w.Apply(append(options, lz4.BlockSizeOption(lz4.Block64Kb))...))
		_, err := w.Write(data)
		must(errors.Join(err, w.Close()))
		return out.Bytes()
	}
	plain := frame(records, lz4.ChecksumOption(false))
	for name, c := range map[string]struct {
		payload []byte
		want    error
	}{
		"plain":          {plain, nil},
		"optional parts": {frame(records, lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(records)))), nil},
		"no end mark":    {plain[:len(plain)-4], ErrInvalidRecord},
		"two frames":     {slices.Concat(frame(records[:9]), frame(records[9:])), ErrInvalidRecord},
		"legacy":         {frame(records, lz4.LegacyOption(true)), ErrInvalidRecord},
		"linked blocks":  {slices.Concat(plain[:4], []byte{0x40, 0x40, 0xc0}, plain[7:]), ErrInvalidRecord},
	} {
		if _, err := Validate(holding(LZ4, 2, c.payload), Rules{}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestDecompressionIsBounded(t *testing.T) {
	const mebibyte = 1 << 20
	zeros := appendCompressed(nil, LZ4, defaultLevel, make([]byte, mebibyte)) // A header of 7 bytes, blocks, and an end of 4.
	claim := binary.AppendUvarint(nil, MaxDecompressedBytes+1)
	// A zstd frame that states no size, of blocks that each repeat one byte 128 KiB times.
	frame := append([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 0x38}, bytes.Repeat([]byte{2, 0, 0x10, 0}, MaxDecompressedBytes>>17+1)...)
	for codec, payload := range map[Codec][]byte{
		LZ4:    slices.Concat(zeros[:7], bytes.Repeat(zeros[7:len(zeros)-4], MaxDecompressedBytes/mebibyte+1), make([]byte, 4)),
		Snappy: append(claim, make([]byte, 8*mebibyte)...),
		Zstd:   append(frame, 1, 0, 0),
	} {
		if _, err := Validate(holding(codec, 1, payload), Rules{}); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: %v", codec, err)
		}
	}
	var d decoder
	if err := d.decompress(Snappy, binary.AppendUvarint(nil, 100*mebibyte)); err == nil || cap(d.scratch) > 0 {
		t.Errorf("a mere claim took %d bytes: %v", cap(d.scratch), err)
	}
}

func TestLargeBatchesDoNotTakeTheOrdinaryPlaces(t *testing.T) {
	large := timed(0)
	large[0].Value = make([]byte, ordinaryBytes)
	for _, codec := range []Codec{Gzip, Snappy, LZ4, Zstd} {
		err := Build(large, BuildOptions{Codec: codec}).withRecords(func(records []byte) error {
			if len(records) <= ordinaryBytes || len(decoding) != 0 || len(decodingLarge) != 1 {
				t.Errorf("%s: %d bytes hold %d ordinary places and %d large ones", codec, len(records), len(decoding), len(decodingLarge))
			}
			_, err := Validate(smallRecords(codec), Rules{})
			return err
		})
		if err != nil {
			t.Errorf("%s: %v", codec, err)
		}
	}
}

func TestZstdMayAskForTheWindowOfItsHighestLevel(t *testing.T) {
	records := Build(timed(0), BuildOptions{})[HeaderBytes:]
	// A window of 128 MiB, and one last block that is not compressed.
	frame := append([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3, byte(len(records)<<3 | 1), byte(len(records) >> 5), 0}, records...)
	if _, err := Validate(holding(Zstd, 1, frame), Rules{}); err != nil {
		t.Error(err)
	}
}

func smallRecords(codec Codec) Batch {
	records := timed(make([]int64, 1000)...)
	for i := range records {
		records[i].Value, records[i].Headers = make([]byte, 100), []Header{{"h", []byte("v")}}
	}
	return Build(records, BuildOptions{Codec: codec})
}

func TestValidateAllocatesNothingPerRecord(t *testing.T) {
	for _, codec := range allCodecs {
		// A decoder is set up anew whenever its pool has dropped it.
		b, limit := smallRecords(codec), 100.0
		if codec == None {
			limit = 0
		}
		got := testing.AllocsPerRun(5, func() {
			if _, err := Validate(b, Rules{RequireKeys: true}); err != nil {
				t.Fatal(err)
			}
		})
		if got > limit {
			t.Errorf("%s: %v allocations for 1000 records", codec, got)
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	for _, codec := range allCodecs {
		b.Run(codec.String(), func(b *testing.B) {
			batch := smallRecords(codec)
			for b.Loop() {
				if _, err := Validate(batch, Rules{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// FuzzValidate seals its input, or the checksum would stop nearly all of it. Whatever is accepted
// must be readable in full.
func FuzzValidate(f *testing.F) {
	for _, codec := range allCodecs {
		_, records := javaBatch(f, None)
		f.Add([]byte(Build(records, BuildOptions{Codec: codec})))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if data = bytes.Clone(data); len(data) >= HeaderBytes {
			Batch(data).seal()
		}
		b, err := Validate(data, Rules{})
		if err != nil {
			return
		}
		if _, _, err := Parse(b); err != nil {
			t.Fatal(err)
		}
		next := int64(0)
		for record, err := range b.Records() {
			if err != nil || record.Offset != next || record.Timestamp > b.MaxTimestamp() {
				t.Fatalf("record %d: %+v, %v", next, record, err)
			}
			next++
		}
		if next != b.LastOffset()+1 {
			t.Fatalf("%d records end at offset %d", next, b.LastOffset())
		}
	})
}
