package ledgers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

// The keys, each with a record in meta.Put's format. Ledger IDs are 16 hex digits.
//
//	bookies/id/<uuid>   bookieRecord
//	bookies/replicated  {}: `auto` means three copies
//	ledgers/<id>        ledgerRecord
//	ledger-dead/<id>    deadRecord, which takes the place of the ledgerRecord
//	ledger-floor        floorRecord
const (
	recordVersion = 1

	bookiesPrefix = "bookies/"
	bookiePrefix  = bookiesPrefix + "id/"
	replicatedKey = bookiesPrefix + "replicated"

	cataloguePrefix = "ledger" // Covers the three below.
	ledgerPrefix    = "ledgers/"
	deadPrefix      = "ledger-dead/"
	floorKey        = "ledger-floor"

	sequenceKey = "sequences/ledgers"
)

func ledgerKey(id ID) string { return fmt.Sprintf("%s%016x", ledgerPrefix, uint64(id)) }
func deadKey(id ID) string   { return fmt.Sprintf("%s%016x", deadPrefix, uint64(id)) }

func parseKey(key, prefix string) (ID, error) {
	id, err := strconv.ParseUint(strings.TrimPrefix(key, prefix), 16, 64)
	if err != nil {
		return 0, fmt.Errorf("metadata key %q does not name a ledger", key)
	}
	return ID(id), nil
}

type bookieRecord struct {
	Node  int32       `json:"node"`
	Addr  string      `json:"addr"`
	Rack  string      `json:"rack,omitempty"`
	Pool  string      `json:"pool,omitempty"`
	State BookieState `json:"state"`
}

// deadRecord lists the bookies that have yet to confirm that a ledger's bytes are gone.
type deadRecord struct {
	Account bookie.Account `json:"account,omitempty"`
	Holders []bookie.ID    `json:"holders"`
}

// floorRecord bars the creation of ledgers below an ID.
type floorRecord struct {
	Floor ID `json:"floor"`
}

type ledgerState string

// A ledger's state only ever moves down this list.
const (
	stateOpen       ledgerState = "open"
	stateRecovering ledgerState = "recovering"
	stateClosed     ledgerState = "closed"
)

// vacant fills a slot for which there was no bookie. It never acknowledges anything.
var vacant bookie.ID

// fragment names the ensemble of the entries from First up to the next fragment.
type fragment struct {
	First    bookie.EntryID `json:"first"`
	Ensemble []bookie.ID    `json:"ensemble"`
}

// ledgerRecord is a ledger's metadata. One that is shared is immutable: change a clone.
type ledgerRecord struct {
	State     ledgerState    `json:"state"`
	Account   bookie.Account `json:"account"`
	AckQuorum int            `json:"ackQuorum"`
	// Auto means that the number of copies grows with the cluster.
	Auto  bool     `json:"auto,omitempty"`
	Pools []string `json:"pools,omitempty"`
	// Last is the last entry, once the ledger is closed.
	Last bookie.EntryID `json:"last"`
	// Fragments start at entry zero and rise. In a closed ledger none is empty.
	Fragments []fragment `json:"fragments"`
	// Others may hold bytes of the ledger without being in an ensemble. A bookie is named here or
	// in a fragment before it is sent anything, so that deletion misses none.
	Others []bookie.ID `json:"others,omitempty"`
	// Releases counts the times that copies were deleted from Others. A bookie in Bars is in no ensemble.
	Releases int   `json:"releases,omitempty"`
	Bars     []bar `json:"bars,omitempty"`
}

// ledger is a record as it stood at a revision.
type ledger struct {
	ledgerRecord
	id       ID
	revision meta.Revision
}

func decodeLedger(kv meta.KV) (*ledger, error) {
	id, err := parseKey(kv.Key, ledgerPrefix)
	if err != nil {
		return nil, err
	}
	l := &ledger{id: id, revision: kv.Revision}
	if err := meta.Decode(kv, recordVersion, &l.ledgerRecord); err != nil {
		return nil, err
	}
	if err := l.check(); err != nil {
		return nil, fmt.Errorf("metadata record %s: %w", kv.Key, err)
	}
	return l, nil
}

func (r *ledgerRecord) check() error {
	if r.State != stateOpen && r.State != stateRecovering && r.State != stateClosed {
		return fmt.Errorf("unknown state %q", r.State)
	}
	if r.Last < bookie.NoEntry || r.AckQuorum < 1 {
		return fmt.Errorf("impossible last entry %d or ack quorum %d", r.Last, r.AckQuorum)
	}
	if len(r.Fragments) == 0 && (r.State != stateClosed || r.Last != bookie.NoEntry) {
		return errors.New("no fragments")
	}
	for i, f := range r.Fragments {
		if i == 0 && f.First != 0 || i > 0 && f.First <= r.Fragments[i-1].First {
			return fmt.Errorf("fragment %d is out of order", i)
		}
		if len(f.Ensemble) < r.AckQuorum || len(f.Ensemble) > MaxReplicas {
			return fmt.Errorf("fragment %d has %d replicas", i, len(f.Ensemble))
		}
	}
	return nil
}

