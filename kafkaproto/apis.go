package kafkaproto

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// apiTable is every API that the server has, in the order of their keys. It both advertises and checks versions.
func apiTable() []*api {
	return []*api{
		// librdkafka stops compressing unless Produce is advertised from version 0.
		onConn(kmsg.Produce, 3, 13, (*conn).produce).advertisedFrom(0),
		onConn(kmsg.Fetch, 4, 18, (*conn).fetch),
		handled(1, 11, serveListOffsets, refuseListOffsets),
		onConn(kmsg.Metadata, 0, 13, (*conn).metadata),
		// Kafka 4 has dropped OffsetCommit version 1, which older clients send and librdkafka looks for.
		handled(1, 10, serveOffsetCommit, refuseOffsetCommit),
		handled(1, 10, serveOffsetFetch, refuseOffsetFetch),
		handled(0, 6, serveFindCoordinator, refuseFindCoordinator).limitedTo(maxAdminElements),
		handled(0, 9, serveJoinGroup, refuseJoinGroup),
		handled(0, 4, serveHeartbeat, refuseHeartbeat),
		handled(0, 5, serveLeaveGroup, refuseLeaveGroup),
		handled(0, 5, serveSyncGroup, refuseSyncGroup),
		handled(0, 6, serveDescribeGroups, refuseDescribeGroups).limitedTo(maxAdminElements),
		handled(0, 5, serveListGroups, refuseListGroups),
		onConn(kmsg.SASLHandshake, 0, 1, (*conn).saslHandshake),
		onConn(kmsg.ApiVersions, 0, 5, (*conn).apiVersions),
		handled(0, 7, serveCreateTopics, refuseCreateTopics).limitedTo(maxAdminElements),
		handled(0, 6, serveDeleteTopics, refuseDeleteTopics).limitedTo(maxAdminElements),
		handled(0, 2, serveDeleteRecords, refuseDeleteRecords).limitedTo(maxAdminElements),
		handled(0, 5, serveInitProducerID, refuseInitProducerID),
		handled(0, 4, serveOffsetForLeaderEpoch, refuseOffsetForLeaderEpoch),
		handled(0, 5, serveAddPartitionsToTxn, refuseAddPartitionsToTxn).limitedTo(maxAdminElements),
		handled(0, 4, serveAddOffsetsToTxn, refuseAddOffsetsToTxn),
		handled(0, 5, serveEndTxn, refuseEndTxn),
		handled(1, 2, serveWriteTxnMarkers, refuseWriteTxnMarkers).limitedTo(maxAdminElements),
		handled(0, 6, serveTxnOffsetCommit, refuseTxnOffsetCommit),
		handled(0, 3, serveDescribeACLs, refuseDescribeACLs),
		handled(0, 3, serveCreateACLs, refuseCreateACLs).limitedTo(maxAdminElements),
		handled(0, 3, serveDeleteACLs, refuseDeleteACLs).limitedTo(maxAdminElements),
		handled(0, 4, serveDescribeConfigs, refuseDescribeConfigs).limitedTo(maxAdminElements),
		handled(0, 2, serveAlterConfigs, refuseAlterConfigs).limitedTo(maxAdminElements),
		handled(0, 5, serveDescribeLogDirs, refuseDescribeLogDirs),
		onConn(kmsg.SASLAuthenticate, 0, 2, (*conn).saslAuthenticate),
		handled(0, 3, serveCreatePartitions, refuseCreatePartitions).limitedTo(maxAdminElements),
		handled(0, 3, serveDeleteGroups, refuseDeleteGroups).limitedTo(maxAdminElements),
		handled(0, 2, serveElectLeaders, refuseElectLeaders).limitedTo(maxAdminElements),
		handled(0, 1, serveIncrementalAlterConfigs, refuseIncrementalAlterConfigs).limitedTo(maxAdminElements),
		handled(0, 1, serveAlterReassignments, refuseAlterReassignments).limitedTo(maxAdminElements),
		handled(0, 0, serveListReassignments, refuseListReassignments),
		handled(0, 0, serveOffsetDelete, refuseOffsetDelete),
		handled(0, 1, serveDescribeClientQuotas, refuseDescribeClientQuotas).limitedTo(maxAdminElements),
		handled(0, 1, serveAlterClientQuotas, refuseAlterClientQuotas).limitedTo(maxAdminElements),
		handled(0, 0, serveDescribeScram, refuseDescribeScram).limitedTo(maxScramElements),
		handled(0, 0, serveAlterScram, refuseAlterScram).limitedTo(maxScramElements),
		handled(0, 2, serveDescribeCluster, refuseDescribeCluster),
		handled(0, 0, serveDescribeProducers, refuseDescribeProducers).limitedTo(maxAdminElements),
		handled(0, 0, serveDescribeTransactions, refuseDescribeTransactions).limitedTo(maxAdminElements),
		handled(0, 2, serveListTransactions, refuseListTransactions),
		handled(0, 1, serveConsumerGroupHeartbeat, refuseConsumerGroupHeartbeat),
		handled(0, 1, serveConsumerGroupDescribe, refuseConsumerGroupDescribe).limitedTo(maxAdminElements),
		handled(0, 1, serveListConfigResources, refuseListConfigResources),
		handled(0, 0, serveDescribeTopicPartitions, refuseDescribeTopicPartitions),
		handled(1, 1, serveShareGroupHeartbeat, refuseShareGroupHeartbeat),
		handled(1, 1, serveShareGroupDescribe, refuseShareGroupDescribe).limitedTo(maxAdminElements),
		onConn(kmsg.ShareFetch, 1, 2, (*conn).shareFetch),
		onConn(kmsg.ShareAcknowledge, 1, 2, (*conn).shareAcknowledge),
		handled(0, 1, serveDescribeShareOffsets, refuseDescribeShareOffsets).limitedTo(maxAdminElements),
		handled(0, 0, serveAlterShareOffsets, refuseAlterShareOffsets).limitedTo(maxAdminElements),
		handled(0, 0, serveDeleteShareOffsets, refuseDeleteShareOffsets).limitedTo(maxAdminElements),
	}
}

