package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/peer/peertest"
)

var testCluster = uuid.MustParse("00112233-4455-6677-8899-aabbccddeeff")

func echo(_ context.Context, text string) (string, error) { return text, nil }

func serve(t *testing.T, listener net.Listener) *Server {
	server := NewServer(ServerOptions{Cluster: testCluster})
	Handle(server, "echo", echo)
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); err != nil {
			t.Errorf("serve: %v", err)
		}
	})
	t.Cleanup(func() {
		server.Close()
		serving.Wait()
	})
	return server
}

func newCaller(t *testing.T, cluster uuid.UUID, dial DialFunc) *Caller {
	caller := NewCaller(CallerOptions{Cluster: cluster, Dial: dial})
	t.Cleanup(caller.Close)
	return caller
}

// inBubble runs a test against a server at the address "a".
func inBubble(t *testing.T, test func(*testing.T, *peertest.Network, *Server, *Caller)) {
	synctest.Test(t, func(t *testing.T) {
		network := new(peertest.Network)
		test(t, network, serve(t, network.Listen("a")), newCaller(t, testCluster, network.Dial))
	})
}

func mustEcho(t *testing.T, caller *Caller, addr, text string) {
	t.Helper()
	var got string
	if err := caller.Call(t.Context(), addr, "echo", text, &got); err != nil || got != text {
		t.Errorf("echo %.20q: got %.20q, %v", text, got, err)
	}
}

func wantError(t *testing.T, err, want error, text string) {
	t.Helper()
	if err == nil || (want != nil && !errors.Is(err, want)) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, want, text)
	}
}

func TestCallsOverTCPAndRefusal(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	addr := listener.Addr().String()
	server, caller := serve(t, listener), newCaller(t, testCluster, nil)
	var calls sync.WaitGroup
	for i := range 300 {
		calls.Go(func() { mustEcho(t, caller, addr, fmt.Sprint(i, strings.Repeat("x", i*10))) })
	}
	calls.Wait()
	server.Close()
	wantError(t, newCaller(t, testCluster, nil).Call(t.Context(), addr, "echo", "", nil), ErrRefused, addr)
}

func TestSlowCallOutlivesSilenceTimeoutAndBlocksNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *peertest.Network, server *Server, caller *Caller) {
		Handle(server, "slow", func(context.Context, int) (int, error) {
			time.Sleep(10 * SilenceTimeout)
			return 7, nil
		})
		var got int
		result := make(chan error)
		go func() { result <- caller.Call(t.Context(), "a", "slow", 0, &got) }()
		synctest.Wait()
		start := time.Now()
		mustEcho(t, caller, "a", "quick")
		if waited := time.Since(start); waited != 0 {
			t.Errorf("the quick call waited %v", waited)
		}
		if err := <-result; err != nil || got != 7 {
			t.Errorf("slow call: got %d, %v", got, err)
		}
	})
}

func TestPausedPeer(t *testing.T) {
	inBubble(t, func(t *testing.T, network *peertest.Network, _ *Server, caller *Caller) {
		mustEcho(t, caller, "a", "before")
		resume := network.Pause("a")
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var calls sync.WaitGroup
		for range 3 * sendQueueLength { // More than the socket and the queue take.
			calls.Go(func() { wantError(t, caller.Call(ctx, "a", "echo", "", nil), context.DeadlineExceeded, "") })
		}
		calls.Wait()
		if waited := time.Since(start); waited != time.Second {
			t.Errorf("calls with a deadline of 1s took %v", waited)
		}
		wantError(t, caller.Call(t.Context(), "a", "echo", "", nil), ErrSilent, "connection to a")
		if waited := time.Since(start); waited > SilenceTimeout+tickInterval {
			t.Errorf("silence was noticed after %v", waited)
		}
		wantError(t, caller.Call(t.Context(), "a", "echo", "", nil), ErrSilent, "connect to a")
		resume()
		mustEcho(t, caller, "a", "after")
	})
}

func TestRedialAfterRestart(t *testing.T) {
	inBubble(t, func(t *testing.T, network *peertest.Network, server *Server, caller *Caller) {
		mustEcho(t, caller, "a", "first")
		server.Close()
		synctest.Wait()
		wantError(t, caller.Call(t.Context(), "a", "echo", "", nil), ErrRefused, "")
		serve(t, network.Listen("a"))
		mustEcho(t, caller, "a", "second")
	})
}

