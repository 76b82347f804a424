package ledgerstest

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/terrace/terrace/bookie"
)

// capacityBytes is the space that a Bookie claims to have.
const capacityBytes = 1 << 40

// Bookie is a bookie.Service in memory, with switches for faults. It needs no closing.
type Bookie struct {
	id bookie.ID

	mu       sync.Mutex
	ledgers  map[bookie.LedgerID]*storedLedger
	fenced   map[bookie.LedgerID]bool
	floor    bookie.LedgerID
	down     bool
	readOnly bool
	thawed   chan struct{} // Open while the disk hangs.
	adds     []add
	draining bool // A goroutine is working through adds.
}

type storedLedger struct {
	account bookie.Account
	entries map[bookie.EntryID]bookie.Entry
	damaged map[bookie.EntryID]bool
}

type add struct {
	request bookie.AddRequest
	done    bookie.AddObserver
}

// NewBookie returns an empty bookie with a new identity.
func NewBookie() *Bookie {
	return &Bookie{id: uuid.New(), ledgers: map[bookie.LedgerID]*storedLedger{}, fenced: map[bookie.LedgerID]bool{}}
}

// ID returns the bookie's identity.
func (b *Bookie) ID() bookie.ID { return b.id }

// SetDown makes every call fail with bookie.ErrUnavailable, or work again.
func (b *Bookie) SetDown(down bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = down
}

// SetReadOnly makes the bookie refuse all entries, or take them again.
func (b *Bookie) SetReadOnly(readOnly bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readOnly = readOnly
}

// SetHung makes everything but Status wait, as on a disk that hangs, or go on again.
func (b *Bookie) SetHung(hung bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if hung && b.thawed == nil {
		b.thawed = make(chan struct{})
	} else if !hung && b.thawed != nil {
		close(b.thawed)
		b.thawed = nil
		b.startDraining()
	}
}

// Damage makes a stored entry unreadable, and reports it as a scrubber would.
func (b *Bookie) Damage(ledger bookie.LedgerID, entry bookie.EntryID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ledgers[ledger].damaged[entry] = true
}

// Ledgers lists the ledgers of which the bookie has entries, in order.
func (b *Bookie) Ledgers() []bookie.LedgerID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.ledgers))
}

// Holding is Inspect for one ledger, whatever the switches say.
func (b *Bookie) Holding(ledger bookie.LedgerID) bookie.Holding {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.holding(ledger)
}

// Floor returns the highest floor that the bookie has been told.
func (b *Bookie) Floor() bookie.LedgerID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.floor
}

// Add implements bookie.Service.
func (b *Bookie) Add(request bookie.AddRequest, done bookie.AddObserver) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.adds = append(b.adds, add{request, done})
	b.startDraining()
}

func (b *Bookie) startDraining() {
	if b.draining || b.thawed != nil {
		return
	}
	b.draining = true
	go func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		for len(b.adds) > 0 && b.thawed == nil {
			next := b.adds[0]
			b.adds[0], b.adds = add{}, b.adds[1:]
			err := b.store(next.request)
			b.mu.Unlock()
			next.done.Added(next.request.Entry.ID, err)
			b.mu.Lock()
		}
		b.draining = false
	}()
}

func (b *Bookie) store(request bookie.AddRequest) error {
	entry := request.Entry
	switch {
	case b.down:
		return bookie.ErrUnavailable
	case request.Class != bookie.ClassRepair && b.refuses(entry.Ledger):
		return bookie.ErrFenced
	case b.readOnly:
		return bookie.ErrReadOnly
	}
	l := b.ledgers[entry.Ledger]
	if l == nil {
		l = &storedLedger{request.Account, map[bookie.EntryID]bookie.Entry{}, map[bookie.EntryID]bool{}}
		b.ledgers[entry.Ledger] = l
	}
	entry.Payload = slices.Clone(entry.Payload)
	l.entries[entry.ID] = entry
	delete(l.damaged, entry.ID)
	return nil
}

func (b *Bookie) refuses(ledger bookie.LedgerID) bool { return b.fenced[ledger] || ledger < b.floor }

