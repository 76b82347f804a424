package etcd

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/terrace/terrace/internal/meta"
)

// changedAt holds if the key last changed at that revision or, for zero, if it is absent.
func changedAt(key string, revision int64) *pb.Compare {
	return &pb.Compare{
		Key: []byte(key), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL,
		TargetUnion: &pb.Compare_ModRevision{ModRevision: revision},
	}
}

func rangeOp(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func putOp(key string, value []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value}}}
}

// deleteOp removes one key if end is nil, and otherwise all from key up to end.
func deleteOp(key, end []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{
		RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end},
	}}
}

func nestedOp(txn *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}
}

// toEtcd copies the values, since the request can outlive the call that it came from.
func toEtcd(txn meta.Txn) *pb.TxnRequest {
	request := &pb.TxnRequest{}
	for _, cond := range txn.If {
		request.Compare = append(request.Compare, changedAt(Root+cond.Key, int64(cond.Revision)))
	}
	for _, op := range txn.Then {
		if op.Delete {
			request.Success = append(request.Success, deleteOp([]byte(Root+op.Key), nil))
		} else {
			request.Success = append(request.Success, putOp(Root+op.Key, append([]byte(nil), op.Value...)))
		}
	}
	return request
}
