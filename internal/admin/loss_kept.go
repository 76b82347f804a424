package admin

import (
	"context"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// lossOfKept says which kept objects a policy change deletes sooner than before, or returns "".
func (a *api) lossOfKept(ctx context.Context, effects []tenancy.Effect) string {
	var topics []*cluster.Topic
	for _, effect := range effects {
		before, after := &effect.Before.Policy, &effect.After.Policy
		if before.OffloadKeep > 0 && (after.OffloadKeep < before.OffloadKeep || after.RetentionMaxTime < before.RetentionMaxTime) {
			topics = append(topics, a.userTopics(effect.Before)...)
		}
	}
	var lost loss
	for _, d := range a.describeAll(ctx, topics) {
		if d.err != nil {
			lost.unknown++
			continue
		}
		var kept loss
		for _, p := range d.partitions {
			p.StartOffset = p.ArchiveStart
			kept.add(p, p.Kept)
		}
		lost.addTopic(kept)
	}
	if lost == (loss{}) {
		return ""
	}
	return "of what offload.keep holds in the bucket, at once or sooner than before, " + lost.String()
}