// enter waits while the disk hangs. It returns with the mutex held, or with an error.
func (b *Bookie) enter(ctx context.Context) error {
	b.mu.Lock()
	for b.thawed != nil && !b.down {
		thawed := b.thawed
		b.mu.Unlock()
		select {
		case <-thawed:
		case <-ctx.Done():
			return ctx.Err()
		}
		b.mu.Lock()
	}
	if b.down {
		b.mu.Unlock()
		return bookie.ErrUnavailable
	}
	return nil
}

// Read implements bookie.Service.
func (b *Bookie) Read(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
	if err := b.enter(ctx); err != nil {
		return bookie.ReadResult{}, err
	}
	defer b.mu.Unlock()
	if request.Fence {
		b.fenced[request.Ledger] = true
	}
	result, l := bookie.ReadResult{Next: request.From}, b.ledgers[request.Ledger]
	for room := request.MaxBytes; l != nil && result.Next < request.To; result.Next++ {
		entry, present := l.entries[result.Next]
		if l.damaged[result.Next] && result.Next == request.From {
			return bookie.ReadResult{}, bookie.ErrDamaged
		}
		started := len(result.Entries) > 0
		if !present || l.damaged[result.Next] || started && len(entry.Payload) > room {
			break
		}
		if started || request.Seek.Selects(&entry) {
			entry.Payload = slices.Clone(entry.Payload)
			result.Entries = append(result.Entries, entry)
			room -= len(entry.Payload)
		}
	}
	return result, nil
}

// Fence implements bookie.Service.
func (b *Bookie) Fence(ctx context.Context, ledger bookie.LedgerID) (bookie.EntryID, error) {
	if err := b.enter(ctx); err != nil {
		return 0, err
	}
	defer b.mu.Unlock()
	b.fenced[ledger] = true
	confirmed := bookie.NoEntry
	if l := b.ledgers[ledger]; l != nil {
		for _, entry := range l.entries {
			confirmed = max(confirmed, entry.Confirmed)
		}
	}
	return confirmed, nil
}

// Inspect implements bookie.Service.
func (b *Bookie) Inspect(ctx context.Context, ledgers []bookie.LedgerID) ([]bookie.Holding, error) {
	if err := b.enter(ctx); err != nil {
		return nil, err
	}
	defer b.mu.Unlock()
	holdings := make([]bookie.Holding, len(ledgers))
	for i, ledger := range ledgers {
		holdings[i] = b.holding(ledger)
	}
	return holdings, nil
}

func (b *Bookie) holding(ledger bookie.LedgerID) bookie.Holding {
	holding, l := bookie.Holding{Fenced: b.refuses(ledger)}, b.ledgers[ledger]
	if l == nil {
		return holding
	}
	holding.Bytes = l.bytes()
	for _, id := range slices.Sorted(maps.Keys(l.entries)) {
		switch last := len(holding.Runs) - 1; {
		case l.damaged[id]:
		case last >= 0 && holding.Runs[last].To == id:
			holding.Runs[last].To++
		default:
			holding.Runs = append(holding.Runs, bookie.Run{From: id, To: id + 1})
		}
	}
	return holding
}

func (l *storedLedger) bytes() (total int64) {
	for _, entry := range l.entries {
		total += bookie.EntryHeaderBytes + int64(len(entry.Payload))
	}
	return total
}

// Delete implements bookie.Service.
func (b *Bookie) Delete(ctx context.Context, ledgers []bookie.LedgerID, floor bookie.LedgerID) error {
	if err := b.enter(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	for _, ledger := range ledgers {
		delete(b.ledgers, ledger)
		b.fenced[ledger] = true
	}
	b.floor = max(b.floor, floor)
	return nil
}

// Status implements bookie.Service.
func (b *Bookie) Status(context.Context) (bookie.Status, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.down {
		return bookie.Status{}, bookie.ErrUnavailable
	}
	status := bookie.Status{CapacityBytes: capacityBytes, Ledgers: len(b.ledgers), AccountBytes: map[bookie.Account]int64{}}
	if b.readOnly {
		status.ReadOnly = "switched to read-only"
	}
	for id, l := range b.ledgers {
		bytes := l.bytes()
		status.UsedBytes += bytes
		status.AccountBytes[l.account] += bytes
		if len(l.damaged) > 0 {
			status.Damaged = append(status.Damaged, id)
		}
	}
	status.FreeBytes = capacityBytes - status.UsedBytes
	return status, nil
}
