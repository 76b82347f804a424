package partition_test

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
)

const laterValue = "of a later release"

// laterRelease stores the batch with laterValue under a kind that does not exist yet.
type laterRelease struct{ bookie.Service }

func (l laterRelease) Add(request bookie.AddRequest, done bookie.AddObserver) {
	if bytes.Contains(request.Entry.Payload, []byte(laterValue)) {
		request.Entry.Kind = 9
		request.Entry.Seal()
	}
	l.Service.Add(request, done)
}

func TestEntryOfAnUnknownKindIsNotPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := policies{"ledger.max-size": "64KiB", "offload.store": "local", "offload.after-age": "unlimited"}
		f := newFixture(t, set, func(c *partitiontest.Cluster) {
			c.Wrap = func(service bookie.Service) bookie.Service { return laterRelease{service} }
		})
		f.append(batchOf(nil, laterValue))
		f.fill(3)
		f.restart()
		f.offsets()

		_, _, readErr := f.partition().Read(t.Context(), 0, partition.Limit{Bytes: 1 << 20, AtLeastOne: true})
		_, offloadErr := f.broker.Partitions.Remote().Offload(t.Context(), f.topic, true)
		for what, err := range map[string]error{"a read": readErr, "an offload": offloadErr} {
			if err == nil || !strings.Contains(err.Error(), "of kind 9") {
				t.Errorf("%s: got %v", what, err)
			}
		}
	})
}
