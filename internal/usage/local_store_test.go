package usage

import (
	"testing"
	"time"

	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

func TestFilesInTheLocalStoreStopBeforeOthersLoseTheDisk(t *testing.T) {
	m := newModel(t, 0, 1, 100)
	lake, other := m.namespace("lake", storeIs(offload.LocalStore)), m.namespace("other", storeIs(offload.LocalStore))
	room := func(n *tenancy.Namespace) int64 { return m.brokers[0].plan.localStoreRoom(n.ID) }
	if m.run(time.Second); room(lake) != tenancy.Unlimited {
		t.Errorf("a store on another disk has room for %d bytes", room(lake))
	}
	m.localOn = m.disks[0]
	for range 10 {
		m.run(2 * time.Second)
		m.local[lake.ID] += room(lake)
	}
	if m.run(2 * time.Second); m.local[lake.ID] < 70*mib || m.local[lake.ID] > 88*mib || room(other) < mib {
		t.Errorf("it took %d MiB, and left another tenant room for %d bytes", m.local[lake.ID]/mib, room(other))
	}
}

// The bookie loses the room as soon as the store is measured, and planners hear of the sizes later.
func TestFilesThatTheBookieHasNoticedCountOnce(t *testing.T) {
	for brokers := 1; brokers <= 3; brokers++ {
		for seed := range uint64(20) {
			m := newModel(t, seed, brokers, 100)
			m.quietTenants(3) // The model fails if one is held.
			n := m.flood(m.namespace("flood", storeIs(offload.LocalStore)), 2<<20/int64(brokers))
			m.eager, m.localOn = true, m.disks[0]
			m.run(30 * time.Second)
			m.wantMiB(60, 90, n)
		}
	}
}
