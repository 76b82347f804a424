package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
)

// maxArchiveVerifies bounds the segments that are verified at once.
const maxArchiveVerifies = 4

// archiveVerdict is what verify prints.
type archiveVerdict struct {
	OK bool `json:"ok"`
	// Segments, Records and Bytes count what is intact.
	Segments   int      `json:"segments"`
	Records    int64    `json:"records"`
	Bytes      int64    `json:"bytes"`
	Problems   []string `json:"problems"`
	Gaps       []string `json:"gaps"`
	Unfinished []string `json:"unfinished"`
	// StateProblems names saved states and schemas that cannot be read.
	StateProblems []string `json:"state_problems,omitempty"`
	// Gone counts the segments that a cluster replaced or deleted meanwhile.
	Gone int `json:"gone,omitempty"`
}

func newArchiveVerifyCommand() *cobra.Command {
	var (
		selection archiveSelection
		allowGaps bool
	)
	cmd := &cobra.Command{
		Use:   "verify " + archiveArgsUsage,
		Short: "Read every archived byte, and check it",
		Long: `Checks every checksum, decodes every record, and looks for offsets that are missing between
segments. It names each object that is damaged, missing or unreadable, and then fails.`,
		Example: "  terrace archive verify data/archive\n  terrace archive verify s3://bucket/prefix acme/prod --output json",
		Args:    arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withArchive(cmd, &selection, args, func(listing archiveListing) error {
				verdict, err := verifyArchive(cmd.Context(), listing)
				if err != nil {
					return err
				}
				failure := verdict.failure(allowGaps)
				verdict.OK = failure == nil
				return errors.Join(failure, show(cmd, verdict, verdict.draw))
			})
		},
	}
	selection.addRangeFlags(cmd)
	cmd.Flags().BoolVar(&allowGaps, "allow-gaps", false, "pass although offsets between segments are missing, as when another store has them")
	return cmd
}

func verifyArchive(ctx context.Context, listing archiveListing) (archiveVerdict, error) {
	verdict := archiveVerdict{Problems: []string{}, Gaps: []string{}, Unfinished: []string{}, StateProblems: listing.stateProblems()}
	var segments []archive.Segment
	catalogues := state.Catalogues{Store: listing.bucket}
	for i, p := range listing.partitions {
		if i == 0 || p.TopicID != listing.partitions[i-1].TopicID {
			_, err := catalogues.For(ctx, state.Dir{Tenant: p.Tenant, Namespace: p.Namespace}, p.TopicID)
			if err != nil && !slices.Contains(verdict.StateProblems, err.Error()) {
				verdict.StateProblems = append(verdict.StateProblems, err.Error())
			}
		}
		segments = append(segments, listing.segments(p)...)
		verdict.Unfinished = append(verdict.Unfinished, p.Unfinished...)
		verdict.Gaps = append(verdict.Gaps, listing.gaps(p)...)
	}

	results := make([]error, len(segments))
	var group errgroup.Group
	group.SetLimit(maxArchiveVerifies)
	for i, segment := range segments {
		group.Go(func() error {
			results[i] = listing.reader.Verify(ctx, segment)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return verdict, err
	}
	for i, err := range results {
		switch {
		case errors.Is(err, archive.ErrGone):
			verdict.Gone++
		case err != nil:
			verdict.Problems = append(verdict.Problems, err.Error())
		default:
			verdict.Segments++
			verdict.Records += segments[i].Records
			verdict.Bytes += segments[i].Bytes
		}
	}
	return verdict, nil
}

func (v archiveVerdict) failure(allowGaps bool) error {
	switch {
	case len(v.Problems) > 0:
		return fmt.Errorf("%d of %d segments failed verification", len(v.Problems), len(v.Problems)+v.Segments)
	case len(v.StateProblems) > 0:
		return errors.New("a namespace's saved state cannot be read, so a restore would use an older one, or lack its schemas")
	case len(v.Gaps) > 0 && !allowGaps:
		return fmt.Errorf("the archive has %s; if those offsets lie elsewhere, pass --allow-gaps", english.Plural(len(v.Gaps), "gap", ""))
	case v.Segments == 0 && len(v.Unfinished) == 0:
		return errors.New("nothing could be verified: no segment is within those offsets and times")
	case v.Segments == 0:
		return fmt.Errorf("nothing could be verified: none of the %d objects here has a manifest", len(v.Unfinished))
	}
	return nil
}

func (v archiveVerdict) draw(t *table) {
	for _, problem := range slices.Concat(v.Problems, v.StateProblems) {
		t.row("failed: " + problem)
	}
	for _, gap := range v.Gaps {
		t.row("gap: " + gap)
	}
	for _, key := range v.Unfinished {
		t.row("no manifest, so not part of the archive: " + key)
	}
	if v.Gone > 0 {
		t.row("replaced or deleted meanwhile, so not verified: " + english.Plural(v.Gone, "segment", ""))
	}
	t.row(fmt.Sprintf("%s intact: %s, %s",
		english.Plural(v.Segments, "segment", ""), english.Plural(int(v.Records), "record", ""), byteSize(v.Bytes)))
}
