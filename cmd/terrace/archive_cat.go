package main

import (
	"bufio"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
)

const archiveCatBufferBytes = 256 << 10

// archivePrinter writes one record.
type archivePrinter func(*bufio.Writer, archive.Partition, archiveRecord) error

func newArchiveCatCommand() *cobra.Command {
	var (
		selection             archiveSelection
		layout                string
		raw, aborted, deleted bool
		allowGaps, decode     bool
	)
	cmd := &cobra.Command{
		Use:   "cat " + archiveArgsUsage,
		Short: "Print the archived records' values, a line each",
		Long: `Prints committed records, partition after partition, in the order of their offsets and each once.
A null value is an empty line. With --output json, each line is a JSON object that also has the
record's topic, partition, offset, timestamp, key and headers. A pipe gets the bytes as they are, and a
terminal gets control characters escaped.

--decode prints keys and values that are in a schema registry's wire format as JSON, using the
schemas that are saved in the archive. A value that does not decode is printed as it is, and the
command then fails at its end.

--format takes %t (topic), %p (partition), %o (offset), %d (Unix milliseconds), %k (key), %v (value),
%K and %V (their lengths), %H (how many headers), %h{%k=%v;} (each header), %%, \n, \t and \xNN.
Bytes can be %v{base64} or %v{hex}, numbers %V{big32}, and times %d{go#RFC3339#}.`,
		Example: "  terrace archive cat data/archive acme/prod/orders\n" +
			"  terrace archive cat data/archive acme/prod/orders --decode\n" +
			"  terrace archive cat data/archive acme/prod/orders --format '%p/%o %k %v{base64}\\n'\n" +
			"  terrace archive cat s3://bucket/prefix acme/prod/orders --partition 0 --from-time 2026-03-01 --output json",
		Args: arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			printer, err := chooseArchivePrinter(cmd, layout, raw)
			if err != nil {
				return err
			}
			return withArchive(cmd, &selection, args, func(listing archiveListing) error {
				listing.filter.Aborted, listing.filter.Deleted, listing.filter.SkipGaps = aborted, deleted, allowGaps
				var decoder *archiveDecoder
				if decode {
					decoder = &archiveDecoder{catalogues: state.Catalogues{Store: listing.bucket}}
				}
				return catArchive(cmd, listing, decoder, printer)
			})
		},
	}
	selection.addRangeFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&layout, "format", "", "print each record by this format string")
	flags.BoolVar(&raw, "raw", false, "print the values with nothing between them")
	flags.BoolVar(&decode, "decode", false, "print Avro, Protobuf and JSON Schema records as JSON, by the saved schemas")
	flags.BoolVar(&aborted, "include-aborted", false, "also print the records of aborted transactions")
	flags.BoolVar(&deleted, "include-deleted", false, "also print deleted records whose objects are still there")
	flags.BoolVar(&allowGaps, "allow-gaps", false, "go on past offsets that are missing between segments")
	cmd.MarkFlagsMutuallyExclusive("format", "raw")
	return cmd
}

func chooseArchivePrinter(cmd *cobra.Command, layout string, raw bool) (archivePrinter, error) {
	asJSON, formatted := wantsJSON(cmd), cmd.Flags().Changed("format")
	switch {
	case asJSON && (formatted || raw):
		return nil, errors.New("--output json cannot go with --format or --raw: choose one")
	case asJSON:
		return printArchiveLine, nil
	case formatted && layout == "":
		return nil, errors.New(`--format is empty: write one such as '%o %v\n'`)
	case raw:
		layout = `%v`
	case !formatted:
		layout = `%v\n`
	}
	write, err := formatPrinter(cmd, layout)
	return func(out *bufio.Writer, p archive.Partition, record archiveRecord) error {
		return write(out, asKafkaRecord(p, record.Record))
	}, err
}

func printArchiveLine(out *bufio.Writer, p archive.Partition, record archiveRecord) error {
	line := newRecordLine(asKafkaRecord(p, record.Record))
	line.Topic, line.Aborted = archiveTopic(p), record.Aborted
	line.showDecoded(record)
	return line.print(out)
}

func asKafkaRecord(p archive.Partition, record archive.Record) *kgo.Record {
	shown := &kgo.Record{
		Topic: p.Topic, Partition: p.Index, Offset: record.Offset, Timestamp: record.Time,
		Key: record.Key, Value: record.Value, LeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1,
	}
	if record.Time.IsZero() {
		shown.Timestamp = time.UnixMilli(-1)
	}
	for _, header := range record.Headers {
		shown.Headers = append(shown.Headers, kgo.RecordHeader(header))
	}
	return shown
}

func catArchive(cmd *cobra.Command, listing archiveListing, decoder *archiveDecoder, printer archivePrinter) error {
	if err := listing.requireSegments(); err != nil {
		return err
	}
	warnBeforeCat(cmd, listing)
	out := bufio.NewWriterSize(cmd.OutOrStdout(), archiveCatBufferBytes)
	for _, p := range listing.partitions {
		if err := decoder.begin(cmd, p); err != nil {
			return errors.Join(err, out.Flush())
		}
		for record, err := range listing.reader.Records(cmd.Context(), p, listing.filter) {
			if err == nil {
				err = printer(out, p, decoder.decode(record))
			}
			if err != nil {
				return errors.Join(err, out.Flush())
			}
		}
	}
	return errors.Join(out.Flush(), decoder.outcome())
}

func warnBeforeCat(cmd *cobra.Command, listing archiveListing) {
	partitions := listing.partitions
	warn(cmd, listing.stateProblems())
	hidden := func(p archive.Partition) bool { return p.Deleted && !listing.filter.Deleted }
	for i, p := range partitions {
		newTopic := i == 0 || p.TopicID != partitions[i-1].TopicID
		switch {
		case newTopic && hidden(p):
			note(cmd, "note: %s with ID %s is deleted; --include-deleted prints what is left of it", archiveTopic(p), p.TopicID)
		case newTopic && i > 0 && archiveTopic(p) == archiveTopic(partitions[i-1]) && !hidden(partitions[i-1]):
			note(cmd, "note: %s was deleted and created again; %s is printed before %s, and --topic-id selects one",
				archiveTopic(p), partitions[i-1].TopicID, p.TopicID)
		}
		gaps := listing.gaps(p)
		if warn(cmd, gaps); len(gaps) > 0 && !listing.filter.SkipGaps {
			note(cmd, "note: it stops at the first gap, unless you pass --allow-gaps")
		}
	}
}
