package load

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

const (
	// spreadWorkers is how many topics are written or read at a time.
	spreadWorkers = 64
	spreadTime    = 20 * time.Minute
)

// Spread is a producer for each of many topics.
type Spread struct {
	runs      []*run
	producers []*kgo.Client
}

// NewSpread connects nothing yet. The caller closes it.
func NewSpread(ctx context.Context, targets []Target) (*Spread, error) {
	s := &Spread{}
	for _, target := range targets {
		r := newRun(ctx, target, spreadTime)
		s.runs = append(s.runs, r)
		producer, err := r.producer(bulkLinger)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.producers = append(s.producers, producer)
	}
	return s, nil
}

// Write sends a 100 B record to every partition, and returns when all are acknowledged.
func (s *Spread) Write() error {
	return s.each(func(i int, r *run) error {
		for partition := range r.Partitions {
			s.producers[i].Produce(r.ctx, &kgo.Record{Partition: int32(partition), Value: randomValue(smallValueBytes)}, r.onAcknowledged)
		}
		return r.flush(s.producers[i])
	})
}

// Verify reads back all that was written. Nothing can be written afterwards.
func (s *Spread) Verify() error {
	return s.each(func(_ int, r *run) error {
		defer r.close()
		return r.consume(nil)
	})
}

// Close ends the clients.
func (s *Spread) Close() {
	for _, r := range s.runs {
		r.close()
	}
}

func (s *Spread) each(do func(i int, r *run) error) error {
	var group errgroup.Group
	group.SetLimit(spreadWorkers)
	for i, r := range s.runs {
		group.Go(func() error {
			if err := do(i, r); err != nil {
				return fmt.Errorf("as %s: %w", r.ClientID, err)
			}
			return nil
		})
	}
	return group.Wait()
}
