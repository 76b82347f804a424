package admin

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

func count(n int, noun string) string { return english.Plural(n, noun, "") }

// loss is the data that a change would delete.
type loss struct {
	topics  int // Those that lose something.
	unknown int // Topics that could not be measured.
	offsets int64
	bytes   int64
}

func (l *loss) add(p partition.Description, segments []partition.SegmentDescription) {
	for _, s := range segments {
		l.offsets += max(0, s.EndOffset-max(s.BaseOffset, p.StartOffset))
		l.bytes += s.Bytes
	}
}

// addTopic counts a topic, if it loses anything.
func (l *loss) addTopic(topic loss) {
	if topic.bytes > 0 {
		l.topics++
		l.offsets += topic.offsets
		l.bytes += topic.bytes
	}
}

func (l loss) String() string {
	text := fmt.Sprintf("%s (%s) in %s", count(int(l.offsets), "record"), humanize.IBytes(uint64(l.bytes)), count(l.topics, "topic"))
	if l.unknown > 0 {
		text += fmt.Sprintf(", and an unknown amount in %s whose brokers did not answer", count(l.unknown, "more topic"))
	}
	return text
}

// lossOfAll says what deleting namespaces deletes.
func (a *api) lossOfAll(ctx context.Context, namespaces []*tenancy.Namespace) string {
	var topics []*cluster.Topic
	for _, n := range namespaces {
		topics = append(topics, a.userTopics(n)...)
	}
	var lost loss
	for _, d := range a.describeAll(ctx, topics) {
		if d.err != nil {
			lost.unknown++
			continue
		}
		lost.topics++
		for _, p := range d.partitions {
			lost.add(p, p.Segments)
			lost.add(p, p.Kept)
		}
	}
	return lost.String() + ", from every tier, and all group offsets"
}

// lossByPolicies says what a change of policies deletes, and in which ways, or returns "".
func (a *api) lossByPolicies(ctx context.Context, effects []tenancy.Effect) string {
	var parts []string
	if lost := a.lossByRetention(ctx, effects); lost != "" {
		parts = append(parts, "the shorter retention deletes: "+lost)
	}
	if lost := a.lossByCompaction(ctx, effects); lost != "" {
		parts = append(parts, "compaction keeps only each key's latest of "+lost)
	}
	if lost := a.lossByEviction(ctx, effects); lost != "" {
		parts = append(parts, "eviction deletes the oldest records: "+lost)
	}
	return strings.Join(parts, "; ")
}

// lossByCompaction says what the topics hold that a change begins to compact, or returns "".
func (a *api) lossByCompaction(ctx context.Context, effects []tenancy.Effect) string {
	var topics []*cluster.Topic
	for _, effect := range effects {
		for _, topic := range a.userTopics(effect.Before) {
			if effect.After.TopicSettings(topic.Configs).Compact && !effect.Before.TopicSettings(topic.Configs).Compact {
				topics = append(topics, topic)
			}
		}
	}
	return a.measureLoss(ctx, topics, func(held *loss, p partition.Description) { held.add(p, p.Segments) })
}

// measureLoss sums what add finds in the topics' partitions, or returns "" if that is nothing.
func (a *api) measureLoss(ctx context.Context, topics []*cluster.Topic, add func(*loss, partition.Description)) string {
	var lost loss
	for _, d := range a.describeAll(ctx, topics) {
		if d.err != nil {
			lost.unknown++
			continue
		}
		var topic loss
		for _, p := range d.partitions {
			add(&topic, p)
		}
		lost.addTopic(topic)
	}
	if lost == (loss{}) {
		return ""
	}
	return lost.String()
}

// lossByRetention says what a shorter retention deletes, at once or sooner than before, or returns "".
func (a *api) lossByRetention(ctx context.Context, effects []tenancy.Effect) string {
	var topics []*cluster.Topic
	var befores, afters []tenancy.TopicSettings
	for _, effect := range effects {
		for _, topic := range a.userTopics(effect.Before) {
			before, after := effect.Before.TopicSettings(topic.Configs), effect.After.TopicSettings(topic.Configs)
			if after.RetentionTime < before.RetentionTime || after.RetentionBytes < before.RetentionBytes {
				topics, befores, afters = append(topics, topic), append(befores, before), append(afters, after)
			}
		}
	}
	var atOnce, sooner loss
	for i, d := range a.describeAll(ctx, topics) {
		if d.err != nil {
			atOnce.unknown++
			continue
		}
		var dropped, kept loss
		for _, p := range d.partitions {
			gone := expired(p.Segments, afters[i], time.Now())
			dropped.add(p, gone)
			if afters[i].RetentionTime < befores[i].RetentionTime {
				kept.add(p, p.Segments[len(gone):])
			}
		}
		atOnce.addTopic(dropped)
		sooner.addTopic(kept)
	}
	var parts []string
	if atOnce != (loss{}) {
		parts = append(parts, "at once, "+atOnce.String())
	}
	if sooner != (loss{}) {
		parts = append(parts, "sooner than before, "+sooner.String())
	}
	if kept := a.lossOfKept(ctx, effects); kept != "" {
		parts = append(parts, kept)
	}
	return strings.Join(parts, "; ")
}

// expired returns the segments that the settings would drop now: as in Kafka, whole ones from the
// front, and by size only while at least the limit remains.
func expired(segments []partition.SegmentDescription, settings tenancy.TopicSettings, now time.Time) []partition.SegmentDescription {
	var remaining int64
	for _, s := range segments {
		remaining += s.Bytes
	}
	for i, s := range segments {
		remaining -= s.Bytes
		newestMs := s.MaxTimeMs
		if newestMs < 0 { // Retention then goes by when it was sealed.
			newestMs = cmp.Or(s.SealedMs, now.UnixMilli())
		}
		tooOld := settings.RetentionTime != tenancy.Unlimited && now.UnixMilli()-newestMs >= settings.RetentionTime.Milliseconds()
		if !tooOld && remaining < settings.RetentionBytes {
			return segments[:i]
		}
	}
	return segments
}

// lossOfKept says which kept objects a policy change deletes sooner than before, or returns "".
func (a *api) lossOfKept(ctx context.Context, effects []tenancy.Effect) string {
	var topics []*cluster.Topic
	for _, effect := range effects {
		before, after := &effect.Before.Policy, &effect.After.Policy
		if before.OffloadKeep > 0 && (after.OffloadKeep < before.OffloadKeep || after.RetentionMaxTime < before.RetentionMaxTime) {
			topics = append(topics, a.userTopics(effect.Before)...)
		}
	}
	lost := a.measureLoss(ctx, topics, func(kept *loss, p partition.Description) {
		p.StartOffset = p.ArchiveStart
		kept.add(p, p.Kept)
	})
	if lost == "" {
		return ""
	}
	return "of what offload.keep holds in the bucket, at once or sooner than before, " + lost
}
