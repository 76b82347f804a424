package etcd

import (
	"context"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/terrace/terrace/internal/meta"
)

const anyPort = "127.0.0.1:0"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantMessage(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error that says %q", err, part)
	}
}

// patiently bounds a test that would otherwise hang, far above what it needs on a loaded machine.
func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func optionsFor(t *testing.T, node int32) ServerOptions {
	log := zerolog.New(zerolog.NewTestWriter(t)).Level(zerolog.InfoLevel).With().Timestamp().Int32("node", node).Logger()
	return ServerOptions{Dir: t.TempDir(), Node: node, Log: log}
}

func start(t *testing.T, options ServerOptions) *Server {
	t.Helper()
	server, err := Start(patiently(t), options)
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

func dial(t *testing.T, endpoints ...string) *Store {
	t.Helper()
	store, err := Dial(patiently(t), DialOptions{Endpoints: endpoints, Embedded: true})
	must(t, err)
	t.Cleanup(store.Close)
	return store
}

// Tests take ports in turn from a random start, so that no two of them pick the same.
var (
	firstPort  = 10000 + 2*rand.IntN(4000)
	portsTaken atomic.Int32
)

// freeAddr returns a member's address below the range from which the system picks ports.
func freeAddr(t *testing.T) string {
	for range 100 {
		if p, addr, err := (ServerOptions{}).bindPorts(net.JoinHostPort("127.0.0.1", strconv.Itoa(firstPort+int(portsTaken.Add(2))))); err == nil {
			p.close()
			return addr
		}
	}
	t.Fatal("no free port")
	return ""
}

// found starts three founding members, whose node IDs are their indexes.
func found(t *testing.T) []*Server {
	founders := Founders{0: freeAddr(t), 1: freeAddr(t), 2: freeAddr(t)}
	servers := make([]*Server, len(founders))
	var starting sync.WaitGroup
	for node := range founders {
		options := optionsFor(t, node)
		options.Founders = founders
		starting.Go(func() {
			var err error
			if servers[node], err = Start(patiently(t), options); err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(servers[node].Close)
		})
	}
	if starting.Wait(); t.Failed() {
		t.FailNow()
	}
	return servers
}

// kill stops a member as its process's death would: its ports close, and it hands nothing over.
func kill(s *Server) {
	s.stop()
	s.running.Wait()
	s.quiet()
	s.ports.close()
	s.etcd.HardStop()
	s.Close()
}

func put(t *testing.T, store meta.Store, key, value string) meta.Revision {
	t.Helper()
	revision, err := store.Commit(patiently(t), meta.Txn{Then: []meta.Op{{Key: key, Value: []byte(value)}}})
	must(t, err)
	return revision
}

func wantValue(t *testing.T, store meta.Store, key, want string) {
	t.Helper()
	kv, err := store.Get(patiently(t), key)
	if err != nil || string(kv.Value) != want {
		t.Fatalf("%s is %q, want %q: %v", key, kv.Value, want, err)
	}
}

func compact(t *testing.T, s *Server) {
	if _, err := s.etcd.Compact(t.Context(), &pb.CompactionRequest{Revision: s.etcd.KV().Rev(), Physical: true}); err != nil {
		t.Log("compacting:", err)
	}
}
