package bookie

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// waitingBookie has entries of 32 KiB waiting: so many in each ledger, of the given accounts.
func waitingBookie(entries int, accounts ...Account) *Bookie {
	b := &Bookie{limits: limits{journalFileBytes: maxJournalFileBytes}}
	payload := make([]byte, 32<<10-EntryHeaderBytes)
	for i, account := range accounts {
		l := newLedger(LedgerID(i), account, &ledgerDir{})
		for range entries {
			l.waiting.push(&pendingAdd{AddRequest: AddRequest{Entry: Entry{Payload: payload}}})
		}
		b.journalQueue.push(l)
	}
	return b
}

func bytesByAccount(commits []commit) map[Account]int64 {
	bytes := map[Account]int64{}
	for _, c := range commits {
		bytes[c.ledger.account] += c.adds.bytes
	}
	return bytes
}

func TestJournalWritesAreSharedByAccountAndNotByLedger(t *testing.T) {
	accounts := slices.Repeat([]Account{1}, 50)
	b, now := waitingBookie(100, append(accounts, 2)...), time.Now()
	for _, step := range []struct {
		name  string
		after time.Duration
		want  map[Account]int64
	}{
		{"the last ledger to arrive gets half", 0, map[Account]int64{1: commitBytes / 2, 2: commitBytes / 2}},
		{"writes stay short while another account may return", 0, map[Account]int64{1: contendedTurnBytes}},
		{"an account that is alone gets all", 2 * contentionMemory, map[Account]int64{1: commitBytes}},
	} {
		if got := bytesByAccount(b.shareJournal(nil, now.Add(step.after))); !maps.Equal(got, step.want) {
			t.Errorf("%s: got %v, want %v", step.name, got, step.want)
		}
	}
}

func TestAccountsThatMissAJournalWriteLeadTheNext(t *testing.T) {
	const perWrite = commitBytes / minTurnBytes
	var accounts []Account
	for account := range Account(2 * perWrite) {
		accounts = append(accounts, account+1, account+1)
	}
	b := waitingBookie(10, accounts...)
	served := bytesByAccount(b.shareJournal(b.shareJournal(nil, time.Now()), time.Now()))
	if len(served) != 2*perWrite {
		t.Errorf("two writes served %d accounts of %d", len(served), 2*perWrite)
	}
}

func TestFileWritersTakeAccountsInTurn(t *testing.T) {
	q := waitingBookie(1, 1, 1, 1, 2, 3).journalQueue
	for _, want := range []Account{1, 2, 3, 1, 1} {
		if got := q.pop().account; got != want {
			t.Fatalf("got account %d, want %d", got, want)
		}
	}
	if q.forgetIdle(); !q.empty() || len(q.byAccount) != 0 {
		t.Errorf("an empty queue remembers %d accounts", len(q.byAccount))
	}
}

func TestAFullQueueStillTakesAQuietAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(l *limits) { l.queueBytes = 32 << 10 })
		release := r.stallSyncs(journalSuffix)
		flood := func(ledger LedgerID) (accepted []outcomes) {
			for id := range EntryID(100) {
				done := startAdd(r.Bookie, testAdd(ledger, id, 1000))
				if synctest.Wait(); len(done) == 0 {
					accepted = append(accepted, done)
				}
			}
			return accepted
		}
		first, second := flood(1), flood(2)
		if len(second) == 0 || len(second) > len(first)/spareQueueShare {
			t.Errorf("a second account got %d entries into a queue that the first filled with %d", len(second), len(first))
		}
		release()
		for _, done := range append(first, second...) {
			must(t, <-done)
		}
	})
}
