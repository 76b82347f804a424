package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers"
)

// archiveSelection is the flags that say which store a command reads, and which part of it.
type archiveSelection struct {
	store                drivers.Config
	partitions           []int32
	topicID              string
	fromOffset, toOffset int64
	fromTime, toTime     string
}

// addFlags gives a command the flags of a store, and those that choose partitions.
func (s *archiveSelection) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&s.store.Driver, "driver", "", "aws, minio or file (default: file for a directory, minio with --endpoint, else aws)")
	flags.StringVar(&s.store.Endpoint, "endpoint", "", "address of a store other than AWS, such as http://127.0.0.1:9000")
	flags.StringVar(&s.store.Region, "region", "", "the bucket's region")
	flags.StringVar(&s.store.Profile, "profile", "", "profile in AWS's shared credentials file")
	flags.StringVar(&s.store.CredentialsFile, "credentials-file", "", "file in the format of AWS's shared credentials file")
	flags.StringVar(&s.store.RoleARN, "role-arn", "", "role to assume, with the aws driver")
	flags.Int32SliceVar(&s.partitions, "partition", nil, "only these partitions (default: all)")
	flags.StringVar(&s.topicID, "topic-id", "", "only the topic with this ID, where a name was used more than once")
}

// addRangeFlags adds those that choose offsets and times too.
func (s *archiveSelection) addRangeFlags(cmd *cobra.Command) {
	s.addFlags(cmd)
	flags := cmd.Flags()
	flags.Int64Var(&s.fromOffset, "from-offset", 0, "begin at this offset")
	flags.Int64Var(&s.toOffset, "to-offset", 0, "stop before this offset")
	flags.StringVar(&s.fromTime, "from-time", "", "only at or after this `time`: "+momentForms)
	flags.StringVar(&s.toTime, "to-time", "", "only before this `time`")
}

func (s *archiveSelection) filter(hasToOffset bool) (filter archive.Filter, err error) {
	filter.FromOffset, filter.ToOffset = s.fromOffset, s.toOffset
	if filter.FromTime, err = parseMoment("--from-time", s.fromTime); err != nil {
		return filter, err
	}
	if filter.ToTime, err = parseMoment("--to-time", s.toTime); err != nil {
		return filter, err
	}
	switch {
	case s.fromOffset < 0:
		return filter, errors.New("--from-offset cannot be negative")
	case hasToOffset && s.toOffset <= s.fromOffset:
		return filter, fmt.Errorf("--to-offset is exclusive, so it must be above %d", s.fromOffset)
	case s.toTime != "" && !filter.ToTime.After(filter.FromTime):
		return filter, errors.New("--to-time is exclusive, so it must be after --from-time")
	}
	return filter, nil
}

// narrow keeps the partitions that the flags name, and insists that each of those exists.
func (s *archiveSelection) narrow(partitions []archive.Partition) ([]archive.Partition, error) {
	if s.topicID != "" {
		id, err := uuid.Parse(s.topicID)
		partitions = slices.DeleteFunc(partitions, func(p archive.Partition) bool { return p.TopicID != id })
		if err != nil || len(partitions) == 0 {
			return nil, fmt.Errorf("no archived topic here has the ID %q: `terrace archive ls` shows the IDs", s.topicID)
		}
	}
	for _, index := range s.partitions {
		if !slices.ContainsFunc(partitions, func(p archive.Partition) bool { return p.Index == index }) {
			return nil, fmt.Errorf("nothing of partition %d is archived here: `terrace archive ls` shows what is", index)
		}
	}
	return slices.DeleteFunc(partitions, func(p archive.Partition) bool {
		return len(s.partitions) > 0 && !slices.Contains(s.partitions, p.Index)
	}), nil
}