// An api is one row of the table.
type api struct {
	key                    kmsg.Key
	minVersion, maxVersion int16
	minAdvertised          int16
	layout                 layout
	maxElements            int
	// serve answers a request. An error closes the connection.
	serve    func(*conn, *request) error
	duration prometheus.Observer
}

// onConn makes a row whose handler writes its own reply.
func onConn(key kmsg.Key, minVersion, maxVersion int16, serve func(*conn, *request) error) *api {
	return &api{
		key: key, minVersion: minVersion, maxVersion: maxVersion, minAdvertised: minVersion,
		layout: layouts[key], maxElements: maxElements, serve: serve,
	}
}

// handled makes a row from an ordinary handler.
//
// serve runs once every earlier request of the connection has been answered, and may
// wait: its context ends when the server closes. refuse answers a client that has no
// namespace, with Kafka's authorization error and the reason. Neither needs to set
// the reply's version.
func handled[Request kmsg.Request, Response kmsg.Response](
	minVersion, maxVersion int16,
	serve func(ctx context.Context, s *scope, req Request) Response,
	refuse func(req Request, reason string) Response,
) *api {
	var none Request
	return onConn(kmsg.Key(none.Key()), minVersion, maxVersion, func(c *conn, r *request) error {
		body := r.body.(Request)
		if r.scope == nil {
			return c.reply(r, refuse(body, r.refusal))
		}
		return c.reply(r, serve(c.ctx, r.scope, body))
	})
}

func (a *api) advertisedFrom(version int16) *api { a.minAdvertised = version; return a }
func (a *api) limitedTo(elements int) *api       { a.maxElements = elements; return a }

func (a *api) serves(version int16) bool { return a.minVersion <= version && version <= a.maxVersion }

// directsClients reports whether the API tells clients which broker to use.
func (a *api) directsClients() bool {
	return a.key == kmsg.Metadata || a.key == kmsg.FindCoordinator || a.key == kmsg.DescribeCluster
}

func (a *api) maxFrameBytes() int {
	if a.key == kmsg.Produce {
		return maxProduceFrameBytes
	}
	return maxOtherFrameBytes
}

// elementLimit bounds the elements in a frame of the given size. Memory for a Produce
// frame is set aside by its size alone, so it may not be much denser than batches are.
func (a *api) elementLimit(frameBytes int) int {
	if a.key == kmsg.Produce {
		return min(a.maxElements, freeProduceElements+frameBytes/bytesPerProduceElement)
	}
	return min(a.maxElements, frameBytes)
}
