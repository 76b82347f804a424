package partition

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"hash"
)

const (
	keySlotBytes = 24
	rankBytes    = 16
	// minKeySlots leaves room for a key, so that every pass gets further than the last.
	minKeySlots = 4
)

// keyMap holds the last offset of each key, in fixed memory. A key is known by 128 bits of its
// SHA-256 under a secret salt, so nobody can choose two keys that pass for one.
type keyMap struct {
	slots  []keySlot // Open addressing. Invariant: one at least is vacant.
	ranks  []rank    // One for each slot, or none. With them a slot holds the record of highest rank.
	room   int
	salt   [16]byte
	hasher hash.Hash
	sum    [sha256.Size]byte
}

type keySlot struct {
	digest [2]uint64
	end    int64 // The offset after the key's last record. Zero if the slot is vacant.
}

// rank orders the records of a key across clusters. Those of one origin are in the same order
// everywhere, so their offsets decide a tie.
type rank struct {
	timeMs int64
	origin uint32
}

// newKeyMap has room for that many keys, or for as many as fit the memory.
func newKeyMap(keys, memoryBytes int64, ranked bool) *keyMap {
	slotBytes := int64(keySlotBytes)
	if ranked {
		slotBytes += rankBytes
	}
	slots := int(max(minKeySlots, min(2*keys, memoryBytes/slotBytes)))
	m := &keyMap{slots: make([]keySlot, slots), room: slots - slots/4, hasher: sha256.New()}
	if ranked {
		m.ranks = make([]rank, slots)
	}
	_, _ = rand.Read(m.salt[:]) // It never fails.
	return m
}

// find returns the index of a key's slot, or the vacant one that it would take.
func (m *keyMap) find(key []byte) (uint64, [2]uint64) {
	m.hasher.Reset()
	m.hasher.Write(m.salt[:])
	m.hasher.Write(key)
	sum := m.hasher.Sum(m.sum[:0])
	digest := [2]uint64{binary.LittleEndian.Uint64(sum), binary.LittleEndian.Uint64(sum[8:])}
	for i := digest[0]; ; i++ {
		i %= uint64(len(m.slots))
		if slot := &m.slots[i]; slot.end == 0 || slot.digest == digest {
			return i, digest
		}
	}
}

// put reports false if the key is new and the map is full.
func (m *keyMap) put(key []byte, offset int64, r rank) bool {
	i, digest := m.find(key)
	if m.slots[i].end == 0 {
		if m.room == 0 {
			return false
		}
		m.room--
	}
	m.slots[i].digest = digest
	m.offer(i, offset, r)
	return true
}

// offer gives a slot to a record, unless a better one has it.
func (m *keyMap) offer(i uint64, offset int64, r rank) (wins bool) {
	slot := &m.slots[i]
	order := cmp.Compare(offset+1, slot.end)
	if m.ranks != nil && slot.end != 0 {
		order = cmp.Or(cmp.Compare(r.timeMs, m.ranks[i].timeMs), cmp.Compare(r.origin, m.ranks[i].origin), order)
	}
	if order < 0 {
		return false
	}
	if slot.end = offset + 1; m.ranks != nil {
		m.ranks[i] = r
	}
	return true
}

// contest sets a record against the best that the map has of its key, if it has any. One that was
// compacted before, and so is not in the map, may win, and then beats those that follow.
func (m *keyMap) contest(key []byte, offset int64, r rank) (wins, contested bool) {
	i, _ := m.find(key)
	if m.slots[i].end == 0 {
		return true, false
	}
	return m.offer(i, offset, r), true
}

// superseded reports whether the map has a later record of the key.
func (m *keyMap) superseded(key []byte, offset int64) bool {
	i, _ := m.find(key)
	return m.slots[i].end > offset+1
}
