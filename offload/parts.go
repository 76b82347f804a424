package offload

import (
	"context"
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
