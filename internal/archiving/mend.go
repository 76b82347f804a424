package archiving

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/tenancy"
)

// mendRest is how long a read-only namespace rests after it was mended, in case that did not help.
const mendRest = 5 * time.Second

// mend attaches again the read-only partitions of this broker that have missed an object. The
// cluster that still writes the archive has merged, compacted or deleted it.
func (s *Service) mend(n *tenancy.Namespace) {
	mended := false
	for _, outline := range s.local(n.ID) {
		if outline.ObjectMissing && outline.Topic.ReadOnly {
			s.report("mend", n, s.mendPartition(n, outline))
			mended = true
		}
	}
	if mended {
		statelog.Pause(s.ctx, mendRest)
	}
}

func (s *Service) mendPartition(n *tenancy.Namespace, outline partition.Outline) error {
	ctx, cancel := context.WithTimeout(s.ctx, workTimeout)
	defer cancel()
	listedAt, err := s.revision(ctx)
	if err != nil {
		return err
	}
	reader, dir := archive.NewReader(s.options.Stores.Bucket(n.Attachment.Store)), dirOf(n)
	p, err := reader.Relist(ctx, archive.Partition{
		Tenant: dir.Tenant, Namespace: dir.Namespace, Topic: outline.Topic.Name, TopicID: outline.Topic.ID, Index: outline.Index,
	})
	if err != nil {
		return err
	}
	// Only a saved start offset tells what was deleted on purpose from what is lost.
	p.Start, p.KeptFrom = max(p.Start, outline.Start), max(p.KeptFrom, outline.KeptFrom)
	chain := chainOf(p)
	if !covers(chain, p.Start, outline.End) {
		return fmt.Errorf("partition %d of %s has lost segments: `terrace archive verify` names them, and `terrace archive restore` catches up",
			p.Index, p.Topic)
	}
	// What follows a gap is left to a restore, which can be told to allow it.
	chain = slices.DeleteFunc(chain, func(segment archive.Segment) bool { return segment.BaseOffset >= outline.End })
	archived := partition.Archived{Start: p.Start, KeptFrom: p.KeptFrom, ListedAt: listedAt}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxIndexReads)
	finish := readChain(groupCtx, group, s.options.Stores, n.Attachment.Store, chain, &archived)
	if err := group.Wait(); err != nil {
		return err
	}
	if damage := finish(); len(damage) > 0 {
		return damage[0]
	}
	err = partition.Attach(ctx, s.options.Store, s.options.Cluster, cluster.PartitionID{Topic: p.TopicID, Index: p.Index}, archived)
	if errors.Is(err, meta.ErrConflict) {
		return nil // A restore has done it.
	}
	return err
}