func (l *ledger) clone() *ledger {
	c := *l
	c.Others, c.Bars = slices.Clone(l.Others), slices.Clone(l.Bars)
	c.Fragments = slices.Clone(l.Fragments)
	for i := range c.Fragments {
		c.Fragments[i].Ensemble = slices.Clone(c.Fragments[i].Ensemble)
	}
	return &c
}

// save is the transaction that stores l if the record is still at l's revision.
func (l *ledger) save() meta.Txn {
	key := ledgerKey(l.id)
	return meta.Txn{
		If:   []meta.Cond{{Key: key, Revision: l.revision}},
		Then: []meta.Op{meta.Put(key, recordVersion, l.ledgerRecord)},
	}
}

func (r *ledgerRecord) lastFragment() fragment { return r.Fragments[len(r.Fragments)-1] }

// span returns the entries of a fragment, in a ledger that ends with last.
func (r *ledgerRecord) span(index int, last bookie.EntryID) bookie.Run {
	run := bookie.Run{From: r.Fragments[index].First, To: last + 1}
	if index+1 < len(r.Fragments) {
		run.To = min(run.To, r.Fragments[index+1].First)
	}
	return run
}

// fragmentOf returns the index of the fragment that holds an entry.
func (r *ledgerRecord) fragmentOf(entry bookie.EntryID) int {
	index := len(r.Fragments) - 1
	for r.Fragments[index].First > entry {
		index--
	}
	return index
}

// replace gives a slot to another bookie from an entry on, which is not before the last fragment.
func (r *ledgerRecord) replace(first bookie.EntryID, slot int, with bookie.ID) {
	if last := r.lastFragment(); last.First < first {
		r.Fragments = append(r.Fragments, fragment{First: first, Ensemble: slices.Clone(last.Ensemble)})
	}
	r.assign(len(r.Fragments)-1, slot, with)
}

// assign gives a slot of one fragment to a bookie, widening the ensemble if need be.
func (r *ledgerRecord) assign(index, slot int, to bookie.ID) {
	holders := r.holders()
	f := &r.Fragments[index]
	for len(f.Ensemble) <= slot {
		f.Ensemble = append(f.Ensemble, vacant)
	}
	f.Ensemble[slot] = to
	r.setHolders(holders)
}

// close ends the ledger, and drops the fragments that hold nothing.
func (r *ledgerRecord) close(last bookie.EntryID) {
	holders := r.holders()
	r.State, r.Last = stateClosed, last
	r.Fragments = slices.DeleteFunc(r.Fragments, func(f fragment) bool { return f.First > last })
	r.setHolders(holders)
}

// members returns the bookies of all ensembles, each once.
func (r *ledgerRecord) members() []bookie.ID {
	var all []bookie.ID
	for _, f := range r.Fragments {
		all = union(all, f.Ensemble)
	}
	return all
}

// holders returns every bookie that may have bytes of the ledger.
func (r *ledgerRecord) holders() []bookie.ID { return union(r.members(), r.Others) }

// setHolders keeps in Others those of the bookies that are in no ensemble.
func (r *ledgerRecord) setHolders(holders []bookie.ID) {
	members := r.members()
	r.Others = union(members, holders)[len(members):]
}

// union appends to set the bookies that it lacks.
func union(set, more []bookie.ID) []bookie.ID {
	for _, id := range more {
		if id != vacant && !slices.Contains(set, id) {
			set = append(set, id)
		}
	}
	return set
}

// load reads a ledger's record.
func (c *Client) load(ctx context.Context, id ID) (*ledger, error) {
	kv, err := c.store.Get(ctx, ledgerKey(id))
	if err != nil {
		return nil, fmt.Errorf("reading the record of ledger %d: %w", id, err)
	}
	if kv.Revision == 0 {
		return nil, fmt.Errorf("ledger %d: %w", id, ErrNotFound)
	}
	return decodeLedger(kv)
}

// update applies a change by compare-and-swap, starting from l and then from whatever has taken
// its place. The change reports false to leave the record as it is.
func (c *Client) update(ctx context.Context, l *ledger, change func(*ledger) bool) (*ledger, error) {
	for {
		next := l.clone()
		if !change(next) {
			return l, nil
		}
		var err error
		if next.revision, err = c.store.Commit(ctx, next.save()); err == nil {
			return next, nil
		}
		if !errors.Is(err, meta.ErrConflict) {
			return nil, fmt.Errorf("changing the record of ledger %d: %w", l.id, err)
		}
		if l, err = c.load(ctx, l.id); err != nil {
			return nil, err
		}
	}
}

// addHolders notes bookies in the record before they are sent copies.
func (c *Client) addHolders(ctx context.Context, l *ledger, more []bookie.ID) (*ledger, error) {
	return c.update(ctx, l, func(l *ledger) bool {
		before := len(l.Others)
		l.setHolders(union(l.holders(), more))
		return len(l.Others) > before
	})
}
