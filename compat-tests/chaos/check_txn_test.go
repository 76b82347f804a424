package chaos

import (
	"maps"
	"slices"
	"testing"
)

var (
	debits   = Log{Partition{"acme/prod", 0}, "payments", false}
	credits  = Log{Partition{"acme/prod", 1}, "payments", false}
	balances = Log{Partition{"acme/prod", 0}, "accounts", true}
)

// read returns a read of records at the offsets that their acknowledgements gave.
func (h *TxnHistory) read(log Log, from int64, records ...Record) CommittedRead {
	read := CommittedRead{Consumer: "reader", Log: log, From: from}
	for _, record := range records {
		read.Deliveries = append(read.Deliveries, Delivery{h.Writes[record].Offset, record})
	}
	return read
}

func (h *TxnHistory) alsoRead(log Log, from int64, records ...Record) {
	h.Reads = append(h.Reads, h.read(log, from, records...))
}

// soundTxnHistory has all that is odd and yet right: transactions in doubt that end either way, a write that was never
// acknowledged, aborted writes that are the last of their keys, and readers that miss what compaction has removed.
func soundTxnHistory() TxnHistory {
	h := TxnHistory{
		Transactions: []Transaction{
			0: {Fate: Committed, Follows: NoTransaction}, 1: {Fate: Aborted}, 2: {Fate: InDoubt}, 3: {Fate: InDoubt, Follows: 2},
		},
		Writes: []Write{
			0: {debits, 0, "", false, 0}, 1: {credits, 0, "", false, 0},
			2: {debits, 1, "", false, 2}, 3: {credits, 1, "", false, NoOffset},
			4: {debits, 2, "", false, 4}, 5: {credits, 2, "", false, 4},
			6: {debits, 3, "", false, 6}, 7: {credits, 3, "", false, 6},
			8: {debits, NoTransaction, "", false, 8},

			9:  {balances, NoTransaction, "changed", false, 0},
			10: {balances, NoTransaction, "deleted", false, 1},
			11: {balances, NoTransaction, "kept", false, 2},
			12: {balances, 1, "kept", true, 3},
			13: {balances, 2, "changed", false, 5},
			14: {balances, 3, "changed", false, 7},
			15: {balances, NoTransaction, "deleted", true, 9},
			16: {balances, NoTransaction, "end", false, 10},
		},
		Stable: map[Log]int64{debits: 9, credits: 8, balances: 11},
	}
	h.Final = []CommittedRead{h.read(debits, 0, 0, 4, 8), h.read(credits, 0, 1, 5), h.read(balances, 0, 11, 13, 16)}
	h.Reads = []CommittedRead{h.read(debits, 1, 4), h.read(balances, 0, 10, 11, 13, 16), h.read(credits, 0)}
	return h
}

func TestTransactionCheckerCatchesWhatIsPlanted(t *testing.T) {
	final := func(log Log, records ...Record) func(*TxnHistory) {
		return func(h *TxnHistory) {
			h.Final[slices.Index([]Log{debits, credits, balances}, log)] = h.read(log, 0, records...)
		}
	}
	cases := []struct {
		name  string
		plant func(h *TxnHistory)
		want  []Kind
	}{
		{"nothing", func(*TxnHistory) {}, nil},
		{"an aborted offset is committed", func(h *TxnHistory) { h.Transactions[2].Follows = 1 }, []Kind{TornOffset}},
		{"records are committed without their offset", func(h *TxnHistory) { h.Transactions[3].Follows = 0 }, []Kind{TornOffset}},
		{"nothing is compacted", final(balances, 9, 10, 11, 13, 15, 16), nil},
		{"the final read has an aborted write", final(debits, 0, 2, 4, 8), []Kind{AbortedRead}},
		{"a read that begins at an aborted write gets it", func(h *TxnHistory) { h.alsoRead(debits, 2, 2, 4) }, []Kind{AbortedRead}},
		{"an aborted write that was never acknowledged is read", func(h *TxnHistory) {
			h.Final[1].Deliveries = slices.Insert(h.Final[1].Deliveries, 1, Delivery{2, 3})
		}, []Kind{AbortedRead}},
		{"a commit misses a partition", final(credits, 5), []Kind{Torn}},
		{"a transaction in doubt commits on one partition", final(credits, 1), []Kind{Torn}},
		{"a transaction in doubt commits for one reader", func(h *TxnHistory) { h.alsoRead(credits, 5, 7) }, []Kind{Torn, WrongValue}},
		{"a transaction in doubt aborts for one reader", func(h *TxnHistory) { h.alsoRead(debits, 0, 0, 8) }, []Kind{Torn}},
		{"a committed transaction is nowhere", func(h *TxnHistory) {
			final(debits, 4, 8)(h)
			final(credits, 5)(h)
		}, []Kind{LostTransaction}},
		{"a partition vanishes", func(h *TxnHistory) { h.Final = h.Final[1:] }, []Kind{Lost, Torn}},
		{"a retry is stored again", func(h *TxnHistory) {
			h.Final[1].Deliveries = append(h.Final[1].Deliveries, Delivery{5, 5})
		}, []Kind{Duplicated}},
		{"two writes get one offset", func(h *TxnHistory) { h.Writes[2].Offset = 0 }, []Kind{TwoValues}},
		{"a consumer goes back", func(h *TxnHistory) { h.alsoRead(debits, 0, 0, 4, 4) }, []Kind{Reordered}},
		{"a value is damaged", func(h *TxnHistory) { h.Reads[1].Deliveries[0].Record = Garbled }, []Kind{NeverSent}},
		{"another partition's record is read", func(h *TxnHistory) { h.alsoRead(credits, 8, 8) }, []Kind{NeverSent}},
		{"a transaction hangs", func(h *TxnHistory) { h.Stable[credits] = 6 }, []Kind{StuckStable}},
		{"an aborted tombstone removes a key", final(balances, 13, 16), []Kind{LostKey}},
		{"an aborted value supersedes a committed one", final(balances, 11, 16), []Kind{LostKey}},
		{"a key is missing for a while", func(h *TxnHistory) { h.alsoRead(balances, 0, 13) }, []Kind{NeverDelivered}},
		{"a tombstone goes before the value that it hides", final(balances, 10, 11, 13, 16), []Kind{ResurrectedKey}},
		{"the older value is kept", final(balances, 9, 11, 16), []Kind{WrongValue}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			h := soundTxnHistory()
			c.plant(&h)
			findings, _ := CheckTransactions(h)
			if got := slices.Sorted(maps.Keys(findings)); !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %q", findings, c.want)
			}
		})
	}
}

func TestAbortedWritesDoNotCountAsCompacted(t *testing.T) {
	if _, removed := CheckTransactions(soundTxnHistory()); removed != (Compaction{Values: 2, Tombstones: 1}) {
		t.Errorf("got %+v", removed)
	}
}
