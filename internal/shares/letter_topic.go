package shares

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/quota"
)

func postMethod() method[postCall, none] {
	return method[postCall, none]{"shares.post.v1", (*Service).servePost}
}

// A postCall has a batch of dead letters that is valid for its topic.
type postCall struct {
	Partition cluster.PartitionID `json:"partition"`
	Batch     []byte              `json:"batch,omitempty"`
	Parcel    *parcel             `json:"parcel,omitempty"` // In place of a large batch, which has one letter.
}

const (
	keyLetterTopic = "errors.deadletterqueue.topic.name"
	// keyTakesLetters is the topic config by which a topic's admin lets the broker write to it.
	keyTakesLetters = "errors.deadletterqueue.group.enable"
)

func takesLetters(topic *partition.Settings) bool {
	return !topic.Topic.Internal && slices.ContainsFunc(topic.Namespace.DescribeTopicConfigs(topic.Topic.Configs), func(c tenancy.TopicConfig) bool {
		return c.Name == keyTakesLetters && strings.EqualFold(strings.TrimSpace(c.Value), "true")
	})
}

func checkFit(topic *partition.Settings) error {
	switch {
	case !takesLetters(topic):
		return fmt.Errorf("topic %s does not have %s=true", topic.Topic.Name, keyTakesLetters)
	case topic.Compact:
		return fmt.Errorf("topic %s is compacted, which would drop them: give it cleanup.policy=delete", topic.Topic.Name)
	}
	return nil
}

// servePost appends as a producer of the namespace would, within its quotas.
func (s *Service) servePost(ctx context.Context, call postCall) (none, error) {
	target, err := s.options.Partitions.Lookup(call.Partition)
	if err != nil {
		return none{}, err
	}
	settings := target.Settings()
	var batch recordbatch.Batch
	var bytes, records int
	if call.Parcel != nil {
		bytes, records = call.Parcel.Bytes, 1
	} else if batch, _, err = recordbatch.Parse(call.Batch); err == nil {
		bytes, records = len(batch), int(batch.RecordCount())
	}
	if err == nil {
		err = checkFit(settings)
	}
	if err == nil {
		err = s.payRates(ctx, settings.Namespace, bytes, records)
	}
	if storage := s.storage.Load(); err == nil && storage != nil {
		err = (*storage).AdmitDeadLetters(settings.Namespace, bytes)
	}
	if err == nil && call.Parcel != nil { // Last, so that a namespace that waits for its quota holds up no other's.
		var done func()
		if call.Batch, done, err = s.collect(ctx, call.Parcel); err == nil {
			defer done()
			batch, _, err = recordbatch.Parse(call.Batch)
		}
	}
	if err == nil {
		_, err = target.AppendWait(ctx, batch, bookie.ClassNormal)
	}
	return none{}, err
}

func (s *Service) payRates(ctx context.Context, namespace *tenancy.Namespace, bytes, records int) error {
	client := s.options.Quotas.Enter(quota.Caller{Namespace: namespace, ClientID: "dead-letters"})
	defer client.Close()
	if err := client.AdmitWrite(); err != nil {
		return err
	}
	deadline := time.Now().Add(letterPatience)
	paid, err := client.Await(ctx, quota.Produce, bytes, deadline)
	if paid && client.Limited(quota.Produce) {
		paid, err = client.AwaitCost(ctx, quota.Produce, bytes, records, deadline)
	}
	switch {
	case err != nil:
		return err
	case !paid:
		return client.Refusal(quota.Produce)
	}
	client.Produced(records)
	return nil
}
