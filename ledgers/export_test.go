package ledgers

import (
	"context"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

// Names and timings that the tests outside the package need.
const (
	FloorKey      = floorKey
	DeadPrefix    = deadPrefix
	LedgerPrefix  = ledgerPrefix
	FloorInterval = floorInterval
	HedgeAfter    = hedgeAfter
	MinGapAge     = minGapAge
)

// Stored is a ledger's record.
type Stored = ledger

func (c *Client) Load(ctx context.Context, id ID) (*Stored, error) { return c.load(ctx, id) }

func (l *ledger) ID() ID { return l.id }

func (l *ledger) Closed() bool { return l.State == stateClosed }

func (l *ledger) EnsembleOf(entry bookie.EntryID) []bookie.ID {
	return l.Fragments[l.fragmentOf(entry)].Ensemble
}

func (l *ledger) Revision() meta.Revision { return l.revision }

// AddHolder changes a record behind its writer's back.
func (c *Client) AddHolder(ctx context.Context, l *Stored, holder bookie.ID) error {
	_, err := c.addHolders(ctx, l, []bookie.ID{holder})
	return err
}

func (c *Client) LagBytes() int64 { return c.lag.usedBytes.Load() }

// SetLuck makes placement repeatable.
func (c *Client) SetLuck(luck func() float64) { c.bookies.luck = luck }

// PlantEarlyAck has the writer confirm entries one copy short of its quorum.
func (w *Writer) PlantEarlyAck() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.window.ackQuorum--
}
