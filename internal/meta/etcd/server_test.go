package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
)

func TestSingleNodeKeepsItsDataAndRefusesWrongFlags(t *testing.T) {
	t.Parallel()
	options := optionsFor(t, 1)
	server := start(t, options)
	put(t, server.Store(), "key", "kept")
	if server.ports != nil || !HasMember(options.Dir) || HasMember(t.TempDir()) {
		t.Errorf("ports %v, member %v", server.ports, HasMember(options.Dir))
	}
	_, err := Start(t.Context(), options)
	wantMessage(t, err, "another process is using")
	server.Close()

	_, err = Start(t.Context(), ServerOptions{Dir: options.Dir, Node: 2})
	wantMessage(t, err, "belongs to node 1")
	_, err = Start(t.Context(), ServerOptions{Dir: options.Dir, Node: 1, Founders: Founders{1: freeAddr(t)}})
	wantMessage(t, err, "not founded with --meta-cluster")
	_, err = Start(t.Context(), ServerOptions{Dir: t.TempDir(), Node: 2, Founders: Founders{1: freeAddr(t)}})
	wantMessage(t, err, "does not list node 2")
	wantValue(t, start(t, options).Store(), "key", "kept")
}

// A campaign during the replay of a log that etcd is compacting would panic.
func TestSingleNodeRestartsWithALongLog(t *testing.T) {
	options := optionsFor(t, 1)
	server := start(t, options)
	for range 150 {
		put(t, server.Store(), "key", "kept")
	}
	for range 15 {
		server.Close()
		server = start(t, options)
		wantValue(t, server.Store(), "key", "kept")
	}
}

func TestMemberStartsFromFilesAsACrashLeavesThem(t *testing.T) {
	t.Parallel()
	options, crashed := optionsFor(t, 1), optionsFor(t, 1)
	server := start(t, options)
	put(t, server.Store(), "key", "acknowledged")
	// With the lock held, etcd cannot bring its file up to date with its log.
	server.etcd.Backend().BatchTx().LockOutsideApply()
	err := os.CopyFS(crashed.Dir, os.DirFS(options.Dir))
	server.etcd.Backend().BatchTx().Unlock()
	must(t, err)
	wantValue(t, start(t, crashed).Store(), "key", "acknowledged")
}

func TestMembershipFileIsPinned(t *testing.T) {
	t.Parallel()
	options := optionsFor(t, 7)
	options.Founders = Founders{7: freeAddr(t)}
	start(t, options).Close()
	path := filepath.Join(options.Dir, membershipFile)
	data, err := os.ReadFile(path)
	must(t, err)
	if want := fmt.Sprintf("\x01"+`{"node":7,"founders":"7=%s","addr":"%[1]s"}`, options.Founders[7]); string(data) != want {
		t.Errorf("got %q, want %q", data, want)
	}
	_, err = Start(t.Context(), ServerOptions{Dir: options.Dir, Node: 7})
	wantMessage(t, err, "start with --meta-cluster "+options.Founders.String())

	must(t, os.WriteFile(path, append([]byte{2}, data[1:]...), 0o600))
	_, err = Start(t.Context(), options)
	wantMessage(t, err, "format version 2")
}

// logTrigger calls a function when a log line has some text in it.
type logTrigger struct {
	text string
	then func()
}

func (l logTrigger) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(l.text)) {
		l.then()
	}
	return len(line), nil
}

func TestFounderSaysWhatItWaitsForAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(patiently(t))
	defer cancel()
	absent := freeAddr(t)
	_, err := Start(ctx, ServerOptions{
		Dir: t.TempDir(), Node: 1, Founders: Founders{1: freeAddr(t), 2: absent},
		Log: zerolog.New(logTrigger{"waiting for a majority", cancel}),
	})
	wantMessage(t, err, absent)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the cancellation that follows the log line", err)
	}
}

func TestCommitsApplyExactlyOnceAndWatchesGoOnWhenTheLeaderDies(t *testing.T) {
	t.Parallel()
	servers, ctx := found(t), patiently(t)
	members, err := servers[0].Store().Members(ctx)
	must(t, err)
	leader := 0
	for i, member := range members {
		if member.Leader {
			leader = i
		}
	}
	remote, local := dial(t, Endpoints(members)[leader], Endpoints(members)[(leader+2)%3]), servers[(leader+1)%3].Store()
	var cache metatest.Cache
	follower, err := meta.Follow(ctx, remote, "counters/", &cache, zerolog.Nop())
	must(t, err)
	defer follower.Close()

	const rounds = 30
	var writers sync.WaitGroup
	for i, store := range []*Store{remote, local, remote, local} {
		writers.Go(func() {
			last := meta.Cond{Key: fmt.Sprint("counters/", i)}
			for round := 1; round <= rounds; round++ {
				if i == 0 && round == rounds/3 {
					writers.Go(func() { kill(servers[leader]) })
				}
				var err error
				op := meta.Op{Key: last.Key, Value: fmt.Append(nil, round)}
				if last.Revision, err = store.Commit(ctx, meta.Txn{If: []meta.Cond{last}, Then: []meta.Op{op}}); err != nil {
					t.Errorf("the only writer of %s, in round %d: %v", last.Key, round, err)
					return
				}
			}
		})
	}
	writers.Wait()
	must(t, follower.Sync(ctx))
	if got := fmt.Sprint(cache.Values()); strings.Count(got, fmt.Sprint(":", rounds)) != 4 {
		t.Errorf("the follower has %s", got)
	}

	// The dead member comes back with an empty disk, and is replaced.
	wiped := servers[leader].options
	wiped.Dir = t.TempDir()
	if _, err := Start(ctx, wiped); !errors.Is(err, ErrNotMember) {
		t.Fatalf("starting a wiped member: %v", err)
	}
	_, err = Join(ctx, remote, members[leader].Addr, wiped)
	wantMessage(t, err, "terrace meta remove")
	must(t, remote.RemoveMember(ctx, members[leader].ID))
	replacement, err := Join(ctx, remote, members[leader].Addr, wiped)
	must(t, err)
	replacement.Close()
	wantValue(t, start(t, wiped).Store(), "counters/0", fmt.Sprint(rounds))
}

