package format

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"hash/crc32"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/recordbatch"
)

// BlockBytes is the most that a block holds, unless it is one larger batch. It is a ranged read
// that is worth a request to S3, and yet small enough to cache for many partitions at once.
const BlockBytes = 1 << 20

// Origin says where a replicated batch was first written. It is zero for a local one.
type Origin struct {
	Cluster uint32
	Offset  int64 // What the batch's last offset was there.
}

// Info is what the batches of a segment do not tell about it.
type Info struct {
	Name Name
	// EndOffset is exclusive. Every batch lies between Name.BaseOffset and it.
	EndOffset int64
	// Aborted has every aborted transaction that overlaps the segment, wherever its marker lies.
	Aborted []AbortedTxn
	// Replaces has the stems of the segments that this one supersedes.
	Replaces []string
}

// Builder works out a segment's index and manifest from its batches, without keeping them.
type Builder struct {
	info       Info
	index      Index
	contents   Contents
	digest     hash.Hash
	nextOffset int64     // No batch may begin before it.
	origin     OriginRun // The run in force.
}

// NewBuilder begins one upload of a segment.
func NewBuilder(info Info, upload uuid.UUID) *Builder {
	return &Builder{
		info:       info,
		index:      Index{Upload: upload, BaseOffset: info.Name.BaseOffset, EndOffset: info.EndOffset, Aborted: info.Aborted},
		contents:   Contents{FirstTimestamp: recordbatch.NoTimestamp, MaxTimestamp: recordbatch.NoTimestamp},
		digest:     sha256.New(),
		nextOffset: info.Name.BaseOffset,
	}
}

// Add takes the next batch of the .log. It refuses one that is damaged or out of order, since
// the archive may become its only copy.
func (b *Builder) Add(batch recordbatch.Batch, origin Origin) error {
	switch _, rest, err := recordbatch.Parse(batch); {
	case err != nil:
		return fmt.Errorf("the batch at or after offset %d: %w", b.nextOffset, err)
	case len(rest) > 0:
		return fmt.Errorf("%d bytes follow the batch at offset %d", len(rest), batch.BaseOffset())
	case batch.BaseOffset() < b.nextOffset || batch.LastOffset() < batch.BaseOffset() || batch.LastOffset() >= b.info.EndOffset:
		return fmt.Errorf("a batch has offsets %d to %d, where only %d to %d may follow",
			batch.BaseOffset(), batch.LastOffset(), b.nextOffset, b.info.EndOffset-1)
	case b.contents.Log.Bytes+int64(len(batch)) > MaxLogBytes:
		return fmt.Errorf("the segment reaches 2 GiB at offset %d", batch.BaseOffset())
	}
	b.addToBlock(batch)
	b.addToRuns(batch, origin)

	if b.contents.Batches == 0 {
		b.contents.FirstTimestamp = batch.FirstTimestamp()
		if batch.IsLogAppendTime() || batch.DeleteHorizon() != recordbatch.NoHorizon {
			b.contents.FirstTimestamp = batch.MaxTimestamp()
		}
	}
	b.contents.MaxTimestamp = max(b.contents.MaxTimestamp, batch.MaxTimestamp())
	b.contents.Batches++
	if !batch.IsControl() {
		b.contents.Records += int64(batch.RecordCount())
	}
	b.contents.Log.Bytes += int64(len(batch))
	b.digest.Write(batch)
	b.nextOffset = batch.LastOffset() + 1
	return nil
}

func (b *Builder) addToBlock(batch recordbatch.Batch) {
	x := &b.index
	if n := len(x.Blocks); n == 0 || int(x.Blocks[n-1].Length)+len(batch) > BlockBytes {
		x.Blocks = append(x.Blocks, Block{Position: uint32(b.contents.Log.Bytes), MaxTimestamp: batch.MaxTimestamp()})
	}
	block := &x.Blocks[len(x.Blocks)-1]
	block.Length += uint32(len(batch))
	block.LastOffset = batch.LastOffset()
	block.MaxTimestamp = max(block.MaxTimestamp, batch.MaxTimestamp())
	block.Checksum = crc32.Update(block.Checksum, castagnoli, batch)
}

func (b *Builder) addToRuns(batch recordbatch.Batch, origin Origin) {
	x := &b.index
	if n := len(x.Epochs); n == 0 || x.Epochs[n-1].Epoch != batch.LeaderEpoch() {
		x.Epochs = append(x.Epochs, EpochRun{FirstOffset: batch.BaseOffset(), Epoch: batch.LeaderEpoch()})
	}
	run := OriginRun{FirstOffset: batch.BaseOffset(), Cluster: origin.Cluster}
	if origin.Cluster != 0 {
		run.Shift = origin.Offset - batch.LastOffset()
	}
	if run.Cluster != b.origin.Cluster || run.Shift != b.origin.Shift {
		x.Origins, b.origin = append(x.Origins, run), run
	}
}

// Contents describes the batches so far.
func (b *Builder) Contents() Contents {
	contents := b.contents
	contents.Log.SHA256 = hex.EncodeToString(b.digest.Sum(nil))
	return contents
}

// Finish returns the bytes of the .idx, and the manifest.
func (b *Builder) Finish(cluster uuid.UUID, now time.Time) (index []byte, manifest Manifest, err error) {
	if index, err = b.index.Encode(); err != nil {
		return nil, Manifest{}, err
	}
	return index, Manifest{
		Version:   manifestVersion,
		Name:      b.info.Name,
		EndOffset: b.info.EndOffset,
		UploadID:  b.index.Upload,
		ClusterID: cluster,
		Created:   now.UTC(),
		Contents:  b.Contents(),
		Index:     DigestOf(index),
		Replaces:  append([]string{}, b.info.Replaces...),
	}, nil
}
