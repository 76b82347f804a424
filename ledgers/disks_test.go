package ledgers

import (
	"slices"
	"testing"

	"github.com/terrace/terrace/bookie"
)

func TestPlacementAvoidsACrowdedBookieWhileOthersHaveRoom(t *testing.T) {
	sized := func(id byte, capacityGiB, usedGiB int64) candidate {
		status := bookie.Status{CapacityBytes: capacityGiB << 30, UsedBytes: usedGiB << 30, FreeBytes: (capacityGiB - usedGiB) << 30}
		return candidate{id: bookie.ID{id}, freeBytes: placementWeight(status), luck: 1}
	}
	crowded := sized(1, 1000, 750) // It has the most free space all the same.
	all := []candidate{crowded, sized(2, 100, 60), sized(3, 100, 0), sized(4, 10, 0)}
	for count, wanted := range map[int]bool{4: false, 3: true} {
		ensemble, err := place(all[:count], nil, 3, 2)
		if err != nil || slices.Contains(ensemble, crowded.id) != wanted {
			t.Errorf("among %d bookies: got %v, %v", count, ensemble, err)
		}
	}
}
