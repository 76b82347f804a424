package kafkaproto

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
)

const (
	endpointBrokers     = 1
	endpointControllers = 2
)

func serveDescribeCluster(_ context.Context, s *scope, req *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	switch req.EndpointType {
	case endpointBrokers:
	case endpointControllers:
		return describeClusterError(explain(kerr.MismatchedEndpointType, "this is a broker, and there are no controller endpoints"))
	default:
		return describeClusterError(explain(kerr.UnsupportedEndpointType, "endpoint type %d is unknown", req.EndpointType))
	}

	resp := kmsg.NewPtrDescribeClusterResponse()
	live := s.brokers()
	resp.ClusterID, resp.ControllerID = s.namespace.ClusterID, s.controller(live)
	serving, pools := s.server.opts.Cluster.Brokers(), s.namespace.Policy.Brokers
	for _, node := range s.server.opts.Cluster.Nodes() {
		e, listens := endpointOf(node.Node, s.listener)
		// A broker of another pool is not this namespace's to know, whether it serves or is fenced.
		own := node.Pool == pools.Pool || pools.HasFallback && node.Pool == pools.Fallback
		fenced := !slices.ContainsFunc(serving, func(n cluster.Node) bool { return n.ID == node.ID })
		if listens && (hasBroker(live, node.ID) || own && fenced && req.IncludeFencedBrokers) {
			resp.Brokers = append(resp.Brokers,
				kmsg.DescribeClusterResponseBroker{NodeID: e.id, Host: e.host, Port: e.port, Rack: e.rack, IsFenced: fenced})
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = s.clusterOperations()
	}
	return resp
}

func refuseDescribeCluster(_ *kmsg.DescribeClusterRequest, reason string) *kmsg.DescribeClusterResponse {
	return describeClusterError(clusterRefusal(reason))
}

func describeClusterError(err error) *kmsg.DescribeClusterResponse {
	resp := kmsg.NewPtrDescribeClusterResponse()
	resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
	return resp
}
