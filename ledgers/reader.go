package ledgers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/bookie"
)

const (
	// hedgeAfter is how long a read waits for one replica before it also asks the next.
	hedgeAfter = 200 * time.Millisecond
	// slowReadMemory is how long a bookie that was slow to read is asked after the others.
	slowReadMemory = 10 * time.Second
)

// Reader reads a ledger's confirmed entries. It holds nothing that needs closing.
type Reader struct {
	client  *Client
	id      ID
	ledger  atomic.Pointer[ledger] // Invariant: it covers every entry up to last.
	last    atomic.Int64
	writing atomic.Bool // A writer keeps ledger current.
}

func (r *Reader) init(c *Client, l *ledger, last bookie.EntryID) {
	r.client, r.id = c, l.id
	r.ledger.Store(l)
	r.last.Store(int64(last))
}

func newReader(c *Client, closed *ledger) *Reader {
	r := &Reader{}
	r.init(c, closed, closed.Last)
	return r
}

// OpenReader opens a closed ledger.
func (c *Client) OpenReader(ctx context.Context, id ID) (*Reader, error) {
	l, err := c.load(ctx, id)
	if err != nil {
		return nil, err
	}
	if l.State != stateClosed {
		return nil, fmt.Errorf("ledger %d: %w", id, ErrNotClosed)
	}
	if err := c.knowBookies(ctx, l); err != nil {
		return nil, err
	}
	return newReader(c, l), nil
}

// ID returns the ledger's ID.
func (r *Reader) ID() ID { return r.id }

// Last returns the last entry that may be read, or bookie.NoEntry.
func (r *Reader) Last() bookie.EntryID { return bookie.EntryID(r.last.Load()) }

// Read returns consecutive, verified entries, beginning with the first at or after from that the
// seek selects. It returns none only if there is no such entry up to Last. The payloads stay within
// maxBytes, except that the first is whole. The error is ErrNotFound once the ledger is deleted.
func (r *Reader) Read(ctx context.Context, from bookie.EntryID, seek bookie.Seek, maxBytes int) ([]bookie.Entry, error) {
	from = max(from, 0)
	for last := r.Last(); from <= last; {
		l := r.ledger.Load()
		index := l.fragmentOf(from)
		request := bookie.ReadRequest{Ledger: r.id, From: from, To: l.span(index, last).To, Seek: seek, MaxBytes: maxBytes}
		result, err := r.readAny(ctx, r.sources(l, index), request)
		if err != nil {
			if err := r.reload(ctx, l, err); err != nil {
				return nil, err
			}
			continue
		}
		if len(result.Entries) > 0 {
			return result.Entries, nil
		}
		from = result.Next
	}
	return nil, nil
}

// reload returns nil if there is a newer record than the one with which a read has failed.
func (r *Reader) reload(ctx context.Context, used *ledger, failure error) error {
	if r.ledger.Load() != used {
		return nil
	}
	if r.writing.Load() || ctx.Err() != nil || !r.client.store.Available() {
		return failure
	}
	l, err := r.client.load(ctx, r.id)
	if err != nil {
		return err
	}
	if l.revision <= used.revision || l.State == stateClosed && l.Last < r.Last() {
		return failure
	}
	if err := r.client.knowBookies(ctx, l); err != nil {
		return err
	}
	r.ledger.CompareAndSwap(used, l)
	return nil
}

// sources orders the bookies to ask for a fragment's entries. A ledger has one writer, so a copy
// is good wherever it is found, and bookies outside the ensemble serve as a last resort.
func (r *Reader) sources(l *ledger, index int) []*member {
	type source struct {
		*member
		penalty int
	}
	list, ensemble := r.client.bookies.load(), l.Fragments[index].Ensemble
	var ranked []source
	for _, id := range union(union(nil, ensemble), l.holders()) {
		m := list.byID[id]
		if m == nil || m.condition() == forgotten {
			continue
		}
		slowAt := m.slowReadAt.Load()
		s := source{member: m}
		for _, against := range [...]bool{
			m.condition() == down,
			!slices.Contains(ensemble, id),
			slowAt != nil && time.Since(*slowAt) < slowReadMemory,
			!m.local.Load(),
		} {
			if s.penalty *= 2; against {
				s.penalty++
			}
		}
		ranked = append(ranked, s)
	}
	slices.SortStableFunc(ranked, func(a, b source) int { return cmp.Compare(a.penalty, b.penalty) })
	members := make([]*member, len(ranked))
	for i, s := range ranked {
		members[i] = s.member
	}
	return members
}

// readAny returns the first answer that gets past request.From. It moves on to the next bookie
// when one fails or lacks the entry, and also, without giving that one up, when it is slow.
func (r *Reader) readAny(ctx context.Context, sources []*member, request bookie.ReadRequest) (bookie.ReadResult, error) {
	calls := newFanOut[bookie.ReadResult](ctx, r.client)
	defer calls.stop()
	for asked, waiting := 0, 0; calls.ctx.Err() == nil && (asked < len(sources) || waiting > 0); {
		var hedge <-chan time.Time
		if asked < len(sources) {
			m := sources[asked]
			calls.once(asked, func(ctx context.Context) (bookie.ReadResult, error) {
				result, err := m.read(ctx, request)
				if err == nil && result.Next == request.From {
					err = fmt.Errorf("bookie %s does not have it", m.id)
				}
				return result, err
			})
			if asked++; asked > 1 {
				r.client.metrics.readFailovers.Inc()
			}
			if waiting++; asked < len(sources) {
				hedge = time.After(hedgeAfter)
			}
		}
		switch a, ok := calls.next(hedge); {
		case ok && a.err == nil:
			return a.value, nil
		case ok:
			waiting--
		case calls.ctx.Err() == nil:
			sources[asked-1].slowReadAt.Store(new(time.Now()))
		}
	}
	return bookie.ReadResult{}, calls.failure(fmt.Sprintf("reading entry %d of ledger %d", request.From, r.id))
}

// read makes one attempt, and turns an answer that cannot be right into an error.
func (m *member) read(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
	return call(ctx, m, requestTimeout, func(ctx context.Context, s bookie.Service) (bookie.ReadResult, error) {
		result, err := s.Read(ctx, request)
		if err == nil {
			err = checkRead(request, result)
		}
		return result, err
	})
}

func checkRead(request bookie.ReadRequest, result bookie.ReadResult) error {
	first := result.Next - bookie.EntryID(len(result.Entries))
	if first < request.From || result.Next > request.To || first > request.From && request.Seek == (bookie.Seek{}) {
		return fmt.Errorf("asked for entries %d to %d, and given %d to %d", request.From, request.To, first, result.Next)
	}
	for i := range result.Entries {
		entry, id := &result.Entries[i], first+bookie.EntryID(i)
		if entry.Ledger != request.Ledger || entry.ID != id || !entry.Intact() {
			return fmt.Errorf("entry %d: %w", id, bookie.ErrDamaged)
		}
	}
	return nil
}
