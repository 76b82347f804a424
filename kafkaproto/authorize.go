package kafkaproto

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
)

// The operations that Kafka defines for each kind of resource.
var operationsOf = map[acl.Kind][]acl.Operation{
	acl.Topic:   {acl.Read, acl.Write, acl.Create, acl.Delete, acl.Alter, acl.Describe, acl.DescribeConfigs, acl.AlterConfigs},
	acl.Group:   {acl.Read, acl.Delete, acl.Describe, acl.DescribeConfigs, acl.AlterConfigs},
	acl.Cluster: {acl.Create, acl.Alter, acl.Describe, acl.ClusterAction, acl.DescribeConfigs, acl.AlterConfigs, acl.IdempotentWrite},
}

// superUser reports whether the client may do anything in its namespace, as every client may where
// no login is required.
func (s *scope) superUser() bool { return s.login.Roles(s.namespace).Has(access.RoleAdmin) }

func (s *scope) acls() *acl.Set { return s.server.opts.ACLs.Of(s.namespace.ID) }

func (s *scope) client() acl.Client {
	if s.principal == "" {
		s.principal = s.login.Principal()
	}
	return acl.Client{Principal: s.principal, Host: strings.TrimPrefix(s.clientHost, "/")}
}

// allowed is the one decision: ACLs where any bears on the resource, and roles elsewhere.
// It is for filtering, which is no refusal.
func (s *scope) allowed(operation acl.Operation, kind acl.Kind, name string) bool {
	if s.superUser() {
		return true
	}
	return operation != 0 && s.settle(s.acls().Decide(s.client(), operation, kind, name), operation, kind, name)
}

func (s *scope) settle(verdict acl.Verdict, operation acl.Operation, kind acl.Kind, name string) bool {
	return verdict == acl.Allowed || verdict == acl.Silent && s.roleAllows(operation, kind, name)
}

// roleAllows gives each role what Kafka's ACL tool gives with --producer and --consumer.
func (s *scope) roleAllows(operation acl.Operation, kind acl.Kind, name string) bool {
	roles := s.login.Roles(s.namespace)
	produces, consumes := roles.Has(access.RoleProduce), roles.Has(access.RoleConsume)
	describing := operation == acl.Describe || operation == acl.DescribeConfigs
	switch {
	case kind == acl.Topic && describing:
		return produces || consumes
	case kind == acl.Topic && operation == acl.Read:
		return consumes && name != cluster.OffsetsTopic
	case kind == acl.Topic:
		return produces && name != cluster.OffsetsTopic &&
			(operation == acl.Write || operation == acl.Create && s.namespace.Policy.AutoCreateTopics)
	case kind == acl.Group:
		return consumes && (operation == acl.Read || describing)
	case kind == acl.TransactionalID:
		return produces && (operation == acl.Write || operation == acl.Describe)
	default:
		return produces && kind == acl.Cluster && operation == acl.IdempotentWrite
	}
}

// may returns Kafka's authorization error, and records the refusal, unless the operation is allowed.
func (s *scope) may(operation acl.Operation, kind acl.Kind, name string) error {
	if s.allowed(operation, kind, name) {
		return nil
	}
	return s.forbid(operation, kind, name)
}

func (s *scope) mayOnCluster(operation acl.Operation) error {
	return s.may(operation, acl.Cluster, acl.ClusterName)
}

// mayCreate takes Create on the cluster for Create on every topic.
func (s *scope) mayCreate(topic string) error {
	if s.allowed(acl.Create, acl.Cluster, acl.ClusterName) {
		return nil
	}
	return s.may(acl.Create, acl.Topic, topic)
}

// forbid keeps the name out of the error, since a client that gave an ID may not know it.
func (s *scope) forbid(operation acl.Operation, kind acl.Kind, name string) error {
	code := kerr.ClusterAuthorizationFailed
	switch kind {
	case acl.Topic:
		code = kerr.TopicAuthorizationFailed
	case acl.Group:
		code = kerr.GroupAuthorizationFailed
	case acl.TransactionalID:
		code = kerr.TransactionalIDAuthorizationFailed
	default:
	}
	s.refused("%s on %s %q", operation, kind, name)
	return explain(code, "%s lacks %s on this %s: ask an admin of %s for a role or an ACL", s.login.Principal(), operation, kind, s.namespace)
}

// authorizedOperations returns Kafka's bit field of what the client may do to a resource.
func (s *scope) authorizedOperations(kind acl.Kind, name string) (bits int32) {
	for _, operation := range operationsOf[kind] {
		if s.allowed(operation, kind, name) {
			bits |= 1 << operation
		}
	}
	return bits
}

func (s *scope) clusterOperations() int32 {
	if !s.allowed(acl.Describe, acl.Cluster, acl.ClusterName) {
		return 0
	}
	return s.authorizedOperations(acl.Cluster, acl.ClusterName)
}
