// Package parquet writes a partition's committed records as Parquet files in a Hive-style layout,
// which docs/archive-format.md specifies. It is a part of Terrace, and is not offered to other programs.
//
// Records are written in runs of consecutive offsets, one file for each date. A file's name has its
// run's bounds, and a run that was cut off is finished with the same bounds. So no record is ever
// in two files. A file is durable when the call that writes it returns nil. A Run has one user at a
// time, and the caller sees to it that only one run of a partition is begun at any offset.
package parquet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"regexp"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/state"
)

const (
	markerVersion  = 1
	maxMarkerBytes = 64 << 10
)

// Partition says whose files these are. Their keys, under <tenant>/<namespace>/parquet/<topic>/:
//
//	date=<yyyy-mm-dd>/<topic-id>-<partition>-<from:020d>-<to:020d>.parquet
//	_complete/<topic-id>-<partition>.json
type Partition struct {
	state.Dir
	Topic   string
	TopicID uuid.UUID
	Index   int32
}

func (p Partition) fileKey(date string, from, to int64) string {
	return fmt.Sprintf("%s/parquet/%s/date=%s/%s-%d-%020d-%020d.parquet", p.Dir, p.Topic, date, p.TopicID, p.Index, from, to)
}

func (p Partition) markerKey() string {
	return fmt.Sprintf("%s/parquet/%s/_complete/%s-%d.json", p.Dir, p.Topic, p.TopicID, p.Index)
}

// Object is a file of the run from From to To, or a marker.
type Object struct {
	Partition
	Key      string
	IsMarker bool
	From, To int64
}

var keyPattern = regexp.MustCompile(`/parquet/([^/]+)/(?:date=([0-9-]{10})|_complete)/([0-9a-f-]{36})-(\d+)(?:-(\d{20})-(\d{20})\.parquet|\.json)$`)

func parseKey(dir state.Dir, key string) (o Object, ok bool) {
	match := keyPattern.FindStringSubmatch(key)
	if match == nil || !format.IsElement(match[1]) {
		return o, false
	}
	// What does not parse is zero, and so does not give the key back.
	index, _ := strconv.ParseInt(match[4], 10, 32)
	o = Object{Partition: Partition{Dir: dir, Topic: match[1], Index: int32(index)}, Key: key, IsMarker: match[2] == ""}
	o.TopicID, _ = uuid.Parse(match[3])
	o.From, _ = strconv.ParseInt(match[5], 10, 64)
	o.To, _ = strconv.ParseInt(match[6], 10, 64)
	return o, key == o.markerKey() || o.From < o.To && key == o.fileKey(match[2], o.From, o.To)
}

// List yields the files and markers of a topic's name or, for "", of all topics.
func List(ctx context.Context, store state.Reader, dir state.Dir, topic string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		for key, err := range store.List(ctx, path.Join(dir.String(), "parquet", topic)+"/") {
			if err != nil {
				if !errors.Is(err, fs.ErrNotExist) { // A directory store is made by its first write.
					yield(Object{}, err)
				}
				return
			}
			if object, ok := parseKey(dir, key); ok && !yield(object, nil) {
				return
			}
		}
	}
}

// Marker says how far a partition's files are complete. It is stored as sealed JSON, and replaced
// after each run.
type Marker struct {
	Version   int       `json:"version"`
	TopicID   uuid.UUID `json:"topic_id"`
	Partition int32     `json:"partition"`
	// CompleteTo is the first offset that may be missing.
	CompleteTo int64     `json:"complete_to"`
	Updated    time.Time `json:"updated"`
	Author
}

// Author is who writes a partition's files. It is zero for an export.
type Author struct {
	Writer state.Writer `json:"writer,omitzero"`
	// Incarnation changes when the cluster's metadata is restored from a backup.
	Incarnation uint64 `json:"incarnation,omitempty"`
}

// Mark stores the partition's marker.
func (p Partition) Mark(ctx context.Context, store state.Store, by Author, completeTo int64) error {
	data, err := Marker{markerVersion, p.TopicID, p.Index, completeTo, time.Now().UTC(), by}.encode()
	if err != nil {
		return err
	}
	return store.Put(ctx, p.markerKey(), data)
}

func (m Marker) encode() ([]byte, error) {
	data, err := json.MarshalIndent(m, "", "  ")
	return format.Seal(data), err
}

// Marker returns the partition's marker, or the zero Marker if it has none.
func (p Partition) Marker(ctx context.Context, store state.Reader) (marker Marker, err error) {
	data, err := store.Get(ctx, p.markerKey(), 0, maxMarkerBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return marker, nil
	} else if err != nil {
		return marker, err
	}
	if err := format.Unseal(data, markerVersion, &marker); err != nil {
		return Marker{}, fmt.Errorf("%s: %w; once it is deleted, the next run writes it again", p.markerKey(), err)
	}
	return marker, nil
}

// Position is where a partition's files end. The offsets from Done to Pending are a run that may
// lack some of its files. Invariant: Done <= Pending.
type Position struct {
	Done, Pending int64
	Writer        state.Writer
}

// Survey is what one listing shows of a topic's name.
type Survey struct {
	lastRuns map[Partition]Position
	marked   map[Partition]bool
}

// SurveyTopic lists the files of a topic's name.
func SurveyTopic(ctx context.Context, store state.Reader, dir state.Dir, topic string) (*Survey, error) {
	s := &Survey{map[Partition]Position{}, map[Partition]bool{}}
	for object, err := range List(ctx, store, dir, topic) {
		switch {
		case err != nil:
			return nil, err
		case object.IsMarker:
			s.marked[object.Partition] = true
		case object.To > s.lastRuns[object.Partition].Pending:
			s.lastRuns[object.Partition] = Position{Done: object.From, Pending: object.To}
		}
	}
	return s, nil
}

// Position says where to go on with a partition of that topic.
func (s *Survey) Position(ctx context.Context, store state.Reader, p Partition) (Position, error) {
	position := s.lastRuns[p]
	if !s.marked[p] {
		return position, nil
	}
	marker, err := p.Marker(ctx, store)
	if position.Writer = marker.Writer; marker.CompleteTo >= position.Pending {
		position.Done, position.Pending = marker.CompleteTo, marker.CompleteTo
	}
	return position, err
}
