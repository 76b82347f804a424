package kafkaproto

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
)

// errNoAuthorizer is the answer of a Kafka without an authorizer. MirrorMaker and consoles carry on
// after it, and fail on an API that is missing.
var errNoAuthorizer = explain(kerr.SecurityDisabled, "ACLs need logins: on this listener a client may do anything in its namespace")

func (s *scope) mayManageACLs(operation acl.Operation) error {
	if s.login == nil || s.server.opts.ACLs == nil {
		return errNoAuthorizer
	}
	return s.mayOnCluster(operation)
}

func aclError(err error) (int16, *string) {
	switch {
	case errors.Is(err, acl.ErrInvalid):
		return kerr.InvalidRequest.Code, errorMessage(err)
	case errors.Is(err, acl.ErrFull):
		return kerr.PolicyViolation.Code, errorMessage(err)
	default:
		return errorCode(err), errorMessage(err)
	}
}

// patternType is literal in version 0, which has no such field.
func patternType(version int16, given kmsg.ACLResourcePatternType) kmsg.ACLResourcePatternType {
	if version == 0 {
		return kmsg.ACLResourcePatternTypeLiteral
	}
	return given
}

func serveDescribeACLs(ctx context.Context, s *scope, req *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	if err := s.mayManageACLs(acl.Describe); err != nil {
		return describeACLsError(err)
	}
	filter := acl.Filter{
		Kind: req.ResourceType, Name: req.ResourceName, Pattern: patternType(req.Version, req.ResourcePatternType),
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, Permission: req.PermissionType,
	}
	if err := filter.Validate(); err != nil {
		return describeACLsError(err)
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	_ = s.server.opts.ACLs.Sync(ctx) // Without the metadata store, the cache is what is enforced.

	resp, bindings := describeACLsError(nil), s.acls().Select(filter)
	for i, b := range bindings {
		if i == 0 || !b.SameResource(bindings[i-1]) {
			resp.Resources = append(resp.Resources,
				kmsg.DescribeACLsResponseResource{ResourceType: b.Kind, ResourceName: b.Name, ResourcePatternType: b.Pattern})
		}
		last := &resp.Resources[len(resp.Resources)-1]
		last.ACLs = append(last.ACLs,
			kmsg.DescribeACLsResponseResourceACL{Principal: b.Principal, Host: b.Host, Operation: b.Operation, PermissionType: b.Permission})
	}
	return resp
}

func refuseDescribeACLs(_ *kmsg.DescribeACLsRequest, reason string) *kmsg.DescribeACLsResponse {
	return describeACLsError(clusterRefusal(reason))
}

func describeACLsError(err error) *kmsg.DescribeACLsResponse {
	resp := kmsg.NewPtrDescribeACLsResponse()
	resp.ErrorCode, resp.ErrorMessage = aclError(err)
	return resp
}

func serveCreateACLs(ctx context.Context, s *scope, req *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	if err := s.mayManageACLs(acl.Alter); err != nil {
		return createACLsError(req, err)
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	bindings := make([]acl.Binding, len(req.Creations))
	for i, c := range req.Creations {
		bindings[i] = acl.Binding{
			Kind: c.ResourceType, Name: c.ResourceName, Pattern: patternType(req.Version, c.ResourcePatternType),
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}
	}
	if growth := s.server.opts.ACLs.Growth(s.namespace.ID, bindings); growth > 0 {
		if err := s.server.opts.Quotas.AdmitMetadata(s.namespace.ID, growth); err != nil {
			return createACLsError(req, err)
		}
	}
	resp := createACLsError(req, nil)
	for i, err := range s.server.opts.ACLs.Create(ctx, s.namespace.ID, bindings) {
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = aclError(s.changedUnless(err, "added the ACL: %s", bindings[i]))
	}
	return resp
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

func serveDeleteACLs(ctx context.Context, s *scope, req *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	if err := s.mayManageACLs(acl.Alter); err != nil {
		return deleteACLsError(req, err)
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	filters := make([]acl.Filter, len(req.Filters))
	for i, f := range req.Filters {
		filters[i] = acl.Filter{
			Kind: f.ResourceType, Name: f.ResourceName, Pattern: patternType(req.Version, f.ResourcePatternType),
			Principal: f.Principal, Host: f.Host, Operation: f.Operation, Permission: f.PermissionType,
		}
	}
	resp := deleteACLsError(req, nil)
	for i, deletion := range s.server.opts.ACLs.Delete(ctx, s.namespace.ID, filters) {
		result := &resp.Results[i]
		result.ErrorCode, result.ErrorMessage = aclError(deletion.Err)
		for _, b := range deletion.Matches {
			if s.changedUnless(deletion.Err, "deleted the ACL: %s", b) != nil {
				continue
			}
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: b.Kind, ResourceName: b.Name, ResourcePatternType: b.Pattern,
				Principal: b.Principal, Host: b.Host, Operation: b.Operation, PermissionType: b.Permission,
			})
		}
	}
	return resp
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
