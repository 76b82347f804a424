package shares

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

var errLoading = errors.New("the queue is loading")

// A queue drives one group's window on one partition, for one term. It ends when it is refused a save,
// when the partition stops, and when it has no handle and nothing left to do.
type queue struct {
	queueKey
	service   *Service
	home      *home
	namespace tenancy.NamespaceID
	source    *partition.Partition
	ctx       context.Context // Its cause is what handles are told.
	cancel    context.CancelCauseFunc
	prodded   chan struct{}
	helpers   sync.WaitGroup // Started under mu, while ctx lasts.
	// handles is replaced under mu and never changed, so that appends do not wait for mu.
	handles atomic.Pointer[[]*Handle]

	mu     sync.Mutex // Never held while anything is waited for.
	loaded bool
	window window
	// saved is the last of the window's changes that is durable.
	saved     uint64
	progress  chan struct{} // If anyone waits. It is closed when saved changes.
	tight     bool
	alarmMs   int64 // When run wakes by itself.
	sourceEnd int64 // As of the last acquisition.
	starved   bool  // A handle has found the window full.
	// What the service's counts have of the window.
	countedRecords, countedDoomed int

	chunks  []*chunk // Oldest first.
	scratch []recordbatch.Batch
	posting bool
	held    string
	// addressing is the group's latest settings that named a dead-letter topic, if any has in this term.
	addressing atomic.Pointer[groupconfig.Config]
}

func (q *queue) ref() groupRef { return groupRef{q.namespace, []byte(q.group)} }

func (q *queue) config() *groupconfig.Config {
	config := q.service.options.Configs.Of(q.namespace, q.group)
	if config.DeadLetterTopic != "" && config != q.addressing.Load() {
		q.addressing.Store(config)
	}
	return config
}

func rulesOf(c *groupconfig.Config) rules {
	return rules{
		lockMs: c.LockDuration.Milliseconds(), delayMs: c.RedeliveryDelay.Milliseconds(), deliveries: c.DeliveryLimit,
		inFlight: c.MaxRecordLocks, ordered: c.OrderByKey, letters: c.DeadLetterTopic != "", renewals: c.Renew,
	}
}

// Changed implements partition.Watcher.
func (q *queue) Changed() {
	select {
	case <-q.source.Done():
		q.cancel(partition.ErrNotOwner)
	default:
	}
	q.notify()
}

func (q *queue) notify() {
	for _, h := range *q.handles.Load() {
		h.session.Changed()
	}
}

func (q *queue) run() {
	q.source.Watch(q)
	q.Changed()
	term := rand.Uint64() | 1 // A state that nobody has loaded has term zero.
	alarm := time.NewTimer(0)
	err := q.load(term)
	for err == nil {
		select {
		case <-q.prodded:
		case <-alarm.C:
		case <-q.ctx.Done():
		}
		err = q.step(term, alarm)
	}
	alarm.Stop()
	if errors.Is(err, partition.ErrNotOwner) && q.ctx.Err() == nil {
		_ = q.source.ConfirmOwnership(q.ctx) // It stops a partition that has yet to hear of its successor.
	}
	q.cancel(err)
	q.source.Unwatch(q)
	q.notify()

	q.mu.Lock()
	q.window, q.chunks = window{}, nil
	q.count()
	q.mu.Unlock()
	q.helpers.Wait()
	q.service.forgetQueue(q)
}

