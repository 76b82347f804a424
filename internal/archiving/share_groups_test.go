package archiving

import (
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
)

func TestShareGroupsAreSavedWhenTheyMoveAndRestored(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a b c")
		old.offload("orders")
		old.produce("orders", "d e")
		orders := cluster.PartitionID{Topic: old.topic("orders").ID}
		for group, start := range map[string]int64{"behind": 0, "ahead": 5} {
			old.coordinator(group)
			_, err := old.any().shares.Restore(old.Context(), old.namespace().ID, group, groups.Offsets{orders: {Offset: start}})
			old.must(err)
		}
		old.pass(2 * saveEvery) // From here on nothing but the share groups' own log changes.
		old.must(old.any().shares.Alter(old.Context(), old.namespace().ID, "behind", 1000, map[cluster.PartitionID]int64{orders: 1}))
		old.pass(2 * saveEvery)
		old.brokers[0].kill()

		s := newSite(old.T, old.ArchiveDir, 2)
		restored := s.restore(Request{})
		if restored.Groups != 2 || !slices.ContainsFunc(restored.Warnings, func(w string) bool { return strings.Contains(w, `"ahead" had read`) }) {
			t.Errorf("restored %+v", restored)
		}
		for group, want := range map[string]int64{"behind": 1, "ahead": 3} {
			// A member that joins has state made for what has none, which must leave this alone.
			join := groups.ShareHeartbeat{MemberID: "m", Topics: []string{"orders"}}
			standing, err := s.coordinator(group).ShareHeartbeat(s.Context(), s.namespace().ID, group, join)
			s.must(err)
			positions, err := s.any().shares.Describe(s.Context(), s.namespace().ID, group, []cluster.PartitionID{orders})
			if err != nil || positions[0].Start != want || len(standing.Assignment) != 1 {
				t.Errorf("group %s has %+v, %+v and %v, want start %d", group, standing, positions, err, want)
			}
		}
		if again := s.restore(Request{TakeOver: true}); !slices.ContainsFunc(again.Warnings, func(w string) bool { return strings.Contains(w, `"behind" has members`) }) {
			t.Errorf("with members, the warnings are %q", again.Warnings)
		}
	})
}
