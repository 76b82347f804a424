package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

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
	flags.StringVar(&s.fromTime, "from-time", "", "only at or after this time: RFC 3339, a date in UTC, or Unix milliseconds")
	flags.StringVar(&s.toTime, "to-time", "", "only before this time")
}

func (s *archiveSelection) filter(hasToOffset bool) (filter archive.Filter, err error) {
	filter.FromOffset, filter.ToOffset = s.fromOffset, s.toOffset
	if filter.FromTime, err = parseArchiveTime("--from-time", s.fromTime); err != nil {
		return filter, err
	}
	if filter.ToTime, err = parseArchiveTime("--to-time", s.toTime); err != nil {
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

func parseArchiveTime(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ms, err := strconv.ParseInt(text, 10, 64); err == nil {
		return time.UnixMilli(ms), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%s: %q is not a time: write 2026-03-01T12:00:00Z, 2026-03-01 or Unix milliseconds", flag, text)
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
