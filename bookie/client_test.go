package bookie

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/peer/peertest"
)

// wireFake is the service behind the wire. A test sets the functions that it needs before use.
type wireFake struct {
	add     func(AddRequest, AddObserver)
	read    func(context.Context, ReadRequest) (ReadResult, error)
	fence   func(context.Context, LedgerID) (EntryID, error)
	inspect func([]LedgerID) []Holding
	remove  func([]LedgerID, LedgerID) error
}

func (f *wireFake) Add(request AddRequest, done AddObserver) { f.add(request, done) }
func (f *wireFake) Status(context.Context) (Status, error)   { return wireTestStatus, nil }

func (f *wireFake) Read(ctx context.Context, request ReadRequest) (ReadResult, error) {
	return f.read(ctx, request)
}

func (f *wireFake) Fence(ctx context.Context, ledger LedgerID) (EntryID, error) {
	return f.fence(ctx, ledger)
}

func (f *wireFake) Inspect(_ context.Context, ledgers []LedgerID) ([]Holding, error) {
	return f.inspect(ledgers), nil
}

func (f *wireFake) Delete(_ context.Context, ledgers []LedgerID, floor LedgerID) error {
	return f.remove(ledgers, floor)
}

func wireAcceptAll(request AddRequest, done AddObserver) { go done.Added(request.Entry.ID, nil) }

type wireOutcome struct {
	entry EntryID
	err   error
}

// wireObserver takes its lock when told, as a writer does.
type wireObserver struct {
	sync.Mutex
	outcomes chan wireOutcome
}

func (o *wireObserver) Added(entry EntryID, err error) {
	o.Lock()
	defer o.Unlock()
	o.outcomes <- wireOutcome{entry, err}
}

type wireRig struct {
	t        *testing.T
	network  peertest.Network
	fake     wireFake
	server   *peer.Server
	client   *Client
	observer wireObserver
}

func (r *wireRig) serve(listener net.Listener, options ServerOptions) {
	server := peer.NewServer(peer.ServerOptions{Cluster: wireTestCluster})
	Register(server, wireTestID, &r.fake, options)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	r.server = server
	r.t.Cleanup(func() {
		server.Close()
		serving.Wait()
	})
}

func (r *wireRig) connect(options ClientOptions) {
	client := NewClient(options)
	r.client, r.observer.outcomes = client, make(chan wireOutcome, 4096)
	r.t.Cleanup(func() { _ = client.Close() })
}

func (r *wireRig) options() ClientOptions {
	return ClientOptions{Addr: "b", Cluster: wireTestCluster, Bookie: wireTestID, Dial: r.network.Dial, QueueBytes: 1 << 20}
}

func inWireBubble(t *testing.T, test func(*testing.T, *wireRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &wireRig{t: t, fake: wireFake{add: wireAcceptAll}}
		r.serve(r.network.Listen("b"), ServerOptions{AddBytes: 512 << 10})
		r.connect(r.options())
		test(t, r)
		_ = r.client.Close()
		if extra := len(r.observer.outcomes); extra > 0 {
			t.Errorf("%d outcomes too many", extra)
		}
	})
}

func (r *wireRig) add(id EntryID, payloadBytes int) {
	r.observer.Lock()
	defer r.observer.Unlock()
	r.client.Add(wireTestAdd(id, payloadBytes), &r.observer)
}

func (r *wireRig) want(id EntryID, want error, within time.Duration) error {
	r.t.Helper()
	start := time.Now()
	got := <-r.observer.outcomes
	if waited := time.Since(start); got.entry != id || !errors.Is(got.err, want) || waited > within {
		r.t.Fatalf("got %v after %v, want entry %d with %v within %v", got, waited, id, want, within)
	}
	return got.err
}

