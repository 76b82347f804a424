package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers"
)

const archiveCatBufferBytes = 256 << 10

// archiveSelection is cat's flags.
type archiveSelection struct {
	partitions           []int32
	topicID              string
	fromOffset, toOffset int64
	fromTime, toTime     string
}

func newArchiveCatCommand(store *drivers.Config) *cobra.Command {
	var selection archiveSelection
	cmd := &cobra.Command{
		Use:   "cat " + archiveArgsUsage,
		Short: "Print the archived records' values, a line each",
		Long: `Prints committed records, partition after partition, in the order of their offsets and each once.
A null value is an empty line. With --output json, each line is a JSON object that also has the
record's topic, partition, offset, timestamp, key and headers.`,
		Example: "  terrace archive cat data/archive acme/prod/orders\n" +
			"  terrace archive cat s3://bucket/prefix acme/prod/orders --partition 0 --from-time 2026-03-01 --output json",
		Args: arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			filter, err := selection.filter(cmd.Flags().Changed("to-offset"))
			if err != nil {
				return err
			}
			return withArchive(cmd, *store, args, func(listing archiveListing) (err error) {
				if listing.partitions, err = selection.narrow(listing.partitions); err != nil {
					return err
				}
				return catArchive(cmd, listing, filter)
			})
		},
	}
	flags := cmd.Flags()
	flags.Int32SliceVar(&selection.partitions, "partition", nil, "only these partitions (default: all)")
	flags.StringVar(&selection.topicID, "topic-id", "", "only the topic with this ID, where a name was used more than once")
	flags.Int64Var(&selection.fromOffset, "from-offset", 0, "begin at this offset")
	flags.Int64Var(&selection.toOffset, "to-offset", 0, "stop before this offset")
	flags.StringVar(&selection.fromTime, "from-time", "", "only records at or after this time: RFC 3339, a date in UTC, or Unix milliseconds")
	flags.StringVar(&selection.toTime, "to-time", "", "only records before this time")
	return cmd
}

func (s archiveSelection) filter(hasToOffset bool) (filter archive.Filter, err error) {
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
func (s archiveSelection) narrow(partitions []archive.Partition) ([]archive.Partition, error) {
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

func catArchive(cmd *cobra.Command, listing archiveListing, filter archive.Filter) error {
	if err := listing.requireSegments(); err != nil {
		return err
	}
	warnBeforeCat(cmd, listing.partitions, filter)
	out := bufio.NewWriterSize(cmd.OutOrStdout(), archiveCatBufferBytes)
	asJSON, encoder := cmd.Flag("output").Value.String() == jsonOutput, json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for _, p := range listing.partitions {
		for record, err := range listing.reader.Records(cmd.Context(), p, filter) {
			switch {
			case err != nil:
				return errors.Join(err, out.Flush())
			case asJSON:
				err = encoder.Encode(newArchiveLine(p, record))
			default:
				// A bufio.Writer keeps its first error.
				_, _ = out.Write(record.Value)
				err = out.WriteByte('\n')
			}
			if err != nil {
				return err
			}
		}
	}
	return out.Flush()
}

func warnBeforeCat(cmd *cobra.Command, partitions []archive.Partition, filter archive.Filter) {
	for i, p := range partitions {
		if i > 0 && archiveTopic(p) == archiveTopic(partitions[i-1]) && p.TopicID != partitions[i-1].TopicID {
			note(cmd, "note: %s was deleted and created again; %s is printed before %s, and --topic-id selects one",
				archiveTopic(p), partitions[i-1].TopicID, p.TopicID)
		}
		for _, gap := range p.Gaps() {
			if gap.To > filter.FromOffset && (filter.ToOffset == 0 || gap.From < filter.ToOffset) {
				note(cmd, "warning: %s", describeArchiveGap(p, gap))
			}
		}
	}
}

// archiveLine is a record in JSON Lines.
type archiveLine struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp int64  `json:"timestamp"` // Unix milliseconds, or -1.
	archivePair
	Headers []archivePair `json:"headers"`
}

// archivePair is a key and a value. Each is a string or null, unless it is not UTF-8: then it
// is under the name that ends in _base64.
type archivePair struct {
	Key         any    `json:"key,omitempty"`
	KeyBase64   []byte `json:"key_base64,omitempty"`
	Value       any    `json:"value,omitempty"`
	ValueBase64 []byte `json:"value_base64,omitempty"`
}

func newArchiveLine(p archive.Partition, record archive.Record) archiveLine {
	line := archiveLine{
		Topic: archiveTopic(p), Partition: p.Index, Offset: record.Offset, Timestamp: -1,
		archivePair: newArchivePair(record.Key, record.Value), Headers: []archivePair{},
	}
	if !record.Time.IsZero() {
		line.Timestamp = record.Time.UnixMilli()
	}
	for _, header := range record.Headers {
		line.Headers = append(line.Headers, newArchivePair([]byte(header.Key), header.Value))
	}
	return line
}

func newArchivePair(key, value []byte) (pair archivePair) {
	pair.Key, pair.KeyBase64 = textOrBinary(key)
	pair.Value, pair.ValueBase64 = textOrBinary(value)
	return pair
}

func textOrBinary(data []byte) (text any, binary []byte) {
	switch {
	case data == nil:
		return json.RawMessage("null"), nil
	case utf8.Valid(data):
		return string(data), nil
	}
	return nil, data
}
