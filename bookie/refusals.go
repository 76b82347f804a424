package bookie

import "sync"

type refusal struct {
	done AddObserver
	id   EntryID
	err  error
}

// refusalQueue tells observers of refusals from a goroutine of its own, which waits for no disk
// and no socket, and exists only while there is something to tell.
type refusalQueue struct {
	mu         sync.Mutex
	waiting    []refusal
	delivering bool
}

// push counts the goroutine in running, unless its owner has closed: Close may have returned by
// then, and the answer is still owed. The caller holds the lock that guards closed.
func (q *refusalQueue) push(r refusal, running *sync.WaitGroup, closed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, r)
	if q.delivering {
		return
	}
	q.delivering = true
	if closed {
		go q.deliver()
	} else {
		running.Go(q.deliver)
	}
}

func (q *refusalQueue) deliver() {
	for {
		q.mu.Lock()
		refusals := q.waiting
		q.waiting, q.delivering = nil, len(refusals) > 0
		q.mu.Unlock()
		if len(refusals) == 0 {
			return
		}
		for _, r := range refusals {
			r.done.Added(r.id, r.err)
		}
	}
}
