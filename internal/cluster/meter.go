package cluster

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	loadMethod = "cluster.load.v1"
	// loadInterval paces a broker's samples of its traffic, and the controller's surveys of them.
	loadInterval  = 5 * time.Second
	surveyTimeout = 2 * time.Second
	// A sample is one part in smoothing of a rate.
	smoothing = 3
	// A partition is busy from minBusyRate, if it also has one part in maxBusy of its broker's
	// traffic. That bounds a report. All other partitions pass for idle.
	minBusyRate rate = 16 << 10
	maxBusy          = 512
)

// rate is traffic, as Hooks.Traffic counts it, in bytes a second.
type rate int64

// loadReport is a broker's summary of its traffic.
type loadReport struct {
	Total  rate            `json:"total"`  // Smoothed, like the partitions' rates.
	Latest rate            `json:"latest"` // The total of the last sample alone.
	Busy   []partitionRate `json:"busy,omitempty"`
}

type partitionRate struct {
	Topic TopicID `json:"topic"`
	Index int32   `json:"index"`
	Rate  rate    `json:"rate"`
}

// survey holds the reports of the brokers that answered.
type survey map[NodeID]loadReport

// meter holds the smoothed rates of this broker's partitions that have traffic. It does no I/O.
type meter map[PartitionID]rate

// sample takes in the traffic of the time that has elapsed.
func (m meter) sample(traffic map[PartitionID]int64, elapsed time.Duration, owned func(PartitionID) bool) loadReport {
	var summary loadReport
	for id := range traffic {
		m[id] += 0 // The loop below must see it.
	}
	for id, old := range m {
		latest := rate(float64(traffic[id]) / max(elapsed, loadInterval).Seconds())
		smoothed := (old*(smoothing-1) + latest) / smoothing
		if smoothed == 0 || !owned(id) {
			delete(m, id)
			continue
		}
		m[id] = smoothed
		summary.Total += smoothed
		summary.Latest += latest
	}
	for id, r := range m {
		if r >= minBusyRate && r*maxBusy >= summary.Total {
			summary.Busy = append(summary.Busy, partitionRate{id.Topic, id.Index, r})
		}
	}
	return summary
}

// runMeter keeps this broker's report fresh.
func (c *Cluster) runMeter(ctx context.Context) {
	select {
	case <-c.started:
	case <-ctx.Done():
		return
	}
	if c.trafficHook == nil {
		return
	}
	owned := func(id PartitionID) bool {
		ownership, assigned := c.Owner(id)
		return assigned && ownership.Broker == c.self.ID
	}
	ticker := time.NewTicker(loadInterval)
	defer ticker.Stop()
	for m, last, samples := (meter{}), time.Now(), 1; ; samples++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		now := time.Now()
		summary := m.sample(c.trafficHook(), now.Sub(last), owned)
		if samples >= smoothing { // Until then the partitions of a broker that restarted would pass for idle.
			c.loadReport.Store(&summary)
		}
		last = now
	}
}

func (c *Cluster) answerSurvey(context.Context, struct{}) (loadReport, error) {
	if summary := c.loadReport.Load(); summary != nil {
		return *summary, nil
	}
	return loadReport{}, errors.New("this broker has not measured its traffic yet")
}

// runSurveys asks the brokers for their reports, apart from the heartbeats and from the
// controller's loop, so that a slow answer delays no failover.
func (c *Cluster) runSurveys(ctx context.Context, surveys chan<- survey) {
	ticker := time.NewTicker(loadInterval)
	defer ticker.Stop()
	for {
		select {
		case surveys <- c.takeSurvey(ctx):
		case <-ctx.Done():
			return
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (c *Cluster) takeSurvey(ctx context.Context) survey {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	reports := survey{}
	if own := c.loadReport.Load(); own != nil {
		reports[c.self.ID] = *own
	}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, broker := range c.Brokers() {
		if broker.ID == c.self.ID {
			continue
		}
		calls.Go(func() {
			var answer loadReport
			if c.peers.Call(ctx, broker.PeerAddr, loadMethod, struct{}{}, &answer) == nil {
				mu.Lock()
				defer mu.Unlock()
				reports[broker.ID] = answer
			}
		})
	}
	calls.Wait()
	return reports
}