func TestHandlerContextEndsWithItsCaller(t *testing.T) {
	for _, how := range []string{"cancel", "close", "pause"} {
		inBubble(t, func(t *testing.T, network *peertest.Network, server *Server, caller *Caller) {
			ended := make(chan struct{})
			Handle(server, "wait", func(ctx context.Context, _ int) (int, error) {
				<-ctx.Done()
				close(ended)
				return 0, ctx.Err()
			})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			result := make(chan error, 1)
			go func() { result <- caller.Call(ctx, "a", "wait", 0, nil) }()
			synctest.Wait()
			var want error
			switch how {
			case "cancel":
				want = context.Canceled
				cancel()
			case "close":
				want = ErrClosed
				caller.Close()
			case "pause":
				want = ErrSilent
				network.Pause("a")
			}
			wantError(t, <-result, want, "")
			select {
			case <-ended:
			case <-time.After(2 * SilenceTimeout):
				t.Errorf("%s: the handler still runs", how)
			}
		})
	}
}

func TestClusterIsChecked(t *testing.T) {
	inBubble(t, func(t *testing.T, network *peertest.Network, server *Server, member *Caller) {
		ctx := t.Context()
		HandleOpen(server, "join", echo)
		server.HandleStream("stream", func([]byte) (Stream, error) { return nil, errors.New("reached") })
		stranger, joiner := newCaller(t, uuid.New(), network.Dial), newCaller(t, uuid.Nil, network.Dial)
		wantError(t, stranger.Call(ctx, "a", "join", "", nil), ErrWrongCluster, testCluster.String())
		wantError(t, joiner.Call(ctx, "a", "echo", "", nil), ErrWrongCluster, "members only")
		if err := errors.Join(joiner.Call(ctx, "a", "join", "", nil), member.Call(ctx, "a", "join", "", nil)); err != nil {
			t.Error(err)
		}
		_, err := Connect(ctx, network.Dial, "a", Hello{Service: "stream"})
		wantError(t, err, ErrWrongCluster, "members only")
		_, err = Connect(ctx, network.Dial, "a", Hello{Cluster: testCluster, Service: "other"})
		wantError(t, err, ErrNotServed, `"other"`)
		server.SetCluster(uuid.Nil)
		_, err = Connect(ctx, network.Dial, "a", Hello{Cluster: testCluster, Service: "stream"})
		wantError(t, err, ErrNotServed, "starting")
	})
}

func TestBadCallsFailAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *peertest.Network, server *Server, caller *Caller) {
		ctx := t.Context()
		Handle(server, "relay", func(ctx context.Context, _ int) (int, error) {
			return 0, caller.Call(ctx, "a", "missing", 0, nil)
		})
		wantError(t, caller.Call(ctx, "a", "missing", 0, nil), ErrNotServed, `"missing"`)
		wantError(t, caller.Call(ctx, "a", "echo", 7, nil), nil, "decode request")
		wantError(t, caller.Call(ctx, "a", strings.Repeat("m", 256), 7, nil), nil, "longer than")
		wantError(t, caller.Call(ctx, "a", "echo", make([]byte, maxCallBytes), nil), nil, "over the limit")
		var remote *RemoteError
		if err := caller.Call(ctx, "a", "relay", 0, nil); !errors.As(err, &remote) || errors.Is(err, ErrNotServed) {
			t.Errorf("a relayed error: got %v, want its text without its identity", err)
		}
		mustEcho(t, caller, "a", "still served")
	})
}

func TestBadFramesEndOnlyTheirConnection(t *testing.T) {
	inBubble(t, func(t *testing.T, network *peertest.Network, _ *Server, caller *Caller) {
		for _, frame := range []string{"\xff\xff\xff\xff", "\x01\x00\x00\x00x"} {
			conn, err := Connect(t.Context(), network.Dial, "a", Hello{Cluster: testCluster, Service: callService})
			if err != nil {
				t.Fatal(err)
			}
			_ = conn.Write([][]byte{[]byte(frame)}) // The server may hang up first.
			if _, err := conn.NextFrame(MaxFrameBytes); err == nil || errors.Is(err, ErrSilent) {
				t.Errorf("after %q: got %v, want a hang-up", frame, err)
			}
			conn.Close()
			mustEcho(t, caller, "a", "still served")
		}
	})
}
