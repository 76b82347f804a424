package offload

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	// partBytes makes 256 parts of the largest segment. A store's uploads hold maxParts at most.
	partBytes = 8 << 20
	// maxPartsInFlight is one upload's share of them, besides the part that it is filling.
	maxPartsInFlight = 2
	// abortTimeout bounds the tidying up after a failed upload, which also delays a shutdown.
	abortTimeout = 2 * time.Second
)

// Upload streams a segment to its store: the batches, then the index, then the manifest.
// An Object is uploaded once. After an error the store may hold any of the three, so the caller
// deletes the Object and takes a new one.
func (s *Service) Upload(ctx context.Context, object Object, info SegmentInfo, source Source) (Manifest, error) {
	st, upload, err := s.storeOf(ctx, object)
	if err != nil {
		return Manifest{}, err
	}
	if info.Name.Stem(upload) != object.Stem || info.EndOffset < info.Name.BaseOffset {
		return Manifest{}, fmt.Errorf("%s cannot hold %+v up to offset %d", object.Stem, info.Name, info.EndOffset)
	}
	var manifest Manifest
	err = st.use(ctx, func(driver objectstore.Driver) error {
		builder := format.NewBuilder(info, upload)
		if err := writeLog(ctx, driver, st.parts, object.Stem+format.LogExt, builder, source); err != nil {
			return err
		}
		manifest, err = publish(ctx, driver, object.Stem, builder, s.options.ClusterID)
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
func publish(ctx context.Context, driver objectstore.Driver, stem string, builder *format.Builder, cluster uuid.UUID) (Manifest, error) {
	index, manifest, err := builder.Finish(cluster, time.Now())
	if err != nil {
		return Manifest{}, err
	}
	encoded, err := manifest.Encode()
	if err != nil {
		return Manifest{}, err
	}
	if err := driver.Put(ctx, stem+format.IndexExt, index); err != nil {
		return Manifest{}, err
	}
	return manifest, driver.Put(ctx, stem+format.ManifestExt, encoded)
}

func writeLog(ctx context.Context, driver objectstore.Driver, tokens chan struct{}, key string, builder *format.Builder, source Source) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(1 + maxPartsInFlight)
	w := &partWriter{driver: driver, key: key, tokens: tokens, group: group, spare: make(chan []byte, maxPartsInFlight)}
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
		_ = driver.Abort(abortCtx, key)
	}
	return err
}

// partWriter cuts a stream into parts of equal size, which some stores insist on, and sends
// them while it fills the next. A stream that fits one part is a single request.
type partWriter struct {
	driver objectstore.Driver
	key    string
	tokens chan struct{} // The store's. Each part in memory holds one.
	group  *errgroup.Group
	spare  chan []byte // The buffers of parts that have been sent.

	upload  objectstore.Upload // Nil until a second part is needed.
	sent    int
	filling []byte
	holding bool // Whether filling has its token.
}

func (w *partWriter) copyFrom(ctx context.Context, builder *format.Builder, source Source) error {
	defer func() {
		if w.holding {
			<-w.tokens
		}
	}()
	// Before the first read, so that an upload that must wait holds no batches meanwhile.
	if err := w.nextPart(ctx); err != nil {
		return err
	}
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
		for _, entry := range entries {
			if err := builder.Add(entry.Batch, entry.Origin); err != nil {
				return fmt.Errorf("refusing to write %s: %w", w.key, err)
			}
			if err := w.write(ctx, entry.Batch); err != nil {
				return err
			}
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
			if err := w.nextPart(ctx); err != nil {
				return err
			}
		}
		n := min(len(data), partBytes-len(w.filling))
		if need := len(w.filling) + n; need > cap(w.filling) {
			// Only the first part grows, which keeps a small segment cheap.
			w.filling = append(make([]byte, 0, min(4*need, partBytes)), w.filling...)
		}
		w.filling, data = append(w.filling, data[:n]...), data[n:]
	}
	return nil
}

func (w *partWriter) nextPart(ctx context.Context) error {
	select {
	case w.tokens <- struct{}{}:
		w.holding = true
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case w.filling = <-w.spare:
	default:
		if w.sent > 0 {
			w.filling = make([]byte, 0, partBytes)
		}
	}
	return nil
}

// send hands the part that is being filled, and its token, to a goroutine of the group.
func (w *partWriter) send(ctx context.Context) error {
	if w.upload == nil {
		upload, err := w.driver.Begin(ctx, w.key)
		if err != nil {
			return err
		}
		w.upload = upload
	}
	part := objectstore.Part{Number: w.sent + 1, Offset: int64(w.sent) * partBytes, Data: w.filling}
	w.sent, w.filling, w.holding = w.sent+1, nil, false
	w.group.Go(func() error {
		defer func() { <-w.tokens }()
		if err := w.upload.Put(ctx, part); err != nil {
			return err
		}
		select {
		case w.spare <- part.Data[:0]:
		default:
		}
		return nil
	})
	return nil
}

// Delete removes a segment, or whatever an unfinished upload of it left. The manifest goes
// first, so that no reader finds half a segment. Deleting again is harmless.
func (s *Service) Delete(ctx context.Context, object Object) error {
	st, _, err := s.storeOf(ctx, object)
	if err != nil {
		return err
	}
	s.cache.forget(object)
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
