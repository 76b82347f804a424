package geo

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
	// A page stays well within one call between brokers, also when JSON escapes every byte.
	maxPageCommits = 1000
	maxPageBytes   = 256 << 10
	// offsetWorkers is how many partitions or groups one request works on at once.
	offsetWorkers = 16
)

// A position is a place in a partition: an offset here, or another cluster's progress.
type position struct {
	Partition cluster.PartitionID `json:"partition"`
	Offset    int64               `json:"offset,omitempty"`
	Progress  *partition.Progress `json:"progress,omitempty"`
}

type translation struct {
	Offset int64 `json:"offset"`
	Final  bool  `json:"final,omitempty"`
}

type groupOffset struct {
	Group     state.Text          `json:"group"`
	Partition cluster.PartitionID `json:"partition"`
	Offset    int64               `json:"offset"`
	Metadata  state.Text          `json:"metadata,omitempty"`
	TimeMs    int64               `json:"time_ms"`
}

func offsetsOf(all []groupOffset) groups.Offsets {
	offsets := make(groups.Offsets, len(all))
	for _, o := range all {
		offsets[o.Partition] = groups.Offset{Offset: o.Offset, Metadata: string(o.Metadata), TimeMs: o.TimeMs}
	}
	return offsets
}

type shardRequest struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	Log       cluster.PartitionID `json:"log"`
	Page      page                `json:"page"`
	// Followed includes the offsets that came from other clusters.
	Followed bool `json:"followed,omitempty"`
	Share    bool `json:"share,omitempty"`
}

type committedPage struct {
	Offsets []groupOffset `json:"offsets"`
	Next    []byte        `json:"next,omitempty"`
}

type followRequest struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	Groups    [][]groupOffset     `json:"groups"`
	Share     bool                `json:"share,omitempty"`
}

type followReply struct {
	Taken   []bool `json:"taken"`
	Failure string `json:"failure,omitempty"`
}

type rewindRequest struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	Log       cluster.PartitionID `json:"log"`
	Partition cluster.PartitionID `json:"partition"`
	End       int64               `json:"end"`
	Share     bool                `json:"share,omitempty"`
}

// An offsetKeeper has the offsets of consumer groups, or of share groups.
type offsetKeeper interface {
	Digest(context.Context, tenancy.NamespaceID, cluster.PartitionID) (groups.Digest, error)
	Committed(context.Context, tenancy.NamespaceID, cluster.PartitionID) (map[string]groups.Offsets, error)
	Follow(ctx context.Context, namespace tenancy.NamespaceID, group string, offsets groups.Offsets) (busy bool, err error)
	Rewind(ctx context.Context, namespace tenancy.NamespaceID, log, partition cluster.PartitionID, end int64) error
}

func (s *Service) keeperOf(share bool) offsetKeeper {
	if share {
		return s.options.Shares
	}
	return s.options.Groups
}

func (s *Service) answerDigest(ctx context.Context, request shardRequest) (groups.Digest, error) {
	return s.keeperOf(request.Share).Digest(ctx, request.Namespace, request.Log)
}

func (s *Service) answerCommitted(ctx context.Context, request shardRequest) (committedPage, error) {
	committed, err := s.keeperOf(request.Share).Committed(ctx, request.Namespace, request.Log)
	return pageOf(committed, request.Page, request.Followed), err
}

func pageOf(committed map[string]groups.Offsets, p page, followed bool) (result committedPage) {
	type keyed struct {
		key []byte
		groupOffset
	}
	var all []keyed
	for group, offsets := range committed {
		for id, o := range offsets {
			if o.Offset < 0 || o.TimeMs < p.SinceMs || o.Followed && !followed {
				continue
			}
			key := binary.BigEndian.AppendUint32(append([]byte(group), id.Topic[:]...), uint32(id.Index))
			if bytes.Compare(key, p.After) > 0 {
				all = append(all, keyed{key, groupOffset{state.Text(group), id, o.Offset, state.Text(o.Metadata), o.TimeMs}})
			}
		}
	}
	slices.SortFunc(all, func(a, b keyed) int { return bytes.Compare(a.key, b.key) })
	size := 0
	for i, o := range all {
		if i == maxPageCommits || size > maxPageBytes {
			result.Next = all[i-1].key
			break
		}
		result.Offsets, size = append(result.Offsets, o.groupOffset), size+len(o.key)+len(o.Metadata)
	}
	return result
}

// atEach gives up on what is not done within askTimeout, so that one slow partition costs only its own answer.
func atEach[Answer any](ctx context.Context, s *Service, positions []position, look func(context.Context, *partition.Partition, position) (Answer, error)) []*Answer {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answers := make([]*Answer, len(positions))
	var workers errgroup.Group
	workers.SetLimit(offsetWorkers)
	for i, at := range positions {
		workers.Go(func() error {
			p, err := s.options.Partitions.Lookup(at.Partition)
			if err != nil {
				return err
			}
			answer, err := look(ctx, p, at)
			if err == nil {
				answers[i] = &answer
			}
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		s.log.Debug().Err(err).Msg("a group's offset cannot be placed at the moment")
	}
	return answers
}

func (s *Service) answerConsumed(ctx context.Context, positions []position) ([]*partition.Progress, error) {
	return atEach(ctx, s, positions, func(ctx context.Context, p *partition.Partition, at position) (partition.Progress, error) {
		return p.Consumed(ctx, at.Offset)
	}), nil
}

func (s *Service) answerTranslate(ctx context.Context, positions []position) ([]*translation, error) {
	return atEach(ctx, s, positions, func(ctx context.Context, p *partition.Partition, at position) (t translation, err error) {
		if at.Progress == nil {
			return t, errUnplaced
		}
		t.Offset, t.Final, err = p.Translate(ctx, *at.Progress)
		return t, err
	}), nil
}

func (s *Service) answerFollow(ctx context.Context, request followRequest) (followReply, error) {
	reply := followReply{Taken: make([]bool, len(request.Groups))}
	var workers errgroup.Group
	workers.SetLimit(offsetWorkers)
	for i, offsets := range request.Groups {
		workers.Go(func() error {
			busy, err := s.keeperOf(request.Share).Follow(ctx, request.Namespace, string(offsets[0].Group), offsetsOf(offsets))
			reply.Taken[i] = !busy && err == nil
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		reply.Failure = err.Error()
	}
	return reply, nil
}

func (s *Service) answerRewind(ctx context.Context, r rewindRequest) (struct{}, error) {
	return struct{}{}, s.keeperOf(r.Share).Rewind(ctx, r.Namespace, r.Log, r.Partition, r.End)
}
