package ledgers_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

// corrupting is a Read that flips a bit of each payload on the way.
func corrupting(b bookie.Service) func(context.Context, bookie.ReadRequest) (bookie.ReadResult, error) {
	return func(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
		result, err := b.Read(ctx, request)
		for _, entry := range result.Entries {
			entry.Payload[0] ^= 1
		}
		return result, err
	}
}

func TestSeeksCrossFragments(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.createOn(r.Client, ledgers.Spec{Replicas: 1}).write(10)
		for range 2 {
			r.ensemble(p.ID())[0].SetReadOnly(true)
			p.write(10)
			pass(3 * time.Second)
		}
		reader := r.open(p.close())
		if fragments := r.record(p.ID()).Fragments; len(fragments) != 3 {
			t.Fatalf("fragments are %v, want three", fragments)
		}
		for _, c := range []struct {
			from, first     bookie.EntryID
			seek            bookie.Seek
			maxBytes, count int
		}{
			{from: -5, first: 0, maxBytes: 1 << 20, count: 10},
			{from: 12, first: 12, maxBytes: 2500, count: 2},
			{from: 12, first: 12, maxBytes: 0, count: 1},
			{from: 30, maxBytes: 1 << 20},
			{seek: bookie.Seek{ByPosition: true, Position: 241}, first: 25, maxBytes: 1 << 20, count: 5},
			{seek: bookie.Seek{ByTime: true, Time: 1010}, first: 10, count: 1},
			{seek: bookie.Seek{ByTime: true, Time: 1010}, from: 21, first: 21, count: 1},
			{seek: bookie.Seek{ByPosition: true, Position: 291}},
		} {
			entries, err := reader.Read(t.Context(), c.from, c.seek, c.maxBytes)
			if must(t, err); len(entries) != c.count || c.count > 0 && entries[0].ID != c.first {
				t.Errorf("%+v: got %d entries", c, len(entries))
			}
		}
	})
}

func TestReadsStopAtTheLastConfirmedEntry(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create().write(2)
		r.Bookies[0].SetDown(true)
		r.Bookies[1].SetDown(true)
		p.write(2)
		wantRuns(t, r.Bookies[2], p.ID(), run(0, 4))
		wantContents(t, p.Reader(), 1)
	})
}

func TestReadsPieceALedgerTogetherFromBadReplicas(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		// Each bookie misses a third of the entries, and has one in three of the others damaged.
		p := r.createOn(r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			return tap{Service: b, add: func(request bookie.AddRequest, done bookie.AddObserver) {
				if r.Bookies[request.Entry.ID%3] != b {
					b.Add(request, done)
				}
			}}
		}), ledgers.Spec{}).write(12)
		for id := range bookie.EntryID(12) {
			r.Bookies[(id+1+id/3%2)%3].Damage(p.ID(), id)
		}
		reader := r.open(p.close())
		wantContents(t, reader, 11)
		entries, err := reader.Read(t.Context(), 0, bookie.Seek{ByPosition: true, Position: 100}, 0)
		if must(t, err); entries[0].ID != 10 {
			t.Fatalf("the seek found entry %d, want 10", entries[0].ID)
		}

		// With no good copy left, neither a read nor a seek may pass for the end of the ledger.
		r.Bookies[2].Damage(p.ID(), 0)
		for _, seek := range []bookie.Seek{{}, {ByPosition: true, Position: 100}} {
			if _, err = reader.Read(t.Context(), 0, seek, 0); err == nil || !strings.Contains(err.Error(), "damaged") {
				t.Fatalf("got %v, want an error that tells of the damage", err)
			}
		}
	})
}

func TestReadsPassOverCorruptionInTransit(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := r.create().write(3).close()
		sound := r.ensemble(id)[2]
		wantContents(t, r.recover(r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			if b == sound {
				return b
			}
			return tap{Service: b, read: corrupting(b)}
		}), id), 2)
	})
}

func TestReadsPreferTheLocalBookieUnlessItIsSlow(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := r.create().write(3).close()
		local := r.ensemble(id)[2]
		var remote counter
		client := r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			if b == local {
				return b
			}
			return remote.wrap(b)
		})
		for _, status := range client.Bookies() {
			if status.ID == local.ID() {
				must(t, client.Register(t.Context(), status.BookieInfo))
			}
		}
		reader := r.recover(client, id)
		if wantContents(t, reader, 2); remote.take()["Read"] != 0 {
			t.Fatal("a remote bookie was read")
		}

		local.SetHung(true)
		began := time.Now()
		for range 3 {
			wantContents(t, reader, 2)
		}
		if took := time.Since(began); took != ledgers.HedgeAfter {
			t.Fatalf("three reads past a hung bookie took %v, want one wait of %v", took, ledgers.HedgeAfter)
		}
	})
}
