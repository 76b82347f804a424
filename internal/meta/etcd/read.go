package etcd

import (
	"context"
	"errors"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/terrace/terrace/internal/meta"
)

const (
	// maxTxnOps is etcd's default limit on the operations of a transaction, nested ones included.
	maxTxnOps = 128
	// A list's first page shares a batch with other reads. Further pages are requests of their own.
	firstPageKeys = 64
	pageKeys      = 4096
)

// read is a range that waits for its batch.
type read struct {
	ctx     context.Context
	request *pb.RangeRequest

	done     chan struct{} // Closed once the fields below are set.
	response *pb.RangeResponse
	revision int64
	err      error
}

// Get implements meta.Store.
func (s *Store) Get(ctx context.Context, key string) (meta.KV, error) {
	page, _, err := s.readInBatch(ctx, &pb.RangeRequest{Key: []byte(Root + key)})
	if err != nil || len(page.Kvs) == 0 {
		return meta.KV{Key: key}, err
	}
	return fromEtcd(page.Kvs[0]), nil
}

// List implements meta.Store.
func (s *Store) List(ctx context.Context, prefix string) ([]meta.KV, meta.Revision, error) {
	for {
		all, revision, err := s.listPages(ctx, prefix)
		if !errors.Is(err, rpctypes.ErrGRPCCompacted) {
			return all, meta.Revision(revision), err
		}
	}
}

func (s *Store) listPages(ctx context.Context, prefix string) ([]meta.KV, int64, error) {
	first := prefixRange(Root + prefix)
	first.Limit = firstPageKeys
	page, revision, err := s.readInBatch(ctx, first)
	var all []meta.KV
	for err == nil {
		for _, kv := range page.Kvs {
			if !isLaneKey(kv.Key) {
				all = append(all, fromEtcd(kv))
			}
		}
		if !page.More {
			return all, revision, nil
		}
		afterLast := append(slices.Clip(page.Kvs[len(page.Kvs)-1].Key), 0)
		next := &pb.RangeRequest{Key: afterLast, RangeEnd: first.RangeEnd, Limit: pageKeys, Revision: revision}
		err = s.retry(ctx, func(ctx context.Context, member *endpoint) (err error) {
			page, err = member.kv.Range(ctx, next)
			return err
		})
	}
	return nil, 0, err
}

func (s *Store) readInBatch(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, int64, error) {
	r := &read{ctx: ctx, request: request, done: make(chan struct{})}
	if err := enqueue(ctx, s, s.reads, r); err != nil {
		return nil, 0, err
	}
	select {
	case <-r.done:
		if !errors.Is(r.err, errAbandoned) && s.ctx.Err() == nil {
			return r.response, r.revision, r.err
		}
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	return nil, 0, s.interruption(ctx)
}

// serveReads sends the reads that wait as one read-only transaction. That is linearizable for
// each of them, since it is sent after they were all called.
func (s *Store) serveReads() {
	for s.ctx.Err() == nil {
		batch := gather(s.ctx, s.reads, nil, maxTxnOps)
		txn := &pb.TxnRequest{}
		for _, r := range batch {
			txn.Success = append(txn.Success, rangeOp(r.request))
		}
		var reply *pb.TxnResponse
		err := s.retry(s.ctx, func(ctx context.Context, member *endpoint) (err error) {
			if !slices.ContainsFunc(batch, func(r *read) bool { return r.ctx.Err() == nil }) {
				return errAbandoned
			}
			reply, err = member.kv.Txn(ctx, txn)
			return err
		})
		if err == nil {
			s.noteAnswer()
		}
		for i, r := range batch {
			if r.err = err; err == nil {
				r.response, r.revision = reply.Responses[i].GetResponseRange(), reply.Header.Revision
			}
			close(r.done)
		}
	}
}

func prefixRange(prefix string) *pb.RangeRequest {
	return &pb.RangeRequest{Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix))}
}

func fromEtcd(kv *mvccpb.KeyValue) meta.KV {
	return meta.KV{Key: strings.TrimPrefix(string(kv.Key), Root), Value: kv.Value, Revision: meta.Revision(kv.ModRevision)}
}
