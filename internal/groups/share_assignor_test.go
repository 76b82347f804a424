package groups

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/terrace/terrace/internal/cluster"
)

// reassign makes the members' targets, checks what every assignment promises, and returns how many
// partitions were taken from a member.
func reassign(t *testing.T, topics []topicShape, members []*shareMember) (taken int) {
	t.Helper()
	holders := map[cluster.PartitionID]int{}
	for i, target := range assignShares(topics, members) {
		m := members[i]
		for _, id := range m.target {
			if !slices.Contains(target, id) {
				taken++
			}
		}
		m.target = target
		reads := func(topic topicShape) bool { return topic.partitions > 0 && slices.Contains(m.topics, topic.name) }
		if len(target) == 0 && slices.ContainsFunc(topics, reads) || len(slices.Compact(slices.Clone(target))) != len(target) {
			t.Fatalf("a reader of %v in %v has %q", m.topics, topics, show(target))
		}
		for _, id := range target {
			if holders[id]++; !slices.ContainsFunc(topics, func(t topicShape) bool { return reads(t) && t.id == id.Topic && id.Index < t.partitions }) {
				t.Fatalf("a reader of %v in %v has %q", m.topics, topics, show(target))
			}
		}
	}
	for _, topic := range topics {
		read := slices.ContainsFunc(members, func(m *shareMember) bool { return slices.Contains(m.topics, topic.name) })
		for index := range topic.partitions {
			if read && holders[cluster.PartitionID{Topic: topic.id, Index: index}] == 0 {
				t.Fatalf("nobody has %s%d", topic.name, index)
			}
		}
	}
	return taken
}

func TestEqualSubscribersShareEvenlyAndKeepWhatTheyHave(t *testing.T) {
	for partitions := range int32(12) {
		topics := []topicShape{{"a", cluster.TopicID{'a'}, 1}, {"b", cluster.TopicID{'b'}, partitions}}
		var members []*shareMember
		for size := 1; size <= 40; size++ {
			members = slices.Insert(members, size/2, &shareMember{topics: []string{"a", "b"}})
			taken := reassign(t, topics, members)
			counts, holders := []int{}, map[cluster.PartitionID]int{}
			for _, m := range members {
				counts = append(counts, len(m.target))
				for _, id := range m.target {
					holders[id]++
				}
			}
			seats := (size + int(partitions)) / int(partitions+1)
			for id, count := range holders {
				if count > seats || count < seats-1 {
					t.Fatalf("%d members on %d partitions: %v has %d", size, partitions+1, id, count)
				}
			}
			if newcomer := counts[size/2]; slices.Max(counts)-slices.Min(counts) > 1 || taken > newcomer {
				t.Fatalf("%d members on %d partitions have %v, and %d were taken away", size, partitions+1, counts, taken)
			}
			wantEqual(t, reassign(t, topics, members), 0)
		}
	}
}

func TestEveryShareSubscriberHasWork(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			topics := []topicShape{{"a", cluster.TopicID{'a'}, 1}, {"b", cluster.TopicID{'b'}, 3}, {"c", cluster.TopicID{'c'}, 9}}
			var members []*shareMember
			for range 60 {
				switch action := random.IntN(6); {
				case action == 0:
					topics[random.IntN(3)].partitions = random.Int32N(10)
				case action == 1 && len(members) > 0:
					i := random.IntN(len(members))
					members = slices.Delete(members, i, i+1)
				default:
					names := slices.DeleteFunc([]string{"a", "b", "c", "missing"}, func(string) bool { return random.IntN(3) == 0 })
					members = append(members, &shareMember{topics: names})
				}
				reassign(t, topics, members)
				wantEqual(t, reassign(t, topics, members), 0)
			}
		})
	}
}
