package usage

import (
	"context"
	"slices"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

// coverage lists the partitions that an answer is for, by the name of their log.
type coverage map[string][]int32

// groupLogs are where a namespace keeps how far its groups have read.
var groupLogs = []string{cluster.OffsetsTopic, cluster.ShareStateTopic}

func (g *Guard) hasGroups(id tenancy.NamespaceID) bool {
	return slices.ContainsFunc(groupLogs, func(name string) bool {
		_, found := g.options.Cluster.Topic(id, name)
		return found
	})
}

// coversAll reports whether some answer is for each partition of a namespace's logs of groups.
func (g *Guard) coversAll(id tenancy.NamespaceID, answers []coverage) bool {
	for _, name := range groupLogs {
		var covered []int32
		for _, answer := range answers {
			covered = append(covered, answer[name]...)
		}
		slices.Sort(covered)
		if topic, found := g.options.Cluster.Topic(id, name); found && len(slices.Compact(covered)) != int(topic.Partitions) {
			return false
		}
	}
	return true
}

func (g *Guard) slowestHere(ctx context.Context, id tenancy.NamespaceID) (cursors partition.Cursors, covered coverage) {
	covered = coverage{}
	cursors, indexes := g.options.Groups.Slowest(ctx, id)
	if len(indexes) > 0 {
		covered[cluster.OffsetsTopic] = indexes
	}
	if g.options.Shares == nil {
		return cursors, covered
	}
	if indexes := g.options.Shares.Slowest(id, cursors); len(indexes) > 0 {
		covered[cluster.ShareStateTopic] = indexes
	}
	return cursors, covered
}

func (g *Guard) serveSkip(ctx context.Context, request skipRequest) (coverage, error) {
	covered := coverage{cluster.OffsetsTopic: g.options.Groups.Skip(ctx, request.Namespace, request.To)}
	if g.options.Shares != nil {
		covered[cluster.ShareStateTopic] = g.options.Shares.Skip(ctx, request.Namespace, request.To)
	}
	return covered, nil
}

// AdmitDeadLetters is Admit without quota.backlog. A record is backlog until its dead letter is written,
// so holding that back would keep the quota full for ever.
func (g *Guard) AdmitDeadLetters(namespace *tenancy.Namespace, bytes int) error {
	gate, v := g.verdictOn(namespace.ID)
	if v == nil || v.unmeasured || namespace.Policy.Paused || g.outdated(v, namespace) {
		_, err := g.Admit(namespace, bytes)
		return err
	}
	lenient := *v
	lenient.allowances = slices.DeleteFunc(slices.Clone(v.allowances), func(a allowance) bool { return a.refusal.bound == backlog })
	_, refused := lenient.admit(int64(bytes) + bookie.EntryHeaderBytes)
	if refused == nil {
		return nil
	}
	gate.refused[refused.bound].Add(1)
	g.options.Audit.QuotaRefusal(namespace, nil, "", refused)
	return refused
}