func TestSingleNodeGrowsToThreeWithItsDataAndCanLeave(t *testing.T) {
	t.Parallel()
	first, ctx := start(t, optionsFor(t, 1)), patiently(t)
	put(t, first.Store(), "key", "from before")
	members, err := first.Store().Members(ctx)
	must(t, err)
	wantMessage(t, first.Store().RemoveMember(ctx, members[0].ID), "last member")
	_, err = Join(ctx, first.Store(), anyPort, optionsFor(t, 2))
	wantMessage(t, err, "does not listen")

	must(t, first.Listen(ctx, freeAddr(t)))
	first.Close()
	first = start(t, first.options)
	client := dial(t, clientAddr(first.Addr()))
	for _, node := range []int32{2, 3} {
		joined, err := Join(ctx, client, anyPort, optionsFor(t, node))
		must(t, err)
		t.Cleanup(joined.Close)
		wantValue(t, joined.Store(), "key", "from before")
	}
	members, err = client.Members(ctx)
	if err != nil || len(Endpoints(members)) != 3 {
		t.Fatalf("members: %+v, %v", members, err)
	}

	must(t, first.Store().RemoveMember(ctx, members[0].ID))
	<-first.Removed()
	put(t, first.Store(), "key", "through the others")
	wantValue(t, client, "key", "through the others")
	first.Close()
	if _, err := Start(ctx, first.options); !errors.Is(err, ErrNotMember) || HasMember(first.options.Dir) {
		t.Errorf("starting a removed member: %v", err)
	}
}

func TestFullStoreFreesSpaceAndTakesWritesAgain(t *testing.T) {
	t.Parallel()
	options := optionsFor(t, 1)
	options.QuotaBytes = 1 << 20
	server := start(t, options)
	value := strings.Repeat("x", 100<<10)
	for range 12 {
		put(t, server.Store(), "key", value)
		server.etcd.Backend().ForceCommit() // Only then does the quota see it.
	}
	put(t, server.Store(), "key", value)
	if _, err := server.etcd.Range(t.Context(), &pb.RangeRequest{Key: []byte("any"), Revision: 2}); !errors.Is(err, mvcc.ErrCompacted) {
		t.Errorf("more was written than the quota holds, and reading the oldest history gives %v", err)
	}
}

func TestWhenToReclaimSpace(t *testing.T) {
	const mib = 1 << 20
	for _, test := range []struct {
		space               space
		compact, defragment bool
	}{
		{space{10 * mib, mib, 1000 * mib, false}, false, false},
		{space{200 * mib, 150 * mib, 1000 * mib, false}, false, false},
		{space{200 * mib, 50 * mib, 1000 * mib, false}, false, true},
		{space{900 * mib, 700 * mib, 1000 * mib, false}, false, true},
		{space{900 * mib, 850 * mib, 1000 * mib, false}, true, false},
		{space{10 * mib, mib, 1000 * mib, true}, true, false},
	} {
		if s := test.space; s.wantsCompaction() != test.compact || s.wantsDefragmentation() != test.defragment {
			t.Errorf("%+v: compact %v, defragment %v", s, s.wantsCompaction(), s.wantsDefragmentation())
		}
	}
}

func TestBadAddressesAreRefused(t *testing.T) {
	founders, err := ParseFounders("2=b:2380, 1=[::1]:2380")
	if got := fmt.Sprint(founders, founders.Endpoints()); err != nil || got != "1=[::1]:2380,2=b:2380 [[::1]:2379 b:2379]" {
		t.Errorf("got %s, %v", got, err)
	}
	for text, part := range map[string]string{
		"a:2380": "NODE=HOST:PORT", "1=a": "NODE=HOST:PORT", "-1=a:2380": "NODE=HOST:PORT", "1=http://a:2380": "NODE=HOST:PORT",
		"1=a:2380,": "NODE=HOST:PORT", "1=a:2380,1=b:2380": "twice", "1=a:2380,2=a:2381": "both listen at a:2380",
	} {
		_, err := ParseFounders(text)
		wantMessage(t, err, part)
	}
	_, err = Dial(t.Context(), DialOptions{Endpoints: []string{"ftp://127.0.0.1:1"}})
	wantMessage(t, err, "is not host:port")
}
