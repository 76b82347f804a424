package ledgers_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/internal/vfs"
	"github.com/terrace/terrace/ledgers"
)

// dice is a seeded source that goroutines may share.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func newDice(seed uint64) *dice { return &dice{random: rand.New(rand.NewPCG(seed, 0x7e22ace))} }

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

// fork returns dice of their own, so that one party's throws do not shift another's.
func (d *dice) fork() *dice                          { return newDice(uint64(d.below(1 << 30))) }
func (d *dice) percent(chance int) bool              { return d.below(100) < chance }
func (d *dice) upTo(max time.Duration) time.Duration { return time.Duration(1 + d.below(int(max))) }
func oneOf[T any](d *dice, choices ...T) T           { return choices[d.below(len(choices))] }

// message is a kind of request or reply, each of which a seed may treat in its own way.
type message int

const (
	addRequest message = iota
	addReply
	fenceRequest
	fenceReply
	readRequest
	readReply
	otherRequest
	otherReply
	messageKinds
)

// weather is the chance in a hundred that a message is lost, and that it is much delayed.
type weather struct{ lost, late int }

const (
	hopTime = time.Millisecond
	// Late messages overtake each other, and may arrive after their sender has timed out.
	lateTime    = 150 * time.Millisecond
	lossTimeout = 100 * time.Millisecond
)

// world is the network, the disks and the store of one simulation.
type world struct {
	store *metatest.Store
	nodes []*node
	// faults is the only time in which anything goes wrong.
	faults   span
	inFlight sync.WaitGroup
}

func (w *world) calm() bool { return !w.faults.covers(time.Now()) }

// node is a real bookie on a disk that loses power.
type node struct {
	id   bookie.ID
	dice *dice

	mu   sync.Mutex
	disk *vfs.Memory
	live *bookie.Bookie // Nil while it is off.
}

func (n *node) start() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	live, err := bookie.Open(bookie.Options{
		FS: n.disk, JournalDir: "/journal", LedgerDirs: []string{"/ledgers"}, Cluster: uuid.UUID{1}, DiskLimitBytes: 4 << 20,
	})
	if err != nil {
		return err
	}
	// Syncs take time, so that the power can fail between a write and its sync.
	n.disk.SetFault(func(op vfs.Op, _ string) error {
		if op == vfs.OpSync {
			time.Sleep(n.dice.upTo(2 * time.Millisecond))
		}
		return nil
	})
	n.live = live
	return nil
}

func (n *node) cutPower() {
	n.mu.Lock()
	dying := n.live
	n.disk.SetSeed(uint64(n.dice.below(1 << 30)))
	n.disk, n.live = n.disk.AfterPowerCut(), nil
	n.mu.Unlock()
	if dying != nil {
		_ = dying.Close() // Its disk is gone, so this only ends its goroutines.
	}
}

func (n *node) running() *bookie.Bookie {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.live
}

// span is a stretch of time.
type span struct{ from, to time.Time }

func (s span) covers(now time.Time) bool { return !now.Before(s.from) && now.Before(s.to) }

// link is one client's way to one bookie.
type link struct {
	world   *world
	node    *node
	dice    [messageKinds]*dice
	weather [messageKinds]weather
	// cuts says when requests are all lost, and when replies are.
	cuts [2]span
}

var errLost = fmt.Errorf("%w: timed out", bookie.ErrUnavailable)

// hop decides the fate of one message.
func (l *link) hop(kind message) (delay time.Duration, lost bool) {
	d, weather := l.dice[kind], l.weather[kind]
	if l.world.calm() {
		return d.upTo(hopTime), false
	}
	delay = d.upTo(hopTime)
	if d.percent(weather.late) {
		delay = d.upTo(lateTime)
	}
	return delay, d.percent(weather.lost) || l.cuts[kind%2].covers(time.Now())
}

// exchange carries a request to the bookie and its reply back. It calls finish once: with the
// reply, or with a timeout, after which the request may still take effect.
func exchange[T any](l *link, kind message, serve func(*bookie.Bookie) (T, error), finish func(T, error)) {
	var once sync.Once
	timeout := time.AfterFunc(lossTimeout, func() {
		once.Do(func() {
			var nothing T
			finish(nothing, errLost)
		})
	})
	delay, lost := l.hop(kind)
	l.world.inFlight.Go(func() {
		time.Sleep(delay)
		live := l.node.running()
		if lost || live == nil {
			return
		}
		result, err := serve(live)
		if delay, lost := l.hop(kind + 1); !lost {
			time.Sleep(delay)
			timeout.Stop()
			once.Do(func() { finish(result, err) })
		}
	})
}

// ask is exchange for a caller that waits, and that may leave early.
func ask[T any](ctx context.Context, l *link, kind message, serve func(*bookie.Bookie) (T, error)) (result T, err error) {
	type reply struct {
		result T
		err    error
	}
	replies := make(chan reply, 1)
	exchange(l, kind, serve, func(result T, err error) { replies <- reply{result, err} })
	select {
	case r := <-replies:
		return r.result, r.err
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

type outcome chan error

func (o outcome) Added(_ bookie.EntryID, err error) { o <- err }

func (l *link) Add(request bookie.AddRequest, done bookie.AddObserver) {
	exchange(l, addRequest, func(b *bookie.Bookie) (struct{}, error) {
		added := make(outcome, 1)
		b.Add(request, added)
		return struct{}{}, <-added
	}, func(_ struct{}, err error) { done.Added(request.Entry.ID, err) })
}

func (l *link) Read(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
	return ask(ctx, l, readRequest, func(b *bookie.Bookie) (bookie.ReadResult, error) {
		return b.Read(context.Background(), request)
	})
}

func (l *link) Fence(ctx context.Context, id ledgers.ID) (bookie.EntryID, error) {
	return ask(ctx, l, fenceRequest, func(b *bookie.Bookie) (bookie.EntryID, error) {
		return b.Fence(context.Background(), id)
	})
}

func (l *link) Inspect(ctx context.Context, ids []ledgers.ID) ([]bookie.Holding, error) {
	return ask(ctx, l, otherRequest, func(b *bookie.Bookie) ([]bookie.Holding, error) {
		return b.Inspect(context.Background(), ids)
	})
}

func (l *link) Delete(ctx context.Context, ids []ledgers.ID, floor ledgers.ID) error {
	_, err := ask(ctx, l, otherRequest, func(b *bookie.Bookie) (struct{}, error) {
		return struct{}{}, b.Delete(context.Background(), ids, floor)
	})
	return err
}

func (l *link) Status(ctx context.Context) (bookie.Status, error) {
	return ask(ctx, l, otherRequest, func(b *bookie.Bookie) (bookie.Status, error) {
		return b.Status(context.Background())
	})
}

// slowStore delays commits on their way in and out. One whose caller has left is applied all the same.
type slowStore struct {
	*metatest.Store
	world *world
	dice  *dice
}

func (s slowStore) pause() time.Duration {
	if !s.world.calm() && s.dice.percent(15) {
		return s.dice.upTo(lateTime)
	}
	return s.dice.upTo(hopTime)
}

func (s slowStore) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	var revision meta.Revision
	done, in, out := make(chan error, 1), s.pause(), s.pause()
	s.world.inFlight.Go(func() {
		time.Sleep(in)
		var err error
		revision, err = s.Store.Commit(context.Background(), txn)
		time.Sleep(out)
		done <- err
	})
	select {
	case err := <-done:
		return revision, err
	case <-ctx.Done():
		return 0, meta.ErrUnknownOutcome
	}
}
