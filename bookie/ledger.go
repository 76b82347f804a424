package bookie

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/terrace/terrace/internal/bufpool"
)

const ledgerSuffix = ".ledger"

type ledgerDir struct {
	path         string
	index        int
	volume       *volume
	sharesDevice bool // With the journal.
}

func (d *ledgerDir) file(id LedgerID) string {
	return filepath.Join(d.path, fmt.Sprintf("%016x%s", uint64(id), ledgerSuffix))
}

// ledger is what a bookie knows of one ledger. An idle one has no buffer, index or open file.
type ledger struct {
	id      LedgerID
	account Account
	dir     *ledgerDir

	// Guarded by Bookie.mu.
	waiting            addList
	accepted, answered uint64        // Entries are answered in the order of acceptance.
	changed            chan struct{} // If not nil, closed when committing or writing ends.
	counted            ledgerUsage   // Its share of the bookie's totals.
	claims             int32         // Callers that wait to set writing; they go first.
	committing         bool          // Entries are on their way to the disk, by either path.
	writing            bool          // One goroutine owns the end of the file.
	inJournalQueue     bool
	inFileQueue        bool
	dirty              bool // It is in Bookie.dirty.
	direct             bool // The catalog says that the file may hold more than its checkpoint.
	deleting           bool // No entry is accepted.
	deleted            bool // The catalog has been told; no checkpoint may mention it.

	linked   bool        // The file's name is known to be durable. Guarded by writing.
	unlinked atomic.Bool // The file is not worth keeping open.
	syncing  sync.Mutex

	mu sync.Mutex
	// held is the durable entries. Each is in the buffer, in the file (stored), or lost.
	// Invariant: damaged and stored are subsets of held.
	held, stored, damaged runSet
	confirmed             EntryID
	repairs               uint32 // Counts replaced copies, so that a stale report of damage is dropped.
	buffer                writeBuffer
	// The file is written up to length and durable up to synced.
	length, synced, lastChunk int64
	unsummarised              *unsummarised
	index                     *index
}

// writeBuffer holds entries that are durable in the journal and not yet in the ledger's file.
type writeBuffer struct {
	data  []byte
	spans []span // With offsets into data.
	open  int    // Spans before this one are being written out.
}

// unsummarised is the spans of the last chunks written, which the next summary repeats.
type unsummarised struct {
	previous int64 // The chunk before them.
	chunks   int
	spans    []span
}

// ledgerUsage is what a ledger costs.
type ledgerUsage struct {
	fileBytes, bufferedBytes, memoryBytes int64
}

// diskBytes counts buffered entries as the blocks that they will take.
func (u ledgerUsage) diskBytes() int64 { return u.fileBytes + roundUp(u.bufferedBytes) }

func newLedger(id LedgerID, account Account, dir *ledgerDir) *ledger {
	return &ledger{id: id, account: account, dir: dir, confirmed: NoEntry, lastChunk: noChunk}
}

func (l *ledger) path() string { return l.dir.file(l.id) }

func (l *ledger) usage() (usage ledgerUsage, damaged bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return ledgerUsage{l.length, int64(len(l.buffer.data)), int64(cap(l.buffer.data))}, len(l.damaged) > 0
}

// hasIntact reports whether a copy is here that is not known to be damaged. The caller holds l.mu.
func (l *ledger) hasIntact(id EntryID) bool { return l.held.has(id) && !l.damaged.has(id) }

// sift marks the entries that need no write. A repair is always written, since the copy here
// may have decayed unnoticed.
func (l *ledger) sift(adds addList) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for add := adds.head; add != nil; add = add.next {
		add.replaces = l.held.has(add.Entry.ID)
		add.skip = add.Class != ClassRepair && l.hasIntact(add.Entry.ID)
	}
}

// hold records that an entry is durable. The caller holds l.mu.
func (l *ledger) hold(entry *Entry) {
	if l.held.has(entry.ID) {
		l.repairs++
		l.damaged.remove(runOf(entry.ID))
	} else {
		l.held.add(runOf(entry.ID))
	}
	l.confirmed = max(l.confirmed, entry.Confirmed)
}

// holdLost records entries that were or may have been acknowledged, and have no readable copy.
// The caller holds l.mu.
func (l *ledger) holdLost(run Run) {
	for _, lost := range (runSet{run}).without(l.held) {
		l.held.add(lost)
		l.stored.add(lost)
		l.damaged.add(lost)
	}
}

