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
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"regexp"
	"strconv"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/state"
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
