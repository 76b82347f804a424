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
	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/internal/vfs"
	"github.com/terrace/terrace/kafkaproto"
	"github.com/terrace/terrace/tenancy"
)

const (
	// The local store is measured every archiveMeasureEvery, or so that this takes no more than an
	// archiveMeasureShare of the time.
	archiveMeasureEvery = time.Second
	archiveMeasureShare = 100
)

// guardStorage starts the broker's part in storage quotas. The function may be nil.
func (n *Node) guardStorage(backend *admin.Backend, services kafkaproto.Options, archive func() *usage.Archive) *usage.Guard {
	guard := usage.New(usage.Options{
		Tenancy: backend.Tenancy, Cluster: n.cluster, Ledgers: backend.Ledgers, Partitions: services.Partitions, Groups: services.Groups,
		Transactions: services.Transactions, Shares: services.Shares, Peers: n.peers, Caller: n.caller, Rates: services.Quotas, Archive: archive,
		Audit: backend.Audit, Log: n.log, Metrics: n.metrics,
	})
	n.onStop(guard.Close)
	backend.Usage = guard
	return guard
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
				latest.Store(&usage.Archive{Bookie: local.ID(), Bytes: sizes})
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
