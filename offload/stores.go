package offload

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	maxStores           = 1024
	maxStoreRecordBytes = 8 << 10
)

var (
	// ErrUnknownStore means that no store has that name.
	ErrUnknownStore = errors.New("there is no store")
	// ErrStoreExists means that the name is taken.
	ErrStoreExists = errors.New("the store exists already")
	// ErrInvalidStore means that a description is wrong, or that the store fails its probe.
	ErrInvalidStore = errors.New("unusable store")
	// ErrStoreInUse means that the store holds segments that this cluster wrote.
	ErrStoreInUse = errors.New("the store is in use")

	errLocalIsFixed = fmt.Errorf("%w: the name %q belongs to the built-in store of a single node", ErrInvalidStore, LocalStore)
	legalStoreName  = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)
)

// Store returns a store's description, from this node's cache.
func (s *Service) Store(name string) (StoreConfig, error) {
	st, err := s.catalogue.get(name)
	if err != nil {
		return StoreConfig{}, err
	}
	return st.config, nil
}

// CheckStore returns ErrUnknownStore, with the remedy, unless the store exists.
func (s *Service) CheckStore(name string) error {
	_, err := s.catalogue.get(name)
	return err
}

// Region returns where a store is, or "" if it does not say or does not exist.
func (s *Service) Region(name string) string {
	config, _ := s.Store(name)
	return config.Where()
}

// Stores returns every store, by name, from this node's cache.
func (s *Service) Stores() []StoreConfig { return s.catalogue.list() }

// Sync returns once this node's cache has every change that was made before the call.
func (s *Service) Sync(ctx context.Context) error { return s.follower.Sync(ctx) }

// CreateStore defines a store, once this node has written, read, listed and deleted an object in it.
func (s *Service) CreateStore(ctx context.Context, config StoreConfig) error {
	config, put, err := storeRecord(config)
	if err != nil {
		return err
	}
	exists := fmt.Errorf("%w: %s; `terrace store set` changes it", ErrStoreExists, config.Name)
	if err := s.Sync(ctx); err != nil {
		return err
	}
	if s.CheckStore(config.Name) == nil {
		return exists
	}
	if len(s.Stores()) >= maxStores {
		return fmt.Errorf("%w: a cluster has at most %d stores", ErrInvalidStore, maxStores)
	}
	if err := s.checkDirectory(config); err != nil {
		return err
	}
	if err := s.probe(ctx, config); err != nil {
		return err
	}
	if err = s.commit(ctx, 0, put); errors.Is(err, meta.ErrConflict) {
		return exists
	}
	return err
}

// UpdateStore replaces a store's description, after the same probe. The URL and the endpoint
// cannot change, because segments are found by the store's name.
func (s *Service) UpdateStore(ctx context.Context, config StoreConfig) error {
	config, put, err := storeRecord(config)
	if err != nil {
		return err
	}
	old, revision, err := s.readStore(ctx, config.Name)
	if err != nil {
		return err
	}
	// Both have been resolved, so both parse.
	was, _ := old.Location()
	if is, _ := config.Location(); is != was || config.Endpoint != old.Endpoint {
		return fmt.Errorf("%w: the URL and endpoint of %s cannot change, since its segments would be lost: create another store",
			ErrInvalidStore, config.Name)
	}
	if err := s.probe(ctx, config); err != nil {
		return err
	}
	return s.commit(ctx, revision, put)
}

// DeleteStore forgets a store, and leaves its objects. Consumers can no longer read those, so
// without force it refuses a store that holds this cluster's segments, or that cannot be listed.
func (s *Service) DeleteStore(ctx context.Context, name string, force bool) error {
	config, revision, err := s.readStore(ctx, name)
	if err != nil {
		return err
	}
	if !force {
		switch stem, err := s.findOwnSegment(ctx, config); {
		case err != nil:
			return fmt.Errorf("%w, for all that can be told; force the deletion to go ahead: %w", ErrStoreInUse, err)
		case stem != "":
			return fmt.Errorf("%w: %s holds segments that consumers could no longer read, such as %s; force the deletion to go ahead",
				ErrStoreInUse, name, stem)
		}
	}
	if err := s.forgetGraves(ctx, name); err != nil {
		return err
	}
	return s.commit(ctx, revision, meta.Delete(storesPrefix+name))
}

