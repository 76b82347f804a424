package kafkaproto

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy/acl"
)

type askedMarker = kmsg.WriteTxnMarkersRequestMarker

// serveWriteTxnMarkers lets an operator abort a hanging transaction. Only a coordinator commits.
func serveWriteTxnMarkers(ctx context.Context, s *scope, req *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	if !s.allowed(acl.Alter, acl.Cluster, acl.ClusterName) {
		if err := s.mayOnCluster(acl.ClusterAction); err != nil {
			return refuseWriteTxnMarkers(req, err.Error())
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return markersReply(req, func(asked *askedMarker, topic string, index int32) error {
		if asked.Committed {
			s.refused("only a coordinator commits a transaction")
			return kerr.ClusterAuthorizationFailed
		}
		p, _, err := s.partition(ctx, topicRef{name: topic, cleared: true}, index, noEpoch)
		if errors.Is(err, partition.ErrNotOwner) {
			return kerr.UnknownTopicOrPartition // As from a Kafka broker with no replica.
		}
		if err != nil {
			return err
		}
		return s.changedUnless(abortHanging(ctx, p, asked),
			"aborted any open transaction of producer %d in topic %s, partition %d", asked.ProducerID, topic, index)
	})
}

// abortHanging writes nothing unless the producer has a transaction open, and takes care not to
// fence that producer's coordinator, which could then never end another.
func abortHanging(ctx context.Context, p *partition.Partition, asked *askedMarker) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	producers, err := p.Producers(ctx)
	for _, known := range producers {
		switch {
		case known.ID != asked.ProducerID:
		case known.Epoch > asked.ProducerEpoch:
			return partition.ErrStaleProducerEpoch
		case known.TxnFirstOffset >= 0:
			marker := partition.Marker{
				ProducerID: known.ID, ProducerEpoch: asked.ProducerEpoch, CoordinatorEpoch: min(asked.CoordinatorEpoch, known.CoordinatorEpoch),
			}
			_, err = partition.Wait(ctx, func(done partition.AppendObserver) { p.AppendMarker(marker, asked.TransactionVersion >= 2, done) })
		}
	}
	return err
}

func refuseWriteTxnMarkers(req *kmsg.WriteTxnMarkersRequest, _ string) *kmsg.WriteTxnMarkersResponse {
	return markersReply(req, func(*askedMarker, string, int32) error { return kerr.ClusterAuthorizationFailed })
}

func markersReply(req *kmsg.WriteTxnMarkersRequest, write func(asked *askedMarker, topic string, index int32) error) *kmsg.WriteTxnMarkersResponse {
	resp := new(kmsg.WriteTxnMarkersResponse)
	for i := range req.Markers {
		asked := &req.Markers[i]
		marker := kmsg.WriteTxnMarkersResponseMarker{ProducerID: asked.ProducerID}
		for _, topic := range asked.Topics {
			answered := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic}
			for _, index := range topic.Partitions {
				answered.Partitions = append(answered.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: index, ErrorCode: errorCode(write(asked, topic.Topic, index)),
				})
			}
			marker.Topics = append(marker.Topics, answered)
		}
		resp.Markers = append(resp.Markers, marker)
	}
	return resp
}