// bufferEntry makes a journaled entry readable. The caller holds l.mu.
func (l *ledger) bufferEntry(entry *Entry) {
	w := &l.buffer
	if need := len(w.data) + int(encodedBytes(entry)); need > cap(w.data) {
		grown := pooledCopy(w.data, max(need, 2*cap(w.data)))
		bufpool.Put(w.data)
		w.data = grown
	}
	w.spans = appendSpan(w.spans, w.open, entry, int64(len(w.data)))
	w.data = append(entry.appendHeader(w.data), entry.Payload...)
	l.hold(entry)
}

func pooledCopy(data []byte, capacity int) []byte {
	buffer := bufpool.Get(capacity)
	return buffer[:copy(buffer, data)]
}

// dropWritten forgets the spans that have reached the file.
func (w *writeBuffer) dropWritten() {
	old := *w
	*w = writeBuffer{}
	if rest := old.spans[old.open:]; len(rest) > 0 {
		start := rest[0].offset
		w.data = pooledCopy(old.data[start:], len(old.data)-int(start))
		w.spans = slices.Delete(old.spans, 0, old.open)
		for i := range w.spans {
			w.spans[i].offset -= start
		}
	}
	bufpool.Put(old.data)
}

// chunk is a frame that is ready to be appended to a ledger's file.
type chunk struct {
	frame
	data    []byte // From bufpool.
	spans   []span // Its own.
	summary bool
}

// buildChunk encodes the buffered entries, then adds. The data is nil if there is nothing to write.
func (l *ledger) buildChunk(adds addList, secret uint64, summaryChunks int) chunk {
	l.mu.Lock()
	c := chunk{frame: frame{kind: ledgerFrame, secret: secret, number: uint64(l.id), offset: l.length, bodyBytes: len(l.buffer.data)}}
	c.spans = slices.Clone(l.buffer.spans)
	l.buffer.open = len(c.spans)
	for add := range adds.written {
		c.spans = appendSpan(c.spans, 0, &add.Entry, int64(c.bodyBytes))
		c.bodyBytes += int(encodedBytes(&add.Entry))
	}
	if len(c.spans) == 0 {
		l.mu.Unlock()
		return chunk{}
	}
	table := chunkTable{previous: l.lastChunk, synced: l.synced, end: l.stored.end()}
	if u := l.unsummarised; u != nil && (u.chunks+1 >= summaryChunks || len(u.spans) >= summarySpans) {
		c.summary, table.previous, table.spans = true, u.previous, slices.Clip(u.spans)
	}
	c.tableBytes = chunkTableBytes + (len(table.spans)+len(c.spans))*chunkSpanBytes
	c.data = bufpool.Get(int(c.size()))
	tableSpace, body := c.parts(c.data)
	body = append(body[:0], l.buffer.data...)
	l.mu.Unlock()

	for add := range adds.written {
		body = append(add.Entry.appendHeader(body), add.Entry.Payload...)
	}
	for i := range c.spans {
		c.spans[i].offset += c.offset + frameHeaderBytes + int64(c.tableBytes)
		table.end = max(table.end, c.spans[i].To)
	}
	table.spans = append(table.spans, c.spans...)
	table.append(tableSpace[:0])
	c.seal(c.data)
	return c
}

// appended records that a chunk is in the file, and durable if it has adds. It returns the
// ledger's index, if that is loaded.
func (l *ledger) appended(c chunk, adds addList) *index {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buffer.dropWritten()
	for add := range adds.written {
		l.hold(&add.Entry)
	}
	for _, s := range c.spans {
		l.stored.add(s.Run)
	}
	if c.summary {
		l.unsummarised = nil
	} else {
		if l.unsummarised == nil {
			l.unsummarised = &unsummarised{previous: l.lastChunk}
		}
		l.unsummarised.chunks++
		l.unsummarised.spans = append(l.unsummarised.spans, c.spans...)
	}
	l.length, l.lastChunk = c.end(), c.offset
	if adds.head != nil {
		l.synced = l.length
	}
	if l.index != nil {
		l.index.extend(c.spans, l.length)
	}
	return l.index
}

// content returns what the catalog records of the ledger, and whether the file needs a sync first.
func (l *ledger) content() (content ledgerContent, unsynced bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return ledgerContent{
		account: l.account, dir: l.dir.index, length: l.length, lastChunk: l.lastChunk, confirmed: l.confirmed,
		stored: slices.Clone(l.stored), damaged: l.damaged.without(l.held.without(l.stored)),
	}, l.synced < l.length
}

// forget drops a deleted ledger's entries. The caller has set writing.
func (l *ledger) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	bufpool.Put(l.buffer.data)
	l.buffer, l.unsummarised, l.index = writeBuffer{}, nil, nil
	l.held, l.stored, l.damaged = nil, nil, nil
	l.length, l.synced, l.lastChunk = 0, 0, noChunk
}
