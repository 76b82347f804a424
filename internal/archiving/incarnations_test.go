package archiving

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/offload"
)

func TestWhatWasSavedBeforeARestoreOfTheMetadataStaysRestorable(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		old.createTopic("later", 2, "max.message.bytes=4321")
		old.produce("later", "b c")
		old.commit("readers", "later", groups.Offset{Offset: 1})
		old.offload("later")
		n, before := old.namespace(), old.objects("/state/")

		// The same cluster under a new incarnation, with a catalogue that has only the first topic.
		options := old.any().service.options
		options.Identity.FormerProducerIncarnation = options.Identity.ProducerIncarnation
		options.Identity.ProducerIncarnation++
		restored, backup := &Service{options: options, metrics: old.any().service.metrics}, old.any().service.userTopics(n.ID)
		backup = slices.DeleteFunc(backup, func(topic *cluster.Topic) bool { return topic.Name == "later" })
		gathered := old.any().service.gather(old.Context(), sighting{namespace: n, topics: backup})
		gathered.ProducerIncarnations = []uint64{options.Identity.ProducerIncarnation}
		for round := range 5 {
			gathered.Saved, gathered.Policies = gathered.Saved.Add(time.Second), map[string]string{"topics.partitions": fmt.Sprint(round + 1)}
			_, err := restored.save(old.Context(), n, offload.LocalStore, gathered)
			old.must(err)
		}
		old.brokers[0].kill()
		after := old.objects("/state/")
		if len(after) != len(before)+3 || slices.ContainsFunc(before, func(key string) bool { return !slices.Contains(after, key) }) {
			t.Fatalf("state/ had %q, and has %q", before, after)
		}

		s := newSite(old.T, old.ArchiveDir, 1)
		if got := s.restore(Request{}); len(got.Topics) != 1 || !hasWarning(got, fmt.Sprintf(`["later"]: --cluster %s.0`, old.Identity.ClusterID)) {
			t.Errorf("the latest state gives %+v", got)
		}
		s.wantRefusal(Request{Cluster: old.Identity.ClusterID, Incarnation: new(uint64(1 << 40))}, "has saved no state")
		s.restore(Request{Cluster: old.Identity.ClusterID, Incarnation: new(uint64(0)), TakeOver: true})
		s.wantConsumed("orders", "0:a")
		s.wantConsumed("later", "0:b 1:c")
		s.wantCommitted("readers", "later", groups.Offset{Offset: 1})
		if topic := s.topic("later"); topic.Partitions != 2 || topic.Configs["max.message.bytes"] != "4321" {
			t.Errorf("the later topic is %+v", topic)
		}
	})
}
