package bookie

import (
	"maps"
	"time"
)

const (
	// An account's turn in one journal write is an even share of it, within these bounds. The upper
	// one holds only while others write too: it is what a quiet account may find ahead of it.
	minTurnBytes       = 64 << 10
	contendedTurnBytes = 1 << 20
	// contentionMemory is how long the journal counts as shared after two accounts have used it.
	contentionMemory = time.Second
	// A full queue still takes a part more, from accounts that hold less than an even share of that.
	spareQueueShare = 4
)

// fifo is first in, first out.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int { return len(q.items) - q.head }

func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() T {
	item := q.items[q.head]
	if q.head++; q.head*2 >= len(q.items) {
		rest := copy(q.items, q.items[q.head:])
		clear(q.items[rest:])
		q.items, q.head = q.items[:rest], 0
	}
	return item
}

// fairQueue gives accounts turns, however many ledgers each has waiting. A ledger is in each queue
// at most once.
type fairQueue struct {
	byAccount map[Account]*fifo[*ledger]
	turns     fifo[*fifo[*ledger]] // Those that are not empty, but for one whose turn it is.
}

func (q *fairQueue) empty() bool { return q.turns.len() == 0 }

func (q *fairQueue) push(l *ledger) {
	waiting := q.byAccount[l.account]
	if waiting == nil {
		if q.byAccount == nil {
			q.byAccount = map[Account]*fifo[*ledger]{}
		}
		waiting = &fifo[*ledger]{}
		q.byAccount[l.account] = waiting
	}
	if waiting.push(l); waiting.len() == 1 {
		q.turns.push(waiting)
	}
}

// turn yields the next account's ledgers until take returns false, and sends the rest to the back.
// Take must not push.
func (q *fairQueue) turn(take func(*ledger) (more bool)) {
	waiting := q.turns.pop()
	for more := true; more && waiting.len() > 0; {
		more = take(waiting.pop())
	}
	if waiting.len() > 0 {
		q.turns.push(waiting)
	}
}

// pop is a turn of one ledger.
func (q *fairQueue) pop() (next *ledger) {
	q.turn(func(l *ledger) bool {
		next = l
		return false
	})
	return next
}

func (q *fairQueue) forgetIdle() {
	maps.DeleteFunc(q.byAccount, func(_ Account, waiting *fifo[*ledger]) bool { return waiting.len() == 0 })
}

// shares is how the accounts stand to each other, guarded by Bookie.mu.
type shares struct {
	queuedBytes    map[Account]int64 // Their parts of Bookie.queuedBytes. None is zero.
	lastInJournal  Account
	contendedUntil time.Time
}

// countQueued follows entries that are accepted or, for negative bytes, answered. The caller holds b.mu.
func (b *Bookie) countQueued(account Account, bytes int64) {
	b.queuedBytes += bytes
	if b.shares.queuedBytes[account] += bytes; b.shares.queuedBytes[account] == 0 {
		delete(b.shares.queuedBytes, account)
	}
}

// queueIsFull keeps an account that floods the queue from shutting out the others.
func (b *Bookie) queueIsFull(account Account, cost int64) bool {
	over := b.queuedBytes + cost - b.limits.queueBytes
	if b.queuedBytes == 0 || over <= 0 {
		return false
	}
	spare := b.limits.queueBytes / spareQueueShare
	return over > spare || b.shares.queuedBytes[account]+cost > spare/int64(len(b.shares.queuedBytes))
}

// shareJournal fills one journal write, with at most one turn for each account. The caller holds b.mu.
func (b *Bookie) shareJournal(commits []commit, now time.Time) []commit {
	room, accounts := min(commitBytes, b.limits.journalFileBytes), b.journalQueue.turns.len()
	share := max(room/int64(accounts), minTurnBytes)
	if now.Before(b.shares.contendedUntil) {
		share = min(share, contendedTurnBytes)
	}
	for ; accounts > 0 && room > 0; accounts-- {
		left := min(share, room)
		b.journalQueue.turn(func(l *ledger) bool {
			l.inJournalQueue = false
			if !b.needsJournal(l) {
				return true
			}
			if last := b.shares.lastInJournal; last != l.account && last != 0 {
				b.shares.contendedUntil = now.Add(contentionMemory)
			}
			l.committing, b.shares.lastInJournal = true, l.account
			adds := l.waiting.take(left)
			commits = append(commits, commit{l, adds})
			left, room = left-adds.bytes, room-adds.bytes
			return left > 0
		})
	}
	return commits
}
