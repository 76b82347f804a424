package signals

import (
	"errors"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	writeHistogram = "terrace_bookie_disk_write_seconds"
	// unsyncedPath is the one kind of write in it that no producer waits for.
	unsyncedPath = "flush"
	quantile     = 0.99
)

// A Journal is the Registerer for a bookie's metrics. It passes them on, and reads the journal's
// latency from them without gathering all the node's others.
type Journal struct {
	prometheus.Registerer
	own    *prometheus.Registry
	before histogram
}

// A histogram's counts are cumulative, and there is one more than its bounds: that of all.
type histogram struct {
	bounds []float64
	counts []uint64
}

// NewJournal returns a Journal that passes metrics on to another Registerer.
func NewJournal(next prometheus.Registerer) *Journal {
	return &Journal{Registerer: next, own: prometheus.NewRegistry()}
}

// Register implements prometheus.Registerer.
func (j *Journal) Register(collector prometheus.Collector) error {
	return errors.Join(j.Registerer.Register(collector), j.own.Register(collector))
}

// latency returns the quantile of the writes since the last call, or nil if there was none.
func (j *Journal) latency() *float64 {
	if j == nil {
		return nil
	}
	now := j.read()
	since := histogram{now.bounds, slices.Clone(now.counts)}
	for i := range min(len(j.before.counts), len(since.counts)) {
		since.counts[i] -= j.before.counts[i]
	}
	j.before = now
	return since.quantile()
}

func (j *Journal) read() (sum histogram) {
	families, _ := j.own.Gather() // It returns what it could.
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() != writeHistogram || metric.GetLabel()[0].GetValue() == unsyncedPath {
				continue
			}
			buckets := metric.GetHistogram().GetBucket()
			if sum.counts == nil {
				sum = histogram{make([]float64, len(buckets)), make([]uint64, len(buckets)+1)}
			}
			for i, bucket := range buckets {
				sum.bounds[i] = bucket.GetUpperBound()
				sum.counts[i] += bucket.GetCumulativeCount()
			}
			sum.counts[len(buckets)] += metric.GetHistogram().GetSampleCount()
		}
	}
	return sum
}

// quantile interpolates inside a bucket, and gives the last bound for what lies beyond it.
func (h histogram) quantile() *float64 {
	if len(h.bounds) == 0 || h.counts[len(h.bounds)] == 0 {
		return nil
	}
	rank := quantile * float64(h.counts[len(h.bounds)])
	var lower, below float64
	for i, upper := range h.bounds {
		count := float64(h.counts[i])
		if count >= rank {
			return new(lower + (upper-lower)*(rank-below)/(count-below))
		}
		lower, below = upper, count
	}
	return &lower
}
