// Package bufpool recycles byte buffers that have one clear owner. Buffers of a block or more
// are aligned for direct I/O. What lies idle in the pool goes back to the garbage collector.
// All functions are safe for concurrent use.
package bufpool

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Alignment divides the address of every buffer that is at least this long.
const Alignment = 4096

// Pooled capacities are the powers of two between these.
const (
	minShift = 6
	maxShift = 24
)

// The pools hold a pointer to the first byte, since a slice in an interface is an allocation.
var pools [maxShift + 1]sync.Pool

// Get returns a buffer of length n. Its contents are arbitrary.
func Get(n int) []byte {
	shift := bits.Len(uint(max(n, 1<<minShift) - 1))
	if shift > maxShift {
		return New(n)
	}
	if first, ok := pools[shift].Get().(*byte); ok {
		return unsafe.Slice(first, 1<<shift)[:n]
	}
	return New(1 << shift)[:n]
}

// Put gives up a buffer from Get, which may have been cut short but not at the front.
// Nothing may refer to it afterwards. A nil buffer is ignored.
func Put(b []byte) {
	size := cap(b)
	if size < 1<<minShift || size > 1<<maxShift || size&(size-1) != 0 {
		return
	}
	if size >= Alignment && !Aligned(b) {
		return
	}
	pools[bits.TrailingZeros(uint(size))].Put(unsafe.SliceData(b))
}

// New returns a zeroed buffer, aligned like those of Get, for bytes that will not come back.
func New(n int) []byte {
	if n < Alignment {
		return make([]byte, n)
	}
	// The runtime aligns most such sizes by itself, but does not promise to.
	if b := make([]byte, n); Aligned(b) {
		return b
	}
	b := make([]byte, n+Alignment)
	skip := int(-address(b) % Alignment)
	return b[skip : skip+n : skip+n]
}

// Aligned reports whether b starts at a multiple of Alignment.
func Aligned(b []byte) bool { return address(b)%Alignment == 0 }

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
