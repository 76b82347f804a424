package kafkaproto

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
	"github.com/terrace/terrace/tenancy/quota"
)

const (
	userEntity     = "user"
	clientIDEntity = "client-id"
	// Kafka's tools also ask for the quotas of addresses, of which there are none.
	addressEntity = "ip"

	alterQuotasTimeout = 20 * time.Second
)

// partOf returns the part of an entity that a type names, or nil.
func partOf(e *quota.Entity, entityType string) *quota.Name {
	switch entityType {
	case userEntity:
		return &e.User
	case clientIDEntity:
		return &e.ClientID
	default:
		return nil
	}
}

func serveDescribeClientQuotas(ctx context.Context, s *scope, req *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	err := s.mayOnCluster(acl.DescribeConfigs)
	if err == nil {
		err = checkQuotaFilter(req.Components)
	}
	if err != nil {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	resp := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	for _, rule := range s.server.opts.Quotas.Rules(ctx, s.namespace.ID) {
		if matchesQuotaFilter(rule.Entity, req) {
			resp.Entries = append(resp.Entries, describeQuotaRule(rule))
		}
	}
	return resp
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, c := range components {
		switch {
		case c.EntityType == "" || seen[c.EntityType]:
			return explain(kerr.InvalidRequest, "a filter names each entity type once, and none that is empty")
		case c.EntityType != addressEntity && partOf(&quota.Entity{}, c.EntityType) == nil:
			return explain(kerr.UnsupportedVersion, "the entity types are user and client-id, not %.64q", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return explain(kerr.InvalidRequest, "match type %d is unknown", c.MatchType)
		case (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return explain(kerr.InvalidRequest, "an exact match needs a name, and other matches take none")
		}
		seen[c.EntityType] = true
	}
	if seen[addressEntity] && len(seen) > 1 {
		return explain(kerr.InvalidRequest, "ip cannot be combined with user or client-id")
	}
	return nil
}

func matchesQuotaFilter(e quota.Entity, req *kmsg.DescribeClientQuotasRequest) bool {
	for _, c := range req.Components {
		part := partOf(&e, c.EntityType)
		if part == nil || !part.Present ||
			c.MatchType == kmsg.QuotasMatchTypeExact && (part.Default || part.Text != *c.Match) ||
			c.MatchType == kmsg.QuotasMatchTypeDefault && !part.Default {
			return false
		}
		*part = quota.Name{}
	}
	return !req.Strict || e == quota.Entity{}
}

func describeQuotaRule(rule quota.Rule) (entry kmsg.DescribeClientQuotasResponseEntry) {
	for _, entityType := range []string{userEntity, clientIDEntity} {
		switch part := partOf(&rule.Entity, entityType); {
		case part.Default:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType})
		case part.Present:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: &part.Text})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(rule.Values)) {
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: rule.Values[key]})
	}
	return entry
}

func refuseDescribeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, reason string) *kmsg.DescribeClientQuotasResponse {
	return &kmsg.DescribeClientQuotasResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code, ErrorMessage: &reason}
}

func serveAlterClientQuotas(ctx context.Context, s *scope, req *kmsg.AlterClientQuotasRequest) *kmsg.AlterClientQuotasResponse {
	if err := s.mayOnCluster(acl.AlterConfigs); err != nil {
		return refuseAlterClientQuotas(req, err.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, alterQuotasTimeout)
	defer cancel()
	seen := map[quota.Entity]bool{}
	return answerQuotaEntries(req, func(entry *kmsg.AlterClientQuotasRequestEntry) error {
		entity, err := quotaEntity(entry.Entity)
		if err != nil {
			return err
		}
		if seen[entity] {
			return explain(kerr.InvalidRequest, "%s is in the request twice", entity)
		}
		seen[entity] = true
		settings := make([]quota.Setting, len(entry.Ops))
		for i, op := range entry.Ops {
			settings[i] = quota.Setting{Key: op.Key, Value: op.Value, Remove: op.Remove}
		}
		err = s.server.opts.Quotas.Alter(ctx, s.namespace.ID, entity, settings, req.ValidateOnly)
		if req.ValidateOnly {
			return err
		}
		return s.changedUnless(err, "client quotas of %s: %v", entity, settings)
	})
}

func quotaEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (e quota.Entity, err error) {
	for _, given := range parts {
		switch part := partOf(&e, given.Type); {
		case part == nil:
			return e, explain(kerr.InvalidRequest, "client quotas are for a user, a client-id or both, not %.64q", given.Type)
		case part.Present:
			return e, explain(kerr.InvalidRequest, "the entity has %s twice", given.Type)
		default:
			*part = quota.Name{Present: true, Default: given.Name == nil, Text: emptyIfNull(given.Name)}
		}
	}
	return e, nil
}

func refuseAlterClientQuotas(req *kmsg.AlterClientQuotasRequest, reason string) *kmsg.AlterClientQuotasResponse {
	refusal := clusterRefusal(reason)
	return answerQuotaEntries(req, func(*kmsg.AlterClientQuotasRequestEntry) error { return refusal })
}

func answerQuotaEntries(req *kmsg.AlterClientQuotasRequest, alter func(*kmsg.AlterClientQuotasRequestEntry) error) *kmsg.AlterClientQuotasResponse {
	resp := &kmsg.AlterClientQuotasResponse{Entries: make([]kmsg.AlterClientQuotasResponseEntry, len(req.Entries))}
	for i := range req.Entries {
		err, entry := alter(&req.Entries[i]), &resp.Entries[i]
		entry.ErrorCode, entry.ErrorMessage = errorCode(err), errorMessage(err)
		for _, part := range req.Entries[i].Entity {
			entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
	}
	return resp
}
