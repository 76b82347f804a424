package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/offload/parquet"
	"github.com/terrace/terrace/offload/state"
)

func newArchiveExportCommand() *cobra.Command {
	var (
		selection archiveSelection
		to        string
		allowGaps bool
	)
	cmd := &cobra.Command{
		Use:   "export " + archiveArgsUsage,
		Short: "Write the archived records as Parquet",
		Long: `Writes committed records as offload.parquet does, under TENANT/NAMESPACE/parquet/TOPIC/date=DAY/.
Values that name one of the archive's saved schemas also get a typed column for each field.
Running it again goes on from where it ended or was cut off, and writes no record twice. Run one at
a time for each destination. A bucket as the destination is reached with the same flags as URL.`,
		Example: "  terrace archive export data/archive acme/prod/orders --to lake\n" +
			"  terrace archive export s3://bucket/prefix acme/prod",
		Args: arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("to") {
				to = args[0]
			}
			return withArchive(cmd, &selection, args, func(listing archiveListing) error {
				return exportArchive(cmd, listing, selection.store, to, allowGaps)
			})
		},
	}
	selection.addFlags(cmd)
	cmd.Flags().StringVar(&to, "to", "", "the directory or s3://bucket/prefix to write to (default: the archive itself)")
	cmd.Flags().BoolVar(&allowGaps, "allow-gaps", false, "go ahead although offsets between segments are missing, which no later export adds")
	return cmd
}

func exportArchive(cmd *cobra.Command, listing archiveListing, store drivers.Config, to string, allowGaps bool) error {
	warn(cmd, listing.stateProblems())
	listing.partitions = slices.DeleteFunc(listing.partitions, func(p archive.Partition) bool { return p.Deleted })
	if len(listing.partitions) == 0 {
		return errors.New("every topic here is deleted: `terrace archive cat --include-deleted` prints what is left")
	}
	if err := errors.Join(listing.requireSegments(), checkExport(listing, allowGaps)); err != nil {
		return err
	}
	if !strings.HasPrefix(to, "s3://") {
		store = drivers.Config{}
	} else if store.Driver == "file" {
		store.Driver = ""
	}
	destination, err := openArchiveStore(cmd, store, to)
	if err != nil {
		return fmt.Errorf("--to: %w", err)
	}
	defer destination.Close()
	done, err := parquet.Export(cmd.Context(), listing.reader, listing.partitions, &state.Catalogues{Store: listing.bucket}, destination)
	if err != nil {
		return err
	}
	return show(cmd, done, func(t *table) {
		t.row(fmt.Sprintf("wrote %s in %s, %s", english.Plural(int(done.Records), "new record", ""),
			english.Plural(int(done.Files), "file", ""), byteSize(done.Bytes)))
	})
}

func checkExport(listing archiveListing, allowGaps bool) error {
	for i, p := range listing.partitions {
		if gaps := listing.gaps(p); len(gaps) > 0 && !allowGaps {
			return fmt.Errorf("%s; --allow-gaps exports without them", gaps[0])
		}
		if before := listing.partitions[max(i, 1)-1]; archiveTopic(p) == archiveTopic(before) && p.TopicID != before.TopicID {
			return fmt.Errorf("the topics %s and %s are both called %s, and their offsets would mix: choose one with --topic-id",
				before.TopicID, p.TopicID, archiveTopic(p))
		}
	}
	return nil
}
