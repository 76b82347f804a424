package ledgers_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

// rig is a cluster in a synctest bubble, where sleeping takes no time.
type rig struct {
	*ledgerstest.Cluster
	t     *testing.T
	store *metatest.Store
}

func withRig(t *testing.T, bookies int, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		r := &rig{Cluster: ledgerstest.NewOn(t, store, bookies), t: t, store: store}
		synctest.Wait()
		test(t, r)
	})
}

// pass lets time go by, and everything settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// pen is a writer together with what its observer has heard.
type pen struct {
	*ledgers.Writer
	t        *testing.T
	appended bookie.EntryID

	mu        sync.Mutex
	confirmed bookie.EntryID
	failure   error
}

func newPen(t *testing.T) *pen { return &pen{t: t, confirmed: bookie.NoEntry} }

func (p *pen) Confirmed(_ *ledgers.Writer, through bookie.EntryID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if through <= p.confirmed || p.failure != nil {
		p.t.Errorf("entry %d confirmed after entry %d and failure %v", through, p.confirmed, p.failure)
	}
	p.confirmed = through
}

func (p *pen) Failed(_ *ledgers.Writer, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure != nil {
		p.t.Errorf("failed twice: %v, then %v", p.failure, err)
	}
	p.failure = err
}

func (p *pen) heard() (bookie.EntryID, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.confirmed, p.failure
}

func (p *pen) wantConfirmed(want bookie.EntryID) {
	p.t.Helper()
	if got, _ := p.heard(); got != want {
		p.t.Fatalf("confirmed through %d, want %d", got, want)
	}
}

// recordOf is what every test writes as an entry: about 1 KiB that depends on its ID.
func recordOf(id bookie.EntryID) ledgers.Record {
	return ledgers.Record{
		Kind: 1, Position: 10 * int64(id), Time: 1000 + int64(id), Origin: bookie.Origin{Cluster: 7, Position: int64(id)},
		Payload: bytes.Repeat(fmt.Appendf(nil, "%07d,", id), 128),
	}
}

func (p *pen) append() {
	if id := p.Append(recordOf(p.appended)); id != p.appended {
		p.t.Errorf("appended entry %d, want %d", id, p.appended)
	}
	p.appended++
}

// write appends entries one by one, and lets each get as far as it can without time passing.
func (p *pen) write(count int) *pen {
	for range count {
		p.append()
		synctest.Wait()
	}
	return p
}

func (p *pen) close() ledgers.ID {
	p.t.Helper()
	_, err := p.Close(p.t.Context(), meta.Txn{})
	must(p.t, err)
	return p.ID()
}

func (r *rig) create() *pen { return r.createOn(r.Client, ledgers.Spec{}) }

func (r *rig) createOn(client *ledgers.Client, spec ledgers.Spec) *pen {
	r.t.Helper()
	p := newPen(r.t)
	var err error
	p.Writer, err = client.Create(r.t.Context(), spec, p, nil)
	must(r.t, err)
	return p
}

func (r *rig) record(id ledgers.ID) *ledgers.Stored {
	r.t.Helper()
	l, err := r.Client.Load(r.t.Context(), id)
	must(r.t, err)
	return l
}

// ensemble returns the bookies of a ledger's last fragment, with nil for a vacant slot.
func (r *rig) ensemble(id ledgers.ID) []*ledgerstest.Bookie {
	r.t.Helper()
	fragments := r.record(id).Fragments
	var bookies []*ledgerstest.Bookie
	for _, id := range fragments[len(fragments)-1].Ensemble {
		bookies = append(bookies, r.Bookie(id))
	}
	return bookies
}

func (r *rig) outsider(id ledgers.ID) *ledgerstest.Bookie {
	ensemble := r.ensemble(id)
	return r.Bookies[slices.IndexFunc(r.Bookies, func(b *ledgerstest.Bookie) bool { return !slices.Contains(ensemble, b) })]
}

func (r *rig) health() ledgers.Health {
	r.t.Helper()
	report, err := r.Client.Health(r.t.Context())
	must(r.t, err)
	return report
}

func (r *rig) open(id ledgers.ID) *ledgers.Reader {
	r.t.Helper()
	reader, err := r.Client.OpenReader(r.t.Context(), id)
	must(r.t, err)
	return reader
}

// client opens another client, whose calls to each bookie pass through wrap unless that is nil.
func (r *rig) client(options ledgers.Options, wrap func(*ledgerstest.Bookie) bookie.Service) *ledgers.Client {
	if wrap != nil {
		options.Connect = func(info ledgers.BookieInfo) bookie.Service { return wrap(r.Bookie(info.ID)) }
	}
	client := r.NewClient(options)
	synctest.Wait()
	return client
}

// maintain runs a controller until the test ends.
func (r *rig) maintain(client *ledgers.Client) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		client.Maintain(r.t.Context())
	}()
	r.t.Cleanup(func() { <-done })
	synctest.Wait()
}

