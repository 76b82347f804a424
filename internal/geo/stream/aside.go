package stream

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

const asideSuffix = ".diverged"

// AsideTopic names the topic that takes what is set aside of another.
func AsideTopic(topic string) string {
	if room := cluster.MaxTopicNameLength - len(asideSuffix); len(topic) > room {
		topic = fmt.Sprintf("%s-%08x", topic[:room-9], crc32.ChecksumIEEE([]byte(topic)))
	}
	return topic + asideSuffix
}

// move gives a copy another end, beside the stream. The session ends with that, whatever the outcome.
func (in *inbound) move(r *receiving, k kind, to moveMessage) {
	in.mu.Lock()
	r.moving = true
	in.mu.Unlock()
	in.helpers.Go(func() {
		if ctx := r.intake.Context(); k == kindRestart {
			in.fail(r, r.intake.Restart(ctx, to.Offset, to.Reigns))
		} else {
			in.fail(r, in.cut(ctx, r, to.Offset))
		}
	})
}

// cut drops a diverged tail, but only once its records are durable in another topic. After a
// failure at any point the primary asks for the same cut again, and no record is set aside twice.
func (in *inbound) cut(ctx context.Context, r *receiving, offset int64) error {
	s, settings, id := in.service, r.target.Settings(), r.target.ID()
	if settings.Role != partition.RoleCopy {
		return fmt.Errorf("%w: only a copy can be cut", partition.ErrOutOfPlace)
	}
	select {
	case s.cuts <- struct{}{}:
		defer func() { <-s.cuts }()
	case <-ctx.Done():
		return ctx.Err()
	}
	cut, err := r.intake.PlanCut(ctx, offset)
	if err != nil {
		return err
	}
	event := Event{Kind: SetAside, Link: in.Link, Topic: settings.Topic.Name, Partition: id.Index, From: cut.From, To: cut.End}
	event.AsideTopic = AsideTopic(event.Topic)
	if event.Records, err = s.setAside(ctx, cut, settings, id.Index); err != nil {
		return fmt.Errorf("the other cluster cannot set its unreplicated records aside in topic %s: %w", event.AsideTopic, err)
	}
	if s.options.BeforeCut != nil {
		if err := s.options.BeforeCut(ctx, id, cut.At); err != nil {
			return err
		}
	}
	if event.Records > 0 {
		s.options.Log.Warn().Stringer("namespace", settings.Namespace).Str("topic", event.Topic).Int32("partition", id.Index).
			Int64("from", event.From).Int64("to", event.To).Int64("records", event.Records).Str("aside", event.AsideTopic).
			Msg("set aside records that the primary does not have")
		s.report(event)
	}
	if err := cut.Commit(ctx); err != nil || s.options.BeforeCut == nil {
		return err
	}
	return s.options.BeforeCut(ctx, id, cut.At) // A group may have read the tail once more meanwhile.
}

// setAside copies a tail as another cluster's records are copied, and so exactly once. A tail
// without records, such as a marker, makes no topic.
func (s *Service) setAside(ctx context.Context, cut *partition.Cut, settings *partition.Settings, index int32) (records int64, err error) {
	var (
		intake *partition.Intake
		done   int64
	)
	for offset := cut.From; offset < cut.End; {
		var batches []recordbatch.Batch
		if batches, offset, err = cut.Read(ctx, offset); err != nil {
			return 0, err
		}
		if intake == nil && len(batches) > 0 {
			if intake, done, err = s.openAside(ctx, cut, settings, index); err != nil {
				return 0, err
			}
			defer intake.Close()
		}
		outcomes, appended := make(asideObserver, len(batches)), 0
		for _, batch := range batches {
			if records += int64(batch.RecordCount()); batch.BaseOffset() >= done {
				intake.Append(slices.Clone(batch), cut.Writer, outcomes)
				appended++
			}
		}
		if err := outcomes.await(ctx, appended); err != nil {
			return 0, err
		}
	}
	return records, nil
}

// openAside takes over the partition of the same number in the aside topic, and returns the offset
// below which that has the tail already.
func (s *Service) openAside(ctx context.Context, cut *partition.Cut, settings *partition.Settings, index int32) (*partition.Intake, int64, error) {
	catalogue, topic := s.options.Cluster, settings.Topic
	aside, found := catalogue.Topic(topic.Namespace, AsideTopic(topic.Name))
	var err error
	if !found {
		aside, err = catalogue.CreateTopic(ctx, cluster.TopicSpec{
			Namespace: topic.Namespace, Name: AsideTopic(topic.Name), Partitions: topic.Partitions,
			Configs: map[string]string{tenancy.ConfigGeoReplicate: "false", "cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
		})
		if errors.Is(err, cluster.ErrTopicExists) { // Another partition was first.
			if aside, found = catalogue.Topic(topic.Namespace, AsideTopic(topic.Name)); found {
				err = nil
			}
		}
	}
	if err == nil && index >= aside.Partitions {
		err = catalogue.GrowTopic(ctx, aside.ID, topic.Partitions)
	}
	if err == nil {
		err = catalogue.AwaitOwners(ctx, aside.ID)
	}
	if err != nil {
		return nil, 0, err
	}
	id := cluster.PartitionID{Topic: aside.ID, Index: index}
	if err := catalogue.Reassign(ctx, id, catalogue.Self().ID); err != nil {
		return nil, 0, err
	}
	_, intake, at, err := s.receive(ctx, id, func(ctx context.Context, p *partition.Partition) (*partition.Intake, partition.Position, error) {
		return p.ReceiveAside(ctx, settings.Namespace.Geo().Self)
	})
	if len(at.Reigns) == 0 || at.Reigns[0].Writer != cut.Writer {
		at.End = 0
	}
	return intake, at.End, err
}

// asideObserver has room for the outcomes of one read's appends.
type asideObserver chan error

func (o asideObserver) Appended(_ partition.Appended, err error) { o <- err }

func (o asideObserver) await(ctx context.Context, appends int) (err error) {
	for ; appends > 0 && err == nil; appends-- {
		select {
		case err = <-o:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}
