package ledgers

import (
	"context"
	"sync"

	"github.com/terrace/terrace/bookie"
)

const (
	// CrowdedPercent is how full a bookie is when placement begins to avoid it.
	CrowdedPercent = 70
	// crowdedOdds is how much less often than its free space warrants a crowded bookie is picked.
	crowdedOdds = 1 << 20
)

// Crowded reports whether new ledgers go elsewhere if they can.
func Crowded(status bookie.Status) bool {
	return status.UsedBytes > status.CapacityBytes/100*CrowdedPercent
}

// placementWeight is zero only for a bookie that is full.
func placementWeight(status bookie.Status) int64 {
	if Crowded(status) && status.FreeBytes > 0 {
		return max(1, status.FreeBytes/crowdedOdds)
	}
	return status.FreeBytes
}

// Disk is a bookie's space, as Disks found it.
type Disk struct {
	BookieStatus
	// Fresh means that Status is an answer to this call, and not an earlier one.
	Fresh bool
	// OwedBytes are confirmed entries that this client has yet to get onto it.
	OwedBytes int64
}

// Disks asks the bookies that are up for their status, and waits no longer than the context lasts.
// It leaves out those that are forgotten or replaced.
func (c *Client) Disks(ctx context.Context) []Disk {
	statuses := c.Bookies()
	list := c.bookies.load()
	disks := make([]Disk, 0, len(statuses))
	for _, status := range statuses {
		if status.State != BookieForgotten && !status.Replaced {
			disks = append(disks, Disk{BookieStatus: status})
		}
	}
	var calls sync.WaitGroup
	for i := range disks {
		disk, m := &disks[i], list.byID[disks[i].ID]
		if !disk.Up && m.condition() != unknown {
			continue
		}
		disk.OwedBytes = m.lagBytes.Load()
		calls.Go(func() {
			if status, err := m.status(ctx); err == nil {
				disk.Status, disk.Up, disk.Fresh = status, true, true
			}
		})
	}
	calls.Wait()
	return disks
}
