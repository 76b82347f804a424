package meta

import (
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
)

const (
	// IdentityKey holds the cluster's Identity.
	IdentityKey     = "identity"
	identityVersion = 1

	// LedgerIncarnationBits is the width of Identity.LedgerIncarnation.
	LedgerIncarnationBits = 26
	// ProducerIncarnationBits is the width of Identity.ProducerIncarnation.
	ProducerIncarnationBits = 23
)

// incarnationStart is the moment from which ledger incarnations count minutes.
var incarnationStart = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Identity is fixed when a cluster is founded. A restore renews the incarnations, so that the IDs
// given out after the backup was taken are not given out again.
type Identity struct {
	ClusterID uuid.UUID `json:"cluster_id"`
	Name      string    `json:"name"`
	// LedgerIncarnation is the top of every ledger ID. It is never zero, and rises with each restore.
	LedgerIncarnation uint64 `json:"ledger_incarnation"`
	// ProducerIncarnation is the top of every producer ID. It is random, and never zero.
	ProducerIncarnation uint64 `json:"producer_incarnation"`
	// ProducerSecret shuffles the rest of each producer ID. No tenant may see it.
	ProducerSecret string `json:"producer_secret,omitempty"`
	// FormerProducerIncarnation is that of the backup that the cluster was restored from, or zero.
	FormerProducerIncarnation uint64 `json:"former_producer_incarnation,omitempty"`
}

// Found returns the cluster's identity, and creates it under that name if there is none.
func Found(ctx context.Context, store Store, name string) (Identity, error) {
	for {
		kv, err := store.Get(ctx, IdentityKey)
		if err != nil {
			return Identity{}, fmt.Errorf("reading the cluster's identity: %w", err)
		}
		if kv.Revision != 0 {
			return decodeIdentity(kv)
		}
		restoring, err := store.Get(ctx, restoringKey)
		if err != nil {
			return Identity{}, fmt.Errorf("reading the cluster's identity: %w", err)
		}
		if restoring.Revision != 0 {
			return Identity{}, errors.New("a restore of the metadata has not finished: wait for it, or run it again")
		}
		identity, err := Identity{ClusterID: uuid.New(), Name: name}.renewed(time.Now())
		if err != nil {
			return Identity{}, err
		}
		_, err = store.Commit(ctx, Txn{If: []Cond{{Key: IdentityKey}, {Key: restoringKey}}, Then: []Op{identity.put()}})
		if err == nil {
			return identity, nil
		}
		if !errors.Is(err, ErrConflict) {
			return Identity{}, fmt.Errorf("founding the cluster: %w", err)
		}
	}
}

// renewed returns the identity with new incarnations. The ledger incarnation follows the clock
// because a backup does not know of the restores that came after it.
func (i Identity) renewed(now time.Time) (Identity, error) {
	minutes := uint64(max(0, now.Sub(incarnationStart)/time.Minute))
	i.LedgerIncarnation = max(minutes, i.LedgerIncarnation+1)
	if i.LedgerIncarnation >= 1<<LedgerIncarnationBits {
		return Identity{}, fmt.Errorf("no ledger incarnation is left at %s: check this machine's clock", now.Format(time.DateOnly))
	}
	i.FormerProducerIncarnation, i.ProducerSecret = i.ProducerIncarnation, crand.Text()
	for old := i.ProducerIncarnation; i.ProducerIncarnation == old; {
		i.ProducerIncarnation = 1 + rand.Uint64N(1<<ProducerIncarnationBits-1)
	}
	return i, nil
}

func (i Identity) put() Op { return Put(IdentityKey, identityVersion, i) }

func decodeIdentity(kv KV) (Identity, error) {
	var identity Identity
	err := Decode(kv, identityVersion, &identity)
	return identity, err
}
