package vfs

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
)

// sectorBytes is the unit in which writes reach the disk, in any order.
const sectorBytes = 512

func (m *Memory) set(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// SetSeed chooses what survives a power cut. With zero, the default, nothing unsynced does.
func (m *Memory) SetSeed(seed uint64) { m.set(func() { m.seed = seed }) }

// SetCapacity makes writes fail with ENOSPC once the files would take more than this.
func (m *Memory) SetCapacity(bytes int64) { m.set(func() { m.capacityBytes = bytes }) }

// Mount makes dir a device of its own.
func (m *Memory) Mount(dir string) {
	m.set(func() { m.mounts = append(m.mounts, filepath.Clean(dir)) })
}

// SetFault has fault called before each operation, which fails with any error that it returns.
// It is called with no lock held, so it may block to stall the disk. Nil removes it.
func (m *Memory) SetFault(fault func(op Op, path string) error) { m.set(func() { m.fault = fault }) }

// IgnoreSyncs makes the syncs of matching files and directories succeed and do nothing.
func (m *Memory) IgnoreSyncs(match func(path string) bool) { m.set(func() { m.ignoreSync = match }) }

// CutPowerAfter lets n more operations change the disk, and fails everything from the next on.
func (m *Memory) CutPowerAfter(n int) { m.set(func() { m.cutAt = m.operations + n + 1 }) }

// OpenFiles counts the files that are open.
func (m *Memory) OpenFiles() (n int) {
	m.set(func() { n = m.openFiles })
	return n
}

// FlipBit inverts the lowest bit of one byte of a file, as decay would.
func (m *Memory) FlipBit(path string, offset int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	node := m.names[filepath.Clean(path)]
	if node == nil || offset < 0 || offset >= node.size {
		return fmt.Errorf("%s has no byte %d", path, offset)
	}
	flipped := page(node.pages[offset/BlockBytes].bytes())
	flipped[offset%BlockBytes] ^= 1
	node.pages[offset/BlockBytes] = &flipped
	return nil
}

// AfterKill stops this Memory, and returns the disk as the next process finds it when the
// machine stays up: everything written is visible, and what was unsynced still is unsynced.
func (m *Memory) AfterKill() *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := m.successor()
	next.names, next.durable, next.pending = maps.Clone(m.names), maps.Clone(m.durable), slices.Clone(m.pending)
	next.usedBytes = m.usedBytes
	return next
}

// AfterPowerCut stops this Memory, and returns the disk as it is found when power returns.
// Each unsynced sector, size and change of name is kept or dropped by the seed, and a sector
// may be left holding noise. Mounts, capacity and ignored syncs carry over; faults do not.
func (m *Memory) AfterPowerCut() *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := m.successor()
	cut := newPowerCut(m.seed)
	names := maps.Clone(m.durable)
	for _, change := range m.pending {
		if cut.keeps() {
			change.apply(names)
		}
	}
	for _, path := range sortedKeys(names) {
		node := cut.survivor(names[path])
		next.names[path], next.durable[path] = node, node
		next.usedBytes += node.allocatedBytes
	}
	if m.seed != 0 {
		next.seed = cut.random.Uint64() | 1
	}
	return next
}

func (m *Memory) successor() *Memory {
	m.off = true
	next := NewMemory()
	next.mounts, next.capacityBytes, next.ignoreSync, next.seed = slices.Clone(m.mounts), m.capacityBytes, m.ignoreSync, m.seed
	return next
}

type powerCut struct {
	random *rand.Rand
	// keepChance varies between cuts, since nearly whole writes and nearly absent ones
	// find different bugs.
	keepChance float64
}

func newPowerCut(seed uint64) *powerCut {
	cut := &powerCut{random: rand.New(rand.NewPCG(seed, 0))}
	if seed != 0 {
		chances := []float64{0, 0.1, 0.5, 0.9, 0.99, 1}
		cut.keepChance = chances[cut.random.IntN(len(chances))]
	}
	return cut
}

func (c *powerCut) keeps() bool { return c.random.Float64() < c.keepChance }

// pick chooses among the values that something has had since it was last durable.
func pick[T any](c *powerCut, old []T, current T) T {
	switch {
	case len(old) == 0 || c.keeps():
		return current
	case c.keeps():
		return old[c.random.IntN(len(old))]
	default:
		return old[0]
	}
}

func (c *powerCut) survivor(node *inode) *inode {
	if node.isDir {
		return node
	}
	next := newInode()
	maps.Copy(next.pages, node.pages)
	maps.Copy(next.pages, node.abandoned)
	for _, index := range slices.Sorted(maps.Keys(node.oldPages)) {
		next.pages[index] = c.page(node.oldPages[index], node.pages[index])
	}
	// Bytes beyond the size that survives must read as zeros if the file grows again.
	next.size = slices.Max(append([]int64{node.size}, node.oldSizes...))
	next.truncate(pick(c, node.oldSizes, node.size))
	next.sync()
	next.allocatedBytes = max(node.allocatedBytes, (next.size+BlockBytes-1)/BlockBytes*BlockBytes)
	return next
}

func (c *powerCut) page(old []*page, current *page) *page {
	const tearOneIn = 16
	if c.keepChance == 0 {
		return old[0]
	}
	mixed := new(page)
	for at := 0; at < BlockBytes; at += sectorBytes {
		source := pick(c, old, current)
		sector := mixed[at : at+sectorBytes]
		copy(sector, source.bytes()[at:])
		if source != current && c.random.IntN(tearOneIn) == 0 {
			for i := c.random.IntN(sectorBytes); i < sectorBytes; i++ {
				sector[i] = byte(c.random.Uint32())
			}
		}
	}
	return mixed
}