// load begins a term, and keeps trying while the trouble may pass.
func (q *queue) load(term uint64) error {
	if err := q.source.Ready(q.ctx); err != nil {
		return err
	}
	atFirst, err := q.source.Offsets() // What is produced from here on is not for "latest" to skip.
	if err != nil {
		return err
	}
	if !q.service.HasState(q.namespace) {
		return ErrNoState
	}
	opened, err := openMethod().ask(q.ctx, q.service, q.ref(), openCall{q.ref(), q.partition, q.source.Epoch(), term})
	if err != nil {
		return err
	}
	saved, err := decodeProgress(opened.Progress)
	if err != nil {
		return err
	}
	w := window{rules: rulesOf(q.config())}
	if saved.end == unset {
		if saved.end, err = q.firstOffset(atFirst); err != nil {
			return err
		}
		w.changes++
		if _, err := saveMethod().ask(q.ctx, q.service, q.ref(), saveCall{q.ref(), q.partition, term, w.changes, 0, saved.encode()}); err != nil {
			return err
		}
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	nowMs := q.service.nowMs()
	q.window, q.saved, q.tight, q.held, q.loaded = w, w.changes, opened.Tight, saved.held, true
	q.window.inherit(saved, nowMs)
	q.window.raiseFloor(opened.Floor)
	q.settle(nowMs)
	q.notify()
	return nil
}

// firstOffset applies share.auto.offset.reset.
func (q *queue) firstOffset(offsets partition.Offsets) (int64, error) {
	switch reset := q.config().Reset; reset.Kind {
	case groupconfig.ResetEarliest:
		return offsets.Start, nil
	case groupconfig.ResetByDuration:
		ctx, cancel := context.WithTimeout(q.ctx, readTimeout)
		defer cancel()
		found, err := q.source.OffsetForTime(ctx, max(time.Now().Add(-reset.Back).UnixMilli(), 0))
		if err != nil || found != partition.NotFound {
			return found.Offset, err
		}
	default:
	}
	return offsets.End, nil
}

// step ends the locks that are due, and saves what has changed. All that changes meanwhile shares the next save.
func (q *queue) step(term uint64, alarm *time.Timer) error {
	q.mu.Lock()
	w, nowMs := &q.window, q.service.nowMs()
	if nowMs >= min(w.dueMs, q.alarmMs) {
		w.follow(rulesOf(q.config()))
		q.service.metrics.expired.Add(float64(w.expire(nowMs)))
		q.settle(nowMs)
	}
	if q.alarmMs != w.dueMs {
		alarm.Reset(time.Duration(min(w.dueMs-nowMs, time.Hour.Milliseconds())) * time.Millisecond)
		q.alarmMs = min(w.dueMs, nowMs+time.Hour.Milliseconds())
	}
	if q.saved == w.changes && w.locks == 0 && w.doomed == 0 && len(*q.handles.Load()) == 0 {
		q.cancel(ErrStale)
	}
	if q.ctx.Err() != nil || q.saved == w.changes {
		q.mu.Unlock()
		return context.Cause(q.ctx)
	}
	call := saveCall{q.ref(), q.partition, term, w.changes, w.floor, progress{w.end, w.spans, q.held}.encode()}
	q.mu.Unlock()

	reply, err := saveMethod().ask(q.ctx, q.service, call.groupRef, call)
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.saved, q.tight = call.Change, reply.Tight
	if q.progress != nil {
		close(q.progress)
		q.progress = nil
	}
	if w.raiseFloor(reply.Floor) {
		q.settle(q.service.nowMs())
	}
	prod(q.prodded)
	return nil
}

// change runs an event on the window, by the group's settings as they stand. It starts no save, so that
// a request's acknowledgements and acquisitions can share one.
func (q *queue) change(event func(nowMs int64) error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.enter(); err != nil {
		return err
	}
	nowMs := q.service.nowMs()
	err := event(nowMs)
	q.settle(nowMs)
	return err
}

// enter readies the window for an event. The caller holds mu.
func (q *queue) enter() error {
	switch {
	case q.ctx.Err() != nil:
		return context.Cause(q.ctx)
	case !q.loaded:
		return errLoading
	}
	q.window.follow(rulesOf(q.config()))
	return nil
}

// settle does what follows from an event, and wakes the handles if there may be something for them.
// The caller holds mu.
func (q *queue) settle(nowMs int64) {
	q.takeStock(nowMs)
	w := &q.window
	offset, found := w.wanted(0, &taking{nowMs: nowMs, mostRecords: q.mostRecords()})
	if found && (offset < w.end || q.starved) {
		q.starved = false
		q.notify()
	}
}

func (q *queue) takeStock(nowMs int64) {
	w := &q.window
	w.tidy(nowMs)
	q.count()
	if w.doomed == 0 && q.held != "" { // In the same save as the last letter, after which the queue may end.
		q.held = ""
		w.changes++
	}
	if w.dueMs < q.alarmMs {
		prod(q.prodded)
	}
	if w.doomed > 0 && !q.posting && q.ctx.Err() == nil {
		q.posting = true
		q.helpers.Go(q.postLetters)
	}
}

func (q *queue) count() {
	if change := int64(q.window.records - q.countedRecords); change != 0 {
		q.home.records.Add(change)
		q.service.records.Add(change)
	}
	if change := q.window.doomed - q.countedDoomed; change != 0 {
		q.service.metrics.owedLetters.Add(float64(change))
	}
	q.countedRecords, q.countedDoomed = q.window.records, q.window.doomed
}

// mostRecords is how many unfinished records there is room for. The caller holds mu.
func (q *queue) mostRecords() int {
	if q.tight {
		return minWindowRecords
	}
	return int(min(max(int64(q.countedRecords)+q.service.spareRecords(q.home), minWindowRecords), maxWindowRecords))
}

// verify starts a save, which ends the queue if its state has been replaced.
func (q *queue) verify() (t Ticket) {
	_ = q.change(func(int64) error { // Loading is as good.
		q.window.changes++
		t = q.ticket()
		return nil
	})
	t.Start()
	return t
}
