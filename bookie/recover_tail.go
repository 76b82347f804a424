package bookie

import (
	"errors"
	"io/fs"

	"github.com/terrace/terrace/internal/vfs"
)

// tailChunk is a chunk found beyond a ledger's checkpoint.
type tailChunk struct {
	offset, end  int64
	entriesEnd   EntryID // Of the whole file up to here.
	intact, lost runSet
	confirmed    EntryID
}

// recoverTail adopts the chunks beyond the checkpoint, and cuts the file at the first torn one.
// A bad chunk is not torn but damaged if a later one says that the file was synced past it.
func (b *Bookie) recoverTail(l *ledger) (err error) {
	file, err := b.disk.Open(l.path(), vfs.Direct)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // The mark comes before the file.
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	reader, err := newFrameReader(file, ledgerFrame, b.identity.Secret, readAheadBytes)
	if err != nil {
		return err
	}
	chunks, synced, err := scanTail(reader, l.id, l.length)
	if err != nil {
		return err
	}
	l.adoptTail(chunks, synced)
	if len(l.damaged) > 0 {
		b.log.Error().Str("file", l.path()).Uint64("ledger", uint64(l.id)).Msg("entries are damaged")
	}
	if err := cutFile(file, l.length); err != nil {
		return err
	}
	return file.Sync()
}

// scanTail returns the chunks with an intact table, and how far the file is known to be durable.
func scanTail(reader *frameReader, id LedgerID, offset int64) (chunks []tailChunk, synced int64, err error) {
	for offset < reader.size {
		f, data, err := reader.table(offset, uint64(id))
		if errors.Is(err, errNoFrame) {
			offset += blockBytes
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		table, err := parseChunkTable(f, data)
		if err != nil {
			return nil, 0, err
		}
		synced = max(synced, table.synced)
		c, err := checkChunk(reader, id, f, table)
		if err != nil {
			return nil, 0, err
		}
		chunks, offset = append(chunks, c), f.end()
	}
	return chunks, synced, nil
}

func checkChunk(reader *frameReader, id LedgerID, f frame, table chunkTable) (tailChunk, error) {
	c := tailChunk{offset: f.offset, end: f.end(), entriesEnd: table.end, confirmed: NoEntry}
	// If the file ends inside the chunk there is no data, and every entry counts as lost.
	data, err := reader.bytes(f.offset, int(f.size()))
	if err != nil && !errors.Is(err, errNoFrame) {
		return c, err
	}
	for _, s := range table.spans {
		if s.offset < f.offset {
			continue // A summary's copy of an earlier chunk's span.
		}
		var entries []byte
		if data != nil {
			entries = data[s.offset-f.offset:][:s.length]
		}
		s.entries(id, entries, func(id EntryID, entry *Entry) bool {
			if entry == nil {
				c.lost.add(runOf(id))
			} else {
				c.intact.add(runOf(id))
				c.confirmed = max(c.confirmed, entry.Confirmed)
			}
			return true
		})
	}
	return c, nil
}

// adoptTail is called before the ledger is shared.
func (l *ledger) adoptTail(chunks []tailChunk, synced int64) {
	var doubtfulEnd EntryID
	for _, c := range chunks {
		if c.offset > l.length && l.length < synced {
			// Nothing says which entries the unreadable chunks held, except that they were below
			// this. No gap down there may be called an absence.
			doubtfulEnd = c.entriesEnd
		}
		if c.offset > max(l.length, synced) || c.offset >= synced && len(c.lost) > 0 {
			break
		}
		for _, run := range c.intact {
			l.held.add(run)
			l.stored.add(run)
			l.damaged.remove(run)
		}
		for _, run := range c.lost {
			l.holdLost(run)
			l.damaged.add(run)
		}
		l.length, l.lastChunk, l.confirmed = c.end, c.offset, max(l.confirmed, c.confirmed)
	}
	if doubtfulEnd > 0 {
		l.holdLost(Run{0, doubtfulEnd})
	}
	l.synced = l.length
}
