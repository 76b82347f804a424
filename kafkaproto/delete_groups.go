package kafkaproto

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func serveDeleteGroups(ctx context.Context, s *scope, req *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	ids := distinctGroups(req.Groups)
	return deleteGroupsReply(ids, s.server.opts.Groups.Delete(ctx, s.namespace.ID, ids))
}

func refuseDeleteGroups(req *kmsg.DeleteGroupsRequest, reason string) *kmsg.DeleteGroupsResponse {
	ids := distinctGroups(req.Groups)
	return deleteGroupsReply(ids, slices.Repeat([]error{explain(errGroupRefused, "%s", reason)}, len(ids)))
}

func deleteGroupsReply(ids []string, outcomes []error) *kmsg.DeleteGroupsResponse {
	resp := new(kmsg.DeleteGroupsResponse)
	for i, id := range ids {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{
			Group: id, ErrorCode: errorCode(outcomes[i]), ErrorMessage: errorMessage(outcomes[i]),
		})
	}
	return resp
}
