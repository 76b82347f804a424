package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// consumeStart is where reading begins. Its zero value is the beginning.
type consumeStart struct {
	offset   int64
	end      bool
	timeText string
	time     time.Time
}

func (s *consumeStart) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Bool("from-beginning", false, "start at the oldest record, which is the default")
	flags.BoolVar(&s.end, "from-end", false, "wait for new records, and print only those")
	flags.Int64Var(&s.offset, "offset", 0, "start at this offset of each partition or, if it is negative, that far before its end")
	flags.StringVar(&s.timeText, "from-time", "", "start at this `time`: "+momentForms)
	cmd.MarkFlagsMutuallyExclusive("from-beginning", "from-end", "offset", "from-time")
}

// within returns the first offset to read of a partition that has the offsets from first up to end.
func (s *consumeStart) within(first, end int64) int64 {
	switch {
	case s.end:
		return end
	case s.offset < 0:
		return max(first, end+s.offset)
	}
	return min(max(first, s.offset), end)
}

// source finds the topic, and returns the options that read it from the start. It sets c.unread.
func (c *consumer) source(ctx context.Context) ([]kgo.Opt, error) {
	client, err := c.topic.newClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if err := c.topic.find(ctx, client, false); err != nil {
		return nil, err
	}
	starts, ends, err := c.bounds(ctx, kadm.NewClient(client))
	if err != nil {
		return nil, err
	}
	if c.group != "" {
		return c.asMember(starts), nil
	}
	if !c.follow && !c.start.end {
		c.unread = map[int32]*offsetRange{}
	}
	offsets := map[int32]kgo.Offset{}
	for partition, start := range starts {
		if c.unread != nil {
			if start >= ends[partition] {
				continue
			}
			c.unread[partition] = &offsetRange{start, ends[partition]}
		}
		offsets[partition] = kgo.NewOffset().At(start)
	}
	return []kgo.Opt{kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{c.topic.name: offsets})}, nil
}

// asMember applies the starts to the partitions in which the group has committed nothing.
func (c *consumer) asMember(starts map[int32]int64) []kgo.Opt {
	type offsets = map[string]map[int32]kgo.Offset
	adjust := func(_ context.Context, fetched offsets) (offsets, error) {
		for partition, offset := range fetched[c.topic.name] {
			if start, known := starts[partition]; known && offset.EpochOffset().Offset < 0 {
				fetched[c.topic.name][partition] = kgo.NewOffset().At(start)
			}
		}
		return fetched, nil
	}
	return []kgo.Opt{kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(c.topic.name), kgo.AutoCommitMarks(), kgo.AdjustFetchOffsetsFn(adjust)}
}

// bounds returns where each partition that is wanted starts, and its last stable offset.
func (c *consumer) bounds(ctx context.Context, admin *kadm.Client) (starts, ends map[int32]int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.topic.timeout)
	defer cancel()
	name := c.topic.name
	firsts, err := admin.ListStartOffsets(ctx, name)
	if err == nil && !c.start.time.IsZero() {
		firsts, err = admin.ListOffsetsAfterMilli(ctx, max(0, c.start.time.UnixMilli()), name)
	}
	if err = cmp.Or(err, firsts.Error()); err != nil {
		return nil, nil, c.topic.explain(err)
	}
	lasts, err := admin.ListCommittedOffsets(ctx, name)
	if err = cmp.Or(err, lasts.Error()); err != nil {
		return nil, nil, c.topic.explain(err)
	}
	starts, ends = map[int32]int64{}, map[int32]int64{}
	var furthest int64
	for partition, last := range lasts[name] {
		if c.topic.partition < 0 || c.topic.partition == partition {
			starts[partition], ends[partition] = c.start.within(firsts[name][partition].Offset, last.Offset), last.Offset
			furthest = max(furthest, last.Offset)
		}
	}
	if c.start.offset > furthest {
		return nil, nil, fmt.Errorf("--offset %d is past the end of %s, which is at %d", c.start.offset, name, furthest)
	}
	return starts, ends, nil
}
