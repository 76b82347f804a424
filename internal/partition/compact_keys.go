package partition

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"hash"
)

const (
	keySlotBytes = 24
	// minKeySlots leaves room for a key, so that every pass gets further than the last.
	minKeySlots = 4
)

// keyMap holds the last offset of each key, in fixed memory. A key is known by 128 bits of its
// SHA-256 under a secret salt, so nobody can choose two keys that pass for one.
type keyMap struct {
	slots  []keySlot // Open addressing. Invariant: one at least is vacant.
	room   int
	salt   [16]byte
	hasher hash.Hash
	sum    [sha256.Size]byte
}

type keySlot struct {
	digest [2]uint64
	end    int64 // The offset after the key's last record. Zero if the slot is vacant.
}

// newKeyMap has room for that many keys, or for as many as fit the memory.
func newKeyMap(keys, memoryBytes int64) *keyMap {
	slots := int(max(minKeySlots, min(2*keys, memoryBytes/keySlotBytes)))
	m := &keyMap{slots: make([]keySlot, slots), room: slots - slots/4, hasher: sha256.New()}
	_, _ = rand.Read(m.salt[:]) // It never fails.
	return m
}

// find returns a key's slot, or the vacant one that it would take.
func (m *keyMap) find(key []byte) (*keySlot, [2]uint64) {
	m.hasher.Reset()
	m.hasher.Write(m.salt[:])
	m.hasher.Write(key)
	sum := m.hasher.Sum(m.sum[:0])
	digest := [2]uint64{binary.LittleEndian.Uint64(sum), binary.LittleEndian.Uint64(sum[8:])}
	for i := digest[0]; ; i++ {
		i %= uint64(len(m.slots))
		if slot := &m.slots[i]; slot.end == 0 || slot.digest == digest {
			return slot, digest
		}
	}
}

// put reports false if the key is new and the map is full.
func (m *keyMap) put(key []byte, offset int64) bool {
	slot, digest := m.find(key)
	if slot.end == 0 {
		if m.room == 0 {
			return false
		}
		m.room--
	}
	slot.digest, slot.end = digest, max(slot.end, offset+1)
	return true
}

// superseded reports whether the map has a later record of the key.
func (m *keyMap) superseded(key []byte, offset int64) bool {
	slot, _ := m.find(key)
	return slot.end > offset+1
}
