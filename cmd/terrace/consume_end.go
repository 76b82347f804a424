package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// quietPause without a record has consume look for gaps.
	quietPause = time.Second
	// gapBytes are asked for in one look.
	gapBytes = 1 << 20
)

// offsetRange is the offsets in [next, end).
type offsetRange struct{ next, end int64 }

// advance notes that a partition has nothing more to print below an offset.
func (c *consumer) advance(client *kgo.Client, partition int32, next int64) {
	left := c.unread[partition]
	if left.next = max(left.next, next); left.next >= left.end {
		delete(c.unread, partition)
		client.PauseFetchPartitions(map[string][]int32{c.topic.name: {partition}})
	}
}

// passGaps moves past offsets that were compacted away or aborted. The client skips those in silence,
// so at a partition's end they look like an outage. It fails once nothing has come for --timeout.
func (c *consumer) passGaps(ctx context.Context, client *kgo.Client) error {
	if time.Since(c.lastCame) >= c.topic.timeout+quietPause {
		return fmt.Errorf("nothing came for %v, before the end of the partitions %v: their broker, bookies or store are away; "+
			"see `terrace cluster status`", c.topic.timeout, slices.Sorted(maps.Keys(c.unread)))
	}
	ctx, cancel := context.WithDeadline(ctx, c.lastCame.Add(c.topic.timeout+quietPause))
	defer cancel()
	asker, err := c.topic.newClient() // The other's connections are held by fetches that wait.
	if err != nil {
		return err
	}
	defer asker.Close()
	for partition, left := range c.unread {
		leader, _, _ := client.PartitionLeader(c.topic.name, partition)
		for left.next < left.end {
			next := c.endOfGap(ctx, asker.Broker(int(leader)), partition, left.next)
			if next <= left.next {
				break
			}
			c.advance(client, partition, next)
			c.lastCame = time.Now()
		}
	}
	return nil
}

// endOfGap returns an offset below which there is no record from the given one on. Errors are the polls' to report.
func (c *consumer) endOfGap(ctx context.Context, leader *kgo.Broker, partition int32, from int64) int64 {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, from, gapBytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = 1 // Committed records.
	request.Topics = []kmsg.FetchRequestTopic{{Topic: c.topic.name, TopicID: c.topic.id, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	response, err := request.RequestWith(ctx, leader)
	if err != nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return from
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted()}
	fetched, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	switch {
	case fetched.Err != nil:
		return from
	case len(fetched.Records) > 0:
		return fetched.Records[0].Offset
	}
	return next
}
