package ledgers

const (
	minRingItems = 2
	// keptRingItems is the largest ring that keeps its memory when it empties.
	keptRingItems = 256
)

// ring is a queue that allocates only to grow.
type ring[T any] struct {
	items       []T // Its length is a power of two.
	head, count int
}

// at returns the item that is index places from the front.
func (r *ring[T]) at(index int) *T { return &r.items[(r.head+index)&(len(r.items)-1)] }

func (r *ring[T]) push(item T) {
	if r.count == len(r.items) {
		items := make([]T, max(minRingItems, 2*len(r.items)))
		copy(items[copy(items, r.items[r.head:]):], r.items[:r.head])
		r.items, r.head = items, 0
	}
	r.count++
	*r.at(r.count - 1) = item
}

func (r *ring[T]) pop() T {
	var zero T
	item := *r.at(0)
	*r.at(0) = zero
	r.head = (r.head + 1) & (len(r.items) - 1)
	if r.count--; r.count == 0 && len(r.items) > keptRingItems {
		*r = ring[T]{}
	}
	return item
}
