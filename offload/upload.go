package offload

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	// partBytes makes 256 parts of the largest segment. Each upload holds one.
	partBytes = 8 << 20
	// The node's uploads share maxSpareParts more, each up to maxPartsInFlight, to send while they
	// fill the next. One that finds none sends and fills in turn, so none waits for another's store.
	maxSpareParts    = 4
	maxPartsInFlight = 2
	// abortTimeout bounds the tidying up after a failed upload, which also delays a shutdown.
	abortTimeout = 2 * time.Second
)

// Upload streams a segment to its store: the batches, then the index, then the manifest.
// An Object is uploaded once. After an error the store may hold any of the three, so the caller
// deletes the Object and takes a new one.
func (s *Service) Upload(ctx context.Context, object Object, info SegmentInfo, source Source) (Manifest, error) {
	return s.UploadOn(ctx, Terms{}, object, info, source)
}

// UploadOn is Upload on a namespace's terms.
func (s *Service) UploadOn(ctx context.Context, terms Terms, object Object, info SegmentInfo, source Source) (Manifest, error) {
	st, upload, err := s.storeOf(ctx, object)
	if err != nil {
		return Manifest{}, err
	}
	if info.Name.Stem(upload) != object.Stem || info.EndOffset < info.Name.BaseOffset {
		return Manifest{}, fmt.Errorf("%s cannot hold %+v up to offset %d", object.Stem, info.Name, info.EndOffset)
	}
	if err := s.mayChange(ctx, object.Store, object.Stem+format.LogExt); err != nil {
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
		s.countFailure(ctx, object, "upload")
		return Manifest{}, err
	}
	s.metrics.segments.WithLabelValues(object.Store).Inc()
	s.metrics.uploadedBytes.WithLabelValues(object.Store).Add(float64(manifest.Log.Bytes))
	return manifest, nil
}

func (s *Service) countFailure(ctx context.Context, object Object, operation string) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.metrics.errors.WithLabelValues(object.Store, operation).Inc()
	}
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

// partWriter cuts a stream into parts of equal size, which some stores insist on, and sends
// them while it fills the next. A stream that fits one part is a single request.
type partWriter struct {
	driver objectstore.Driver
	key    string
	terms  Terms
	tokens chan struct{} // The service's spare parts.
	group  *errgroup.Group

	upload  objectstore.Upload // Nil until a second part is needed.
	sent    int
	filling []byte
}

func (w *partWriter) writeLog(ctx context.Context, builder *format.Builder, source Source) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(1 + maxPartsInFlight)
	w.group = group
	group.Go(func() error { return w.copyFrom(groupCtx, builder, source) })

	err := group.Wait()
	if w.upload == nil {
		return err
	}
	if err == nil {
		err = w.upload.Complete(ctx)
	}
	if err != nil {
		// Abandoned parts are billed. If this fails as well, Delete is the second chance.
		abortCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = w.driver.Abort(abortCtx, w.key)
	}
	return err
}

func (w *partWriter) copyFrom(ctx context.Context, builder *format.Builder, source Source) error {
	for ctx.Err() == nil {
		entries, err := source(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("reading the batches for %s: %w", w.key, err)
		case len(entries) == 0 && w.upload == nil:
			return w.driver.Put(ctx, w.key, w.filling)
		case len(entries) == 0:
			return w.send(ctx)
		}
		bytes := 0
		for _, entry := range entries {
			if err := builder.Add(entry.Batch, entry.Origin); err != nil {
				return fmt.Errorf("refusing to write %s: %w", w.key, err)
			}
			if err := w.write(ctx, entry.Batch); err != nil {
				return err
			}
			bytes += len(entry.Batch)
		}
		if err := w.terms.pace(ctx, bytes); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (w *partWriter) write(ctx context.Context, data []byte) error {
	for len(data) > 0 {
		if len(w.filling) == partBytes {
			if err := w.send(ctx); err != nil {
				return err
			}
		}
		n := min(len(data), partBytes-len(w.filling))
		if need := len(w.filling) + n; need > cap(w.filling) {
			size := partBytes
			if w.sent == 0 {
				size = min(4*need, partBytes) // Only the first part grows, which keeps a small segment cheap.
			}
			w.filling = append(make([]byte, 0, size), w.filling...)
		}
		w.filling, data = append(w.filling, data[:n]...), data[n:]
	}
	return nil
}

// send writes the part that is being filled: in the background if a spare part is to be had.
// Its buffer is not used again, since an HTTP transport may read a body after its call has returned.
func (w *partWriter) send(ctx context.Context) error {
	if w.upload == nil {
		upload, err := w.driver.Begin(ctx, w.key)
		if err != nil {
			return err
		}
		w.upload = upload
	}
	part := objectstore.Part{Number: w.sent + 1, Offset: int64(w.sent) * partBytes, Data: w.filling}
	w.sent, w.filling = w.sent+1, nil
	select {
	case w.tokens <- struct{}{}:
		if w.group.TryGo(func() error {
			defer func() { <-w.tokens }()
			return w.upload.Put(ctx, part)
		}) {
			return nil
		}
		<-w.tokens
	default:
	}
	return w.upload.Put(ctx, part)
}

// Delete removes a segment, or whatever an unfinished upload of it left. The manifest goes
// first, so that no reader finds half a segment. Deleting again is harmless.
func (s *Service) Delete(ctx context.Context, object Object) error {
	st, _, err := s.storeOf(ctx, object)
	if err != nil {
		return err
	}
	s.cache.forget(object)
	if err := s.mayChange(ctx, object.Store, object.Stem+format.ManifestExt); err != nil {
		return err
	}
	err = st.use(ctx, func(driver objectstore.Driver) error {
		for _, ext := range []string{format.ManifestExt, format.IndexExt, format.LogExt} {
			if err := driver.Delete(ctx, object.Stem+ext); err != nil {
				return err
			}
		}
		return driver.Abort(ctx, object.Stem+format.LogExt)
	})
	if err != nil {
		s.countFailure(ctx, object, "delete")
	}
	return err
}
