package archiving

import (
	"slices"
	"testing"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/state"
)

func (s *site) saved() state.State {
	s.Helper()
	n := s.namespace()
	saved, err := dirOf(n).Latest(s.Context(), file.New(s.ArchiveDir), s.any().service.writer(n.ID))
	s.must(err)
	return saved
}

func TestStateIsSavedWhenItChangesAndOnlyThen(t *testing.T) {
	inBubble(t, 2, nil, func(s *site) {
		s.produce("orders", "a b c")
		var written []string
		for _, step := range []struct {
			change func()
			shows  func(state.State) bool
		}{
			{func() {}, func(saved state.State) bool { return len(saved.Topics) == 1 }},
			{func() { s.set("topics.partitions=4") }, func(saved state.State) bool { return saved.Policies["topics.partitions"] == "4" }},
			{func() { s.commit("readers", "orders", groups.Offset{Offset: 1}) }, func(saved state.State) bool { return len(saved.Groups) == 1 }},
			{func() { s.commit("readers", "orders", groups.Offset{Offset: 2}) }, func(saved state.State) bool { return saved.Groups[0].Offsets[0].Offset == 2 }},
			{func() { s.must(s.first("orders").Trim(s.Context(), 2)) }, func(saved state.State) bool { return saved.Topics[0].StartOffsets[0] == 2 }},
		} {
			step.change()
			s.pass(saveEvery)
			if saved := s.saved(); !step.shows(saved) {
				t.Fatalf("after %d saves it is %+v", len(written), saved)
			}
			written = append(written, s.takeCalls("put")...)
		}
		if kept := s.objects("/state/"); len(slices.Compact(written)) != 5 || len(kept) != 3 {
			t.Errorf("it wrote %q, and kept %q", written, kept)
		}

		s.produce("orders", "d")
		s.commit("readers", "orders", groups.Offset{Offset: 2})
		s.pass(2 * saveEvery)
		if calls := s.takeCalls("get", "list", "put", "delete"); len(calls) > 0 {
			t.Errorf("with no change it did %q", calls)
		}
		s.offload("orders")
		s.wantArchived("orders", "2:c 3:d")
	})
}

func TestDeletionsReachParquetAndState(t *testing.T) {
	inBubble(t, 1, []string{"offload.parquet=on"}, func(s *site) {
		s.createTopic("other", 1)
		for _, word := range []string{"a", "b"} {
			for _, topic := range []string{"orders", "other"} {
				s.produce(topic, word)
				s.offload(topic)
			}
		}
		s.must(s.first("orders").Trim(s.Context(), 1))
		s.offload("orders")
		s.wantParquet("orders", "1:b")

		// This topic comes and goes between two saves.
		s.createTopic("brief", 1)
		s.produce("brief", "z")
		s.must(s.tryOffload("brief"))
		s.must(s.any().service.export(s.Context(), s.namespace().ID))
		s.wantParquet("brief", "0:z")
		for _, topic := range []string{"brief", "other"} {
			s.must(s.any().Cluster.DeleteTopic(s.Context(), s.topic(topic).ID))
		}
		s.pass(saveEvery)
		if left := append(s.objects("/other/"), s.objects("/brief/")...); len(left) > 0 || len(s.saved().Deleted) != 1 {
			t.Errorf("the deleted topics left %q, and the state %+v", left, s.saved())
		}
		s.wantParquet("orders", "1:b")

		s.must(s.any().Tenancy.DeleteNamespace(s.Context(), prod.String()))
		s.pass(saveEvery)
		if left := s.objects(""); len(left) > 0 {
			t.Errorf("the deleted namespace left %q", left)
		}
		s.pass(zombieGrace)
		if records, _, err := s.Store.List(s.Context(), recordPrefix); err != nil || len(records) > 0 {
			t.Errorf("etcd has %v, %v", records, err)
		}
	})
}

func TestTopicsThatABackupNeverKnewAreNotTakenForDeleted(t *testing.T) {
	previous := state.State{ProducerIncarnations: []uint64{1}, Contents: state.Contents{Topics: []state.Topic{{Name: "later"}}}}
	for incarnation, want := range map[uint64]int{1: 1, 2: 0} {
		next := gathering{State: state.State{ProducerIncarnations: []uint64{incarnation}}}.after(previous)
		if len(next.Deleted) != want {
			t.Errorf("incarnation %d takes %v for deleted", incarnation, next.Deleted)
		}
	}
}
