package groups

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/recordbatch"
)

// monitored reads the log as a lag monitor would.
func (w *world) monitored() (lines []string) {
	w.Helper()
	for _, stored := range w.term().batches {
		shown, err := w.InKafkasFormat(stored)
		wantError(w.T, err, nil)
		wantEqual(w.T, [2]int64{shown.BaseOffset(), shown.LastOffset()}, [2]int64{stored.BaseOffset(), stored.LastOffset()})
		for record, err := range shown.Records() {
			wantError(w.T, err, nil)
			lines = append(lines, w.decodeOffset(record))
		}
	}
	return lines
}

func (w *world) decodeOffset(record recordbatch.Record) string {
	var key kmsg.OffsetCommitKey
	wantError(w.T, key.ReadFrom(record.Key), nil)
	line := fmt.Sprintf("%d: %s %s%d", record.Offset, key.Group, key.Topic, key.Partition)
	if record.Value == nil {
		return line + " removed"
	}
	var value kmsg.OffsetCommitValue
	wantError(w.T, value.ReadFrom(record.Value), nil)
	return fmt.Sprint(line, " at ", value.Offset)
}

func TestALagMonitorSeesOnlyCommittedOffsetsOfLiveTopics(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 2)
		w.setTopic("b", 1)
		ids := parts("a0 a1 b0")
		for i, id := range ids {
			wantError(t, w.commit("g", id, int64(5+i)), nil)
		}
		wantError(t, w.commitTxn(1, 0, ids[0], 10), nil)
		w.setTopic("b", 0)
		wantEqual(t, w.monitored(), []string{"0: g a0 at 5", "1: g a1 at 6"})

		w.mark(commitMarker(1, 1), true)
		_, err := w.DeleteOffsets(w.Context(), testNamespace, "g", ids[1:2])
		wantError(t, err, nil)
		wantEqual(t, w.monitored(), []string{"0: g a0 at 5", "1: g a1 at 6", "4: g a0 at 10", "6: g a1 removed"})
		w.failOver()
		wantEqual(t, w.monitored(), []string{"4: g a0 at 10"})
	})
}

func TestALagMonitorSeesNoRemovalOfAGroupThatNeverWas(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 1)
		wantError(t, w.tryBeat(beatOf("m", joinEpoch, "")), nil)
		wantEqual(t, len(w.term().batches) > 0, true)
		wantEqual(t, len(w.monitored()), 0)
	})
}
