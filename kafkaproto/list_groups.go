package kafkaproto

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
)

func serveListGroups(ctx context.Context, s *scope, req *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	all, err := s.server.opts.Groups.List(ctx, s.namespace.ID)
	resp := &kmsg.ListGroupsResponse{ErrorCode: errorCode(err)}
	stateWanted, typeWanted := groupFilter(req.StatesFilter), groupFilter(req.TypesFilter)
	seesAll := s.allowed(acl.Describe, acl.Cluster, acl.ClusterName)
	for _, group := range all {
		if stateWanted(string(group.State)) && typeWanted(string(group.Type)) && (seesAll || s.allowed(acl.Describe, acl.Group, group.ID)) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: group.ID, ProtocolType: group.ProtocolType, GroupState: string(group.State), GroupType: string(group.Type),
			})
		}
	}
	return resp
}

// groupFilter ignores case, and passes everything if it has no names.
func groupFilter(names []string) func(string) bool {
	wanted := make(map[string]bool, len(names))
	for _, name := range names {
		wanted[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}

func refuseListGroups(*kmsg.ListGroupsRequest, string) *kmsg.ListGroupsResponse {
	return &kmsg.ListGroupsResponse{ErrorCode: errGroupRefused.Code}
}
