package etcd

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/terrace/terrace/internal/meta"
)

// reportsProgressInOrder is false for the releases of etcd whose progress report can overtake the
// events before it.
func reportsProgressInOrder(version string) bool {
	var major, minor, patch int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch); err != nil {
		return false
	}
	return major > 3 || major == 3 && (minor > 5 || minor == 5 && patch >= 13 || minor == 4 && patch >= 31)
}

// answerNudges finds out how far the watch has got, each time that it is asked to.
func (w *watcher) answerNudges(ctx context.Context, member *endpoint, stream pb.Watch_WatchClient) error {
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}
	var status *pb.StatusResponse
	for {
		select {
		case <-w.nudge:
		case <-ctx.Done():
			return ctx.Err()
		}
		var err error
		if status == nil && member.conn != nil {
			if status, err = member.maintenance.Status(ctx, &pb.StatusRequest{}); err != nil {
				return err
			}
		}
		if status == nil || reportsProgressInOrder(status.Version) {
			err = stream.Send(request)
		} else {
			err = w.proveProgress(ctx, member)
		}
		if err != nil {
			return err
		}
	}
}

// proveProgress advances the watch to the present if the keys are as it last saw them: none is
// newer, and none is missing. Otherwise events are on their way.
func (w *watcher) proveProgress(ctx context.Context, member *endpoint) error {
	w.mu.Lock()
	after := w.after
	w.mu.Unlock()
	if after <= 0 {
		return nil
	}
	now, then := prefixRange(w.prefix), prefixRange(w.prefix)
	now.CountOnly, then.CountOnly, then.Revision = true, true, int64(after)
	noneNewer := changedAt(w.prefix, int64(after+1))
	noneNewer.RangeEnd, noneNewer.Result = now.RangeEnd, pb.Compare_LESS
	reply, err := member.kv.Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{noneNewer}, Success: []*pb.RequestOp{rangeOp(now), rangeOp(then)},
	})
	if errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return meta.ErrCompacted
	}
	if err != nil || !reply.Succeeded {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.after == after && reply.Responses[0].GetResponseRange().Count == reply.Responses[1].GetResponseRange().Count {
		w.advance(nil, reply.Header.Revision)
	}
	return nil
}
