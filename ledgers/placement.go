package ledgers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace/terrace/bookie"
)

const (
	// MaxReplicas bounds a ledger's ensemble.
	MaxReplicas = 16

	// What `auto` means in a cluster.
	autoReplicas  = 3
	autoAckQuorum = 2
)

// Spec says how a ledger is to be kept.
type Spec struct {
	Account bookie.Account
	// Replicas is the number of copies. Zero is `auto`: one, or three once replication is required.
	// AckQuorum is the number of copies before an entry is confirmed. Zero is a majority.
	Replicas, AckQuorum int
	// Pools are those whose bookies may be used, in order of preference. An empty name, or no name
	// at all, is the shared pool.
	Pools []string
	// Drain promises entries of bookie.ClassDrain alone, which a full bookie takes into its reserve.
	Drain bool
}

// shape resolves `auto`.
func (s Spec) shape(replicated bool) (replicas, ackQuorum int, err error) {
	replicas = s.Replicas
	if replicas == 0 {
		replicas = max(1, s.AckQuorum)
		if replicated {
			replicas = max(autoReplicas, s.AckQuorum)
		}
	}
	ackQuorum = cmp.Or(s.AckQuorum, replicas/2+1)
	if ackQuorum < 1 || ackQuorum > replicas || replicas > MaxReplicas {
		return 0, 0, fmt.Errorf("a ledger cannot have %d replicas and an ack quorum of %d: "+
			"the quorum is from 1 to the number of replicas, which is at most %d", replicas, ackQuorum, MaxReplicas)
	}
	return replicas, ackQuorum, nil
}

// condition is how fit a bookie is for new entries, best first.
type condition uint8

const (
	healthy   condition = iota
	impaired            // It answers, but its writes are slow or have just failed.
	draining            // It would do, but the operator wants it empty.
	readOnly            // It answers, and refuses entries.
	unknown             // It has not been asked yet.
	down                // It does not answer.
	forgotten           // It will not be back.
)

func (c condition) writable() bool { return c <= draining }
func (c condition) answers() bool  { return c <= readOnly }

// candidate is a bookie as placement sees it.
type candidate struct {
	id         bookie.ID
	rack, pool string
	condition  condition
	freeBytes  int64
	// luck is drawn from the exponential distribution. Divided by free space, the least of several
	// falls to each bookie in proportion to that space.
	luck float64
}

// poolRank returns a pool's place in the order of preference, or -1 if it may not be used.
func poolRank(pools []string, pool string) int {
	if len(pools) == 0 && pool == "" {
		return 0
	}
	return slices.Index(pools, pool)
}

// pick returns the best bookie to join an ensemble, among those in a condition no worse than
// the given one. It prefers, in this order: one that takes writes and is to stay, an earlier pool,
// a better condition, a rack that the ensemble uses least, and free space.
func pick(all []candidate, pools []string, ensemble []bookie.ID, worst condition) (best candidate, found bool) {
	racks := map[string]int{}
	for _, c := range all {
		if slices.Contains(ensemble, c.id) {
			racks[c.rack]++
		}
	}
	compare := func(a, b candidate) int {
		return cmp.Or(
			cmp.Compare(max(a.condition, impaired), max(b.condition, impaired)),
			cmp.Compare(poolRank(pools, a.pool), poolRank(pools, b.pool)),
			cmp.Compare(a.condition, b.condition),
			cmp.Compare(racks[a.rack], racks[b.rack]),
			cmp.Compare(a.luck/float64(max(a.freeBytes, 1)), b.luck/float64(max(b.freeBytes, 1))),
		)
	}
	for _, c := range all {
		eligible := c.condition <= worst && poolRank(pools, c.pool) >= 0 && !slices.Contains(ensemble, c.id)
		if eligible && (!found || compare(c, best) < 0) {
			best, found = c, true
		}
	}
	return best, found
}

// pickSpare returns a healthy bookie to take over a slot, which may be one past the ensemble's end.
func pickSpare(all []candidate, pools []string, ensemble []bookie.ID, slot int) (bookie.ID, bool) {
	staying := slices.Clone(ensemble)
	if slot < len(ensemble) {
		// The leaver is no candidate, and its rack is free again.
		all = slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return c.id == ensemble[slot] })
		staying[slot] = vacant
	}
	spare, found := pick(all, pools, staying, healthy)
	return spare.id, found
}

// place chooses a new ledger's ensemble. An ack quorum of it takes writes. The other slots may go
// to bookies that are down, in the hope that they return soon, or stay vacant.
func place(all []candidate, pools []string, replicas, ackQuorum int) ([]bookie.ID, error) {
	ensemble := make([]bookie.ID, replicas)
	writable := 0
	for slot := range ensemble {
		chosen, found := pick(all, pools, ensemble, down)
		if !found {
			break
		}
		ensemble[slot] = chosen.id
		if chosen.condition.writable() {
			writable++
		}
	}
	if writable < ackQuorum {
		return nil, fmt.Errorf("%w: a ledger needs %d that take writes, and there are %d in %s",
			ErrNotEnoughBookies, ackQuorum, writable, describePools(pools))
	}
	return ensemble, nil
}

func describePools(pools []string) string {
	names := []string{}
	for _, pool := range pools {
		if pool == "" {
			names = append(names, "the shared pool")
		} else {
			names = append(names, "pool "+pool)
		}
	}
	return cmp.Or(strings.Join(names, " and "), "the shared pool")
}
