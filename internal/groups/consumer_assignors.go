package groups

import (
	"cmp"
	"container/heap"
	"slices"
	"sort"
	"strings"

	"github.com/terrace/terrace/internal/cluster"
)

const (
	uniformAssignor = "uniform"
	rangeAssignor   = "range"
)

// An assignor gives each partition of a topic to one of the topic's subscribers, and returns the
// partitions of each subscriber. The result depends on its arguments alone.
type assignor func(topics []topicShape, members []subscriber) [][]cluster.PartitionID

var assignors = map[string]assignor{uniformAssignor: assignUniformly, rangeAssignor: assignRanges}

type subscriber struct {
	wants    []bool // By position among the topics. Equal subscriptions share it.
	previous []cluster.PartitionID
}

func subscribers(header *consumerHeader, members []*consumerMember) []subscriber {
	positions := make(map[string]int, len(header.topics))
	for i, topic := range header.topics {
		positions[topic.name] = i
	}
	type subscription struct{ pattern, names string }
	shared, all := map[subscription][]bool{}, make([]subscriber, len(members))
	for i, m := range members {
		// A name with a NUL is no topic's, and must not pass for two.
		names := slices.DeleteFunc(slices.Clone(m.topics), func(name string) bool { return strings.Contains(name, "\x00") })
		key := subscription{m.pattern, strings.Join(names, "\x00")}
		if shared[key] == nil {
			shared[key] = make([]bool, len(header.topics))
			for _, name := range append(names, header.matches[m.pattern]...) {
				if position, exists := positions[name]; exists {
					shared[key][position] = true
				}
			}
		}
		all[i] = subscriber{wants: shared[key], previous: m.target}
	}
	return all
}

// assignRanges splits each topic into runs, in the members' order. So equal subscribers get the same
// partition numbers of topics that have equally many.
func assignRanges(topics []topicShape, members []subscriber) [][]cluster.PartitionID {
	targets := make([][]cluster.PartitionID, len(members))
	for position, topic := range topics {
		var takers []int
		for i := range members {
			if members[i].wants[position] {
				takers = append(takers, i)
			}
		}
		next, count := int32(0), int32(len(takers))
		for rank, i := range takers {
			end := next + topic.partitions/count
			if int32(rank) < topic.partitions%count {
				end++
			}
			for ; next < end; next++ {
				targets[i] = append(targets[i], cluster.PartitionID{Topic: topic.id, Index: next})
			}
		}
	}
	return targets
}

// A portion is what the uniform assignor has given one member so far.
type portion struct {
	subscriber
	rank  int
	slots []slot
}

type slot struct {
	topic int // Its position.
	index int32
}

func comparePortions(a, b *portion) int {
	return cmp.Or(cmp.Compare(len(a.slots), len(b.slots)), cmp.Compare(a.rank, b.rank))
}

// assignUniformly leaves partitions where they were, hands out the rest, and then evens out: in the
// end no partition could go to a subscriber that has two fewer than its holder.
func assignUniformly(topics []topicShape, members []subscriber) [][]cluster.PartitionID {
	portions, placed := keepPrevious(topics, members)
	placeRest(topics, portions, placed)
	evenOut(slices.SortedFunc(slices.Values(portions), comparePortions))

	targets := make([][]cluster.PartitionID, len(members))
	for i, s := range portions {
		for _, slot := range s.slots {
			targets[i] = append(targets[i], cluster.PartitionID{Topic: topics[slot.topic].id, Index: slot.index})
		}
	}
	return targets
}

func keepPrevious(topics []topicShape, members []subscriber) (portions []*portion, placed [][]bool) {
	positions := make(map[cluster.TopicID]int, len(topics))
	for i, topic := range topics {
		positions[topic.id], placed = i, append(placed, make([]bool, topic.partitions))
	}
	for rank, member := range members {
		s := &portion{subscriber: member, rank: rank}
		for _, id := range member.previous {
			position, exists := positions[id.Topic]
			if exists && s.wants[position] && id.Index >= 0 && id.Index < topics[position].partitions && !placed[position][id.Index] {
				placed[position][id.Index], s.slots = true, append(s.slots, slot{position, id.Index})
			}
		}
		portions = append(portions, s)
	}
	return portions, placed
}

// placeRest starts with the topics that have the fewest subscribers, since those leave least choice.
func placeRest(topics []topicShape, portions []*portion, placed [][]bool) {
	var open []int
	counts := make([]int, len(topics))
	for position := range topics {
		if !slices.Contains(placed[position], false) {
			continue
		}
		open = append(open, position)
		for _, s := range portions {
			if s.wants[position] {
				counts[position]++
			}
		}
	}
	slices.SortStableFunc(open, func(a, b int) int { return cmp.Compare(counts[a], counts[b]) })
	for _, position := range open {
		takers := lightest(slices.DeleteFunc(slices.Clone(portions), func(s *portion) bool { return !s.wants[position] }))
		heap.Init(&takers)
		for index, done := range placed[position] {
			if !done && len(takers) > 0 {
				takers[0].slots = append(takers[0].slots, slot{position, int32(index)})
				heap.Fix(&takers, 0)
			}
		}
	}
}

// lightest is a heap of portions.
type lightest []*portion

func (h lightest) Len() int           { return len(h) }
func (h lightest) Less(i, j int) bool { return comparePortions(h[i], h[j]) < 0 }
func (h lightest) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *lightest) Push(s any)        { *h = append(*h, s.(*portion)) }

func (h *lightest) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// evenOut moves partitions from the largest portion that can give one to the smallest that can take
// it, and keeps the portions in order of size. It stops early after maxBalanceSteps.
func evenOut(portions []*portion) {
	firstWith := func(size int) int {
		return sort.Search(len(portions), func(i int) bool { return len(portions[i].slots) >= size })
	}
	steps := 0
	for moved := true; moved; {
		moved = false
		for from := len(portions) - 1; from > 0 && steps < maxBalanceSteps; {
			giver := portions[from]
			to, which := findMove(giver, portions, &steps)
			if to < 0 {
				from--
				continue
			}
			// Each goes to the edge of its run of equal sizes, where the change keeps the order.
			taker, low, high := portions[to], firstWith(len(giver.slots)), firstWith(len(portions[to].slots)+1)-1
			portions[from], portions[low] = portions[low], giver
			portions[to], portions[high] = portions[high], taker
			taker.slots = append(taker.slots, giver.slots[which])
			giver.slots = slices.Delete(giver.slots, which, which+1)
			moved = true
		}
	}
}

// findMove returns the smallest portion that should take one of the giver's slots, and that slot, or -1.
func findMove(giver *portion, portions []*portion, steps *int) (to, which int) {
	var refused *bool // A subscription that is known to want none of them.
	for to = 0; len(portions[to].slots) < len(giver.slots)-1; to++ {
		wants := portions[to].wants
		if *steps++; &wants[0] == refused {
			continue
		}
		for which = len(giver.slots) - 1; which >= 0; which-- {
			if *steps++; wants[giver.slots[which].topic] {
				return to, which
			}
		}
		refused = &wants[0]
	}
	return -1, -1
}
