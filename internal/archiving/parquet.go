package archiving

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload/parquet"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxExports bounds the runs that a broker has in memory. Namespaces take turns, run by run.
	maxExports = 2
	// maxExportFailures ends a namespace's round, since its store is then probably down.
	maxExportFailures = 3
	// runAllowanceBytes is more than a run's files take, typed columns included. A run gets the time for that at offload.rate.
	runAllowanceBytes = 128 << 20
)

func exports(n *tenancy.Namespace) bool { return archives(n) && n.Policy.OffloadParquet }

func (s *Service) answerExport(ctx context.Context, id tenancy.NamespaceID) (struct{}, error) {
	if _, err := s.catchUp(ctx, id); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, s.export(ctx, id)
}

// export writes as Parquet what this broker's partitions of a namespace have archived by now.
func (s *Service) export(ctx context.Context, id tenancy.NamespaceID) error {
	end, err := s.exporting.take(ctx, id)
	if err != nil {
		return err
	}
	defer end()
	var due []*partition.Partition
	for p, outline := range s.local(id) {
		if outline.ArchivedEnd > max(outline.Exported.Done, outline.Start) || outline.Exported.Pending > outline.Exported.Done {
			due = append(due, p)
		}
	}
	n, found := s.options.Tenancy.Namespace(id)
	if len(due) == 0 || !found || !exports(n) {
		return nil
	}
	if _, err := s.rememberStore(ctx, n, n.Policy.OffloadStore); err != nil {
		return err
	}
	// So that a few damaged partitions do not always end the round before the others.
	rand.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	e := exporter{Service: s, namespace: n, surveys: map[string]*parquet.Survey{}, bucket: s.newPacedBucket(n)}
	var failures []error
	for _, p := range due {
		if err := e.exportPartition(ctx, p); err != nil && !errors.Is(err, partition.ErrNotOwner) {
			if failures = append(failures, err); len(failures) == maxExportFailures {
				break
			}
		}
	}
	return errors.Join(failures...)
}

// exporter is one round over a namespace's partitions.
type exporter struct {
	*Service
	namespace *tenancy.Namespace
	bucket    *pacedBucket
	surveys   map[string]*parquet.Survey // By topic.
}

func (e exporter) exportPartition(ctx context.Context, p *partition.Partition) error {
	outline, _ := p.Outline()
	target := parquet.Partition{Dir: dirOf(e.namespace), Topic: outline.Topic.Name, TopicID: outline.Topic.ID, Index: outline.Index}
	for end, more := outline.ArchivedEnd, true; more; {
		select {
		case e.exportSlots <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		var err error
		more, err = e.step(ctx, p, target, end)
		<-e.exportSlots
		if err != nil {
			return fmt.Errorf("writing partition %d of %s as Parquet: %w", target.Index, target.Topic, err)
		}
	}
	return nil
}

// step writes one run. The partition records the run's bounds before its first file, under the
// guard of its ownership. So whoever finishes it, or writes late, writes the same keys.
func (e exporter) step(ctx context.Context, p *partition.Partition, target parquet.Partition, end int64) (more bool, err error) {
	allowance := time.Duration(runAllowanceBytes/max(e.namespace.Policy.OffloadBytesPerSecond, 1)) * time.Second
	ctx, cancel := context.WithTimeout(ctx, workTimeout+allowance)
	defer cancel()
	outline, loaded := p.Outline()
	at, by := outline.Exported, e.author(e.namespace.ID)
	switch surveyed := fmt.Sprintf("%s/%d", e.bucket.name, by.Incarnation); {
	case !loaded:
		return false, partition.ErrNotOwner
	case !exports(p.Settings().Namespace):
		return false, nil
	case at.Surveyed != surveyed:
		return true, e.survey(ctx, p, target, at, surveyed)
	case at.Pending > outline.ArchivedEnd || at.Pending == at.Done && at.Done >= end:
		return false, nil
	}
	run, err := target.Gather(committed(ctx, p), parquet.Position{Done: at.Done, Pending: at.Pending}, end)
	if err == nil && e.options.Schemas != nil {
		err = run.UseSchemas(ctx, func(ctx context.Context, name schema.Name) (*schema.Schema, int32, error) {
			return e.options.Schemas.Find(ctx, e.namespace.ID, name)
		})
	}
	if err != nil {
		return false, err
	}
	begun := partition.Exported{Surveyed: at.Surveyed, Done: at.Done, Pending: run.To}
	if err := p.SetExported(ctx, at, begun); err != nil {
		return false, err
	}
	_, written, err := run.Write(ctx, e.bucket, by)
	if err != nil {
		return false, err
	}
	e.metrics.parquetRecords.Add(float64(run.Records))
	e.metrics.parquetBytes.Add(float64(written))
	return run.To < end, p.SetExported(ctx, begun, partition.Exported{Surveyed: at.Surveyed, Done: run.To, Pending: run.To})
}

// survey takes account of the files that an export, a former cluster, or this one after its last
// backup has written. Its marker then says whose the topic's files are.
func (e exporter) survey(ctx context.Context, p *partition.Partition, target parquet.Partition, at partition.Exported, surveyed string) (err error) {
	survey := e.surveys[target.Topic]
	if survey == nil {
		if survey, err = parquet.SurveyTopic(ctx, e.bucket, target.Dir, target.Topic); err != nil {
			return err
		}
		e.surveys[target.Topic] = survey
	}
	found, err := survey.Position(ctx, e.bucket, target)
	if err != nil {
		return err
	}
	next := at
	if next.Surveyed = surveyed; found.Pending > at.Pending {
		next.Done, next.Pending = found.Done, found.Pending
	}
	if err := target.Mark(ctx, e.bucket, e.author(e.namespace.ID), next.Done); err != nil {
		return err
	}
	return p.SetExported(ctx, at, next)
}

func (s *Service) author(namespace tenancy.NamespaceID) parquet.Author {
	return parquet.Author{Writer: s.writer(namespace), Incarnation: s.options.Identity.ProducerIncarnation}
}
