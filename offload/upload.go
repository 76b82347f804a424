package offload

import (
	"context"
	"fmt"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/objectstore"
)

// Upload streams a segment to its store: the batches, then the index, then the manifest.
// An Object is uploaded once. After an error the store may hold any of the three, so the caller
// deletes the Object and takes a new one.
func (s *Service) Upload(ctx context.Context, terms Terms, object Object, info SegmentInfo, source Source) (Manifest, error) {
	st, upload, err := s.storeOf(ctx, object)
	if err != nil {
		return Manifest{}, err
	}
	if info.Name.Stem(upload) != object.Stem || info.EndOffset < info.Name.BaseOffset {
		return Manifest{}, fmt.Errorf("%s cannot hold %+v up to offset %d", object.Stem, info.Name, info.EndOffset)
	}
	if err := s.mayChange(ctx, object.Store, object.Stem+format.LogExt); err != nil {
		s.countFailure(ctx, object.Store, "upload")
		return Manifest{}, err
	}
	var manifest Manifest
	err = st.useClass(ctx, terms.StorageClass, func(driver objectstore.Driver) error {
		builder := format.NewBuilder(info, upload)
		w := &partWriter{driver: driver, key: object.Stem + format.LogExt, terms: terms, tokens: s.spareParts}
		if err := w.writeLog(ctx, builder, source); err != nil {
			return err
		}
		manifest, err = s.publish(ctx, driver, object, builder)
		return err
	})
	if err != nil {
		s.countFailure(ctx, object.Store, "upload")
		return Manifest{}, err
	}
	s.metrics.segments.WithLabelValues(object.Store).Inc()
	s.metrics.uploadedBytes.WithLabelValues(object.Store).Add(float64(manifest.Log.Bytes))
	return manifest, nil
}

// publish writes the index and then the manifest, which makes the segment part of the archive.
func (s *Service) publish(ctx context.Context, driver objectstore.Driver, object Object, builder *format.Builder) (Manifest, error) {
	index, manifest, err := builder.Finish(s.options.ClusterID, time.Now())
	if err != nil {
		return Manifest{}, err
	}
	encoded, err := manifest.Encode()
	if err != nil {
		return Manifest{}, err
	}
	if err := driver.Put(ctx, object.Stem+format.IndexExt, index); err != nil {
		return Manifest{}, err
	}
	key := object.Stem + format.ManifestExt
	if err := s.mayChange(ctx, object.Store, key); err != nil {
		return Manifest{}, err
	}
	return manifest, driver.Put(ctx, key, encoded)
}

// Entry is a batch on its way to the archive.
type Entry struct {
	Batch  recordbatch.Batch
	Origin Origin
}

// Source returns a segment's next batches in order, and none at its end.
type Source func(ctx context.Context) ([]Entry, error)
