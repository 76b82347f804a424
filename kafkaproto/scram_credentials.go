package kafkaproto

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
)

// maxScramElements bounds a request about users, each of which can cost a write to the metadata store.
const maxScramElements = 2048

// alterScramTimeout bounds all the changes of one request, which names no timeout of its own.
const alterScramTimeout = 25 * time.Second

// scramMethods is by Kafka's number for a mechanism.
var scramMethods = map[int8]access.Method{1: access.MethodScram256, 2: access.MethodScram512}

func (s *scope) mayManageUsers(operation acl.Operation) error {
	if s.server.opts.Access == nil {
		return explain(kerr.SecurityDisabled, "this server keeps no users")
	}
	if operation == acl.Alter && s.login == nil && slices.Contains(slices.Collect(maps.Values(s.server.opts.LoginRequired)), true) {
		// Otherwise a listener without auth would hand out the keys to those that have it.
		s.refused("a client without a login may not change passwords")
		return explain(kerr.ClusterAuthorizationFailed, "passwords are changed only after a login: use a listener with auth, or `terrace user`")
	}
	return s.mayOnCluster(operation)
}

// serveDescribeScram describes the users who have a role in the namespace, and a password.
func serveDescribeScram(ctx context.Context, s *scope, req *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	if err := s.mayManageUsers(acl.Describe); err != nil {
		return describeScramError(err)
	}
	s.server.freshAccess.refresh(ctx)
	users := map[string]access.User{}
	for _, user := range s.server.opts.Access.Users(s.namespace.Tenant) {
		if user.Roles[s.namespace.Name] != 0 && len(user.Iterations) > 0 {
			users[user.Name] = user
		}
	}
	asked := map[string]int{}
	for _, user := range req.Users {
		asked[user.Name]++
	}
	names := slices.Sorted(maps.Keys(asked))
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(users))
	}
	resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	for _, name := range names {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		var err error
		if user, found := users[name]; asked[name] > 1 {
			err = explain(kerr.DuplicateResource, "the request names this user twice")
		} else if !found {
			err = explain(kerr.ResourceNotFound, "namespace %s has no user of this name with a password", s.namespace)
		} else {
			result.CredentialInfos = credentialInfos(user)
		}
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
		resp.Results = append(resp.Results, result)
	}
	return resp
}

func credentialInfos(user access.User) (infos []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo) {
	for _, number := range slices.Sorted(maps.Keys(scramMethods)) {
		if iterations, found := user.Iterations[scramMethods[number]]; found {
			infos = append(infos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: number, Iterations: int32(iterations)})
		}
	}
	return infos
}

func refuseDescribeScram(_ *kmsg.DescribeUserSCRAMCredentialsRequest, reason string) *kmsg.DescribeUserSCRAMCredentialsResponse {
	return describeScramError(clusterRefusal(reason))
}

func describeScramError(err error) *kmsg.DescribeUserSCRAMCredentialsResponse {
	return &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
}

// A scramChange is all that a request asks for one user. It is made whole or not at all.
type scramChange struct {
	access.VerifierChange
	methods []access.Method
	err     error
}

// add notes the mechanism of one more deletion or upsertion, and returns it.
func (c *scramChange) add(number int8) access.Method {
	method, known := scramMethods[number]
	if !known {
		c.fail(explain(kerr.UnsupportedSaslMechanism, "the mechanisms are SCRAM-SHA-256 and SCRAM-SHA-512"))
	} else if slices.Contains(c.methods, method) {
		c.fail(explain(kerr.DuplicateResource, "the request changes this user's %s credential twice", method))
	}
	c.methods = append(c.methods, method)
	return method
}

func (c *scramChange) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func scramChanges(req *kmsg.AlterUserSCRAMCredentialsRequest) map[string]*scramChange {
	changes := map[string]*scramChange{}
	of := func(name string) *scramChange {
		if changes[name] == nil {
			changes[name] = &scramChange{VerifierChange: access.VerifierChange{Set: map[access.Method]access.Verifier{}}}
		}
		return changes[name]
	}
	for _, deletion := range req.Deletions {
		change := of(deletion.Name)
		change.Remove = append(change.Remove, change.add(deletion.Mechanism))
	}
	for _, upsertion := range req.Upsertions {
		change := of(upsertion.Name)
		method := change.add(upsertion.Mechanism)
		verifier, err := access.NewVerifier(method, upsertion.Salt, upsertion.SaltedPassword, int(upsertion.Iterations))
		change.Set[method] = verifier
		change.fail(err)
	}
	return changes
}

func serveAlterScram(ctx context.Context, s *scope, req *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	if err := s.mayManageUsers(acl.Alter); err != nil {
		return alterScramResponse(req, func(string, *scramChange) error { return err })
	}
	ctx, cancel := context.WithTimeout(ctx, alterScramTimeout)
	defer cancel()
	return alterScramResponse(req, func(name string, change *scramChange) error {
		if change.err != nil {
			return change.err
		}
		err := s.server.opts.Access.ChangeVerifiers(ctx, s.login, s.namespace, name, change.VerifierChange)
		if errors.Is(err, access.ErrForbidden) {
			s.refused("%v", err)
		}
		return s.changedUnless(err, "user %s/%s: set the credentials %v, removed %v",
			s.namespace.Tenant, name, slices.Sorted(maps.Keys(change.Set)), change.Remove)
	})
}

func refuseAlterScram(req *kmsg.AlterUserSCRAMCredentialsRequest, reason string) *kmsg.AlterUserSCRAMCredentialsResponse {
	return alterScramResponse(req, func(string, *scramChange) error { return clusterRefusal(reason) })
}

func alterScramResponse(req *kmsg.AlterUserSCRAMCredentialsRequest, apply func(string, *scramChange) error) *kmsg.AlterUserSCRAMCredentialsResponse {
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	changes := scramChanges(req)
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		err := scramError(apply(name, changes[name]))
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}

// scramError gives the kinds of error, which many packages share, the codes that they have in this API.
func scramError(err error) error {
	for kind, code := range map[error]*kerr.Error{
		tenancy.ErrInvalid: kerr.UnacceptableCredential, tenancy.ErrNotFound: kerr.ResourceNotFound,
		tenancy.ErrConflict: kerr.PolicyViolation, access.ErrForbidden: kerr.ClusterAuthorizationFailed,
	} {
		if errors.Is(err, kind) {
			return explain(code, "%v", err)
		}
	}
	return err
}
