package ledgers

import (
	"fmt"
	"testing"

	"github.com/terrace/terrace/internal/meta"
)

func TestHideIDs(t *testing.T) {
	const least = uint64(1) << (63 - meta.LedgerIncarnationBits)
	message := fmt.Sprintf("reading entry 7 of ledger %d: ledger %d: topic \"ledger 12\"", least, ^uint64(0))
	if got, want := HideIDs(message), `reading entry 7 of a ledger: a ledger: topic "ledger 12"`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHideIDsInPathsAndKeys(t *testing.T) {
	const id = ID(0x1abcdef<<sequenceBits | 7)
	for message, want := range map[string]string{
		fmt.Sprintf("open /data/ledgers/%016x.ledger: too many open files", uint64(id)): "open a ledger: too many open files",
		"metadata record " + ledgerKey(id) + " is empty":                                "metadata record a ledger is empty",
		"metadata record " + deadKey(id) + " is empty":                                  "metadata record a ledger is empty",
		`topic "0123456789abcdef.ledger"`:                                               `topic "0123456789abcdef.ledger"`,
	} {
		if got := HideIDs(message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
