package offload

import (
	"context"
	"errors"
	"iter"

	"github.com/terrace/terrace/offload/objectstore"
)

// ErrForeign means that a key lies in an archive which this cluster may only read.
var ErrForeign = errors.New("the archive belongs to another cluster")

// SetGuard has every write and delete put to a guard first, and refused with its error.
func (s *Service) SetGuard(guard func(ctx context.Context, store, key string) error) {
	s.guard.Store(&guard)
}

func (s *Service) mayChange(ctx context.Context, store, key string) error {
	if guard := s.guard.Load(); guard != nil && *guard != nil {
		return (*guard)(ctx, store, key)
	}
	return nil
}

// change runs a write or a delete of one key, if the guard lets it.
func (s *Service) change(ctx context.Context, operation, store, class, key string, do func(objectstore.Driver) error) error {
	st, err := s.storeNamed(ctx, store)
	if err != nil {
		return err
	}
	if err = s.mayChange(ctx, store, key); err == nil {
		err = st.useClass(ctx, class, do)
	}
	// To leave another cluster's archive alone is no failure.
	if err != nil && !errors.Is(err, ErrForeign) {
		s.countFailure(ctx, store, operation)
	}
	return err
}

// Put writes an object that is no part of a segment.
func (s *Service) Put(ctx context.Context, terms Terms, store, key string, data []byte) error {
	if err := terms.pace(ctx, len(data)); err != nil {
		return err
	}
	return s.change(ctx, "upload", store, terms.StorageClass, key, func(d objectstore.Driver) error { return d.Put(ctx, key, data) })
}

// Bucket returns a store as a driver, which follows changes of its description and needs no Close.
// Its calls fail with ErrUnknownStore while there is no such store.
func (s *Service) Bucket(store string) objectstore.Driver { return bucket{s, store} }

type bucket struct {
	service *Service
	name    string
}

func (b bucket) read(ctx context.Context, do func(objectstore.Driver) error) error {
	st, err := b.service.storeNamed(ctx, b.name)
	if err != nil {
		return err
	}
	return st.use(ctx, do)
}

func (b bucket) keys(ctx context.Context, list func(objectstore.Driver) iter.Seq2[string, error]) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := b.read(ctx, func(d objectstore.Driver) error {
			for key, err := range list(d) {
				if err != nil || !yield(key, nil) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			yield("", err)
		}
	}
}

func (b bucket) Get(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	err = b.read(ctx, func(d objectstore.Driver) (err error) {
		data, err = d.Get(ctx, key, offset, length)
		return err
	})
	return data, err
}

func (b bucket) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return b.keys(ctx, func(d objectstore.Driver) iter.Seq2[string, error] { return d.List(ctx, prefix) })
}

func (b bucket) Unfinished(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return b.keys(ctx, func(d objectstore.Driver) iter.Seq2[string, error] { return d.Unfinished(ctx, prefix) })
}

func (b bucket) Put(ctx context.Context, key string, data []byte) error {
	return b.service.Put(ctx, Terms{}, b.name, key, data)
}

func (b bucket) Begin(ctx context.Context, key string) (upload objectstore.Upload, err error) {
	err = b.service.change(ctx, "upload", b.name, "", key, func(d objectstore.Driver) (err error) {
		upload, err = d.Begin(ctx, key)
		return err
	})
	return upload, err
}

func (b bucket) Abort(ctx context.Context, key string) error {
	return b.service.change(ctx, "delete", b.name, "", key, func(d objectstore.Driver) error { return d.Abort(ctx, key) })
}

func (b bucket) Delete(ctx context.Context, key string) error {
	return b.service.change(ctx, "delete", b.name, "", key, func(d objectstore.Driver) error { return d.Delete(ctx, key) })
}

func (bucket) Close() {}
