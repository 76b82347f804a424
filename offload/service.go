// Package offload moves a segment's batches to an object store and reads them back. It is a part
// of Terrace, and is not offered to other programs: they read the archive with offload/archive.
//
// When Upload returns nil the segment is durable in the store, whole and with its manifest. What
// Read returns has passed the checksums that Upload stored. The package keeps the catalogue of
// stores, but no list of segments: the caller records each Object before it uploads it, and
// decides when to delete it. Everything is safe for concurrent use.
package offload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	// LocalStore is the name of the built-in store in Options.LocalDir.
	LocalStore = "local"
	// MaxSegmentBytes bounds the batches of one upload.
	MaxSegmentBytes = format.MaxLogBytes

	defaultCacheBytes = 64 << 20
)

var (
	// ErrDamaged means that an object is missing, or is not as it was written. Trying again will
	// not help until someone mends it.
	ErrDamaged = errors.New("the archive is damaged")

	errClosed = errors.New("offload has stopped")
)

type (
	// StoreConfig describes a store.
	StoreConfig = objectstore.Config
	// SegmentName says where in which partition a segment begins.
	SegmentName = format.Name
	// SegmentInfo is what the batches of a segment do not tell about it.
	SegmentInfo = format.Info
	// Origin says where a replicated batch was first written.
	Origin = format.Origin
	// AbortedTxn is an aborted transaction, from its first record to its marker.
	AbortedTxn = format.AbortedTxn
	// Manifest describes an uploaded segment.
	Manifest = format.Manifest
)

// Options configure a Service.
type Options struct {
	Store meta.Store
	// LocalDir is the directory of the built-in store, or "" for none. Its parent must exist.
	LocalDir string
	// ReservedDirs are the node's own, which no store may share.
	ReservedDirs []string
	// OpenDriver is drivers.Open, which is handed in because the S3 libraries are slow to link.
	// With nil, only directories can be stores.
	OpenDriver func(context.Context, StoreConfig) (objectstore.Driver, error)
	// ClusterID goes into each manifest, and its end into each upload's ID.
	ClusterID uuid.UUID
	// CacheBytes bounds the cache of cold reads. Zero means 64 MiB.
	CacheBytes int64
	Log        zerolog.Logger
	Metrics    prometheus.Registerer
}

// Service is one node's access to the stores.
type Service struct {
	options    Options
	catalogue  *catalogue
	follower   *meta.Follower
	cache      *cache
	metrics    *metrics
	damage     damageLog
	closeOnce  sync.Once
	guard      atomic.Pointer[func(ctx context.Context, store, key string) error]
	spareParts chan struct{} // Holds a token for each part that is sent while its upload fills the next.
}

// Open loads the catalogue. It touches no store, so one that is down does not hold up a start.
func Open(ctx context.Context, options Options) (*Service, error) {
	if options.OpenDriver == nil {
		options.OpenDriver = openDirectory
	}
	s := &Service{options: options, catalogue: newCatalogue(options.OpenDriver), spareParts: make(chan struct{}, maxSpareParts)}
	if options.LocalDir != "" {
		dir, err := filepath.Abs(options.LocalDir)
		if err != nil {
			return nil, fmt.Errorf("the directory of the local store: %w", err)
		}
		s.catalogue.set(StoreConfig{Name: LocalStore, URL: objectstore.DirURL(dir), Driver: objectstore.File})
	}
	var err error
	if s.follower, err = meta.Follow(ctx, options.Store, storesPrefix, s.catalogue, options.Log); err != nil {
		return nil, err
	}
	s.metrics = newMetrics(options.Metrics)
	s.cache = newCache(cmp.Or(options.CacheBytes, defaultCacheBytes), s.metrics)
	return s, nil
}

func openDirectory(_ context.Context, config StoreConfig) (objectstore.Driver, error) {
	location, err := config.Location()
	if err != nil {
		return nil, err
	}
	if location.Dir == "" {
		return nil, fmt.Errorf("the %s driver is not built into this program", config.Driver)
	}
	return file.New(location.Dir), nil
}

// Close stops the downloads and waits for them. Uploads end with their own contexts.
func (s *Service) Close() {
	s.closeOnce.Do(func() {
		s.cache.close()
		s.follower.Close()
		s.catalogue.close()
	})
}

// storeOf finds the store that holds an object, and the upload that the object is.
func (s *Service) storeOf(ctx context.Context, object Object) (*store, uuid.UUID, error) {
	_, upload, err := format.ParseStem(object.Stem)
	if err != nil {
		return nil, uuid.Nil, err
	}
	st, err := s.storeNamed(ctx, object.Store)
	return st, upload, err
}

// storeNamed returns ErrUnknownStore only when that is certain, since callers then give objects up.
func (s *Service) storeNamed(ctx context.Context, name string) (*store, error) {
	st, err := s.catalogue.get(name)
	if err == nil || name == LocalStore {
		return st, err
	}
	// Another node may have just created it.
	if !s.options.Store.Available() {
		return nil, fmt.Errorf("this node does not know the store %q, and etcd is away", name)
	}
	if err := s.follower.Sync(ctx); err != nil {
		return nil, fmt.Errorf("looking up the store %q: %w", name, err)
	}
	return s.catalogue.get(name)
}
