package parquet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/state"
)

const (
	markerVersion  = 1
	maxMarkerBytes = 64 << 10
)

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
