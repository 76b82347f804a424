package ledgers_test

import (
	"sync"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

func TestHealthPassesOverALedgerThatIsDeletedDuringTheAudit(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		deleted := r.create().write(3).close()
		withGap(r)
		listed, resume := make(chan struct{}), make(chan struct{})
		announce := sync.OnceFunc(func() { close(listed) })
		auditor := r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			return tap{Service: b, called: func(method string) {
				if method == "Inspect" {
					announce()
					<-resume
				}
			}}
		})
		go func() {
			defer close(resume)
			<-listed
			if _, err := r.Client.Delete(t.Context(), []ledgers.ID{deleted}, meta.Txn{}); err != nil {
				t.Error(err)
			}
			time.Sleep(100 * time.Millisecond)
		}()
		got, err := auditor.Health(t.Context())
		if must(t, err); got.UnderReplicated != 1 || got.Unavailable != 0 {
			t.Fatalf("health is %+v, want only the ledger with a gap to be under-replicated", got)
		}
	})
}
