package etcd

import (
	"context"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver/api"
	etcdmembership "go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/grpc"
)

// repeatedAdd adds a member, and answers as etcd does to a second attempt.
type repeatedAdd struct {
	pb.ClusterClient
	refusal error
}

func (c repeatedAdd) MemberAdd(ctx context.Context, request *pb.MemberAddRequest, options ...grpc.CallOption) (*pb.MemberAddResponse, error) {
	if _, err := c.ClusterClient.MemberAdd(ctx, request, options...); err != nil {
		return nil, err
	}
	return nil, c.refusal
}

func TestJoinGoesOnWhenAnUnansweredAttemptWasApplied(t *testing.T) {
	t.Parallel()
	for name, refusal := range map[string]error{"in the same second": rpctypes.ErrGRPCMemberExist, "later": rpctypes.ErrGRPCPeerURLExist} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, ctx := start(t, optionsFor(t, 1)), patiently(t)
			must(t, first.Listen(ctx, freeAddr(t)))
			member := first.localEndpoint()
			member.cluster = repeatedAdd{member.cluster, refusal}
			store := newStore(onlyEndpoint(member, nil), first.options.Log, nil)
			t.Cleanup(store.Close)

			joined, err := Join(ctx, store, anyPort, optionsFor(t, 2))
			must(t, err)
			t.Cleanup(joined.Close)
			if members, err := store.Members(ctx); err != nil || len(Endpoints(members)) != 2 {
				t.Errorf("members: %+v, %v", members, err)
			}
		})
	}
}

func TestJoinRightAfterTheClusterWasFounded(t *testing.T) {
	t.Parallel()
	first, ctx := start(t, optionsFor(t, 1)), patiently(t)
	must(t, first.awaitVersion(ctx))
	// Now it is as if etcd had missed its own election, and were yet to decide on a version.
	tx := first.etcd.Backend().BatchTx()
	tx.LockOutsideApply()
	tx.UnsafeDelete(schema.Cluster, schema.ClusterClusterVersionKeyName)
	tx.Unlock()
	first.etcd.Backend().ForceCommit()
	first.etcd.Cluster().(*etcdmembership.RaftCluster).Recover(api.UpdateCapability)

	must(t, first.Listen(ctx, freeAddr(t)))
	joined, err := Join(ctx, first.Store(), anyPort, optionsFor(t, 2))
	must(t, err)
	joined.Close()
}
