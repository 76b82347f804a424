// Package statelog is how a coordinator keeps its state in an internal topic of a namespace: it
// makes the topic, finds a key's partition, and replays and appends to that partition.
// Compaction keeps it small: the last record of a key stands, and a null value removes it.
//
// The records are the coordinator's own. They are on the disks of an ack quorum when Space.Append
// returns. Its functions are as safe for concurrent use as their arguments.
package statelog

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

const (
	createTimeout   = 5 * time.Second
	retryDelay      = 50 * time.Millisecond
	replayReadBytes = 1 << 20
)

// Catalogue is what a Topic needs of a cluster.Cluster.
type Catalogue interface {
	Topic(namespace tenancy.NamespaceID, name string) (*cluster.Topic, bool)
	CreateTopic(ctx context.Context, spec cluster.TopicSpec) (*cluster.Topic, error)
	AwaitOwners(ctx context.Context, id cluster.TopicID) error
	Owner(id cluster.PartitionID) (cluster.Ownership, bool)
}

// Topic is an internal topic that each namespace gets on first use.
type Topic struct {
	Catalogue Catalogue
	Name      string
	// Partitions is for a topic that is being made. After that the topic says.
	Partitions int32
}

// PartitionOf is part of the stored format: a key's records are found by it.
func PartitionOf(topic *cluster.Topic, key string) cluster.PartitionID {
	return cluster.PartitionID{Topic: topic.ID, Index: int32(crc32.ChecksumIEEE([]byte(key)) % uint32(topic.Partitions))}
}

// Find returns a key's partition and its owner, and makes the topic if need be.
func (t Topic) Find(ctx context.Context, namespace tenancy.NamespaceID, key string) (cluster.PartitionID, cluster.NodeID, error) {
	if topic, found := t.Catalogue.Topic(namespace, t.Name); found {
		id := PartitionOf(topic, key)
		if owner, owned := t.Catalogue.Owner(id); owned {
			return id, owner.Broker, nil
		}
	}
	topic, err := t.ensure(ctx, namespace)
	if err != nil {
		return cluster.PartitionID{}, cluster.NoNode, fmt.Errorf("creating %s: %w", t.Name, err)
	}
	id := PartitionOf(topic, key)
	if owner, owned := t.Catalogue.Owner(id); owned {
		return id, owner.Broker, nil
	}
	return id, cluster.NoNode, fmt.Errorf("partition %d of %s has no owner", id.Index, t.Name)
}

func (t Topic) ensure(ctx context.Context, namespace tenancy.NamespaceID) (*cluster.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	topic, err := t.Catalogue.CreateTopic(ctx, cluster.TopicSpec{
		Namespace: namespace, Name: t.Name, Partitions: t.Partitions,
		Configs: map[string]string{"cleanup.policy": "compact"}, Internal: true,
	})
	if !errors.Is(err, cluster.ErrTopicExists) {
		return topic, err
	}
	if topic, found := t.Catalogue.Topic(namespace, t.Name); found {
		return topic, t.Catalogue.AwaitOwners(ctx, topic.ID)
	}
	return nil, err
}

// Log is what a coordinator needs of a partition.Partition.
type Log interface {
	Ready(ctx context.Context) error
	Offsets() (partition.Offsets, error)
	Read(ctx context.Context, offset int64, limit partition.Limit) ([]recordbatch.Batch, partition.Offsets, error)
	AppendWait(ctx context.Context, batch recordbatch.Batch, class bookie.Class) (partition.Appended, error)
	ConfirmOwnership(ctx context.Context) error
	Done() <-chan struct{}
	Watch(partition.Watcher)
	Unwatch(partition.Watcher)
}

// Replay waits for the log to load, and gives apply every batch in order.
func Replay(ctx context.Context, log Log, apply func(recordbatch.Batch) error) error {
	if err := log.Ready(ctx); err != nil {
		return err
	}
	// A longer replay could read a key's value, and then find its tombstone compacted away.
	ctx, cancel := context.WithTimeout(ctx, partition.InternalDeleteRetention/2)
	defer cancel()
	bounds, err := log.Offsets()
	if err != nil {
		return err
	}
	for next := bounds.Start; next < bounds.End; {
		batches, _, err := log.Read(ctx, next, partition.Limit{Bytes: replayReadBytes, AtLeastOne: true})
		if err != nil {
			return err
		}
		if len(batches) == 0 {
			return fmt.Errorf("the log has nothing at offset %d, and ends at %d", next, bounds.End)
		}
		for _, batch := range batches {
			if err := apply(batch); err != nil {
				return fmt.Errorf("offset %d: %w", batch.BaseOffset(), err)
			}
			next = batch.LastOffset() + 1
		}
	}
	return nil
}

// appendDurably returns once a batch is durable, however long that takes.
// Its class lets it pass a full quota or disk, which finishing work may well relieve.
func appendDurably(ctx context.Context, log Log, batch recordbatch.Batch) error {
	for {
		_, err := log.AppendWait(ctx, batch, bookie.ClassDrain)
		if !errors.Is(err, partition.ErrUnavailable) { // That one says that nothing was written.
			return err
		}
		if !Pause(ctx, retryDelay) {
			return context.Cause(ctx)
		}
	}
}

// Pause reports whether the context outlasts the delay.
func Pause(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
		return false
	}
}
