package archiving

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// mendRest is how long a read-only namespace rests after it was mended, in case that did not help.
const mendRest = 5 * time.Second

// takeOver follows a read-only restore, which has shown that all but these steps will work:
//
//  1. A claim stops the former cluster.
//  2. The restore catches up with what that wrote meanwhile.
//  3. A finished claim fixes the end offsets. From here on, nothing is attached again.
//  4. The namespace and its topics become writable.
func (s *Service) takeOver(ctx context.Context, n *tenancy.Namespace, request Request, first *source) (*source, error) {
	bucket, dir := s.options.Stores.Bucket(request.Store), request.dir()
	if _, err := s.planLifts(n, request, first); err != nil {
		return nil, err
	}
	if err := s.options.Tenancy.SetPolicies(ctx, scopeOf(n), tenancy.Change{Set: map[string]string{"offload.store": request.Store}}); err != nil {
		return nil, err
	}
	if err := s.setClaiming(ctx, n, true); err != nil {
		return nil, err
	}
	if _, err := s.rememberStore(ctx, n, request.Store); err != nil {
		return nil, err
	}
	claim := state.Claim{Writer: s.writer(n.ID), Time: time.Now().UTC(), From: first.Writer}
	claims, err := dir.Claims(ctx, bucket)
	if err == nil && (len(claims) == 0 || claims[len(claims)-1].Writer != claim.Writer) {
		err = dir.Claim(ctx, bucket, claim)
	}
	if err != nil {
		return nil, fmt.Errorf("claiming the archive: %w", err)
	}
	if !statelog.Pause(ctx, 2*fenceLease) {
		return nil, ctx.Err()
	}

	n, src, err := s.attachLatest(ctx, request)
	if err != nil {
		return nil, err
	}
	src.warnings = slices.Compact(slices.Sorted(slices.Values(slices.Concat(first.warnings, src.warnings))))
	if err := s.liftRetention(ctx, n, request, src); err != nil {
		return nil, err
	}
	if owner, err := dir.Owner(ctx, bucket); err != nil {
		return nil, err
	} else if owner != claim.ClusterID {
		return nil, refusef("cluster %s has claimed the archive meanwhile, so %s stays read-only", owner, n)
	}
	claim.Time, claim.Finished, claim.From, claim.Leftovers = time.Now().UTC(), true, src.Writer, src.leftovers
	claim.Ends = map[uuid.UUID][]int64{}
	for _, t := range src.topics {
		for _, p := range t.partitions {
			claim.Ends[t.ID] = append(claim.Ends[t.ID], p.End())
		}
	}
	if err := dir.Claim(ctx, bucket, claim); err != nil {
		return nil, fmt.Errorf("claiming the archive: %w", err)
	}
	return src, s.openForWriting(ctx, n, request)
}

func (s *Service) planLifts(n *tenancy.Namespace, request Request, src *source) (map[*sourceTopic]map[string]string, error) {
	planned := map[*sourceTopic]map[string]string{}
	if current, found := s.options.Tenancy.Namespace(n.ID); found {
		n = current
	}
	for _, t := range src.topics {
		if lifts, err := retentionLifts(n, t, time.Now()); !request.ApplyRetention {
			if err != nil {
				return nil, err
			}
			planned[t] = lifts
		}
	}
	return planned, nil
}

func (s *Service) liftRetention(ctx context.Context, n *tenancy.Namespace, request Request, src *source) error {
	planned, err := s.planLifts(n, request, src)
	if err != nil {
		return err
	}
	for _, t := range src.topics {
		lifts := planned[t]
		if len(lifts) == 0 {
			continue
		}
		err := s.options.Cluster.UpdateTopicConfigs(ctx, t.ID, func(configs map[string]string) error {
			maps.Copy(configs, lifts)
			return nil
		})
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(lifts)) {
			src.warn("set %s=-1 on topic %s, so that retention deletes no restored record until you change that", name, t.Name)
		}
	}
	return nil
}

// openForWriting does the namespace first, or its fence would refuse what its topics delete.
func (s *Service) openForWriting(ctx context.Context, n *tenancy.Namespace, request Request) error {
	if err := s.setClaiming(ctx, n, false); err != nil {
		return err
	}
	if err := s.options.Tenancy.Attach(ctx, n.ID, request.attachment(false)); err != nil {
		return err
	}
	for _, topic := range s.userTopics(n.ID) {
		if !topic.ReadOnly {
			continue
		}
		if err := s.options.Cluster.TakeOverTopic(ctx, topic.ID); err != nil {
			return err
		}
	}
	if _, err := askWho(ctx, s, s.controller, methodSave, s.answerSave, n.ID); err != nil {
		return fmt.Errorf("the archive is taken over, but this cluster has yet to save its state there: %w", err)
	}
	return nil
}

// inherited returns the state that a namespace was taken over from, or the zero State.
func (s *Service) inherited(ctx context.Context, n *tenancy.Namespace) (state.State, error) {
	bucket := s.options.Stores.Bucket(n.Attachment.Store)
	claims, err := dirOf(n).Claims(ctx, bucket)
	if err != nil || len(claims) == 0 || claims[len(claims)-1].Writer != s.writer(n.ID) {
		return state.State{}, err
	}
	return dirOf(n).Latest(ctx, bucket, claims[len(claims)-1].From)
}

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
