package archiving

import (
	"reflect"
	"testing"
)

func TestGroupConfigsAreSavedWhenTheyChangeAndRestored(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		old.pass(2 * saveEvery) // From here on nothing but the configs changes.
		want := map[string]map[string]string{"workers\xff": {"share.order.by.key": "true"}, "billing": {"consumer.exclusive": "true"}}
		old.must(old.any().groups.Configs().Import(old.Context(), old.namespace().ID, want))
		old.pass(2 * saveEvery)
		old.brokers[0].kill()

		s := newSite(old.T, old.ArchiveDir, 2)
		s.restore(Request{})
		for _, b := range s.brokers {
			s.must(b.groups.Configs().Sync(s.Context()))
			if got := b.groups.Configs().All(s.namespace().ID); !reflect.DeepEqual(got, want) {
				t.Errorf("restored %v", got)
			}
		}
	})
}
