package schemas

import (
	"context"
	"errors"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
)

const (
	methodRead   = "schemas.read.v1"
	methodAppend = "schemas.append.v1"
)

var errNoOwner = errors.New("no live broker has its log")

// ask calls a handler at the owner of a log, directly if that is this node.
func ask[Req, Resp any](
	ctx context.Context, s *Service, id cluster.PartitionID, method string, local func(context.Context, Req) (Resp, error), request Req,
) (reply Resp, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	owner, owned := s.options.Cluster.Owner(id)
	node, known := s.options.Cluster.Broker(owner.Broker)
	switch {
	case !owned || !known:
		return reply, errNoOwner
	case owner.Broker == s.options.Cluster.Self().ID && s.options.Partitions != nil:
		return local(ctx, request)
	}
	err = s.options.Caller.Call(ctx, node.PeerAddr, method, request, &reply)
	return reply, err
}

func (s *Service) open(ctx context.Context, id cluster.PartitionID) (*partition.Partition, error) {
	p, err := s.options.Partitions.Lookup(id)
	if err != nil {
		return nil, err
	}
	return p, p.Ready(ctx)
}

type readRequest struct {
	Partition cluster.PartitionID `json:"partition"`
	From      int64               `json:"from"`
}

type readReply struct {
	Batches []recordbatch.Batch `json:"batches,omitempty"`
	End     int64               `json:"end"`
}

// serveRead confirms its ownership, or a deposed owner would hide its successor's changes.
func (s *Service) serveRead(ctx context.Context, request readRequest) (readReply, error) {
	p, err := s.open(ctx, request.Partition)
	if err != nil {
		return readReply{}, err
	}
	if err := p.ConfirmOwnership(ctx); err != nil {
		return readReply{}, err
	}
	bounds, err := p.Offsets()
	from := max(request.From, bounds.Start)
	if err != nil || from >= bounds.End {
		return readReply{End: bounds.End}, err
	}
	batches, _, err := p.Read(ctx, from, partition.Limit{Bytes: readBytes, AtLeastOne: true})
	if err != nil {
		return readReply{}, err
	}
	// What compaction took from these batches was replaced by a record below this end.
	bounds, err = p.Offsets()
	return readReply{batches, bounds.End}, err
}

type appendRequest struct {
	Partition cluster.PartitionID `json:"partition"`
	// At is where the log must end.
	At    int64             `json:"at"`
	Batch recordbatch.Batch `json:"batch"`
	// KeptBytes is the size that the registry will have. It is zero for a change that no quota refuses.
	KeptBytes int64 `json:"kept_bytes,omitempty"`
}

// appendReply is zero if the batch is durable.
type appendReply struct {
	Overtaken bool   `json:"overtaken,omitempty"`
	Full      string `json:"full,omitempty"`
}

func (s *Service) serveAppend(ctx context.Context, request appendRequest) (appendReply, error) {
	p, err := s.open(ctx, request.Partition)
	if err != nil {
		return appendReply{}, err
	}
	namespace := p.Settings().Topic.Namespace
	if full := s.lacksRoom(p, request); full != nil {
		return appendReply{Full: s.storage.Refuse(namespace, full).Error()}, nil
	}
	end, err := s.appending.take(ctx, p)
	if err != nil {
		return appendReply{}, err
	}
	if bounds, err := p.Offsets(); err != nil || bounds.End != request.At {
		end()
		return appendReply{Overtaken: true}, err
	}
	_, _ = s.storage.Charge(namespace, len(request.Batch)) // It was asked above.
	outcome := appending{end, make(chan error, 1)}
	p.Append(request.Batch, bookie.ClassDrain, outcome)
	select {
	case err := <-outcome.done:
		return appendReply{}, err
	case <-ctx.Done():
		return appendReply{}, ctx.Err()
	}
}

// lacksRoom lets a small registry go on at a quota, where a namespace that evicts spends its life.
func (s *Service) lacksRoom(p *partition.Partition, request appendRequest) error {
	var space statelog.Space
	space.Measure(p)
	room := space.Room(&s.storage, p.Settings().Topic.Namespace, 0, int64(len(request.Batch)))
	if request.KeptBytes > 0 && (request.KeptBytes > room.SpareBytes || room.Overdue) {
		return room.Full
	}
	return nil
}

// appending holds a log's turn until its append has an outcome, whether or not anyone still waits.
type appending struct {
	end  func()
	done chan error
}

// Appended implements partition.AppendObserver.
func (a appending) Appended(_ partition.Appended, err error) {
	a.end()
	a.done <- err
}
