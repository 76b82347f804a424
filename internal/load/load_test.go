package load

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestVerifyAcceptsOnlyTheSameRecords(t *testing.T) {
	record := func(partition int32, offset int64, value string) *kgo.Record {
		return &kgo.Record{Partition: partition, Offset: offset, Value: []byte(value)}
	}
	a, b := record(0, 0, "a"), record(0, 1, "b")
	cases := []struct {
		name string
		read []*kgo.Record
		good bool
	}{
		{"the same, in any order", []*kgo.Record{b, a}, true},
		{"lost", []*kgo.Record{a}, false},
		{"duplicated", []*kgo.Record{a, b, record(0, 2, "b")}, false},
		{"damaged", []*kgo.Record{a, record(0, 1, "c")}, false},
		{"swapped", []*kgo.Record{record(0, 0, "b"), record(0, 1, "a")}, false},
		{"in another partition", []*kgo.Record{a, record(1, 1, "b")}, false},
	}
	for _, c := range cases {
		synctest.Test(t, func(t *testing.T) {
			r := newRun(t.Context(), Target{}, 0)
			defer r.close()
			r.onAcknowledged(a, nil)
			r.onAcknowledged(b, nil)
			for _, record := range c.read {
				r.read.add(record)
			}
			if err := r.verify(); (err == nil) != c.good {
				t.Errorf("%s: got %v", c.name, err)
			}
		})
	}
}

func TestQuantile(t *testing.T) {
	var samples Latencies
	for i := range 200 {
		samples = append(samples, time.Duration(i+1))
	}
	for q, want := range map[float64]time.Duration{0: 1, 0.5: 100, 0.99: 198, 1: 200} {
		if got := samples.Quantile(q); got != want {
			t.Errorf("quantile %v: got %d, want %d", q, got, want)
		}
	}
}
