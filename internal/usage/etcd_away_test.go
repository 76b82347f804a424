package usage

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/txn"
)

// untilRefused repeats a write until it is refused. It returns the longest that one took, and what all added to a bookie.
func (r *rig) untilRefused(kind error, write func() error) (slowest time.Duration, grownBytes int64) {
	r.t.Helper()
	before := r.onDisk()
	for range 1000 {
		began := time.Now()
		if err := write(); errors.Is(err, kind) {
			r.wantRefusal(err, kind, "must be compacted first, since writes are held: namespace acme/prod has reached its quota.hot-storage")
			return slowest, r.onDisk() - before
		} else if r.check(err); time.Since(began) > slowest {
			slowest = time.Since(began)
		}
	}
	r.t.Fatalf("nothing was refused, and the bookies hold %d bytes more", r.onDisk()-before)
	return 0, 0
}

func TestWithoutEtcdAFullNamespacesLogsStopGrowing(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=2MiB", func(r *rig) {
		id, name := r.topic("orders", 1, nil)[0], strings.Repeat("x", 1000)
		bulky := groups.Offset{Metadata: strings.Repeat("x", groups.MaxOffsetMetadataChars)}
		commit := func() error { return r.commit("reader", id, bulky) }
		initialise := func() error {
			_, err := r.initProducer(name)
			return err
		}
		r.check(errors.Join(commit(), initialise()))
		r.fill(ErrHeld, "quota.hot-storage", id)
		r.Store.SetAvailable(false)

		for kind, write := range map[error]func() error{groups.ErrNotAvailable: commit, txn.ErrNotAvailable: initialise} {
			slowest, grown := r.untilRefused(kind, write)
			// A ledger, and then the overrun of four spares.
			if slowest < time.Second/2 || slowest > 2*time.Second || grown < 4*minSpareBytes || grown > 6*minSpareBytes {
				t.Errorf("%v came after %d bytes, and the slowest write before it took %v", kind, grown, slowest)
			}
		}
		if refusals := r.audit.String(); strings.Count(refusals, "must be compacted first") != 2 {
			t.Errorf("the audit log has %s", refusals)
		}

		r.Store.SetAvailable(true)
		r.eventually("the logs take writes again", func() bool { return commit() == nil && initialise() == nil })
	})
}

func TestWithoutEtcdATransactionEndsInALogThatTakesNothingElse(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=2MiB", func(r *rig) {
		id, name := r.topic("orders", 1, nil)[0], strings.Repeat("x", 1000)
		producer, err := r.initProducer(name)
		r.check(err)
		r.fill(ErrHeld, "quota.hot-storage", id)
		r.Store.SetAvailable(false)
		// Each new partition rewrites the transaction's record. The coordinator takes its caller's word that they exist.
		participant := txn.Participant{Partition: id}
		r.untilRefused(txn.ErrNotAvailable, func() error {
			participant.Partition.Index++
			return r.enlist(name, producer, participant)
		})
		r.end(name, producer)
	})
}

func TestRefusalsAreAudited(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=2MiB", func(r *rig) {
		id := r.topic("orders", 1, nil)[0]
		if r.wantWrites(testQuota/4, id); r.audit.String() != "" {
			t.Fatalf("writes that passed left %s", r.audit.String())
		}
		_, _ = r.flood(testQuota, id)
		r.set("writes.paused=on")
		if _, err := r.send(id, r.batch(1, nil)); !errors.Is(err, ErrPaused) {
			t.Fatalf("got %v, want ErrPaused", err)
		}
		for _, detail := range []string{"writes are held: namespace acme/prod has reached its quota.hot-storage", "writes are paused"} {
			if want := `"audit":"refusal","scope":"acme/prod","action":"quota","detail":"` + detail; !strings.Contains(r.audit.String(), want) {
				t.Errorf("the audit log lacks %s:\n%s", want, r.audit.String())
			}
		}
	})
}
