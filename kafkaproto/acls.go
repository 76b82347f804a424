package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// errNoAuthorizer is the answer of a Kafka without an authorizer. MirrorMaker and consoles carry on
// after it, and fail on an API that is missing.
var errNoAuthorizer = explain(kerr.SecurityDisabled, "there are no ACLs: a client may do anything in its namespace")

func serveDescribeACLs(context.Context, *scope, *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	return describeACLsError(errNoAuthorizer)
}

func refuseDescribeACLs(_ *kmsg.DescribeACLsRequest, reason string) *kmsg.DescribeACLsResponse {
	return describeACLsError(clusterRefusal(reason))
}

func describeACLsError(err error) *kmsg.DescribeACLsResponse {
	return &kmsg.DescribeACLsResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
}

func serveCreateACLs(_ context.Context, _ *scope, req *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	return createACLsError(req, errNoAuthorizer)
}

func refuseCreateACLs(req *kmsg.CreateACLsRequest, reason string) *kmsg.CreateACLsResponse {
	return createACLsError(req, clusterRefusal(reason))
}

func createACLsError(req *kmsg.CreateACLsRequest, err error) *kmsg.CreateACLsResponse {
	resp := kmsg.NewPtrCreateACLsResponse()
	for range req.Creations {
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}

func serveDeleteACLs(_ context.Context, _ *scope, req *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	return deleteACLsError(req, errNoAuthorizer)
}

func refuseDeleteACLs(req *kmsg.DeleteACLsRequest, reason string) *kmsg.DeleteACLsResponse {
	return deleteACLsError(req, clusterRefusal(reason))
}

func deleteACLsError(req *kmsg.DeleteACLsRequest, err error) *kmsg.DeleteACLsResponse {
	resp := kmsg.NewPtrDeleteACLsResponse()
	for range req.Filters {
		resp.Results = append(resp.Results, kmsg.DeleteACLsResponseResult{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}
