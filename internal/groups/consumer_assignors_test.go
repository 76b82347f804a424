package groups

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/cluster"
)

// letterTopics are named a, b and so on, and their IDs begin with their names.
func letterTopics(partitions ...int32) (topics []topicShape) {
	for i, count := range partitions {
		topics = append(topics, topicShape{name: string(rune('a' + i)), id: cluster.TopicID{byte('a' + i)}, partitions: count})
	}
	return topics
}

// parts reads "a0 b1". The result is never nil.
func parts(text string) []cluster.PartitionID {
	ids := []cluster.PartitionID{}
	for _, word := range strings.Fields(text) {
		ids = append(ids, cluster.PartitionID{Topic: cluster.TopicID{word[0]}, Index: int32(word[1] - '0')})
	}
	return ids
}

func show(ids []cluster.PartitionID) string {
	var words []string
	for _, id := range slices.SortedFunc(slices.Values(ids), comparePartitions) {
		words = append(words, fmt.Sprintf("%c%d", id.Topic[0], id.Index))
	}
	return strings.Join(words, " ")
}

func TestAssignors(t *testing.T) {
	for _, test := range []struct {
		name, assignor string
		partitions     []int32
		members        []string // Topics, a colon and the previous target.
		want           string
	}{
		{"ranges", rangeAssignor, []int32{5}, []string{"a:", "a:"}, "a0 a1 a2|a3 a4"},
		{"ranges match across topics", rangeAssignor, []int32{2, 2}, []string{"ab:a1", "ab:", "ab:"}, "a0 b0|a1 b1|"},
		{"ranges with unequal subscriptions", rangeAssignor, []int32{2, 3, 1}, []string{"ab:", "b:"}, "a0 a1 b0 b1|b2"},
		{"spread across topics", uniformAssignor, []int32{1, 1, 1}, []string{"abc:", "abc:", "abc:"}, "a0|b0|c0"},
		{"balanced stays", uniformAssignor, []int32{3}, []string{"a:a2", "a:a0 a1"}, "a2|a0 a1"},
		{"only the fullest gives", uniformAssignor, []int32{3, 6}, []string{"ab:a0 a1 a2", "ab:b0 b1 b2 b3 b4 b5", "ab:"}, "a0 a1 a2|b0 b1 b2|b3 b4 b5"},
		{"the narrow subscriber is served", uniformAssignor, []int32{2, 2}, []string{"ab:a0 a1 b0 b1", "a:"}, "b0 b1|a0 a1"},
		{"stale targets go", uniformAssignor, []int32{1, 1}, []string{"a:a5 b0 z0", "b:", ":a0"}, "a0|b0|"},
	} {
		var members []*consumerMember
		for _, text := range test.members {
			topics, previous, _ := strings.Cut(text, ":")
			members = append(members, &consumerMember{topics: strings.Split(topics, ""), target: parts(previous)})
		}
		header := &consumerHeader{topics: letterTopics(test.partitions...)}
		var got []string
		for _, target := range assignors[test.assignor](header.topics, subscribers(header, members)) {
			got = append(got, show(target))
		}
		if strings.Join(got, "|") != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

// As members come and go, every partition has one subscriber, and no single move would even things
// out. Among equal subscribers a newcomer moves only what it gets, and a leaver only what it had.
func TestUniformAssignorIsBalancedAndSticky(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand) {
		equal := random.IntN(2) == 0
		header := &consumerHeader{topics: letterTopics(1+random.Int32N(40), 1+random.Int32N(9), 1+random.Int32N(3), 20)}
		var members []*consumerMember
		for range 60 {
			mayMove := func(*consumerMember) bool { return false }
			if len(members) > 1 && random.IntN(3) == 0 {
				i := random.IntN(len(members))
				members = slices.Delete(members, i, i+1)
			} else {
				m := &consumerMember{topics: slices.DeleteFunc([]string{"a", "b", "c", "d"}, func(string) bool { return !equal && random.IntN(2) == 0 })}
				members, mayMove = append(members, m), func(to *consumerMember) bool { return to == m }
			}
			before := holders(t, members)
			for i, target := range assignUniformly(header.topics, subscribers(header, members)) {
				members[i].target = target
			}
			after := holders(t, members)
			checkBalance(t, header.topics, members, after)
			for id, from := range before {
				if equal && after[id] != from && !mayMove(after[id]) {
					t.Fatalf("%v moved for nothing", id)
				}
			}
		}
	})
}

func holders(t *testing.T, members []*consumerMember) map[cluster.PartitionID]*consumerMember {
	found := map[cluster.PartitionID]*consumerMember{}
	for _, m := range members {
		for _, id := range m.target {
			if found[id] != nil {
				t.Fatalf("%v is in two targets", id)
			}
			found[id] = m
		}
	}
	return found
}

func checkBalance(t *testing.T, topics []topicShape, members []*consumerMember, holders map[cluster.PartitionID]*consumerMember) {
	for _, topic := range topics {
		for index := range topic.partitions {
			holder := holders[cluster.PartitionID{Topic: topic.id, Index: index}]
			for _, m := range members {
				wants := slices.Contains(m.topics, topic.name)
				if m == holder && !wants || wants && (holder == nil || len(holder.target) > len(m.target)+1) {
					t.Fatalf("%s%d is with %+v, beside %+v", topic.name, index, holder, m)
				}
			}
		}
	}
}
