package schemas

import "github.com/terrace/terrace/tenancy"

// IDs come in blocks. Block 0 has those below sharedIDs, for a namespace that is in one cluster.
// Each cluster of a replicated namespace has a block above, so no two give out the same ID, even
// when they are cut off from each other or both take themselves for the primary.
const (
	sharedIDs = 1 << 30
	blockIDs  = 1 << 23 // So 128 blocks fit.
)

// blockIn returns the block from which this cluster gives out a namespace's IDs.
func blockIn(n *tenancy.Namespace) int32 {
	if geo := n.Geo(); geo != nil {
		return int32(geo.Slots[geo.Self])
	}
	return 0
}

func blockOf(id int32) int32 {
	if id < sharedIDs {
		return 0
	}
	return (id-sharedIDs)/blockIDs + 1
}

// blockBounds returns a block's first and last IDs.
func blockBounds(block int32) (first, last int32) {
	if block == 0 {
		return 1, sharedIDs - 1
	}
	first = sharedIDs + (block-1)*blockIDs
	return first, first + (blockIDs - 1)
}
