package bookie

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/terrace/terrace/internal/bufpool"
)

const (
	// maxReadEntries bounds a result whose payloads are tiny.
	maxReadEntries = 1 << 16
	// maxPieceBytes bounds one read from a file, unless a single entry is larger.
	maxPieceBytes = 4 << 20
	// maxPieceGapBytes is how much padding and how many stale copies one read may pass over.
	maxPieceGapBytes = 64 << 10
)

// cursor is a read in progress.
type cursor struct {
	ReadResult
	to        EntryID
	seek      Seek // Zero once an entry has been selected.
	roomBytes int64
	full      bool
	// oneSpan narrows reads after one has failed, to find out which span is at fault.
	oneSpan bool
	// lost is the entries at Next that could not be read, and repairs was l.repairs before the attempt.
	lost    Run
	repairs uint32
}

// piece is consecutive spans that one read of the file, or one copy from the buffer, yields.
type piece struct {
	spans  []span
	data   []byte // Nil until it has been read.
	offset int64  // Of data, in the terms of the spans' offsets.
}

// Read implements Service.
func (b *Bookie) Read(ctx context.Context, request ReadRequest) (ReadResult, error) {
	if request.From < 0 {
		return ReadResult{}, fmt.Errorf("entry ID %d is out of range", request.From)
	}
	if err := b.enter(ctx); err != nil {
		return ReadResult{}, err
	}
	defer b.running.Done()
	if request.Fence {
		if _, err := b.fence(ctx, request.Ledger); err != nil {
			return ReadResult{}, err
		}
	}
	l, err := b.readable(request.Ledger)
	if l == nil {
		return ReadResult{Next: request.From}, err
	}
	c := &cursor{ReadResult: ReadResult{Next: request.From}, to: request.To, seek: request.Seek, roomBytes: int64(request.MaxBytes)}
	if err := b.advance(ctx, l, c); err != nil {
		return ReadResult{}, err
	}
	// Until a deletion is durable, its entries are not known to be gone.
	if _, err := b.readable(request.Ledger); err != nil {
		return ReadResult{}, err
	}
	if c.lost.contains(c.Next) {
		if b.noteDamage(l, c) {
			b.suspect(l.id)
		}
		if len(c.Entries) == 0 {
			return ReadResult{}, fmt.Errorf("ledger %d, entry %d: %w", l.id, c.Next, ErrDamaged)
		}
	}
	return c.ReadResult, nil
}

// Inspect implements Service.
func (b *Bookie) Inspect(ctx context.Context, ids []LedgerID) ([]Holding, error) {
	if err := b.enter(ctx); err != nil {
		return nil, err
	}
	defer b.running.Done()
	holdings := make([]Holding, len(ids))
	for i, id := range ids {
		b.mu.Lock()
		l := b.ledgers[id]
		holdings[i].Fenced = b.isFenced(id)
		if l != nil {
			holdings[i].Bytes = l.counted.diskBytes()
		}
		b.mu.Unlock()
		if l != nil {
			l.mu.Lock()
			holdings[i].Runs = l.held.without(l.damaged)
			l.mu.Unlock()
		}
	}
	return holdings, nil
}

// readable returns the ledger, or nil if it is not here.
func (b *Bookie) readable(id LedgerID) (*ledger, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.ledgers[id]
	if l != nil && l.deleted {
		return nil, errBeingDeleted
	}
	return l, nil
}

// advance reads until the cursor is full, or meets its end, an absent entry or a lost one.
func (b *Bookie) advance(ctx context.Context, l *ledger, c *cursor) error {
	var x *index
	for !c.full && !c.lost.contains(c.Next) {
		if err := ctx.Err(); err != nil {
			return err
		}
		p, needsIndex := l.plan(c, x)
		if !needsIndex && len(p.spans) == 0 {
			return nil
		}
		var err error
		switch {
		case needsIndex:
			err = b.withReadSlot(ctx, func() (err error) {
				x, err = b.loadIndex(ctx, l)
				return err
			})
		case p.data == nil:
			err = b.withReadSlot(ctx, func() error { return b.readPiece(l, c, p) })
		default:
			c.take(l.id, p)
		}
		if err != nil {
			return fmt.Errorf("read ledger %d: %w", l.id, err)
		}
	}
	return nil
}

