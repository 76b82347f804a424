package kafkaproto

import (
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

// translate puts, in place, Kafka's records for those just read from __consumer_offsets. It leaves
// any other topic's alone.
func (s *Server) translate(source *partition.Partition, batches []recordbatch.Batch) (err error) {
	if len(batches) == 0 || !source.Settings().Topic.Internal {
		return nil
	}
	for i := range batches {
		if batches[i], err = s.opts.Groups.InKafkasFormat(batches[i]); err != nil {
			return err
		}
	}
	return nil
}
