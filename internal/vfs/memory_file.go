package vfs

import (
	"bytes"
	"io"
	"io/fs"
	"syscall"

	"github.com/terrace/terrace/internal/bufpool"
)

// A page never changes once it is in an inode, so versions and disks share them. Nil is zeros.
type page [BlockBytes]byte

var zeroPage page

func (p *page) bytes() []byte {
	if p == nil {
		return zeroPage[:]
	}
	return p[:]
}

type inode struct {
	isDir, unlinked      bool
	size, allocatedBytes int64
	pages                map[int64]*page
	// oldPages and oldSizes hold what was replaced since the last sync, the durable value first.
	oldPages map[int64][]*page
	oldSizes []int64
	// abandoned holds the durable version of each page whose sync failed. As on Linux, such a
	// page reads as written, but no further sync takes it to the disk.
	abandoned map[int64]*page
}

func newInode() *inode {
	return &inode{pages: map[int64]*page{}, oldPages: map[int64][]*page{}, abandoned: map[int64]*page{}}
}

func (n *inode) setPage(index int64, p *page) {
	old := n.pages[index]
	if durable, ok := n.abandoned[index]; ok {
		old = durable
		delete(n.abandoned, index)
	}
	n.oldPages[index] = append(n.oldPages[index], old)
	n.pages[index] = p
}

func (n *inode) setSize(size int64) {
	n.oldSizes = append(n.oldSizes, n.size)
	n.size = size
}

func (n *inode) sync() {
	clear(n.oldPages)
	n.oldSizes = nil
}

func (n *inode) failSync() {
	for index, versions := range n.oldPages {
		n.abandoned[index] = versions[0]
	}
	clear(n.oldPages)
}

func (n *inode) write(data []byte, offset int64) {
	if end := offset + int64(len(data)); end > n.size {
		n.setSize(end)
	}
	for len(data) > 0 {
		index, within := offset/BlockBytes, offset%BlockBytes
		count := min(len(data), int(BlockBytes-within))
		var next *page
		if !bytes.Equal(data[:count], zeroPage[:]) {
			next = new(page)
			if count < BlockBytes {
				copy(next[:], n.pages[index].bytes())
			}
			copy(next[within:], data)
		}
		n.setPage(index, next)
		data, offset = data[count:], offset+int64(count)
	}
}

func (n *inode) truncate(size int64) {
	for index := size / BlockBytes; index*BlockBytes < n.size; index++ {
		var next *page
		if keep := size - index*BlockBytes; keep > 0 {
			next = new(page)
			copy(next[:keep], n.pages[index].bytes())
		}
		n.setPage(index, next)
	}
	n.setSize(size)
}

type memoryFile struct {
	disk           *Memory
	node           *inode
	path           string
	direct, closed bool
}

func (f *memoryFile) do(op Op, run func() error) error {
	return f.disk.do(op, f.path, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return run()
	})
}

func (f *memoryFile) misaligned(p []byte, offset int64) bool {
	return offset < 0 || f.direct && (offset%BlockBytes != 0 || len(p)%BlockBytes != 0 || !bufpool.Aligned(p))
}

// allocate sets the space that the file takes, and fails if the disk lacks it.
func (f *memoryFile) allocate(size int64) error {
	size = (size + BlockBytes - 1) / BlockBytes * BlockBytes
	growth := size - f.node.allocatedBytes
	if f.node.unlinked {
		return nil
	}
	if growth > 0 && f.disk.usedBytes+growth > f.disk.capacityBytes {
		return syscall.ENOSPC
	}
	f.disk.usedBytes += growth
	f.node.allocatedBytes = size
	return nil
}

func (f *memoryFile) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	err := f.do(OpRead, func() error {
		if f.misaligned(p, offset) {
			return syscall.EINVAL
		}
		for want := int(min(int64(len(p)), f.node.size-offset)); done < want; {
			at := offset + int64(done)
			done += copy(p[done:want], f.node.pages[at/BlockBytes].bytes()[at%BlockBytes:])
		}
		return nil
	})
	if err == nil && done < len(p) {
		err = io.EOF
	}
	return done, err
}

func (f *memoryFile) WriteAt(p []byte, offset int64) (int, error) {
	done := 0
	err := f.do(OpWrite, func() error {
		if f.misaligned(p, offset) {
			return syscall.EINVAL
		}
		full := f.allocate(max(f.node.allocatedBytes, offset+int64(len(p))))
		// A write that does not fit still fills the space that the file has.
		if done = len(p); full != nil {
			done = int(max(0, f.node.allocatedBytes-offset))
		}
		if done > 0 {
			f.node.write(p[:done], offset)
		}
		return full
	})
	return done, err
}

func (f *memoryFile) Sync() error {
	err := f.do(OpSync, func() error {
		if !f.disk.ignores(f.path) {
			f.node.sync()
		}
		return nil
	})
	if err != nil {
		f.disk.set(func() {
			if !f.disk.off {
				f.node.failSync()
			}
		})
	}
	return err
}

func (f *memoryFile) Size() (size int64, err error) {
	err = f.do(OpRead, func() error {
		size = f.node.size
		return nil
	})
	return size, err
}

func (f *memoryFile) Truncate(size int64) error {
	return f.do(OpTruncate, func() error {
		if err := f.allocate(size); err != nil {
			return err
		}
		f.node.truncate(size)
		return nil
	})
}

func (f *memoryFile) Reserve(size int64) error {
	return f.do(OpTruncate, func() error { return f.allocate(max(size, f.node.allocatedBytes)) })
}

func (f *memoryFile) Close() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	f.disk.openFiles--
	return nil
}
