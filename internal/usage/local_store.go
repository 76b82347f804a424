package usage

import "github.com/terrace/terrace/tenancy"

// LocalStoreRoom returns how many bytes a namespace may add to the local store before its tenant
// has had its part of that disk. It is for files that no produce request pays for. The figure is
// a second or two old, and is unlimited where the store shares no bookie's disk.
func (g *Guard) LocalStoreRoom(id tenancy.NamespaceID) int64 {
	return g.plan.Load().localStoreRoom(id)
}

func (p *plan) localStoreRoom(id tenancy.NamespaceID) int64 {
	if p == nil || p.byID[id] == nil {
		return 0
	}
	for i := range p.disks {
		if d := &p.disks[i]; d.archived != nil {
			alone, together := d.room(p.byID[id])
			return max(0, min(alone, together))
		}
	}
	return tenancy.Unlimited
}
