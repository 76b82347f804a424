package groups

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/terrace/terrace/internal/cluster"
)

// A sharePool is the partitions of the topics that have the same subscribers.
type sharePool struct {
	members    []int // Positions among the group's members.
	partitions []cluster.PartitionID
	previous   map[int][]int // Positions among partitions, by member.
}

// assignShares returns the sorted partitions of each member. In each pool, every partition gets a
// member and every member a partition, members' counts differ by one at most, and a partition is
// shared only if the members outnumber the partitions. Within that, members keep their targets.
// The result depends on the arguments alone.
func assignShares(topics []topicShape, members []*shareMember) [][]cluster.PartitionID {
	targets := make([][]cluster.PartitionID, len(members))
	for _, pool := range sharePools(topics, members) {
		// Those that have least so far get what does not divide evenly.
		slices.SortStableFunc(pool.members, func(a, b int) int { return cmp.Compare(len(targets[a]), len(targets[b])) })
		for i, taken := range pool.deal() {
			for _, position := range taken {
				targets[pool.members[i]] = append(targets[pool.members[i]], pool.partitions[position])
			}
		}
	}
	for _, target := range targets {
		slices.SortFunc(target, comparePartitions)
	}
	return targets
}

func sharePools(topics []topicShape, members []*shareMember) (pools []*sharePool) {
	readers := map[string][]int{}
	for i, m := range members {
		for _, name := range m.topics {
			readers[name] = append(readers[name], i)
		}
	}
	type place struct {
		pool              *sharePool
		first, partitions int
	}
	byReaders, places := map[string]*sharePool{}, map[cluster.TopicID]place{}
	for _, topic := range topics {
		if topic.partitions == 0 || len(readers[topic.name]) == 0 {
			continue
		}
		var key []byte
		for _, i := range readers[topic.name] {
			key = binary.AppendUvarint(key, uint64(i))
		}
		pool := byReaders[string(key)]
		if pool == nil {
			pool = &sharePool{members: readers[topic.name], previous: map[int][]int{}}
			byReaders[string(key)], pools = pool, append(pools, pool)
		}
		places[topic.id] = place{pool, len(pool.partitions), int(topic.partitions)}
		for index := range topic.partitions {
			pool.partitions = append(pool.partitions, cluster.PartitionID{Topic: topic.id, Index: index})
		}
	}
	for i, m := range members {
		for _, id := range m.target {
			if at := places[id.Topic]; int(id.Index) < at.partitions {
				at.pool.previous[i] = append(at.pool.previous[i], at.first+int(id.Index))
			}
		}
	}
	return pools
}

// deal gives every partition the same number of seats, the fewest that seat all members, and returns
// the partitions on which each member sits. So the partitions are drained at the same pace.
func (p *sharePool) deal() [][]int {
	seats := (len(p.members) + len(p.partitions) - 1) / len(p.partitions)
	each, spare := seats*len(p.partitions)/len(p.members), seats*len(p.partitions)%len(p.members)
	d := dealing{seats: seats, taken: make([][]int, len(p.members)), seated: make([]int, len(p.partitions))}
	for i, member := range p.members {
		d.keep(i, p.previous[member], each)
	}
	for i, member := range p.members {
		if spare > 0 && len(d.taken[i]) == each {
			d.keep(i, p.previous[member], each+1)
			spare -= len(d.taken[i]) - each
		}
	}
	free := d.freeSeats()
	for i := range p.members {
		for len(d.taken[i]) < each {
			d.sit(i, free[0])
			free = free[1:]
		}
	}
	for _, position := range free {
		for i := range p.members {
			if len(d.taken[i]) == each && d.canSit(i, position) {
				d.sit(i, position)
				break
			}
		}
	}
	return d.taken
}

// A dealing is a pool's assignment in the making. With more than one seat on a partition, a member
// takes two at most.
type dealing struct {
	seats  int
	taken  [][]int // By member.
	seated []int   // By partition.
}

func (d *dealing) canSit(member, position int) bool {
	return d.seated[position] < d.seats && (d.seats == 1 || !slices.Contains(d.taken[member], position))
}

func (d *dealing) sit(member, position int) {
	d.taken[member] = append(d.taken[member], position)
	d.seated[position]++
}

func (d *dealing) keep(member int, previous []int, most int) {
	for _, position := range previous {
		if len(d.taken[member]) < most && d.canSit(member, position) {
			d.sit(member, position)
		}
	}
}

// freeSeats lists a partition once for each of its own, those of the emptiest partitions first.
func (d *dealing) freeSeats() (free []int) {
	for level := range d.seats {
		for position, seated := range d.seated {
			if seated <= level {
				free = append(free, position)
			}
		}
	}
	return free
}
