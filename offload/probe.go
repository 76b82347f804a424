package offload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/terrace/terrace/offload/objectstore"
)

const (
	// probeTimeout is short enough for an operator to get the reason before the CLI gives up.
	probeTimeout = 20 * time.Second
	// probePrefix cannot be a tenant's, since a tenant's name has no dot.
	probePrefix = "terrace.probe/"
)

// Probe tries a write, a read and a delete in a store, with this node's credentials. It changes no metadata.
func (s *Service) Probe(ctx context.Context, name string) error {
	config, err := s.Store(name)
	if err != nil {
		return err
	}
	return s.probe(ctx, config)
}

// inspect runs a short operation on a driver of its own.
func (s *Service) inspect(ctx context.Context, config StoreConfig, do func(context.Context, objectstore.Driver) error) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	driver, err := s.options.OpenDriver(ctx, config)
	if err != nil {
		return err
	}
	defer driver.Close()
	return do(ctx, driver)
}

// probe tries each permission that offloading needs, so that none is found lacking hours later.
func (s *Service) probe(ctx context.Context, config StoreConfig) error {
	err := s.inspect(ctx, config, func(ctx context.Context, driver objectstore.Driver) error {
		key := probePrefix + s.NewUploadID().String()
		if err := driver.Put(ctx, key, []byte(key)); err != nil {
			return err
		}
		return errors.Join(readBack(ctx, driver, key), beginAndAbort(ctx, driver, key), driver.Delete(ctx, key))
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidStore, err)
	}
	return nil
}

// beginAndAbort has something to abort, since the store is not asked otherwise.
func beginAndAbort(ctx context.Context, driver objectstore.Driver, key string) error {
	if _, err := driver.Begin(ctx, key); err != nil {
		return err
	}
	return driver.Abort(ctx, key)
}

func readBack(ctx context.Context, driver objectstore.Driver, key string) error {
	switch data, err := driver.Get(ctx, key, 1, int64(len(key)-2)); {
	case err != nil:
		return err
	case !bytes.Equal(data, []byte(key[1:len(key)-1])):
		return fmt.Errorf("a ranged read of %s does not return what was written", key)
	}
	for listed, err := range driver.List(ctx, probePrefix) {
		if err != nil || listed == key {
			return err
		}
	}
	return fmt.Errorf("a listing lacks %s, which was just written", key)
}

func isProbe(key string) bool { return path.Dir(key)+"/" == probePrefix }

// deleteProbe does not ask the guard, since a probe is in no namespace's archive.
func (s *Service) deleteProbe(ctx context.Context, store, key string) error {
	st, err := s.storeNamed(ctx, store)
	if err != nil {
		return err
	}
	return st.use(ctx, func(d objectstore.Driver) error { return d.Delete(ctx, key) })
}
