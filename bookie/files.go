package bookie

import (
	"container/list"
	"sync"

	"github.com/terrace/terrace/internal/vfs"
)

// fileCache keeps ledger files open for direct I/O. At most maxIdleFiles stay open unused, and
// the files in use are bounded by the number of readers and writers.
type fileCache struct {
	disk vfs.FS

	mu   sync.Mutex
	open map[*ledger]*ledgerFile
	idle list.List // Of *ledgerFile, the most recently used first.
}

type ledgerFile struct {
	vfs.File
	ledger *ledger
	users  int
	idle   *list.Element
}

func newFileCache(disk vfs.FS) *fileCache {
	return &fileCache{disk: disk, open: map[*ledger]*ledgerFile{}}
}

func (c *fileCache) acquire(l *ledger, create bool) (*ledgerFile, error) {
	c.mu.Lock()
	file := c.open[l]
	if file != nil {
		if file.users++; file.users == 1 {
			c.idle.Remove(file.idle)
		}
	}
	c.mu.Unlock()
	if file != nil {
		return file, nil
	}

	flags := vfs.Direct
	if create {
		flags |= vfs.Create
	}
	opened, err := c.disk.Open(l.path(), flags)
	if err != nil {
		return nil, err
	}
	file = &ledgerFile{File: opened, ledger: l, users: 1}
	c.mu.Lock()
	defer c.mu.Unlock()
	// The loser of a race uses its file once. So does a reader of a deleted ledger, whose
	// space would not return while the file is open.
	if c.open[l] == nil && !l.unlinked.Load() {
		c.open[l] = file
	}
	return file, nil
}

func (c *fileCache) release(file *ledgerFile) {
	var unwanted *ledgerFile
	c.mu.Lock()
	file.users--
	switch {
	case file.users > 0:
	case c.open[file.ledger] != file:
		unwanted = file
	default:
		file.idle = c.idle.PushFront(file)
		if c.idle.Len() > maxIdleFiles {
			unwanted = c.idle.Remove(c.idle.Back()).(*ledgerFile)
			delete(c.open, unwanted.ledger)
		}
	}
	c.mu.Unlock()
	unwanted.discard()
}

// drop closes a ledger's file, as soon as it is unused, and never keeps it open again.
func (c *fileCache) drop(l *ledger) {
	l.unlinked.Store(true)
	var unwanted *ledgerFile
	c.mu.Lock()
	if file := c.open[l]; file != nil && file.users == 0 {
		unwanted = c.idle.Remove(file.idle).(*ledgerFile)
	}
	delete(c.open, l)
	c.mu.Unlock()
	unwanted.discard()
}

// close is called when no file is in use.
func (c *fileCache) close() {
	for l := range c.open {
		c.drop(l)
	}
}

func (f *ledgerFile) discard() {
	if f != nil {
		_ = f.Close() // Durability rests on Sync, which reports its own errors.
	}
}
