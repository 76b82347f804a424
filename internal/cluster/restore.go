package cluster

import (
	"fmt"
	"math"
	"strings"

	"github.com/terrace/terrace/internal/meta"
)

// Clients ignore a leader whose epoch is below one that they have seen, and a backup does not know
// of the epochs that came after it. A restore lifts them by a fixed amount, and by an allowance for
// each step of the ledger incarnation, which counts minutes. So a second restore of the same backup
// lands above the first.
const (
	restoreEpochLift          = 100_000
	restoreEpochLiftPerMinute = 30
)

// RewriteForRestore is this package's meta.Rewrite. It lifts every ownership's epoch, and drops
// the nodes and the controller, which register again as they start.
func RewriteForRestore(kv meta.KV, before, after meta.Identity) ([]byte, error) {
	if !strings.HasPrefix(kv.Key, keyPrefix) {
		return kv.Value, nil
	}
	kv.Revision = 1 // Any but zero, which would mean that the key is absent.
	decoded, err := decodeChange(meta.Event{KV: kv})
	if err != nil {
		return nil, err
	}
	switch c := decoded.(type) {
	case controllerChange, challengeChange, nodeChange:
		return nil, nil
	case ownerChange:
		minutes := int64(after.LedgerIncarnation - before.LedgerIncarnation)
		epoch := int64(c.ownership.Epoch) + restoreEpochLift + minutes*restoreEpochLiftPerMinute
		if epoch > math.MaxInt32 {
			return nil, fmt.Errorf("partition %s has no leader epoch left: check this machine's clock", c.partition)
		}
		return ownerRecord{c.ownership.Broker, int32(epoch), c.ownership.ReassignedMs}.put(c.partition).Value, nil
	}
	return kv.Value, nil
}
