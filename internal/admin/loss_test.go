package admin

import (
	"testing"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

func TestASegmentWithNoTimesExpiresByItsSealing(t *testing.T) {
	now := time.UnixMilli(1_700_000_000_000)
	settings := tenancy.TopicSettings{RetentionTime: time.Hour, RetentionBytes: tenancy.Unlimited}
	for sealedMs, want := range map[int64]int{now.Add(-2 * time.Hour).UnixMilli(): 1, now.Add(-time.Minute).UnixMilli(): 0, 0: 0} {
		segments := []partition.SegmentDescription{{EndOffset: 40, Bytes: 61, MaxTimeMs: -1, SealedMs: sealedMs}}
		if got := len(expired(segments, settings, now)); got != want {
			t.Errorf("sealed at %d: %d segments expire, want %d", sealedMs, got, want)
		}
	}
}
