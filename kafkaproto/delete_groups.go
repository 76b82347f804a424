package kafkaproto

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
)

func serveDeleteGroups(ctx context.Context, s *scope, req *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	ids := distinctIDs(req.Groups)
	var allowed, refused []string
	var refusals []error
	for _, id := range ids {
		if err := s.may(acl.Delete, acl.Group, id); err != nil {
			refused, refusals = append(refused, id), append(refusals, err)
		} else {
			allowed = append(allowed, id)
		}
	}
	outcomes := s.server.opts.Groups.Delete(ctx, s.namespace.ID, allowed)
	for i, err := range outcomes {
		outcomes[i] = s.changedUnless(err, "deleted group %q", allowed[i])
	}
	return deleteGroupsReply(append(allowed, refused...), append(outcomes, refusals...))
}

func refuseDeleteGroups(req *kmsg.DeleteGroupsRequest, reason string) *kmsg.DeleteGroupsResponse {
	ids := distinctIDs(req.Groups)
	return deleteGroupsReply(ids, slices.Repeat([]error{groupRefusal(reason)}, len(ids)))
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
