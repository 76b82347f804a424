package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	describeWorkers = 8
	// describeTimeout bounds the measuring of many topics. Those not reached by then are unknown.
	describeTimeout = 20 * time.Second
)

// Topic is a topic with its totals. A segment that both tiers hold counts in each.
type Topic struct {
	Name       string                  `json:"name"`
	ID         string                  `json:"id"`
	Internal   bool                    `json:"internal,omitempty"`
	Configs    map[string]string       `json:"configs,omitempty" doc:"Those set on the topic itself"`
	Partitions int32                   `json:"partition_count"`
	Segments   int                     `json:"segment_count"`
	HotBytes   int64                   `json:"hot_bytes" doc:"On bookies, before replication"`
	ColdBytes  int64                   `json:"cold_bytes" doc:"In object stores"`
	KeptBytes  int64                   `json:"kept_bytes,omitempty" doc:"In object stores by offload.keep, and no longer in the topic"`
	Error      string                  `json:"error,omitempty" doc:"In a list, why the totals are unknown"`
	Details    []partition.Description `json:"partitions,omitempty" doc:"Left out of lists"`
}

type topicsInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `path:"namespace"`
	Sizes     bool   `query:"sizes" default:"true" doc:"With false the totals are zero, and no partition is asked"`
}

type topicInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `path:"namespace"`
	Topic     string `path:"topic"`
}

func (a *api) addTopics() {
	serve(a, operation{http.MethodGet, namespacePath + "/topics", "List topics with their sizes", slowTimeout}, a.listTopics, namespaceAdmins)
	serve(a, operation{http.MethodGet, namespacePath + "/topics/{topic}", "Get a topic's segments and their tiers", slowTimeout}, a.getTopic, namespaceAdmins)
}

func (a *api) userTopics(n *tenancy.Namespace) []*cluster.Topic {
	return slices.DeleteFunc(slices.Clone(a.Cluster.Topics(n.ID)), func(topic *cluster.Topic) bool { return topic.Internal })
}

func (a *api) topic(n *tenancy.Namespace, name string) (*cluster.Topic, error) {
	if topic, found := a.Cluster.Topic(n.ID, name); found {
		return topic, nil
	}
	return nil, huma.Error404NotFound(fmt.Sprintf("namespace %s has no topic %q: see `terrace topic list %s`", n, name, n))
}

type description struct {
	partitions []partition.Description
	err        error
}

// describeAll describes each topic, or says why not, in the order given.
func (a *api) describeAll(ctx context.Context, topics []*cluster.Topic) []description {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	described := make([]description, len(topics))
	var group errgroup.Group
	group.SetLimit(describeWorkers)
	for i, topic := range topics {
		group.Go(func() error {
			described[i].partitions, described[i].err = a.Partitions.Describe(ctx, topic)
			return nil
		})
	}
	_ = group.Wait() // Each error is with its topic.
	return described
}

func summariseTopic(topic *cluster.Topic, d description) Topic {
	summary := Topic{Name: topic.Name, ID: topic.ID.String(), Internal: topic.Internal, Configs: topic.Configs, Partitions: topic.Partitions}
	if d.err != nil {
		summary.Error = d.err.Error()
		return summary
	}
	for _, p := range d.partitions {
		summary.Segments += len(p.Segments)
		for _, s := range p.Kept {
			summary.KeptBytes += s.Bytes
		}
		for _, s := range p.Segments {
			if s.Tier != partition.TierCold {
				summary.HotBytes += s.Bytes
			}
			if s.Tier == partition.TierCold || s.Tier == partition.TierBoth {
				summary.ColdBytes += s.Bytes
			}
		}
	}
	return summary
}

func (a *api) listTopics(ctx context.Context, in *topicsInput) ([]Topic, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return nil, err
	}
	topics := a.userTopics(n)
	summaries := make([]Topic, len(topics))
	described := make([]description, len(topics))
	if in.Sizes {
		described = a.describeAll(ctx, topics)
	}
	for i, d := range described {
		summaries[i] = summariseTopic(topics[i], d)
		summaries[i].Error = forCaller(ctx, summaries[i].Error)
	}
	return summaries, nil
}

func (a *api) getTopic(ctx context.Context, in *topicInput) (Topic, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return Topic{}, err
	}
	topic, err := a.topic(n, in.Topic)
	if err != nil {
		return Topic{}, err
	}
	partitions, err := a.Partitions.Describe(ctx, topic)
	if err != nil {
		return Topic{}, huma.Error503ServiceUnavailable(forCaller(ctx, err.Error()) + ": check `terrace cluster status`, and try again")
	}
	if !callerOf(ctx).IsOperator() {
		hideLedgers(partitions)
	}
	summary := summariseTopic(topic, description{partitions: partitions})
	summary.Details = partitions
	return summary, nil
}

// hideLedgers drops IDs that come from one counter, whose gaps are other tenants' ledgers.
func hideLedgers(partitions []partition.Description) {
	for _, p := range partitions {
		for _, segments := range [][]partition.SegmentDescription{p.Segments, p.Kept} {
			for i := range segments {
				segments[i].Ledger = 0
			}
		}
	}
}
