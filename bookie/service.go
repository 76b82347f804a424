package bookie

import (
	"context"
	"errors"
)

// Errors that callers branch on. They keep their identity across the wire.
var (
	// ErrFenced refuses a writer's entry for a fenced or deleted ledger.
	ErrFenced = errors.New("ledger is fenced")
	// ErrDamaged means that an entry is, or may be, here but cannot be read. It is never absence.
	ErrDamaged = errors.New("entry is damaged")
	// ErrReadOnly refuses an entry because the disk is full or has failed.
	ErrReadOnly = errors.New("bookie is read-only")
	// ErrWrongBookie means that the address is served by another bookie or another cluster.
	ErrWrongBookie = errors.New("wrong bookie")
	// ErrUnavailable means that the bookie is closed, unreachable or too far behind.
	// The outcome of a write is unknown.
	ErrUnavailable = errors.New("bookie is unavailable")
)

// Service is a bookie as its callers see it, in this process or across the network.
// It is safe for concurrent use.
type Service interface {
	// Add stores an entry, and tells done exactly once: nil when it is durable and readable.
	// It never blocks, and never calls done before returning control to the caller's
	// goroutine, so the caller may hold a lock that done takes. The payload must not change
	// until then, and is not referred to afterwards. Entries may come with gaps, in any order,
	// and more than once.
	Add(request AddRequest, done AddObserver)

	// Read returns consecutive entries. Any error says nothing about which entries exist.
	Read(ctx context.Context, request ReadRequest) (ReadResult, error)

	// Fence durably refuses the ledger's writer from now on, also if the ledger is unknown here.
	// It returns once every entry accepted earlier is durable and readable, with the greatest
	// Confirmed among them, or NoEntry.
	Fence(ctx context.Context, ledger LedgerID) (EntryID, error)

	// Inspect reports what is held of each ledger, in the order given. It does not fence.
	Inspect(ctx context.Context, ledgers []LedgerID) ([]Holding, error)

	// Delete durably removes ledgers, known here or not, and refuses their writers for good.
	// Every ledger below floor is closed: from then on all their writers are refused, so they
	// need no tombstone. The floor never falls, and zero leaves it as it is.
	Delete(ctx context.Context, ledgers []LedgerID, floor LedgerID) error

	// Status reports health and space. It is cheap, and never waits for the disk.
	Status(ctx context.Context) (Status, error)
}

// AddObserver learns the outcome of an Add. It must not block.
type AddObserver interface {
	Added(entry EntryID, err error)
}

// AddRequest is one entry on its way to one bookie.
type AddRequest struct {
	Entry   Entry
	Account Account
	Class   Class
}

// ReadRequest asks for the entries in [From, To), or as many of them as are present in a row.
type ReadRequest struct {
	Ledger   LedgerID
	From, To EntryID
	// Seek passes over leading entries, through the index.
	Seek Seek
	// MaxBytes bounds the payloads returned, except that the first entry is returned whole.
	MaxBytes int
	// Fence first does what Service.Fence does. Recovery always sets it.
	Fence bool
}

// Seek selects the first entry whose position and time are both at least these.
// A bound applies only when its flag is set, so the zero Seek selects any entry.
type Seek struct {
	ByPosition, ByTime bool
	Position, Time     int64
}

// Selects reports whether reading may start at the entry.
func (s Seek) Selects(entry *Entry) bool {
	return (!s.ByPosition || entry.Position >= s.Position) && (!s.ByTime || entry.Time >= s.Time)
}

// ReadResult holds verified entries, which the caller owns.
type ReadResult struct {
	Entries []Entry
	// Next is the first entry that was neither returned nor passed over. Neither a read nor a
	// seek crosses an entry that is not here, so Next == From is the explicit answer
	// "this bookie never had entry From".
	Next EntryID
}

// Holding is what a bookie has of one ledger.
type Holding struct {
	// Runs are the entries that are present and not known to be damaged, in rising order.
	Runs []Run
	// Fenced is true when the writer is refused: by a fence, a deletion or the floor.
	Fenced bool
	Bytes  int64
}

// Run is the entries in [From, To).
type Run struct {
	From, To EntryID
}

// Status is a bookie's health and space.
type Status struct {
	// ReadOnly is why entries are refused, or empty.
	ReadOnly string
	// CapacityBytes is what the bookie may use. FreeBytes is what is left of that.
	CapacityBytes, FreeBytes, UsedBytes int64
	Ledgers                             int
	// AccountBytes is the size of each account's ledgers.
	AccountBytes map[Account]int64
	// Damaged lists some of the ledgers in which a read or the scrubber has met damage.
	Damaged []LedgerID
}
