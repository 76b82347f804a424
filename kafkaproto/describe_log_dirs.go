package kafkaproto

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy/acl"
)

// serveDescribeLogDirs shows one directory, named for the namespace, with the partitions that this
// broker owns. The disks' own sizes are left unknown: they would tell of other tenants.
func serveDescribeLogDirs(ctx context.Context, s *scope, req *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	if err := s.mayOnCluster(acl.Describe); err != nil {
		return refuseDescribeLogDirs(req, err.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	s.refresh(ctx)
	named := make(map[fetchKey]bool)
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			named[fetchKey{topicRef{name: topic.Topic}, index}] = true
		}
	}

	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir, dir.TotalBytes, dir.UsableBytes = "/"+s.namespace.String(), -1, -1
	sizes := logSizes{pending: newLookups(s.server)}
	for _, topic := range s.listedTopics() {
		owned := map[int32]*partition.Partition{}
		reply := kmsg.DescribeLogDirsResponseDirTopic{Topic: topic.Name}
		for index := range topic.Partitions {
			if req.Topics != nil && !named[fetchKey{topicRef{name: topic.Name}, index}] {
				continue
			}
			if p, err := s.server.opts.Partitions.Lookup(cluster.PartitionID{Topic: topic.ID, Index: index}); err == nil {
				owned[index] = p
				reply.Partitions = append(reply.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: index})
			}
		}
		for i := range reply.Partitions {
			sizes.measure(ctx, owned[reply.Partitions[i].Partition], &reply.Partitions[i].Size)
		}
		dir.Topics = append(dir.Topics, reply)
	}
	sizes.pending.wait()

	for i := range dir.Topics {
		topic := &dir.Topics[i]
		topic.Partitions = slices.DeleteFunc(topic.Partitions, func(p kmsg.DescribeLogDirsResponseDirTopicPartition) bool { return p.Size < 0 })
	}
	dir.Topics = slices.DeleteFunc(dir.Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return len(t.Partitions) == 0 })
	if sizes.failed.Load() {
		dir.ErrorCode = kerr.KafkaStorageError.Code
	}
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}

type logSizes struct {
	pending *lookups
	failed  atomic.Bool
}

// measure leaves a negative size for a partition that has moved away, or cannot be loaded.
func (l *logSizes) measure(ctx context.Context, p *partition.Partition, size *int64) {
	l.pending.start(func() {
		var err error
		if *size, err = p.HotBytes(ctx); err != nil {
			*size = -1
			l.failed.CompareAndSwap(false, !errors.Is(err, partition.ErrNotOwner))
		}
	})
}

// refuseDescribeLogDirs has no error field before version 3, where Java takes a reply with no
// directory for this error.
func refuseDescribeLogDirs(*kmsg.DescribeLogDirsRequest, string) *kmsg.DescribeLogDirsResponse {
	return &kmsg.DescribeLogDirsResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
}
