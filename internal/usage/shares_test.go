package usage

import (
	"errors"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/shares"
)

// withShares gives each broker's guard a share service, and returns that of broker 1.
func (r *rig) withShares() (first *shares.Service) {
	for id, b := range r.brokers {
		options := b.guard.options
		options.Shares = shares.New(shares.Options{Cluster: b.Cluster, Partitions: b.Partitions, Peers: b.Node.Server, Caller: b.Node.Caller})
		r.t.Cleanup(options.Shares.Close)
		b.guard.Close()
		options.Metrics = nil
		if b.guard = New(options); id == 1 {
			first = options.Shares
		}
	}
	return first
}

func TestAShareGroupIsBacklogAndItsDeadLettersPassThatQuota(t *testing.T) {
	withRig(t, 2, "quota.backlog=2MiB", func(r *rig) {
		service, id := r.withShares(), r.topic("jobs", 1, nil)[0]
		r.check(service.Alter(r.t.Context(), r.id, "workers", 1, map[cluster.PartitionID]int64{id: 0}))
		r.fill(ErrHeld, "quota.backlog", id)
		admit := func() error {
			namespace, _ := r.brokers[1].Tenancy.Namespace(r.id)
			return r.brokers[1].guard.AdmitDeadLetters(namespace, recordBytes)
		}
		r.check(admit())
		r.set("quota.storage=1MiB")
		r.eventually("dead letters meet the other quotas", func() bool { return errors.Is(admit(), ErrHeld) })
		r.set("quota.storage=unlimited")

		r.check(service.Alter(r.t.Context(), r.id, "workers", 2, map[cluster.PartitionID]int64{id: r.offsets(id).End - 32}))
		r.eventually("32 records are left", func() bool { return (r.usage().BacklogBytes+recordBytes/4)/recordBytes == 32 })
		r.wantWrites(8*recordBytes, id)
	})
}

func TestEvictingABacklogMovesShareGroups(t *testing.T) {
	withRig(t, 2, "quota.backlog=2MiB quota.backlog-action=evict", func(r *rig) {
		service, id := r.withShares(), r.topic("jobs", 1, nil)[0]
		r.check(service.Alter(r.t.Context(), r.id, "stuck", 1, map[cluster.PartitionID]int64{id: 0}))
		r.wantWrites(2*testQuota, id)
		time.Sleep(3 * time.Second)
		positions, err := service.Describe(r.t.Context(), r.id, "stuck", []cluster.PartitionID{id})
		r.check(err)
		p, offsets := positions[0], r.offsets(id)
		if left := p.Lag * recordBytes; left < testQuota/4 || left > testQuota || p.Start+p.Lag != offsets.End || offsets.Start != 0 {
			r.t.Errorf("the group is at %+v of %+v", p, offsets)
		}
	})
}
