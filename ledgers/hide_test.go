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
