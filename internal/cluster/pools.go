package cluster

import (
	"maps"
	"slices"

	"github.com/terrace/terrace/tenancy"
)

// zone is where a namespace's partitions belong.
type zone struct {
	tenancy.Placement
	deleted bool // Any broker may remove its data.
	unknown bool // The namespace is newer than this node's view, so its partitions must wait.
}

// zoning looks a namespace's zone up. Nil puts every namespace in the shared pool.
type zoning func(tenancy.NamespaceID) zone

func (z zoning) of(t *Topic) zone {
	var found zone
	if z != nil {
		found = z(t.Namespace)
	}
	found.deleted = found.deleted || t.Deleted
	return found
}

func (c *Cluster) zoneOf(id tenancy.NamespaceID) zone {
	if n, known := c.tenancy.Namespace(id); known {
		return zone{Placement: n.Policy.Brokers, deleted: n.Deleted}
	}
	gone := c.tenancy.Gone(id)
	return zone{deleted: gone, unknown: !gone}
}

// admits reports whether a broker of that pool may serve the zone, if only as the fallback.
func (z zone) admits(pool string) bool { return pool == z.Pool || z.HasFallback && pool == z.Fallback }

// pools is some brokers, by the name of their pool.
type pools map[string][]NodeID

func (s *state) byPool(brokers []NodeID) pools {
	grouped := pools{}
	for _, id := range brokers {
		pool := s.nodes[id].Pool
		grouped[pool] = append(grouped[pool], id)
	}
	return grouped
}

// inOrder returns the brokers of each pool, in an order that can be reproduced.
func (p pools) inOrder() (all [][]NodeID) {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		all = append(all, p[name])
	}
	return all
}

// serving returns the brokers of the zone's pool or, if it has none, of its fallback.
func (p pools) serving(z zone) []NodeID {
	if len(p[z.Pool]) == 0 && z.HasFallback {
		return p[z.Fallback]
	}
	return p[z.Pool]
}

// planRelocation moves the partitions of live brokers that are outside their namespace's pools,
// and brings those in a fallback home once their pool has a broker that has settled.
func planRelocation(s *state, z zoning, settled []NodeID) []move {
	p := newPlacement(s, s.liveBrokers(), maxBalanceMoves)
	live, steady := s.byPool(p.brokers), s.byPool(settled)
	for _, t := range s.topics {
		where := z.of(t.Topic)
		if where.deleted || where.unknown {
			continue
		}
		counted := false
		for index, owner := range t.owners {
			if owner.Revision == 0 || !p.includes(owner.Broker) || p.full() {
				continue
			}
			pool, to := s.nodes[owner.Broker].Pool, steady[where.Pool]
			if pool == where.Pool || where.admits(pool) && len(to) == 0 {
				continue
			}
			if !where.admits(pool) {
				to = live.serving(where)
			}
			if !counted {
				p.count(t)
				counted = true
			}
			p.move(t, index, p.emptiest(to))
		}
	}
	return p.moves
}

// BrokersFor returns the serving brokers that a namespace's clients need: those of its pools, and
// any other that still owns one of its partitions. If there is none it returns all, so that the
// clients can go on asking.
func (c *Cluster) BrokersFor(n *tenancy.Namespace) (brokers []Node) {
	where := zone{Placement: n.Policy.Brokers}
	c.view.read(func(s *state) {
		for _, broker := range s.brokers {
			if where.admits(broker.Pool) || s.hosts[host{n.ID, broker.ID}] > 0 {
				brokers = append(brokers, broker)
			}
		}
		if len(brokers) == 0 {
			brokers = slices.Clone(s.brokers)
		}
	})
	return brokers
}

// stranded counts the partitions that wait for a broker of their pool.
func (s *state) stranded() (count int) {
	for id, load := range s.load {
		if !s.nodes[id].State.serving() {
			count += load
		}
	}
	return count
}