func TestClientAddsOverTCP(t *testing.T) {
	const count = 2000
	size := func(id EntryID) int { return []int{0, 100, 2000, 30}[id%4] + 400<<10*int(id%500/499) }
	r := &wireRig{t: t}
	r.fake.add = func(request AddRequest, done AddObserver) {
		go func() { // Out of order, and with the payload still in use.
			var err error
			if id := request.Entry.ID; !reflect.DeepEqual(request, wireTestAdd(id, size(id))) {
				err = errors.New("changed on the way")
			}
			done.Added(request.Entry.ID, err)
		}()
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r.serve(listener, ServerOptions{AddBytes: 300 << 10})
	r.connect(ClientOptions{Addr: listener.Addr().String(), Cluster: wireTestCluster, Bookie: wireTestID})
	for id := range EntryID(count) {
		r.add(id, size(id))
	}
	seen := map[EntryID]bool{}
	for range count {
		got := <-r.observer.outcomes
		if got.err != nil || seen[got.entry] {
			t.Fatalf("got %v, seen before: %v", got, seen[got.entry])
		}
		seen[got.entry] = true
	}
}

func TestClientErrorsKeepIdentityAndText(t *testing.T) {
	for _, identity := range []error{ErrFenced, ErrDamaged, ErrReadOnly, ErrWrongBookie, ErrUnavailable, errors.New("other")} {
		inWireBubble(t, func(t *testing.T, r *wireRig) {
			sent := fmt.Errorf("ledger 3: %w", identity)
			r.fake.add = func(request AddRequest, done AddObserver) { go done.Added(request.Entry.ID, sent) }
			r.fake.read = func(context.Context, ReadRequest) (ReadResult, error) { return ReadResult{}, sent }
			r.fake.remove = func([]LedgerID, LedgerID) error { return sent }
			r.add(1, 10)
			_, readErr := r.client.Read(t.Context(), wireTestRead)
			for _, got := range []error{(<-r.observer.outcomes).err, readErr, r.client.Delete(t.Context(), nil, 1)} {
				for _, known := range wireErrors[2:] {
					if errors.Is(got, known) != errors.Is(sent, known) || got.Error() != sent.Error() {
						t.Errorf("sent %v, got %#v", sent, got)
					}
				}
			}
		})
	}
}

func TestClientRequestsArriveWhole(t *testing.T) {
	inWireBubble(t, func(t *testing.T, r *wireRig) {
		ctx := t.Context()
		result := ReadResult{Entries: []Entry{wireTestAdd(2, 5000).Entry, wireTestAdd(3, 7).Entry}, Next: 4}
		var asked ReadRequest
		var deleted, floors []LedgerID
		r.fake.read = func(_ context.Context, request ReadRequest) (ReadResult, error) {
			asked = request
			return result, nil
		}
		r.fake.inspect = func(ledgers []LedgerID) (holdings []Holding) {
			for _, ledger := range ledgers {
				holdings = append(holdings, wireTestHoldings[ledger%2])
			}
			return holdings
		}
		r.fake.remove = func(ledgers []LedgerID, floor LedgerID) error {
			deleted, floors = append(deleted, ledgers...), append(floors, floor)
			return nil
		}
		check := func(what string, got, want any, err error) {
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %.200s, %v", what, fmt.Sprint(got), err)
			}
		}
		read, err := r.client.Read(ctx, wireTestRead)
		check("read", []any{asked, read}, []any{wireTestRead, result}, err)
		status, err := r.client.Status(ctx)
		check("status", status, wireTestStatus, err)
		many := slices.Repeat([]LedgerID{1, 2, 4}, wireMaxLedgers/2)
		holdings, err := r.client.Inspect(ctx, many)
		check("inspect", holdings, r.fake.inspect(many), err)
		err = r.client.Delete(ctx, many, 6)
		check("delete", []any{deleted, floors}, []any{many, []LedgerID{6, 6}}, err)

		result.Entries[0].Payload[9]++
		if _, err := r.client.Read(ctx, wireTestRead); !errors.Is(err, ErrDamaged) {
			t.Errorf("a changed payload: got %v, want ErrDamaged", err)
		}
	})
}

func TestClientRefusesAnotherBookieOrCluster(t *testing.T) {
	inWireBubble(t, func(t *testing.T, r *wireRig) {
		wiped, foreign := r.options(), r.options()
		wiped.Bookie, foreign.Cluster = uuid.New(), uuid.New()
		for _, options := range []ClientOptions{wiped, foreign} {
			r.connect(options)
			r.add(1, 10)
			_ = r.want(1, ErrWrongBookie, 0)
			if _, err := r.client.Read(t.Context(), wireTestRead); !errors.Is(err, ErrWrongBookie) {
				t.Errorf("read: got %v", err)
			}
		}
	})
}

func TestClientFailsAddsWhileDownAndRedials(t *testing.T) {
	inWireBubble(t, func(t *testing.T, r *wireRig) {
		r.fake.add = func(AddRequest, AddObserver) {}
		r.add(1, 10)
		synctest.Wait()
		r.server.Close()
		_ = r.want(1, ErrUnavailable, 0)
		r.add(2, 10)
		if err := r.want(2, ErrUnavailable, clientRedialDelay); !errors.Is(err, peer.ErrRefused) {
			t.Errorf("got %v, want the cause too", err)
		}
		r.fake.add = wireAcceptAll
		r.serve(r.network.Listen("b"), ServerOptions{})
		r.add(3, 10)
		_ = r.want(3, nil, clientRedialDelay)
	})
}

