package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/txn"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
)

var errLost = status.Error(codes.Unavailable, "lost on the way")

// sendFunc sends a transaction to etcd.
type sendFunc func(*pb.TxnRequest) (*pb.TxnResponse, error)

// meddler stands between a store and etcd, and has a say in every write.
type meddler struct {
	pb.KVClient
	onWrite func(*pb.TxnRequest, sendFunc) (*pb.TxnResponse, error)
}

func (m meddler) Txn(ctx context.Context, request *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	if txn.IsTxnReadonly(request) {
		return m.KVClient.Txn(ctx, request)
	}
	return m.onWrite(request, func(r *pb.TxnRequest) (*pb.TxnResponse, error) { return m.KVClient.Txn(context.Background(), r) })
}

func meddledStore(t *testing.T, s *Server, onWrite func(*pb.TxnRequest, sendFunc) (*pb.TxnResponse, error)) *Store {
	member := s.localEndpoint()
	member.kv = meddler{member.kv, onWrite}
	store := newStore(onlyEndpoint(member, nil), zerolog.Nop(), nil)
	t.Cleanup(store.Close)
	return store
}

// carries reports whether a request is a batch whose first member writes the key.
func carries(request *pb.TxnRequest, key string) bool {
	ops := request.Success[0].GetRequestTxn().GetSuccess()
	return len(ops) > 0 && string(writtenKey(ops[0])) == Root+key
}

func countLaneKeys(t *testing.T, s *Server) int {
	found, _, err := s.store.readInBatch(t.Context(), prefixRange(lanePrefix))
	must(t, err)
	return len(found.Kvs)
}

func TestContractInProcess(t *testing.T) {
	t.Parallel()
	server := start(t, optionsFor(t, 1))
	metatest.RunContract(t, server.Store(), func() { compact(t, server) })
}

// oldRelease makes a member look like a release whose progress reports cannot be trusted.
type oldRelease struct{ pb.MaintenanceClient }

func (oldRelease) Status(context.Context, *pb.StatusRequest, ...grpc.CallOption) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Version: "3.4.16"}, nil
}

func TestContractOverTheNetworkWithAnOldRelease(t *testing.T) {
	t.Parallel()
	server := start(t, optionsFor(t, 1))
	must(t, server.Listen(t.Context(), anyPort))
	member, err := dialEndpoint("http://"+clientAddr(server.Addr()), nil)
	must(t, err)
	member.maintenance = oldRelease{}
	store := newStore(onlyEndpoint(member, nil), zerolog.Nop(), nil)
	defer store.Close()
	metatest.RunContract(t, store, func() { compact(t, server) })
}

func TestContractWhenRequestsAndRepliesAreLost(t *testing.T) {
	t.Parallel()
	server := start(t, optionsFor(t, 1))
	var count atomic.Int32
	var straggler atomic.Pointer[pb.TxnRequest]
	store := meddledStore(t, server, func(request *pb.TxnRequest, send sendFunc) (*pb.TxnResponse, error) {
		switch count.Add(1) % 5 {
		case 0: // The request is held up, and arrives after later ones.
			if late := straggler.Swap(request); late != nil {
				if reply, err := send(late); err == nil && reply.Succeeded {
					t.Error("a straggler applied after a later batch")
				}
			}
			return nil, errLost
		case 2, 3:
			_, _ = send(request)
			return nil, errLost
		}
		return send(request)
	})
	metatest.RunContract(t, store, func() { compact(t, server) })
}

func TestLostReplyIsSettledAfterTheKeyChangedAndHistoryWasCompacted(t *testing.T) {
	t.Parallel()
	server := start(t, optionsFor(t, 1))
	var applied atomic.Int64
	store := meddledStore(t, server, func(request *pb.TxnRequest, send sendFunc) (*pb.TxnResponse, error) {
		reply, err := send(request)
		if err != nil || !carries(request, "key") || !reply.Succeeded {
			return reply, err
		}
		applied.Store(reply.Header.Revision)
		_, err = server.Store().Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Delete("key")}})
		compact(t, server)
		return nil, errors.Join(errLost, err)
	})
	revision, err := store.Commit(t.Context(), meta.Txn{If: []meta.Cond{{Key: "key"}}, Then: []meta.Op{{Key: "key", Value: []byte("once")}}})
	if err != nil || int64(revision) != applied.Load() {
		t.Errorf("got revision %d and %v, want %d", revision, err, applied.Load())
	}
	wantValue(t, store, "key", "")
}