func (b *Bookie) withReadSlot(ctx context.Context, read func() error) error {
	select {
	case b.readSlots <- struct{}{}:
		defer func() { <-b.readSlots }()
		return read()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// plan passes over the spans that the seek rules out, and says where the next entries are.
func (l *ledger) plan(c *cursor, x *index) (p piece, needsIndex bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.repairs = l.repairs
	for end := min(c.to, l.held.endOfRun(c.Next)); c.Next < end; {
		s, limit, buffered := l.buffer.find(c.Next, end)
		var rest []span
		if !buffered {
			if x == nil || x.through != l.length {
				return piece{}, true
			}
			if rest = x.spans[x.search(c.Next):]; len(rest) > 0 && rest[0].From > c.Next {
				limit, rest = min(limit, rest[0].From), nil
			}
			if len(rest) == 0 {
				c.lost = Run{c.Next, limit}
				break
			}
			s, rest = rest[0], rest[1:]
		}
		s.Run = Run{c.Next, min(s.To, limit)}
		switch {
		case !s.mayHold(c.seek):
			c.Next = s.To
		case len(c.Entries) > 0 && !s.fits(c.roomBytes):
			return piece{}, false
		case buffered:
			return piece{spans: []span{s}, data: slices.Clone(l.buffer.data[s.offset : s.offset+s.length]), offset: s.offset}, false
		default:
			return c.gather(s, rest, limit), false
		}
	}
	return piece{}, false
}

// find returns the newest buffered span that holds id, if any does. From limit on, a newer one
// must be looked for.
func (w *writeBuffer) find(id, end EntryID) (s span, limit EntryID, found bool) {
	limit = end
	for _, s := range slices.Backward(w.spans) {
		if s.contains(id) {
			return s, limit, true
		}
		if s.From > id {
			limit = min(limit, s.From)
		}
	}
	return span{}, limit, false
}

// fits spares a read of one large entry that would then be left out.
func (s span) fits(roomBytes int64) bool {
	return s.length <= spanBytes || s.length-EntryHeaderBytes <= roomBytes
}

// gather adds the spans that follow the first, by entry and in the file, as far as they are wanted.
func (c *cursor) gather(first span, rest []span, limit EntryID) piece {
	p := piece{spans: []span{first}, offset: first.offset &^ (blockBytes - 1)}
	room, last := c.roomBytes-first.length, first
	for _, s := range rest {
		gap := s.offset - (last.offset + last.length)
		if c.oneSpan || room <= 0 || !s.fits(room) || s.From != last.To || s.From >= limit ||
			gap < 0 || gap > maxPieceGapBytes || s.offset+s.length-p.offset > maxPieceBytes {
			break
		}
		s.To = min(s.To, limit)
		p.spans, room, last = append(p.spans, s), room-s.length, s
	}
	return p
}

// readPiece fails only if the file cannot be opened. What cannot be read from it is lost.
func (b *Bookie) readPiece(l *ledger, c *cursor, p piece) error {
	file, err := b.files.acquire(l, false)
	if errors.Is(err, fs.ErrNotExist) {
		c.lost = p.spans[0].Run
		return nil
	}
	if err != nil {
		return err
	}
	defer b.files.release(file)
	last := p.spans[len(p.spans)-1]
	p.data = bufpool.New(int(roundUp(last.offset + last.length - p.offset)))
	n, err := file.ReadAt(p.data, p.offset)
	b.metrics.readBytes.Add(float64(n))
	switch {
	case err == nil || errors.Is(err, io.EOF):
		p.data = p.data[:n]
		c.take(l.id, p)
	case c.oneSpan:
		b.log.Warn().Err(err).Msg("cannot read a ledger file")
		c.lost = p.spans[0].Run
	default:
		c.oneSpan = true
	}
	return nil
}

// take verifies the piece's entries and moves the cursor over them.
func (c *cursor) take(ledger LedgerID, p piece) {
	for _, s := range p.spans {
		size := int64(len(p.data))
		data := p.data[min(s.offset-p.offset, size):min(s.offset-p.offset+s.length, size)]
		if !s.entries(ledger, data, c.visit) {
			return
		}
	}
}

func (c *cursor) visit(id EntryID, entry *Entry) bool {
	if entry == nil {
		c.lost = runOf(id)
		return false
	}
	if c.seek.Selects(entry) {
		size := int64(len(entry.Payload))
		if c.full = len(c.Entries) > 0 && size > c.roomBytes || len(c.Entries) == maxReadEntries; c.full {
			return false
		}
		c.Entries, c.seek, c.roomBytes = append(c.Entries, *entry), Seek{}, c.roomBytes-size
	}
	c.Next = id + 1
	return true
}

// noteDamage records what the cursor could not read, and reports whether that is news.
func (b *Bookie) noteDamage(l *ledger, c *cursor) bool {
	l.mu.Lock()
	news := l.repairs == c.repairs && l.held.has(c.lost.From) && l.damaged.endOfRun(c.lost.From) < c.lost.To
	if news {
		l.damaged.add(c.lost)
	}
	l.mu.Unlock()
	if news {
		b.damageChanged(l)
		b.metrics.damagedEntries.Add(float64(c.lost.To - c.lost.From))
		b.log.Error().Str("file", l.path()).Uint64("ledger", uint64(l.id)).
			Int64("from", int64(c.lost.From)).Int64("to", int64(c.lost.To)).Msg("entries are damaged")
	}
	return news
}

func (b *Bookie) damageChanged(l *ledger) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.markDirty(l)
	b.recount(l)
}
