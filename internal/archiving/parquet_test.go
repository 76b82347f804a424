package archiving

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/cluster"
)

// A write that is reported as failed has happened. Each fails in turn, and then its broker dies.
func TestParquetHasEachRecordOnceWhateverFails(t *testing.T) {
	for failing := 1; failing <= 5; failing++ {
		inBubble(t, 2, []string{"offload.parquet=on", "topic.cleanup.policy=compact", "topic.min.cleanable.dirty.ratio=0.01"}, func(s *site) {
			left := failing
			s.setFault(func(call string) error {
				if strings.HasPrefix(call, "put acme/prod/parquet/") {
					left--
				}
				if left <= 0 && strings.Contains(call, "/parquet/") {
					return errInjected
				}
				return nil
			})
			s.produce("orders", "a1 a2 a3")
			s.begin("orders", 7, "x")(false)
			s.must(s.tryOffload("orders"))
			s.pass(2 * exportEvery)
			s.produce("orders", "a4 b1")
			s.must(s.tryOffload("orders"))
			s.pass(exportEvery)
			s.wantConsumed("orders", "0:a1 1:a2 2:a3 5:a4 6:b1") // Compaction waits.

			owner, _ := s.owner(cluster.PartitionID{Topic: s.topic("orders").ID})
			owner.kill()
			s.setFault(nil)
			s.first("orders")
			s.pass(4 * exportEvery)
			s.wantParquet("orders", "0:a1 1:a2 2:a3 5:a4 6:b1")
			s.wantConsumed("orders", "5:a4 6:b1")
		})
	}
}

func TestParquetGoesOnAcrossAMerge(t *testing.T) {
	inBubble(t, 1, []string{"offload.parquet=on"}, func(s *site) {
		const segments = 18
		var want []string
		for offset := range segments {
			s.produce("orders", "a")
			s.must(s.tryOffload("orders"))
			if want = append(want, fmt.Sprint(offset, ":a")); offset == 4 {
				s.pass(exportEvery)
				s.set("offload.parquet=off")
			}
		}
		s.pass(saveEvery)
		if logs := s.objects(".log"); len(logs) >= segments {
			t.Fatalf("nothing was merged: %q", logs)
		}
		s.wantParquet("orders", strings.Join(want[:5], " "))
		s.set("offload.parquet=on")
		s.pass(exportEvery)
		s.wantParquet("orders", strings.Join(want, " "))
	})
}

func TestParquetWaitsForRoomInTheLocalStore(t *testing.T) {
	inBubble(t, 1, []string{"offload.parquet=on"}, func(s *site) {
		// Each file fits, and the figure does not fall as they are written.
		const days = 20
		s.room.Store(5000)
		s.produce("orders", strings.Repeat("a ", days))
		s.must(s.tryOffload("orders"))
		if err := s.any().service.export(s.Context(), s.namespace().ID); !errors.Is(err, errNoRoom) {
			t.Errorf("got %v, want errNoRoom", err)
		}
		if files := len(s.objects(".parquet")); files == 0 || files >= days {
			t.Errorf("it wrote %d files", files)
		}
		s.room.Store(1 << 20)
		s.offload("orders")
		if rows := strings.Fields(s.parquet("orders")); len(rows) != days {
			t.Errorf("the files have %q", rows)
		}
	})
}