func wantRuns(t *testing.T, b *ledgerstest.Bookie, id ledgers.ID, want ...bookie.Run) {
	t.Helper()
	if got := b.Holding(id).Runs; !slices.Equal(got, want) {
		t.Fatalf("bookie holds %v, want %v", got, want)
	}
}

func run(from, to bookie.EntryID) bookie.Run { return bookie.Run{From: from, To: to} }

// checkContents reads a whole ledger, and compares it with what recordOf gives.
func checkContents(ctx context.Context, reader *ledgers.Reader) error {
	for next := bookie.EntryID(0); next <= reader.Last(); {
		entries, err := reader.Read(ctx, next, bookie.Seek{}, 16<<10)
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			return fmt.Errorf("reading ended at entry %d of %d", next, reader.Last())
		}
		for _, got := range entries {
			want := recordOf(next)
			if got.ID != next || got.ID > reader.Last() || got.Kind != want.Kind || got.Position != want.Position ||
				got.Time != want.Time || got.Origin != want.Origin || !bytes.Equal(got.Payload, want.Payload) {
				return fmt.Errorf("entry %d read back as another, with ID %d", next, got.ID)
			}
			next++
		}
	}
	return nil
}

func wantContents(t *testing.T, reader *ledgers.Reader, last bookie.EntryID) {
	t.Helper()
	if reader.Last() != last {
		t.Fatalf("the ledger ends at entry %d, want %d", reader.Last(), last)
	}
	must(t, checkContents(within(t, time.Minute), reader))
}

// tap replaces some of a bookie's methods.
type tap struct {
	bookie.Service
	add    func(bookie.AddRequest, bookie.AddObserver)
	read   func(context.Context, bookie.ReadRequest) (bookie.ReadResult, error)
	fence  func(context.Context, ledgers.ID) (bookie.EntryID, error)
	called func(method string)
}

func (s tap) note(method string) {
	if s.called != nil {
		s.called(method)
	}
}

func (s tap) Add(request bookie.AddRequest, done bookie.AddObserver) {
	if s.note("Add"); s.add != nil {
		s.add(request, done)
		return
	}
	s.Service.Add(request, done)
}

func (s tap) Read(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
	if s.note("Read"); s.read != nil {
		return s.read(ctx, request)
	}
	return s.Service.Read(ctx, request)
}

func (s tap) Fence(ctx context.Context, id ledgers.ID) (bookie.EntryID, error) {
	if s.note("Fence"); s.fence != nil {
		return s.fence(ctx, id)
	}
	return s.Service.Fence(ctx, id)
}

func (s tap) Inspect(ctx context.Context, ids []ledgers.ID) ([]bookie.Holding, error) {
	s.note("Inspect")
	return s.Service.Inspect(ctx, ids)
}

func (s tap) Delete(ctx context.Context, ids []ledgers.ID, floor ledgers.ID) error {
	s.note("Delete")
	return s.Service.Delete(ctx, ids, floor)
}

// counter counts the calls that taps report.
type counter struct {
	mu    sync.Mutex
	calls map[string]int
}

func (c *counter) note(method string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		c.calls = map[string]int{}
	}
	c.calls[method]++
}

func (c *counter) wrap(b *ledgerstest.Bookie) bookie.Service { return tap{Service: b, called: c.note} }

// take returns the counts since it was last called.
func (c *counter) take() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	calls := c.calls
	c.calls = nil
	return calls
}

// hookedStore runs a function before each commit.
type hookedStore struct {
	*metatest.Store
	before func(context.Context, meta.Txn)
}

func (s hookedStore) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	s.before(ctx, txn)
	return s.Store.Commit(ctx, txn)
}

// gate holds back commits while it is shut.
type gate struct {
	mu     sync.Mutex
	opened chan struct{}
}

func (g *gate) shut() (open func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	opened := make(chan struct{})
	g.opened = opened
	return func() {
		close(opened)
		synctest.Wait()
	}
}

func (g *gate) wait(ctx context.Context, _ meta.Txn) {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened != nil {
		select {
		case <-opened:
		case <-ctx.Done():
		}
	}
}

func (r *rig) gatedClient() (*ledgers.Client, *gate) {
	g := &gate{}
	return r.client(ledgers.Options{Store: hookedStore{r.store, g.wait}}, nil), g
}

func put(key string) meta.Txn { return meta.Txn{Then: []meta.Op{{Key: key, Value: []byte("x")}}} }

// refusal is a caller's transaction whose condition fails.
func refusal() meta.Txn { return meta.Txn{If: []meta.Cond{{Key: "chains/absent", Revision: 1}}} }

func (r *rig) revisionOf(key string) meta.Revision {
	r.t.Helper()
	kv, err := r.store.Get(r.t.Context(), key)
	must(r.t, err)
	return kv.Revision
}
