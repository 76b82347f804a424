package node

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/internal/vfs"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/offload/drivers/lent"
	"github.com/terrace/terrace/offload/objectstore"
	"github.com/terrace/terrace/tenancy"
)

const (
	localStoreKey     = "local-store"
	localStoreVersion = 1

	// The local store is measured every archiveMeasureEvery, or so that this takes no more than an
	// archiveMeasureShare of the time.
	archiveMeasureEvery = time.Second
	archiveMeasureShare = 100
)

// localStoreRecord says whose archive/ is the store called local. That is the node which began
// alone, also after others have joined it.
type localStoreRecord struct {
	Node int32 `json:"node"`
}

// findLocalStore sets the options up for the local store, if the cluster has one.
func (n *Node) findLocalStore(ctx context.Context, options *offload.Options) error {
	store, home := n.metadata.store, localStoreRecord{Node: n.self.ID}
	kv, err := store.Get(ctx, localStoreKey)
	switch {
	case err != nil:
	case kv.Revision != 0:
		err = meta.Decode(kv, localStoreVersion, &home)
	case n.config.alone():
		_, err = store.Commit(ctx, meta.Txn{If: []meta.Cond{{Key: localStoreKey}}, Then: []meta.Op{meta.Put(localStoreKey, localStoreVersion, home)}})
	default:
		return nil
	}
	if err != nil {
		return err
	}
	options.LocalDir = n.config.archiveDir()
	if home.Node == n.self.ID {
		lent.Serve(n.peers, options.LocalDir)
		return nil
	}
	options.OpenDriver = func(ctx context.Context, config offload.StoreConfig) (objectstore.Driver, error) {
		if config.Name != offload.LocalStore {
			return drivers.Open(ctx, config)
		}
		return lent.New(func(ctx context.Context, method string, request, response any) error {
			return n.call(ctx, home.Node, method, request, response)
		}), nil
	}
	return nil
}

// holdsLocalStore reports whether the store called local is in that node's archive/.
func (n *Node) holdsLocalStore(ctx context.Context, id int32) (bool, error) {
	kv, err := n.metadata.store.Get(ctx, localStoreKey)
	if err != nil || kv.Revision == 0 {
		return false, err
	}
	var home localStoreRecord
	err = meta.Decode(kv, localStoreVersion, &home)
	return home.Node == id, err
}

// watchLocalStore measures the local store if it takes its room from this node's bookie, and counts
// it against --disk-limit. It returns a function that gives the latest sizes, or nil.
func (n *Node) watchLocalStore(ctx context.Context, local *bookie.Bookie, registry *tenancy.Registry) (func() *usage.Archive, error) {
	limit := n.config.DiskLimitBytes
	if local == nil || limit == 0 && !n.ledgersShareDataDisk() {
		return nil, nil
	}
	if home, err := n.holdsLocalStore(ctx, n.self.ID); err != nil || !home {
		return nil, err
	}
	var latest atomic.Pointer[usage.Archive]
	n.runUntilStop(func(ctx context.Context) error {
		for {
			began := time.Now()
			if sizes, total, err := measureArchive(n.config.archiveDir(), registry.Namespaces()); err != nil {
				n.log.Warn().Err(err).Msg("cannot measure the local store")
			} else {
				if limit != 0 {
					local.SetDiskLimit(max(1, limit-total))
				}
				status, _ := local.Status(ctx) // A bookie that has closed has no capacity.
				latest.Store(&usage.Archive{Bookie: local.ID(), Bytes: sizes, CapacityBytes: status.CapacityBytes})
			}
			select {
			case <-time.After(max(archiveMeasureEvery, archiveMeasureShare*time.Since(began))):
			case <-ctx.Done():
				return nil
			}
		}
	})
	return latest.Load, nil
}

func (n *Node) ledgersShareDataDisk() bool {
	data, err := vfs.OS{}.Volume(filepath.Dir(n.config.archiveDir()))
	return err == nil && slices.ContainsFunc(n.config.LedgerDirs, func(dir string) bool {
		ledgers, err := vfs.OS{}.Volume(dir)
		return err == nil && ledgers.Device == data.Device
	})
}

// measureArchive sizes a store's files by namespace. Those of no live namespace are under zero.
func measureArchive(dir string, namespaces []*tenancy.Namespace) (sizes map[tenancy.NamespaceID]int64, total int64, err error) {
	owners := map[[2]string]tenancy.NamespaceID{}
	for _, namespace := range namespaces {
		if tenant, name := namespace.ArchiveName(); !namespace.Deleted {
			owners[[2]string{tenant, name}] = namespace.ID
		}
	}
	sizes = map[tenancy.NamespaceID]int64{}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				relative, _ := filepath.Rel(dir, path) // It is below dir.
				tenant, rest, _ := strings.Cut(filepath.ToSlash(relative), "/")
				name, _, _ := strings.Cut(rest, "/")
				sizes[owners[[2]string{tenant, name}]] += info.Size()
				total += info.Size()
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // Not made yet, or deleted meanwhile.
		}
		return err
	})
	return sizes, total, err
}
