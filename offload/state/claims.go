package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
)

// Claim says that a writer has taken the archive over. A take-over writes two: one that stops the
// former cluster, and then a finished one. It is stored as sealed JSON.
type Claim struct {
	Version int `json:"version"`
	Writer
	Time     time.Time `json:"time"`
	Finished bool      `json:"finished"`
	// From wrote the state that was restored. It is zero if there was none.
	From Writer `json:"from,omitzero"`
	// Ends has the end offset of each restored partition, by topic.
	Ends map[uuid.UUID][]int64 `json:"end_offsets,omitempty"`
	// Leftovers are the stems of the segments that were superseded or had expired, which the
	// former cluster can no longer delete.
	Leftovers []string `json:"leftovers,omitempty"`
}

// Claim writes a claim after all that exist.
func (d Dir) Claim(ctx context.Context, store Store, claim Claim) error {
	claim.Version = formatVersion
	_, err := d.append(ctx, store, d.claimsPrefix(), claim.ClusterID, claim)
	return err
}

// Claims is Load for the claims alone.
func (d Dir) Claims(ctx context.Context, store Reader) ([]Claim, error) {
	saved, err := d.load(ctx, store, d.claimsPrefix(), nil)
	return saved.Claims, errors.Join(append(saved.Unreadable, err)...)
}

// Owner returns the cluster that made the last claim, or uuid.Nil. It costs one listing.
func (d Dir) Owner(ctx context.Context, store Reader) (uuid.UUID, error) {
	claims, err := d.list(ctx, store, d.claimsPrefix())
	if err != nil || len(claims) == 0 {
		return uuid.Nil, err
	}
	return claims[len(claims)-1].writer.ClusterID, nil
}

// Withdraw deletes a writer's claims, which frees the former owner. Another namespace of its cluster
// may have claimed the archive since, and those claims stay.
func (d Dir) Withdraw(ctx context.Context, store Store, writer Writer) error {
	claims, err := d.list(ctx, store, d.claimsPrefix())
	if err != nil {
		return err
	}
	var own []version
	for _, v := range slices.Backward(claims) {
		if v.writer.ClusterID != writer.ClusterID {
			continue
		}
		var claim Claim
		data, err := store.Get(ctx, v.key, 0, maxObjectBytes)
		if err == nil {
			err = format.Unseal(data, formatVersion, &claim)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", v.key, err)
		}
		if claim.Writer == writer {
			own = append(own, v)
		}
	}
	return deleteAll(ctx, store, own)
}

func (s Saved) lastClaimOf(writer Writer) int {
	for i, claim := range slices.Backward(s.Claims) {
		if claim.Writer == writer {
			return i
		}
	}
	return -1
}

// Disowns reports whether a cluster's segment reaches past where another cluster took its
// partition over. Those offsets have been given to other records.
func (s Saved) Disowns(cluster, topic uuid.UUID, partition int32, end int64) bool {
	for _, claim := range slices.Backward(s.Claims) {
		if claim.Finished && claim.ClusterID == cluster {
			return false
		}
		if ends, restored := claim.Ends[topic]; restored && (int(partition) >= len(ends) || end > ends[partition]) {
			return true
		}
	}
	return false
}
