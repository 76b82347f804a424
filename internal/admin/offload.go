package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const offloadWorkers = 4

// OffloadRequest asks for a namespace's data to be offloaded now.
type OffloadRequest struct {
	Topic string `json:"topic,omitempty" doc:"Only this topic"`
	Free  bool   `json:"free,omitempty" doc:"Drop the bookies' copies too, without the deletion lag"`
}

// TopicOffloaded is the work done on one topic.
type TopicOffloaded struct {
	Topic      string `json:"topic"`
	Segments   int    `json:"segments"`
	Bytes      int64  `json:"bytes"`
	FreedBytes int64  `json:"freed_bytes"`
}

type offloadInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `path:"namespace"`
	Body      OffloadRequest
}

func (a *api) addOffload() {
	serve(a, operation{http.MethodPost, namespacePath + "/offload", "Seal and offload now, and wait", noTimeout}, a.offload, namespaceAdmins)
}

func (a *api) offload(ctx context.Context, in *offloadInput) ([]TopicOffloaded, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return nil, err
	}
	topics, err := a.topicsToOffload(n, in.Body.Topic)
	if err != nil {
		return nil, err
	}
	results := make([]TopicOffloaded, len(topics))
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(offloadWorkers)
	for i, topic := range topics {
		group.Go(func() error {
			work, err := a.Partitions.Offload(working, topic, in.Body.Free)
			results[i] = TopicOffloaded{topic.Name, work.Segments, work.Bytes, work.FreedBytes}
			return err
		})
	}
	switch err := group.Wait(); {
	case errors.Is(err, partition.ErrNoStore):
		return nil, noStore(n)
	case err != nil:
		return nil, offloadFailed(ctx, n, err)
	}
	if err := a.Archiving.Flush(ctx, n.ID); err != nil {
		return nil, offloadFailed(ctx, n, err)
	}
	a.changed(ctx, fmt.Sprintf("offloaded %d topics of %s", len(topics), n))
	return results, nil
}

// offloadFailed gives the cause to the operator alone, since it names the store's bucket and address.
func offloadFailed(ctx context.Context, n *tenancy.Namespace, cause error) error {
	const remedy = "; nothing is lost, and running it again goes on from where it stopped"
	if !callerOf(ctx).IsOperator() {
		return huma.Error503ServiceUnavailable(fmt.Sprintf("namespace %s could not be offloaded, and the same command tells the operator why%s", n, remedy))
	}
	return huma.Error503ServiceUnavailable(cause.Error() + remedy)
}

func (a *api) topicsToOffload(n *tenancy.Namespace, name string) ([]*cluster.Topic, error) {
	if n.Attachment.ReadOnly {
		return nil, huma.Error409Conflict(fmt.Sprintf("namespace %s: %v", n, cluster.ErrReadOnly))
	}
	if n.Policy.OffloadStore == "" {
		return nil, noStore(n)
	}
	if name == "" {
		return a.userTopics(n), nil
	}
	topic, err := a.topic(n, name)
	if err == nil && topic.Internal {
		err = huma.Error400BadRequest(name + " is an internal topic, and those stay on the bookies")
	}
	return []*cluster.Topic{topic}, err
}

func noStore(n *tenancy.Namespace) error {
	return huma.Error409Conflict(fmt.Sprintf(
		"namespace %s has nowhere to offload to: choose from `terrace store list`, and run `terrace namespace set %s offload.store=STORE`", n, n))
}
