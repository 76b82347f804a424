package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/offload/archive"
)

// archiveRow is a segment as ls prints it.
type archiveRow struct {
	Topic      string    `json:"topic"`
	TopicID    uuid.UUID `json:"topic_id"`
	Partition  int32     `json:"partition"`
	BaseOffset int64     `json:"base_offset"`
	EndOffset  int64     `json:"end_offset"`
	Records    int64     `json:"records"`
	Bytes      int64     `json:"bytes"`
	FirstTime  time.Time `json:"first_time,omitzero"`
	MaxTime    time.Time `json:"max_time,omitzero"`
	Created    time.Time `json:"created,omitzero"`
	State      string    `json:"state"`
	Stem       string    `json:"stem"`
	Error      string    `json:"error,omitempty"`
}

func newArchiveLsCommand() *cobra.Command {
	var selection archiveSelection
	cmd := &cobra.Command{
		Use:     "ls " + archiveArgsUsage,
		Aliases: []string{"list"},
		Short:   "List the archived segments",
		Long: `Lists segments from their manifests, without reading their records. A segment is superseded
when others are read for all of its offsets, kept when only offload.keep holds it, and deleted when
its records are, though its objects have yet to go.`,
		Example: "  terrace archive ls data/archive\n  terrace archive ls s3://bucket/prefix acme/prod --endpoint http://127.0.0.1:9000",
		Args:    arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withArchive(cmd, &selection, args, func(listing archiveListing) error { return listArchive(cmd, listing) })
		},
	}
	selection.addRangeFlags(cmd)
	return cmd
}

func listArchive(cmd *cobra.Command, listing archiveListing) error {
	rows := []archiveRow{}
	var unreadable []error
	warn(cmd, listing.stateProblems())
	for _, p := range listing.partitions {
		for _, segment := range listing.segments(p) {
			rows = append(rows, newArchiveRow(p, segment))
			unreadable = append(unreadable, segment.Err)
		}
		warn(cmd, listing.gaps(p))
		if len(p.Unfinished) > 0 {
			note(cmd, "note: %s partition %d has objects without a manifest, which are not part of the archive", archiveTopic(p), p.Index)
		}
	}
	return errors.Join(show(cmd, rows, func(t *table) { drawArchiveRows(t, rows) }), errors.Join(unreadable...), listing.requireSegments())
}

func newArchiveRow(p archive.Partition, segment archive.Segment) archiveRow {
	row := archiveRow{
		Topic: archiveTopic(p), TopicID: p.TopicID, Partition: p.Index,
		BaseOffset: segment.BaseOffset, EndOffset: segment.EndOffset, Records: segment.Records, Bytes: segment.Bytes,
		FirstTime: jsonableTime(segment.FirstTime), MaxTime: jsonableTime(segment.MaxTime), Created: segment.Created,
		State: "current", Stem: segment.Stem,
	}
	switch {
	case segment.Err != nil:
		row.State, row.Error = "unreadable", segment.Err.Error()
	case segment.Superseded:
		row.State = "superseded"
	case p.Deleted || p.KeptFrom > 0 && segment.EndOffset <= p.KeptFrom:
		row.State = "deleted"
	case p.Start > 0 && segment.EndOffset <= p.Start:
		row.State = "kept"
	}
	return row
}

// jsonableTime drops a time that RFC 3339 cannot express, which a producer is free to send.
func jsonableTime(t time.Time) time.Time {
	if t.Year() < 0 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

func drawArchiveRows(t *table, rows []archiveRow) {
	t.row("TOPIC", "PARTITION", "OFFSETS", "RECORDS", "SIZE", "NEWEST RECORD", "STATE", "TOPIC ID")
	for _, row := range rows {
		offsets := fmt.Sprint(row.BaseOffset, "-", when(row.EndOffset > row.BaseOffset, fmt.Sprint(row.EndOffset-1)))
		newest := when(!row.MaxTime.IsZero(), row.MaxTime.Format(time.RFC3339))
		t.row(row.Topic, row.Partition, offsets, row.Records, byteSize(row.Bytes), newest, row.State, row.TopicID)
	}
}
