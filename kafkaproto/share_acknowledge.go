package kafkaproto

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/shares"
)

func (c *conn) shareAcknowledge(r *request) error {
	req := r.body.(*kmsg.ShareAcknowledgeRequest)
	member, err := shareMember(r, req.GroupID, req.MemberID)
	var session *shareSession
	if err == nil {
		session, err = c.shareState().resume(member, req.ShareSessionEpoch)
	}
	if err != nil {
		return c.reply(r, &kmsg.ShareAcknowledgeResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}

	call := newShareCall(r.scope, session)
	for i := range req.Topics {
		for _, p := range req.Topics[i].Partitions {
			list := ackList{renews: req.IsRenewAck}
			for _, batch := range p.AcknowledgementBatches {
				list.add(batch.FirstOffset, batch.LastOffset, batch.AcknowledgeTypes)
			}
			call.acknowledge(c.ctx, cluster.PartitionID{Topic: req.Topics[i].TopicID, Index: p.Partition}, &list)
		}
	}
	if req.ShareSessionEpoch == finalEpoch {
		c.shares.drop(session, shares.Leave)
	}
	call.settle(c.ctx)
	return c.reply(r, call.acknowledgeReply())
}

func (call *shareCall) acknowledgeReply() *kmsg.ShareAcknowledgeResponse {
	resp := &kmsg.ShareAcknowledgeResponse{AcquisitionLockTimeoutMillis: call.lockMillis()}
	for _, results := range call.topics {
		topic := kmsg.ShareAcknowledgeResponseTopic{TopicID: results[0].id.Topic}
		for _, r := range results {
			p := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: r.id.Index, ErrorCode: ackCode(r.ackErr), ErrorMessage: r.ackText}
			p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = r.leader, r.epoch
			topic.Partitions = append(topic.Partitions, p)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	for _, b := range call.brokers {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareAcknowledgeResponseNodeEndpoint{NodeID: b.id, Host: b.host, Port: b.port, Rack: b.rack})
	}
	return resp
}
