// Package cow has a copy-on-write map, for caches whose readers take no lock.
package cow

import (
	"cmp"
	"iter"

	"github.com/tidwall/btree"
)

// Map is ordered by key, and its zero value is empty. Once it has readers or forks it must not change.
type Map[K cmp.Ordered, V any] struct{ tree btree.Map[K, V] }

// Fork returns, in constant time, a map that can change while m stays as it is.
// The receiver is a value since Copy writes to it, and m may be shared.
func (m Map[K, V]) Fork() Map[K, V] { return Map[K, V]{*m.tree.Copy()} }

// Get returns the zero value for a key that is absent.
func (m Map[K, V]) Get(key K) V {
	value, _ := m.tree.Get(key)
	return value
}

// Len returns the number of keys.
func (m Map[K, V]) Len() int { return m.tree.Len() }

// All yields the entries in the order of their keys.
func (m Map[K, V]) All() iter.Seq2[K, V] { return m.tree.Scan }

// Values returns a new slice, in the order of the keys.
func (m Map[K, V]) Values() []V { return m.tree.Values() }

// Set adds or replaces a value.
func (m *Map[K, V]) Set(key K, value V) { m.tree.Set(key, value) }

// Delete removes a key, if it is there.
func (m *Map[K, V]) Delete(key K) { m.tree.Delete(key) }
