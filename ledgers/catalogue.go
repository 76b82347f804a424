package ledgers

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/terrace/terrace/internal/meta"
)

// catalogue is the controller's copy of all ledgers, dead marks and the floor. It is a meta.Sink.
type catalogue struct {
	mu      sync.Mutex
	ledgers map[ID]*ledger
	marks   map[ID]deadMark
	floor   floor
	highest ID // Of all the ledgers that it has seen.
	// version rises with each change, so that an idle cluster need not be looked through.
	version uint64
}

// Reset implements meta.Sink. After an error the catalogue is as it was: a partial one would
// let the floor pass an open ledger.
func (c *catalogue) Reset(all []meta.KV) error {
	fresh := catalogue{ledgers: map[ID]*ledger{}, marks: map[ID]deadMark{}}
	for _, kv := range all {
		if err := fresh.apply(meta.Event{KV: kv}); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledgers, c.marks, c.floor, c.highest = fresh.ledgers, fresh.marks, fresh.floor, max(c.highest, fresh.highest)
	c.version++
	return nil
}

// Apply implements meta.Sink.
func (c *catalogue) Apply(events []meta.Event) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version++
	for _, event := range events {
		if err := c.apply(event); err != nil {
			return err
		}
	}
	return nil
}

func (c *catalogue) apply(event meta.Event) (err error) {
	isLedger, isMark := strings.HasPrefix(event.Key, ledgerPrefix), strings.HasPrefix(event.Key, deadPrefix)
	var id ID
	switch {
	case isLedger && event.Deleted:
		id, err = parseKey(event.Key, ledgerPrefix)
		delete(c.ledgers, id)
	case isMark && event.Deleted:
		id, err = parseKey(event.Key, deadPrefix)
		delete(c.marks, id)
	case isLedger:
		var l *ledger
		if l, err = decodeLedger(event.KV); err == nil {
			id, c.ledgers[l.id] = l.id, l
		}
	case isMark:
		var mark deadMark
		if mark, err = decodeMark(event.KV); err == nil {
			id, c.marks[mark.id] = mark.id, mark
		}
	case event.Key == floorKey && !event.Deleted:
		c.floor, err = decodeFloor(event.KV)
	}
	c.highest = max(c.highest, id)
	return err
}

func (c *catalogue) currentVersion() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

// allLedgers returns them oldest first.
func (c *catalogue) allLedgers() []*ledger {
	c.mu.Lock()
	all := slices.Collect(maps.Values(c.ledgers))
	c.mu.Unlock()
	slices.SortFunc(all, func(a, b *ledger) int { return cmp.Compare(a.id, b.id) })
	return all
}

func (c *catalogue) allMarks() []deadMark {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.marks))
}

// floors returns the stored floor, and the ID below which every known ledger is closed. That is
// zero if there has been none.
func (c *catalogue) floors() (stored floor, closedBelow ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	closedBelow = c.floor.id
	if c.highest != 0 {
		closedBelow = max(closedBelow, c.highest+1)
	}
	for id, l := range c.ledgers {
		if l.State != stateClosed {
			closedBelow = min(closedBelow, id)
		}
	}
	return c.floor, closedBelow
}
