package archiving

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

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
