package vfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// ErrPowerCut is the result of every operation on a Memory that has lost power.
var ErrPowerCut = errors.New("the power is cut")

// Op is a kind of operation on a Memory.
type Op string

// The operations that a fault sees. All but OpOpen and OpRead count towards CutPowerAfter.
const (
	OpOpen     Op = "open"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpRemove   Op = "remove"
	OpRename   Op = "rename"
	OpMakeDir  Op = "mkdir"
	OpSync     Op = "sync"
	OpSyncDir  Op = "syncdir"
	OpSyncAll  Op = "syncfs"
)

const defaultCapacityBytes = 1 << 40

// Memory is a disk for tests, which keeps only what the FS contract promises when it loses
// power. It refuses unaligned direct I/O, and starts no goroutine.
type Memory struct {
	mu sync.Mutex
	// names is what a running program sees, and durable is what is on the disk. The changes
	// that lead from one to the other are in pending, oldest first.
	names, durable map[string]*inode
	pending        []nameChange
	locked         map[string]bool
	mounts         []string

	seed                     uint64
	capacityBytes, usedBytes int64
	operations, cutAt        int
	openFiles                int
	off                      bool
	fault                    func(Op, string) error
	ignoreSync               func(string) bool
}

// nameChange is atomic. A creation has no from, and a removal has no to.
type nameChange struct {
	dir, from, to string
	node          *inode
}

func (c nameChange) apply(names map[string]*inode) {
	delete(names, c.from)
	if c.to != "" {
		names[c.to] = c.node
	}
}

// NewMemory returns an empty disk.
func NewMemory() *Memory {
	return &Memory{
		names: map[string]*inode{}, durable: map[string]*inode{}, locked: map[string]bool{},
		capacityBytes: defaultCapacityBytes,
	}
}

