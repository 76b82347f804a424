package load

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	shareConsumers = 8
	// shareLead is how many records the producer may be ahead. It keeps the consumers busy, and the producer from
	// taking the cores to fill a backlog.
	shareLead    = 100_000
	pollInterval = 50 * time.Millisecond
)

// Share has a share group of 8 consumers take and accept the 100 B records of one producer. It returns records a
// second, and an error unless each record was delivered once, and the server then shows all of them as done.
func Share(ctx context.Context, target Target, timing Timing) (float64, error) {
	r := newRun(ctx, target, timing.Ramp+timing.Measure)
	defer r.close()
	producers, err := r.producers(1, bulkLinger)
	if err != nil {
		return 0, err
	}
	admin := kadm.NewClient(producers[0])
	consumers, err := r.share(admin)
	if err != nil {
		return 0, err
	}

	var over atomic.Bool
	var sender sync.WaitGroup
	sender.Go(func() {
		send := r.streamer(producers[0])
		for i := 0; !over.Load() && r.ctx.Err() == nil; {
			if int64(i)-r.read.count.Load() > shareLead {
				time.Sleep(bulkLinger)
				continue
			}
			send(i, randomValue(smallValueBytes))
			i++
		}
	})
	rate := timing.hold(r.ctx, r.read.count.Load)
	over.Store(true)
	sender.Wait()
	if err := errors.Join(r.flush(producers[0]), r.verify()); err != nil {
		return 0, err
	}
	if err := errors.Join(r.await("every record to be accepted", func() error { return r.allAccepted(admin) }), r.verify()); err != nil {
		return 0, err
	}
	for _, consumer := range consumers {
		consumer.Close()
	}
	return rate, r.await("the group to be deleted", func() error {
		_, err := admin.DeleteGroup(r.ctx, r.Topic)
		return err
	})
}

// share starts a share group that has the topic's name, and returns once its assignment has settled.
func (r *run) share(admin *kadm.Client) ([]*kgo.Client, error) {
	starts := kadm.Offsets{}
	for partition := range r.Partitions {
		starts.AddOffset(r.Topic, int32(partition), 0, -1)
	}
	err := r.await("the group's start offsets", func() error {
		set, err := admin.AlterShareGroupOffsets(r.ctx, r.Topic, starts)
		return errors.Join(err, set.Error())
	})
	consumers := make([]*kgo.Client, shareConsumers)
	for i := 0; i < len(consumers) && err == nil; i++ {
		consumers[i], err = r.client(kgo.ShareGroup(r.Topic), kgo.ConsumeTopics(r.Topic), kgo.FetchMaxWait(500*time.Millisecond),
			kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
				if err := results.Error(); err != nil {
					r.fail(fmt.Errorf("accepting: %w", err))
				}
			}))
		if err == nil {
			r.follow(consumers[i], nil) // Each poll accepts what the last one gave.
		}
	}
	if err != nil {
		return nil, err
	}
	return consumers, r.await("the group to settle", func() error {
		described, err := admin.DescribeShareGroups(r.ctx, r.Topic)
		group, settled := described[r.Topic], 0
		for _, member := range group.Members {
			if member.MemberEpoch == group.GroupEpoch && len(member.Assignment) > 0 {
				settled++
			}
		}
		if err == nil && settled != shareConsumers {
			err = fmt.Errorf("%d members have their partitions", settled)
		}
		return err
	})
}

// allAccepted goes by the lag, since Kafka shows the start offset from before the last acknowledgement.
func (r *run) allAccepted(admin *kadm.Client) error {
	described, err := admin.DescribeShareGroupOffsets(r.ctx, r.Topic)
	for partition := range int32(r.Partitions) {
		if o, listed := described[r.Topic].Offsets[r.Topic][partition]; err == nil && (!listed || o.Err != nil || o.Lag != 0) {
			err = fmt.Errorf("partition %d has %+v", partition, o)
		}
	}
	return err
}

// await calls try until it succeeds, or the run ends.
func (r *run) await(what string, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if sleep(r.ctx, pollInterval); r.ctx.Err() != nil {
			return fmt.Errorf("waiting for %s: %w", what, errors.Join(err, context.Cause(r.ctx)))
		}
	}
}
