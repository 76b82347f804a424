package parquet

import (
	"context"
	"fmt"
	"iter"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
)

// Exported is what an export wrote.
type Exported struct {
	Records int64 `json:"records"`
	Files   int64 `json:"files"`
	Bytes   int64 `json:"bytes"`
}

// Export writes the committed records of partitions that a reader has listed. It goes on from where
// an earlier export to the same store ended or was cut off. Only one may run there at a time.
// It passes over gaps, which the caller looks for first. Typed columns come from the saved schemas.
func Export(ctx context.Context, reader *archive.Reader, partitions []archive.Partition, saved *state.Catalogues, store state.Store) (Exported, error) {
	var (
		done     Exported
		survey   *Survey
		surveyed uuid.UUID
	)
	for _, p := range partitions {
		target := Partition{state.Dir{Tenant: p.Tenant, Namespace: p.Namespace}, p.Topic, p.TopicID, p.Index}
		if survey == nil || surveyed != p.TopicID {
			var err error
			if survey, err = SurveyTopic(ctx, store, target.Dir, p.Topic); err != nil {
				return done, err
			}
			surveyed = p.TopicID
		}
		at, err := survey.Position(ctx, store, target)
		if err == nil {
			err = done.add(ctx, reader, p, savedSchemas(saved, target), store, target, at)
		}
		if err != nil {
			return done, fmt.Errorf("%s/%s partition %d: %w", target.Dir, p.Topic, p.Index, err)
		}
	}
	return done, nil
}

// savedSchemas reads nothing until a value names a schema.
func savedSchemas(saved *state.Catalogues, of Partition) Lookup {
	return func(ctx context.Context, name schema.Name) (*schema.Schema, int32, error) {
		catalogue, err := saved.For(ctx, of.Dir, of.TopicID)
		if err != nil {
			return nil, 0, err
		}
		return catalogue.Find(name)
	}
}

func (e *Exported) add(ctx context.Context, reader *archive.Reader, p archive.Partition, lookup Lookup, store state.Store, target Partition, at Position) error {
	if at.Writer != (state.Writer{}) {
		return fmt.Errorf("cluster %s writes these files through offload.parquet: export to another place", at.Writer.ClusterID)
	}
	var end int64
	for _, segment := range p.Segments {
		if segment.Err != nil && !segment.Superseded {
			return segment.Err // Where it ends is not known, so it might be passed over.
		}
		if !segment.Disowned {
			end = max(end, segment.EndOffset)
		}
	}
	source := func(from, to int64) iter.Seq2[archive.Record, error] {
		return reader.Records(ctx, p, archive.Filter{FromOffset: from, ToOffset: to, SkipGaps: true})
	}
	if at.Pending > max(at.Done, end) {
		return fmt.Errorf("an export of offsets %d to %d was cut off, and this archive ends at %d", at.Done, at.Pending, end)
	}
	for at.Done < end {
		run, err := target.Gather(source, at, end)
		if err == nil {
			err = run.UseSchemas(ctx, lookup)
		}
		if err != nil {
			return err
		}
		files, written, err := run.Write(ctx, store, Author{})
		if err != nil {
			return err
		}
		e.Records, e.Files, e.Bytes = e.Records+run.Records, e.Files+files, e.Bytes+written
		at = Position{Done: run.To, Pending: run.To}
	}
	return nil
}