// do runs one operation under the lock, unless a fault or a power cut comes first.
func (m *Memory) do(op Op, path string, run func() error) error {
	err := m.injected(op, path)
	if err == nil {
		m.mu.Lock()
		if err = m.count(op); err == nil {
			err = run()
		}
		m.mu.Unlock()
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

func (m *Memory) injected(op Op, path string) error {
	m.mu.Lock()
	fault := m.fault
	m.mu.Unlock()
	if fault == nil {
		return nil
	}
	return fault(op, path)
}

func (m *Memory) count(op Op) error {
	if op != OpOpen && op != OpRead && !m.off {
		m.operations++
		m.off = m.operations == m.cutAt
	}
	if m.off {
		return ErrPowerCut
	}
	return nil
}

func isRoot(path string) bool { return filepath.Dir(path) == path }

func (m *Memory) isDir(path string) bool {
	return isRoot(path) || m.names[path] != nil && m.names[path].isDir
}

func (m *Memory) change(c nameChange) {
	c.apply(m.names)
	m.pending = append(m.pending, c)
}

// Open implements FS.
func (m *Memory) Open(path string, flags Flags) (File, error) {
	path = filepath.Clean(path)
	file := &memoryFile{disk: m, path: path, direct: flags&Direct != 0}
	err := m.do(OpOpen, path, func() error {
		dir := filepath.Dir(path)
		if m.names[path] == nil && flags&Create != 0 && m.isDir(dir) {
			m.change(nameChange{dir: dir, to: path, node: newInode()})
		}
		if file.node = m.names[path]; file.node == nil {
			return fs.ErrNotExist
		}
		if file.node.isDir {
			return syscall.EISDIR
		}
		m.openFiles++
		return nil
	})
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Remove implements FS.
func (m *Memory) Remove(path string) error {
	path = filepath.Clean(path)
	return m.do(OpRemove, path, func() error {
		if m.names[path] == nil {
			return fs.ErrNotExist
		}
		m.release(m.names[path])
		m.change(nameChange{dir: filepath.Dir(path), from: path})
		return nil
	})
}

func (m *Memory) release(node *inode) {
	if node != nil {
		m.usedBytes -= node.allocatedBytes
		node.unlinked = true
	}
}

// Rename implements FS.
func (m *Memory) Rename(from, to string) error {
	from, to = filepath.Clean(from), filepath.Clean(to)
	return m.do(OpRename, from, func() error {
		if m.names[from] == nil {
			return fs.ErrNotExist
		}
		if filepath.Dir(from) != filepath.Dir(to) {
			return syscall.EXDEV
		}
		m.release(m.names[to])
		m.change(nameChange{dir: filepath.Dir(from), from: from, to: to, node: m.names[from]})
		return nil
	})
}

// List implements FS.
func (m *Memory) List(dir string) ([]string, error) {
	dir = filepath.Clean(dir)
	var names []string
	err := m.do(OpOpen, dir, func() error {
		if !m.isDir(dir) {
			return fs.ErrNotExist
		}
		for path := range m.names {
			if filepath.Dir(path) == dir {
				names = append(names, filepath.Base(path))
			}
		}
		return nil
	})
	slices.Sort(names)
	return names, err
}

// MakeDir implements FS.
func (m *Memory) MakeDir(dir string) error {
	dir = filepath.Clean(dir)
	return m.do(OpMakeDir, dir, func() error {
		for path := dir; !m.isDir(path); path = filepath.Dir(path) {
			if m.names[path] != nil {
				return syscall.ENOTDIR
			}
			m.names[path], m.durable[path] = &inode{isDir: true}, &inode{isDir: true}
		}
		return nil
	})
}

// SyncDir implements FS.
func (m *Memory) SyncDir(dir string) error {
	dir = filepath.Clean(dir)
	return m.do(OpSyncDir, dir, func() error {
		if !m.isDir(dir) {
			return fs.ErrNotExist
		}
		m.syncNames(func(changed string) bool { return changed == dir })
		return nil
	})
}

func (m *Memory) syncNames(inDir func(string) bool) {
	m.pending = slices.DeleteFunc(m.pending, func(c nameChange) bool {
		if !inDir(c.dir) || m.ignores(c.dir) {
			return false
		}
		c.apply(m.durable)
		return true
	})
}

func (m *Memory) ignores(path string) bool { return m.ignoreSync != nil && m.ignoreSync(path) }

// SyncVolume implements FS.
func (m *Memory) SyncVolume(dir string) error {
	return m.do(OpSyncAll, dir, func() error {
		device := m.device(dir)
		m.syncNames(func(changed string) bool { return m.device(changed) == device })
		for path, node := range m.names {
			if m.device(path) == device && !m.ignores(path) {
				node.sync()
			}
		}
		return nil
	})
}

func (m *Memory) device(path string) uint64 {
	for i, mount := range slices.Backward(m.mounts) {
		if strings.HasPrefix(filepath.Clean(path)+"/", mount+"/") {
			return uint64(i + 1)
		}
	}
	return 0
}

// Lock implements FS.
func (m *Memory) Lock(dir string) (io.Closer, error) {
	dir = filepath.Clean(dir)
	err := m.do(OpOpen, dir, func() error {
		if !m.isDir(dir) {
			return fs.ErrNotExist
		}
		if m.locked[dir] {
			return ErrLocked
		}
		m.locked[dir] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return memoryLock{m, dir}, nil
}

type memoryLock struct {
	disk *Memory
	dir  string
}

func (l memoryLock) Close() error {
	l.disk.set(func() { delete(l.disk.locked, l.dir) })
	return nil
}

// Volume implements FS. All mounts draw on one capacity.
func (m *Memory) Volume(dir string) (Volume, error) {
	var volume Volume
	err := m.do(OpOpen, dir, func() error {
		volume = Volume{Device: m.device(dir), TotalBytes: m.capacityBytes, FreeBytes: max(0, m.capacityBytes-m.usedBytes)}
		return nil
	})
	return volume, err
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