func TestClientGivesUpOnSilentBookie(t *testing.T) {
	inWireBubble(t, func(t *testing.T, r *wireRig) {
		r.add(1, 10)
		_ = r.want(1, nil, 0)
		resume := r.network.Pause("b")
		r.add(2, 900<<10)
		r.add(3, 200<<10)
		_ = r.want(3, ErrUnavailable, 0) // Past the bound, while the socket is full.
		_ = r.want(2, ErrUnavailable, peer.SilenceTimeout+time.Second)
		time.Sleep(time.Minute + time.Second)
		r.add(4, 10)
		_ = r.want(4, ErrUnavailable, 0)
		resume()
		synctest.Wait()
		r.add(5, 2<<20) // Larger than either bound, so it goes alone.
		_ = r.want(5, nil, 0)
	})
}

func TestClientTellsObserversAtAndAfterClose(t *testing.T) {
	inWireBubble(t, func(_ *testing.T, r *wireRig) {
		r.fake.add = func(AddRequest, AddObserver) {}
		r.add(1, 10)
		synctest.Wait()
		_ = r.client.Close()
		_ = r.want(1, ErrUnavailable, 0)
		r.add(2, 10)
		_ = r.want(2, ErrUnavailable, 0)
	})
}

func TestServerStopsReadingAtItsBound(t *testing.T) {
	inWireBubble(t, func(t *testing.T, r *wireRig) {
		held := make(chan AddObserver, 5)
		r.fake.add = func(_ AddRequest, done AddObserver) { held <- done }
		for id := range EntryID(5) {
			r.add(id, 200<<10)
		}
		time.Sleep(3 * peer.SilenceTimeout) // A slow disk is not silence.
		for id := range EntryID(5) {
			synctest.Wait()
			if want := min(2, 5-int(id)); len(held) != want {
				t.Fatalf("the service holds %d entries, want %d", len(held), want)
			}
			(<-held).Added(id, nil)
			_ = r.want(id, nil, 0)
		}
	})
}

func TestNothingQueuesBehindBulkReads(t *testing.T) {
	inWireBubble(t, func(t *testing.T, r *wireRig) {
		const ledgers = 1500
		var reading, fencing atomic.Int32
		synced := make(chan struct{})
		r.fake.fence = func(_ context.Context, ledger LedgerID) (EntryID, error) {
			fencing.Add(1)
			<-synced
			return EntryID(ledger), nil
		}
		r.fake.read = func(ctx context.Context, request ReadRequest) (ReadResult, error) {
			if request.Fence {
				next, err := r.fake.fence(ctx, request.Ledger)
				return ReadResult{Next: next}, err
			}
			reading.Add(1)
			<-ctx.Done()
			return ReadResult{}, ctx.Err()
		}
		bulk, cancel := context.WithCancel(t.Context())
		var reads, recoveries sync.WaitGroup
		for range 100 {
			reads.Go(func() {
				if _, err := r.client.Read(bulk, ReadRequest{MaxBytes: 4 << 20}); !errors.Is(err, context.Canceled) {
					t.Errorf("bulk read: got %v", err)
				}
			})
		}
		for ledger := range LedgerID(ledgers) {
			recoveries.Go(func() {
				if got, err := r.client.Fence(t.Context(), ledger); err != nil || got != EntryID(ledger) {
					t.Errorf("fence %d: got %d, %v", ledger, got, err)
				}
			})
			recoveries.Go(func() {
				got, err := r.client.Read(t.Context(), ReadRequest{Ledger: ledger, MaxBytes: 1 << 20, Fence: true})
				if err != nil || got.Next != EntryID(ledger) {
					t.Errorf("recovery read of %d: got %v, %v", ledger, got, err)
				}
			})
		}
		synctest.Wait()
		if reading.Load() != serverReadBytes/(4<<20) || fencing.Load() != 2*ledgers {
			t.Errorf("%d bulk reads run, and %d fences share the sync", reading.Load(), fencing.Load())
		}
		if _, err := r.client.Status(t.Context()); err != nil {
			t.Error(err)
		}
		r.add(1, 10)
		_ = r.want(1, nil, 0)
		close(synced)
		recoveries.Wait()
		cancel()
		reads.Wait()
	})
}
