package meta_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
)

const goldenIdentity = "\x01" + `{"cluster_id":"6f1c1f0e-52d5-4a53-9d0b-0c6f4b1a7e11","name":"eu-west",` +
	`"ledger_incarnation":500000,"producer_incarnation":77}`

func backup(t *testing.T, store meta.Store) []byte {
	var dump bytes.Buffer
	_, err := meta.Backup(t.Context(), store, &dump)
	must(t, err)
	return dump.Bytes()
}

func TestFoundersAgreeOnOneIdentity(t *testing.T) {
	store := metatest.NewStore()
	identities := make([]meta.Identity, 8)
	var founders sync.WaitGroup
	for i := range identities {
		founders.Go(func() { identities[i], _ = meta.Found(t.Context(), store, fmt.Sprint("name", i)) })
	}
	founders.Wait()
	for _, identity := range identities {
		if identity != identities[0] || identity.LedgerIncarnation == 0 || identity.ProducerIncarnation == 0 {
			t.Fatalf("identities: %+v", identities)
		}
	}
}

func TestBackupAndItsRecordsArePinned(t *testing.T) {
	golden, err := os.ReadFile("testdata/v1.backup")
	must(t, err)
	store := metatest.NewStore()
	put(t, store, meta.IdentityKey, goldenIdentity)
	put(t, store, "binary\x00key", "\xff\x00")
	_, err = meta.NewSequence(store, "sequences/ledgers", 1000).Next(t.Context())
	must(t, err)
	if got := backup(t, store); !bytes.Equal(got, golden) {
		t.Errorf("got %q, want %q", got, golden)
	}

	restored := metatest.NewStore()
	identity, err := meta.Restore(t.Context(), restored, bytes.NewReader(golden))
	must(t, err)
	found, err := meta.Found(t.Context(), restored, "ignored")
	must(t, err)
	if found != identity || found.Name != "eu-west" || !strings.Contains(goldenIdentity, found.ClusterID.String()) ||
		found.LedgerIncarnation <= 500000 || found.ProducerIncarnation == 77 || found.FormerProducerIncarnation != 77 {
		t.Errorf("restored as %+v, and found as %+v", identity, found)
	}
	if next, err := meta.NewSequence(restored, "sequences/ledgers", 1).Next(t.Context()); next != 1001 {
		t.Errorf("the sequence goes on at %d: %v", next, err)
	}
	if _, err := meta.Restore(t.Context(), restored, bytes.NewReader(golden)); err == nil {
		t.Error("a restore overwrote a cluster")
	}
}

func TestDamagedBackupWritesNothing(t *testing.T) {
	golden, err := os.ReadFile("testdata/v1.backup")
	must(t, err)
	store := metatest.NewStore()
	before := store.Revision()
	for i := range golden {
		flipped := bytes.Clone(golden)
		flipped[i] ^= 2
		_, cutErr := meta.Restore(t.Context(), store, bytes.NewReader(golden[:i]))
		_, flipErr := meta.Restore(t.Context(), store, bytes.NewReader(flipped))
		if cutErr == nil || flipErr == nil || store.Revision() != before {
			t.Fatalf("at byte %d: cut short gives %v, and flipped %v", i, cutErr, flipErr)
		}
		if i == 0 && !strings.Contains(flipErr.Error(), "format version 3") {
			t.Errorf("another version gives %v", flipErr)
		}
	}
}

// failingStore takes only so many commits.
type failingStore struct {
	meta.Store
	left atomic.Int32
}

func (s *failingStore) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	if s.left.Add(-1) < 0 {
		return 0, errors.New("interrupted")
	}
	return s.Store.Commit(ctx, txn)
}

func TestInterruptedRestoreBlocksFoundingAndCanBeRepeated(t *testing.T) {
	source := metatest.NewStore()
	put(t, source, meta.IdentityKey, goldenIdentity)
	for i := range 200 {
		put(t, source, fmt.Sprint("kept/", i), strings.Repeat("x", 20_000))
		put(t, source, fmt.Sprint("dropped/", i), "x")
	}
	dump, target := backup(t, source), metatest.NewStore()
	failing := &failingStore{Store: target}
	failing.left.Store(4)
	if _, err := meta.Restore(t.Context(), failing, bytes.NewReader(dump)); err == nil {
		t.Fatal("the restore was not interrupted")
	}
	if _, err := meta.Found(t.Context(), target, "local"); err == nil {
		t.Fatal("a cluster was founded on half a restore")
	}
	_, err := meta.Restore(t.Context(), target, bytes.NewReader(dump), func(kv meta.KV, _, _ meta.Identity) ([]byte, error) {
		if strings.HasPrefix(kv.Key, "dropped/") {
			return nil, nil
		}
		return kv.Value, nil
	})
	must(t, err)
	if all, _, err := target.List(t.Context(), ""); len(all) != 201 {
		t.Errorf("%d keys, want the identity and 200 more: %v", len(all), err)
	}
}
