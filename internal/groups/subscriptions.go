package groups

import (
	"cmp"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// A topicShape is a topic as far as assignments depend on it.
type topicShape struct {
	name       string
	id         cluster.TopicID
	partitions int32
}

// A topicFinder looks a name up in a cache.
type topicFinder func(name string) (topicShape, bool)

// surroundings are what an event of a consumer group or a share group knows beyond its request.
type surroundings struct {
	now       time.Time
	findTopic topicFinder
	roomBytes int // How much the group may grow.
	// matches has the patterns that were just matched against the namespace's topics.
	matches map[string][]string
}

func (s *shard) surroundings() surroundings {
	return surroundings{now: time.Now(), findTopic: s.findTopic, roomBytes: s.memberRoom()}
}

func (s *shard) findTopic(name string) (topicShape, bool) {
	topic, found := s.service.catalogue.Topic(s.namespace, name)
	if !found || !topic.Listed() {
		return topicShape{}, false
	}
	return topicShape{name: topic.Name, id: topic.ID, partitions: topic.Partitions}, true
}

func (s *shard) topicName(id cluster.TopicID) string {
	if topic, found := s.service.catalogue.TopicByID(id); found && !topic.Deleted {
		return topic.Name
	}
	return ""
}

// A tally has no zero counts, and none for the empty name.
type tally map[string]int

func (t tally) add(name string, n int) {
	if t[name] += n; t[name] == 0 || name == "" {
		delete(t, name)
	}
}

func comparePartitions(a, b cluster.PartitionID) int {
	return cmp.Or(slices.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Index, b.Index))
}

// ByTopic splits sorted partitions into the runs of each topic.
func ByTopic(ids []cluster.PartitionID) (runs [][]cluster.PartitionID) {
	for start, i := 0, 1; i <= len(ids); i++ {
		if i == len(ids) || ids[i].Topic != ids[start].Topic {
			runs, start = append(runs, ids[start:i]), i
		}
	}
	return runs
}