func TestAbandonedCommitCannotOvertakeALaterOne(t *testing.T) {
	t.Parallel()
	server := start(t, optionsFor(t, 1))
	for _, arrivesFirst := range []bool{true, false} {
		ctx, giveUp := context.WithCancel(t.Context())
		var held atomic.Pointer[pb.TxnRequest]
		store := meddledStore(t, server, func(request *pb.TxnRequest, send sendFunc) (*pb.TxnResponse, error) {
			if carries(request, "abandoned") {
				held.Store(request)
				giveUp()
				return nil, errLost
			}
			if late := held.Load(); late != nil && carries(request, "key") {
				if arrivesFirst {
					_, _ = send(late)
				}
				defer func() { _, _ = send(late) }()
			}
			return send(request)
		})
		_, err := store.Commit(ctx, meta.Txn{Then: []meta.Op{{Key: "abandoned"}, {Key: "key", Value: []byte("old")}}})
		if !errors.Is(err, meta.ErrUnknownOutcome) {
			t.Errorf("got %v, want an unknown outcome", err)
		}
		put(t, store, "key", "new")
		wantValue(t, store, "key", "new")
	}
}

func TestLanesAreBoundedAndALostOneIsNeverMistakenForAnAnswer(t *testing.T) {
	t.Parallel()
	server := start(t, optionsFor(t, 1))
	store := meddledStore(t, server, func(request *pb.TxnRequest, send sendFunc) (*pb.TxnResponse, error) {
		reply, err := send(request)
		if err == nil && carries(request, "doubtful") && reply.Succeeded {
			server.store.trimLanes(0)
			return nil, errLost
		}
		return reply, err
	})
	if _, err := store.Commit(t.Context(), meta.Txn{If: []meta.Cond{{Key: "absent", Revision: 7}}}); !errors.Is(err, meta.ErrConflict) {
		t.Fatal(err)
	}
	put(t, server.store, "key", "from the lane that was used last")
	if server.store.trimLanes(1); countLaneKeys(t, server) != 1 {
		t.Errorf("%d keys are left, want the head of one lane", countLaneKeys(t, server))
	}
	put(t, store, "key", "through a new lane")
	if _, err := store.Commit(t.Context(), meta.Txn{Then: []meta.Op{{Key: "doubtful"}}}); !errors.Is(err, meta.ErrUnknownOutcome) {
		t.Errorf("got %v, want an unknown outcome", err)
	}
	put(t, store, "key", "through a third")
	if all, _, err := store.List(t.Context(), ""); len(all) != 2 {
		t.Errorf("listing everything gave %v, %v", all, err)
	}
	if store.Close(); countLaneKeys(t, server) != 0 {
		t.Error("Close left its lane behind")
	}
	if _, err := store.Get(t.Context(), "key"); !errors.Is(err, meta.ErrClosed) {
		t.Errorf("get after Close: %v", err)
	}
}

func TestWaitingCommitsShareRequestsWithinEtcdsLimits(t *testing.T) {
	t.Parallel()
	const commits = 2 * maxBatchCommits
	server := start(t, optionsFor(t, 1))
	var queued sync.WaitGroup
	queued.Add(1)
	holding := make(chan struct{}, 1)
	store := meddledStore(t, server, func(request *pb.TxnRequest, send sendFunc) (*pb.TxnResponse, error) {
		if carries(request, "first") {
			select {
			case holding <- struct{}{}:
			default:
			}
			queued.Wait()
		}
		return send(request)
	})
	store.commits <- newCommit(meta.Txn{Then: []meta.Op{{Key: "first"}}})
	<-holding
	var all []*commit
	for i := range commits {
		txn := meta.Txn{Then: []meta.Op{{Key: fmt.Sprint(i)}}}
		for range meta.MaxTxnItems {
			txn.If = append(txn.If, meta.Cond{Key: "absent"})
		}
		all = append(all, newCommit(txn))
		store.commits <- all[i]
	}
	queued.Done()
	revisions := map[meta.Revision]bool{}
	for _, c := range all {
		<-c.done
		must(t, c.err)
		revisions[c.revision] = true
	}
	if len(revisions) != 2 {
		t.Errorf("%d commits took %d requests, want 2", commits, len(revisions))
	}
}

func TestReleasesWhoseProgressReportsAreTrusted(t *testing.T) {
	for version, want := range map[string]bool{
		"3.3.40": false, "3.4.30": false, "3.4.31": true, "3.5.12": false, "3.5.13": true, "3.6.0-rc.1": true, "4.0.0": true, "": false,
	} {
		if got := reportsProgressInOrder(version); got != want {
			t.Errorf("%q: got %v", version, got)
		}
	}
}
