package ledgers

import (
	"sort"
	"sync/atomic"

	"github.com/terrace/terrace/bookie"
)

// owedOverheadBytes is what keeping an entry costs beside its payload.
const owedOverheadBytes = 128

type owedState uint8

const (
	unsent owedState = iota
	inFlight
	settled // Stored, or given up.
)

// owed is a confirmed entry that one replica has not acknowledged.
type owed struct {
	entry bookie.Entry
	class bookie.Class
	state owedState
}

func (o *owed) cost() int64 { return int64(len(o.entry.Payload)) + owedOverheadBytes }

// backlog holds what one replica is owed, by rising ID.
type backlog struct {
	ring[owed]
}

// find returns an entry that is in flight.
func (b *backlog) find(id bookie.EntryID) *owed {
	return b.at(sort.Search(b.count, func(i int) bool { return b.at(i).entry.ID >= id }))
}

// trim drops the settled entries at the front, and returns what they cost.
func (b *backlog) trim() (freedBytes int64) {
	for b.count > 0 && b.at(0).state == settled {
		item := b.pop()
		freedBytes += item.cost()
	}
	return freedBytes
}

// giveUp settles the entries that are unsent and, if all is set, those in flight. It counts them.
func (b *backlog) giveUp(all bool) (count int) {
	for i := range b.count {
		if item := b.at(i); item.state == unsent || all && item.state == inFlight {
			item.state = settled
			count++
		}
	}
	return count
}

// lagBudget bounds all backlogs together. Half of it goes to whoever comes first. The other half
// is shared out evenly, so that a dead bookie cannot take the little that a healthy one needs for
// being the last to answer.
//
// Entries that were sent while there was room may pass the limit. The writers' callers bound those.
type lagBudget struct {
	limitBytes int64
	usedBytes  atomic.Int64
}

func (b *lagBudget) charge(m *member, bytes int64) {
	if bytes != 0 {
		b.usedBytes.Add(bytes)
		m.lagBytes.Add(bytes)
	}
}

// exhausted reports whether a bookie may fall no further behind.
func (b *lagBudget) exhausted(m *member) bool {
	half := b.limitBytes / 2
	return b.usedBytes.Load() > half && m.lagBytes.Load() > half/int64(max(1, len(m.client.bookies.load().members)))
}
