package usage

import (
	"reflect"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// surveysIn counts how often a broker measures its partitions in a time.
func (r *rig) surveysIn(span time.Duration, id cluster.NodeID) (count int) {
	g := r.brokers[id].guard
	last := g.survey.Load()
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if next := g.survey.Load(); reflect.ValueOf(next.Holdings).Pointer() != reflect.ValueOf(last.Holdings).Pointer() {
			count, last = count+1, next
		}
	}
	return count
}

func TestAnIdleBrokerMeasuresSeldomAndItsQuotasStillHold(t *testing.T) {
	withRig(t, 2, "quota.storage=2MiB", func(r *rig) {
		partitions := r.topic("orders", 2, nil)
		r.wantWrites(testQuota/2, partitions...)
		time.Sleep(2 * activeFor)
		before := r.usage().StoredBytes
		if count := r.surveysIn(2*maxRest, 2); count < 1 || count > 2 {
			t.Errorf("%d surveys in %v with no write", count, 2*maxRest)
		}
		if reports := r.brokers[1].guard.surveys.Others(); len(reports) != 1 || r.usage().StoredBytes != before || before < testQuota/2 {
			t.Errorf("with %d reports, the usage has gone from %d to %+v", len(reports), before, r.usage())
		}

		written, refusal := r.flood(testQuota, partitions...)
		if r.wantRefusal(refusal, ErrHeld, "quota.storage"); before+written > testQuota*105/100 {
			t.Errorf("%d bytes were written under a quota of %d", before+written, testQuota)
		}
		for _, policies := range []string{"", "quota.storage=unlimited quota.backlog=1GiB"} {
			r.set(policies)
			time.Sleep(2 * activeFor)
			if count := r.surveysIn(3*surveyEvery, 2); count < 2 {
				t.Errorf("%d surveys in 3 s, at a full quota or with %q", count, policies)
			}
		}
	})
}
