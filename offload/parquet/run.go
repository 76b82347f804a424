package parquet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
)

const (
	// A run ends with the record that takes it to maxRunBytes in memory, or to maxRunDates files.
	maxRunBytes = 32 << 20
	maxRunDates = 64
	// The overheads are roughly what a record and a header take in memory beside their bytes.
	recordOverheadBytes = 192
	headerOverheadBytes = 64

	// lastTimeMs ends the year 9999. Many readers fail on a whole file for one later timestamp.
	lastTimeMs = 253_402_300_799_999
	dayMs      = 24 * 60 * 60 * 1000
)

// Run is the committed records from the offset From up to To, in memory.
type Run struct {
	From, To int64
	Records  int64

	partition Partition
	resumed   bool
	byDay     map[int64][]archive.Record
	bytes     int
	decoder   decoder
}

// Source yields a partition's committed records from one offset up to another, in order.
type Source func(from, to int64) iter.Seq2[archive.Record, error]

// Gather reads the run that follows a position: the pending one if there is one, and else as much
// as fits before end.
func (p Partition) Gather(source Source, at Position, end int64) (*Run, error) {
	run := &Run{From: at.Done, To: end, partition: p, byDay: map[int64][]archive.Record{}}
	if run.resumed = at.Pending > at.Done; run.resumed {
		run.To = at.Pending
	}
	for record, err := range source(run.From, run.To) {
		if err != nil {
			return nil, err
		}
		if run.bytes >= maxRunBytes || len(run.byDay) >= maxRunDates {
			if run.resumed {
				return nil, fmt.Errorf("the files of offsets %d to %d were not made from these records", run.From, run.To)
			}
			run.To = record.Offset
			break
		}
		run.add(record)
	}
	return run, nil
}

// add copies the record, which would otherwise keep all that was read with it in memory.
func (r *Run) add(record archive.Record) {
	record.Key, record.Value, record.Headers = bytes.Clone(record.Key), bytes.Clone(record.Value), slices.Clone(record.Headers)
	r.bytes += recordOverheadBytes + len(record.Key) + len(record.Value)
	for i, header := range record.Headers {
		record.Headers[i] = archive.Header{Key: strings.ToValidUTF8(header.Key, "\uFFFD"), Value: bytes.Clone(header.Value)}
		r.bytes += headerOverheadBytes + len(header.Key) + len(header.Value)
	}
	ms, _ := timeMs(record)
	r.byDay[ms/dayMs] = append(r.byDay[ms/dayMs], record)
	r.Records++
}

// timeMs returns zero and false for a record with no time from 1970 to 9999.
func timeMs(record archive.Record) (int64, bool) {
	if ms := record.Time.UnixMilli(); ms >= 0 && ms <= lastTimeMs {
		return ms, true
	}
	return 0, false
}

// Write stores the run's files that are not there yet, and then the marker. It returns how many
// files and bytes it wrote.
func (r *Run) Write(ctx context.Context, store state.Store, by Author) (files, written int64, err error) {
	for _, day := range slices.Sorted(maps.Keys(r.byDay)) {
		key := r.partition.fileKey(time.UnixMilli(day*dayMs).UTC().Format(time.DateOnly), r.From, r.To)
		if r.resumed {
			if _, err := store.Get(ctx, key, 0, 1); err == nil {
				continue
			} else if !errors.Is(err, fs.ErrNotExist) {
				return files, written, err
			}
		}
		data, err := encodeFile(r.partition.Index, r.byDay[day], r.decoder.newTable(r.byDay[day]))
		if err != nil {
			return files, written, fmt.Errorf("encoding %s: %w", key, err)
		}
		if err := store.Put(ctx, key, data); err != nil {
			return files, written, err
		}
		files, written = files+1, written+int64(len(data))
	}
	return files, written, r.partition.Mark(ctx, store, by, r.To)
}
