package offload

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/objectstore"
)

// maxFindings bounds what a sweep lists by name. It counts and removes any number.
const maxFindings = 1000

var uploadIDInKey = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}`)

// FindingKind says what a sweep has found.
type FindingKind string

// A sweep removes all kinds but the last.
const (
	FoundParts      FindingKind = "abandoned-parts"    // Of a multipart upload that was never completed.
	FoundIncomplete FindingKind = "incomplete-segment" // It lacks its manifest or its batches.
	FoundDead       FindingKind = "dead-segment"       // It arrived after its upload was recorded as dead.
	FoundProbe      FindingKind = "probe"              // From trying the store out.
	// FoundUnreferenced is a whole segment that no partition has. After a restore of the metadata
	// it may be the only copy of its records.
	FoundUnreferenced FindingKind = "unreferenced-segment"
)

// Finding is a key, or a segment's stem.
type Finding struct {
	Kind FindingKind `json:"kind"`
	Key  string      `json:"key"`
}

// Swept is the outcome of a sweep.
type Swept struct {
	DryRun       bool      `json:"dry_run"`
	Removed      int       `json:"removed" doc:"In a dry run, what would be"`
	Unreferenced int       `json:"unreferenced" doc:"Whole segments of this cluster that no partition has. They are never removed"`
	Findings     []Finding `json:"findings" doc:"The first 1,000"`
}

// SweepOptions say how to sweep.
type SweepOptions struct {
	DryRun bool
	// OlderThan spares the uploads that began more recently.
	OlderThan time.Duration
	// Referenced returns every object that a partition has, is uploading, or has yet to delete.
	// It must see all that was recorded before it was called.
	Referenced func(ctx context.Context, topic uuid.UUID, partition int32) ([]Object, error)
}

// Sweep removes what this cluster began to write to a store and gave up. A whole segment goes only
// if it has a grave. Keys without one of this cluster's upload IDs are never touched.
func (s *Service) Sweep(ctx context.Context, store string, options SweepOptions) (Swept, error) {
	began := time.Now()
	w := &sweep{
		SweepOptions: options, service: s, store: store, bucket: s.Bucket(store), before: began.Add(-options.OlderThan),
		swept: Swept{DryRun: options.DryRun, Findings: []Finding{}}, graves: map[string]bool{},
	}
	records, _, err := s.options.Store.List(ctx, gravesPrefix+store+"/")
	if err != nil {
		return w.swept, err
	}
	var expired []meta.Op
	for _, kv := range records {
		var g grave
		if err := meta.Decode(kv, graveVersion, &g); err != nil {
			return w.swept, err
		}
		w.graves[g.Object.Stem] = true
		if began.Sub(time.UnixMilli(g.DugMs)) > max(graveLife, options.OlderThan) {
			expired = append(expired, meta.Delete(kv.Key))
		}
	}
	err = w.sweepParts(ctx)
	if err == nil {
		err = w.sweepObjects(ctx)
	}
	if errors.Is(err, fs.ErrNotExist) && store == LocalStore {
		err = nil // Its directory is made by the first write.
	}
	if err != nil || options.DryRun {
		return w.swept, err
	}
	return w.swept, s.commitAll(ctx, expired)
}

type sweep struct {
	SweepOptions
	service *Service
	store   string
	bucket  objectstore.Driver
	before  time.Time
	graves  map[string]bool // By stem.
	swept   Swept
}

// concerns reports whether a key names an upload of this cluster's that is old enough.
func (w *sweep) concerns(key string) bool {
	id, err := uuid.Parse(uploadIDInKey.FindString(path.Base(key)))
	return err == nil && bytes.Equal(id[clusterTagAt:], w.service.options.ClusterID[clusterTagAt:]) &&
		!time.Unix(id.Time().UnixTime()).After(w.before)
}

// segmentOf returns the stem of a segment's key, or "" for any other.
func segmentOf(key string) (stem, ext string) {
	ext = path.Ext(key)
	stem = strings.TrimSuffix(key, ext)
	if _, _, err := format.ParseStem(stem); err != nil || ext != format.LogExt && ext != format.IndexExt && ext != format.ManifestExt {
		return "", ""
	}
	return stem, ext
}

// unreferenced filters stems of one directory. An upload is recorded before its first byte is
// written, so asking after the listing misses none that is under way.
func (w *sweep) unreferenced(ctx context.Context, stems ...string) ([]string, error) {
	name, _, err := format.ParseStem(stems[0])
	if err != nil {
		return nil, err
	}
	objects, err := w.Referenced(ctx, name.TopicID, name.Partition)
	if err != nil {
		return nil, err
	}
	// Not by store or by path: two stores may be one bucket, and a file system may fold case.
	referenced := make(map[string]bool, len(objects))
	for _, object := range objects {
		referenced[path.Base(object.Stem)] = true
	}
	return slices.DeleteFunc(stems, func(stem string) bool { return referenced[path.Base(stem)] }), nil
}

func (w *sweep) note(kind FindingKind, key string) {
	if len(w.swept.Findings) < maxFindings {
		w.swept.Findings = append(w.swept.Findings, Finding{kind, key})
	}
}

func (w *sweep) remove(kind FindingKind, key string, remove func() error) error {
	if !w.DryRun {
		if err := remove(); errors.Is(err, ErrForeign) {
			return nil
		} else if err != nil {
			return err
		}
		w.service.metrics.swept.WithLabelValues(w.store).Inc()
	}
	w.swept.Removed++
	w.note(kind, key)
	return nil
}

func (w *sweep) sweepParts(ctx context.Context) error {
	// All are listed first, since a page may go on from an upload that is gone by then.
	own := map[string]bool{}
	for key, err := range w.bucket.Unfinished(ctx, "") {
		if err != nil {
			return err
		}
		// Any other key may be a running upload of a store that lies inside this one, or a user's copy.
		if stem, _ := segmentOf(key); w.concerns(key) && (stem != "" || isProbe(key)) {
			own[key] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if running, err := w.mayBeRunning(ctx, key); err != nil {
			return err
		} else if running {
			continue
		}
		if err := w.remove(FoundParts, key, func() error { return w.bucket.Abort(ctx, key) }); err != nil {
			return err
		}
	}
	return nil
}

// mayBeRunning is false for a segment that has its manifest, even one in use: a request to begin an
// upload whose reply was lost leaves a second upload to the same key.
func (w *sweep) mayBeRunning(ctx context.Context, key string) (bool, error) {
	stem, _ := segmentOf(key)
	if stem == "" {
		return false, nil
	}
	if abandoned, err := w.unreferenced(ctx, stem); err != nil || len(abandoned) > 0 {
		return false, err
	}
	_, err := w.bucket.Get(ctx, stem+format.ManifestExt, 0, 1)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return false, err
}

// sweepObjects holds one partition's keys at a time.
func (w *sweep) sweepObjects(ctx context.Context) error {
	dir, listed := "", map[string][]string{} // The extensions of each stem.
	for key, err := range w.bucket.List(ctx, "") {
		if err != nil {
			return err
		}
		if !w.concerns(key) {
			continue
		}
		if path.Dir(key) != dir {
			if err := w.sweepPartition(ctx, listed); err != nil {
				return err
			}
			dir, listed = path.Dir(key), map[string][]string{}
		}
		if stem, ext := segmentOf(key); stem != "" {
			listed[stem] = append(listed[stem], ext)
		} else if isProbe(key) {
			if err := w.remove(FoundProbe, key, func() error { return w.service.deleteProbe(ctx, w.store, key) }); err != nil {
				return err
			}
		}
	}
	return w.sweepPartition(ctx, listed)
}

func (w *sweep) sweepPartition(ctx context.Context, listed map[string][]string) error {
	if len(listed) == 0 {
		return nil
	}
	stems, err := w.unreferenced(ctx, slices.Sorted(maps.Keys(listed))...)
	if err != nil {
		return err
	}
	for _, stem := range stems {
		kind, err := w.judge(ctx, stem, listed[stem])
		switch {
		case err != nil:
		case kind == FoundUnreferenced:
			w.swept.Unreferenced++
			w.note(kind, stem)
		case kind != "":
			err = w.remove(kind, stem, func() error { return w.service.Delete(ctx, Object{w.store, stem}) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// judge looks at an unreferenced segment's objects themselves, since a listing is no snapshot and
// may have any order. It returns "" for a segment that has been deleted meanwhile.
func (w *sweep) judge(ctx context.Context, stem string, listed []string) (FindingKind, error) {
	present := map[string]bool{}
	for _, ext := range []string{format.ManifestExt, format.LogExt, format.IndexExt} {
		_, err := w.bucket.Get(ctx, stem+ext, 0, 1)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		present[ext] = err == nil
	}
	switch {
	case !slices.ContainsFunc(listed, func(ext string) bool { return present[ext] }):
		return "", nil
	case w.graves[stem]:
		return FoundDead, nil
	case present[format.ManifestExt] && present[format.LogExt]:
		return FoundUnreferenced, nil
	}
	return FoundIncomplete, nil
}