// checkDirectory keeps objects and the node's own files apart: each would take the other's for its own.
func (s *Service) checkDirectory(config StoreConfig) error {
	location, err := config.Location()
	if err != nil || location.Dir == "" {
		return err
	}
	dir := realPath(location.Dir)
	for _, reserved := range s.options.ReservedDirs {
		if own := realPath(reserved); reserved != "" && (within(dir, own) || within(own, dir)) {
			return fmt.Errorf("%w: %s overlaps %s, where this node keeps its own files: choose a directory apart from that",
				ErrInvalidStore, location.Dir, reserved)
		}
	}
	return nil
}

// realPath follows the symbolic links in as much of a path as exists.
func realPath(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return resolved
	}
	if parent := filepath.Dir(dir); parent != dir {
		return filepath.Join(realPath(parent), filepath.Base(dir))
	}
	return dir
}

func within(dir, parent string) bool {
	relative, err := filepath.Rel(parent, dir)
	return err == nil && filepath.IsLocal(relative)
}

// storeRecord checks a description, and returns it resolved and as the write that stores it.
func storeRecord(config StoreConfig) (StoreConfig, meta.Op, error) {
	if config.Name == LocalStore {
		return config, meta.Op{}, errLocalIsFixed
	}
	if !legalStoreName.MatchString(config.Name) {
		return config, meta.Op{}, fmt.Errorf("%w: the name %q must be 1 to 63 lower-case letters, digits and hyphens", ErrInvalidStore, config.Name)
	}
	config, err := config.Resolve()
	if err != nil {
		return config, meta.Op{}, fmt.Errorf("%w: %w", ErrInvalidStore, err)
	}
	put := meta.Put(storesPrefix+config.Name, storeRecordVersion, config)
	if len(put.Value) > maxStoreRecordBytes {
		return config, meta.Op{}, fmt.Errorf("%w: its settings pass %d bytes", ErrInvalidStore, maxStoreRecordBytes)
	}
	return config, put, nil
}

func (s *Service) readStore(ctx context.Context, name string) (config StoreConfig, revision meta.Revision, err error) {
	if name == LocalStore {
		return config, 0, errLocalIsFixed
	}
	kv, err := s.options.Store.Get(ctx, storesPrefix+name)
	if err != nil {
		return config, 0, err
	}
	if kv.Revision == 0 {
		return config, 0, unknownStore(name)
	}
	err = meta.Decode(kv, storeRecordVersion, &config)
	return config, kv.Revision, err
}

func (s *Service) commit(ctx context.Context, expected meta.Revision, op meta.Op) error {
	revision, err := s.options.Store.Commit(ctx, meta.Txn{
		If:   []meta.Cond{{Key: op.Key, Revision: expected}},
		Then: []meta.Op{op},
	})
	if err != nil {
		return err
	}
	return s.follower.Await(ctx, revision)
}

// findOwnSegment returns the stem of some segment that this cluster wrote to a store, or "".
func (s *Service) findOwnSegment(ctx context.Context, config StoreConfig) (found string, err error) {
	err = s.inspect(ctx, config, func(ctx context.Context, driver objectstore.Driver) error {
		for key, err := range driver.List(ctx, "") {
			if err != nil {
				return err
			}
			stem, isManifest := strings.CutSuffix(key, format.ManifestExt)
			if _, _, err := format.ParseStem(stem); err != nil || !isManifest {
				continue
			}
			data, err := driver.Get(ctx, key, 0, format.MaxManifestBytes)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return err
			}
			// A manifest that cannot be read may be ours.
			if manifest, err := format.DecodeManifest(data, stem); err != nil || manifest.ClusterID == s.options.ClusterID {
				found = stem
				break
			}
		}
		return nil
	})
	return found, err
}
