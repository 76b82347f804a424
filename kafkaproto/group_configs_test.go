package kafkaproto

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/acl"
)

// groupConfigs returns what is set on a group.
func (c *rawClient) groupConfigs(group string) string {
	c.t.Helper()
	reply := call[*kmsg.DescribeConfigsResponse](c, describeGroupConfigsRequest(group)).Resources[0]
	wantCode(c.t, reply.ErrorCode, nil)
	var set []string
	for _, config := range reply.Configs {
		if equal(c.t, "read-only", config.ReadOnly, false); config.Source != kmsg.ConfigSourceDefaultConfig {
			equal(c.t, "source", config.Source, kmsg.ConfigSourceGroupConfig)
			set = append(set, config.Name+"="+*config.Value)
		}
	}
	return strings.Join(set, " ")
}

func TestGroupConfigsAreSetOnOneBrokerAndReadOnAnother(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c, other := tc.add(t, 1).dial(t, "app"), tc.add(t, 2).dial(t, "app")
		listed := func() string {
			req := &kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeGroupConfig)}}
			var names []string
			for _, resource := range call[*kmsg.ListConfigResourcesResponse](other, req).ConfigResources {
				names = append(names, resource.Name)
			}
			return strings.Join(names, " ")
		}
		const tags = "streams.rack.aware.assignment.tags"
		c.mustSucceed(groupConfigRequest("g", setting("share.order.by.key", " TRUE"), setting(tags, "a")))
		other.mustSucceed(groupConfigRequest("g", configEdit{Name: tags, Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("b")}))
		const want = "share.order.by.key=true " + tags + "=a,b"

		checked := groupConfigRequest("g", setting("consumer.exclusive", "true"))
		checked.ValidateOnly = true
		c.mustSucceed(checked)
		c.mustFail(groupConfigRequest("g", setting("consumer.exclusive", "true"), setting("retention.ms", "1")), kerr.InvalidConfig)
		c.mustFail(groupConfigRequest("g", configEdit{Name: "share.order.by.key", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("b")}), kerr.InvalidConfig)
		c.mustFail(groupConfigRequest("", setting("consumer.exclusive", "true")), kerr.InvalidRequest)
		c.mustFail(describeGroupConfigsRequest(""), kerr.InvalidRequest)
		equal(t, "configs", c.groupConfigs("g"), want)
		equal(t, "groups", listed(), "g")

		c.mustSucceed(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g",
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "share.redelivery.delay.ms", Value: new("250")}},
		}}})
		equal(t, "replaced configs", other.groupConfigs("g"), "share.redelivery.delay.ms=250")
		c.mustSucceed(groupConfigRequest("g", configEdit{Name: "share.redelivery.delay.ms", Op: kmsg.IncrementalAlterConfigOpDelete}))
		equal(t, "groups", listed(), "")
	})
}

func TestBrokerConfigsGiveTheTrueBoundsOfGroupConfigs(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		req := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"}}}
		configs := call[*kmsg.DescribeConfigsResponse](c, req).Resources[0].Configs
		for _, name := range []string{"record.lock.duration.ms", "delivery.count.limit", "partition.max.record.locks"} {
			for bound, beyond := range map[string]int{"min": -1, "max": 1} {
				i := slices.IndexFunc(configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
					return c.Name == "group.share."+bound+"."+name
				})
				var value int
				_, err := fmt.Sscan(*configs[i].Value, &value)
				check(t, err)
				c.mustSucceed(groupConfigRequest("g", setting("share."+name, fmt.Sprint(value))))
				c.mustFail(groupConfigRequest("g", setting("share."+name, fmt.Sprint(value+beyond))), kerr.InvalidConfig)
			}
		}
	})
}

func TestNamingADeadLetterTopicNeedsWriteOnIt(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		name, copying := setting("errors.deadletterqueue.topic.name", "dead"), setting("errors.deadletterqueue.copy.record.enable", "true")
		configuring := allowing("bob", onGroup(acl.AlterConfigs), "g")
		b.setACLs(t, configuring)
		bob.mustFail(groupConfigRequest("g", name), kerr.TopicAuthorizationFailed)
		alice.mustSucceed(groupConfigRequest("g", name))
		bob.mustFail(groupConfigRequest("g", copying), kerr.TopicAuthorizationFailed)
		b.audited(t)
		bob.mustSucceed(groupConfigRequest("g", setting("share.delivery.count.limit", "3")))
		equal(t, "audit", b.auditedBriefly(t),
			`change acme/bob set the configs of group "g" to map[errors.deadletterqueue.topic.name:dead share.delivery.count.limit:3]`+"\n")
		b.setACLs(t, configuring, allowing("bob", onTopic(acl.Write), "dead"))
		bob.mustSucceed(groupConfigRequest("g", copying))
	})
}

func TestGroupConfigsCountAsMetadata(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, _ *rawClient) {
		change := tenancy.Change{Set: map[string]string{"quota.metadata": "1MiB"}}
		check(t, b.Tenancy.SetPolicies(t.Context(), tenancy.Scope{Tenant: "acme", Namespace: "prod"}, change))
		configs := b.options.Groups.Configs()
		configs.LimitMetadata(func(id tenancy.NamespaceID, added int64) error {
			return b.options.Quotas.AdmitMetadata(id, 1<<20-200+configs.Bytes(id)+added) // As if topics took the rest.
		})
		alice.mustSucceed(groupConfigRequest("first", setting("consumer.exclusive", "true")))
		alice.mustFail(groupConfigRequest("second", setting("consumer.exclusive", "true")), kerr.PolicyViolation)
	})
}

func TestShareGroupsOnTheWire(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		topic := alice.createTopic("orders", 1)
		alice.findCoordinator(6, "g")
		alice.mustSucceed(groupConfigRequest("g", setting("share.heartbeat.interval.ms", "700")))
		for _, member := range []string{"a", "b"} {
			joined := call[*kmsg.ShareGroupHeartbeatResponse](bob, shareJoinRequest("g", member, "orders"))
			wantCode(t, joined.ErrorCode, nil)
			given := joined.Assignment.TopicPartitions
			equal(t, "answer", fmt.Sprint(*joined.MemberID, joined.HeartbeatIntervalMillis, len(given), given[0].TopicID, given[0].Partitions),
				fmt.Sprint(member, 700, 1, topic.id, []int32{0}))
		}
		describe := &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{"g", "g"}}
		described := call[*kmsg.ShareGroupDescribeResponse](bob, describe).Groups
		g, m := described[0], described[0].Members[1]
		equal(t, "description", fmt.Sprintln(len(described), g.GroupState, g.GroupEpoch, g.Assignor, m.MemberID, m.ClientID, m.Assignment.TopicPartitions[0].Topic),
			"1 Stable 4 simple b app orders\n")
		equal(t, "listing", bob.listGroups(5, nil, []string{"share"}), "g:share")
		for _, version := range []int16{8, 9} {
			wantCode(t, bob.commitOffset(version, commitRequest("g", topic, 0, 1)), kerr.GroupIDNotFound)
		}
		alice.mustFail(&kmsg.DeleteGroupsRequest{Groups: []string{"g"}}, kerr.NonEmptyGroup)

		b.setACLs(t, denying("bob", onTopic(kmsg.ACLOperationAll), "orders"))
		bob.mustFail(describe, kerr.TopicAuthorizationFailed)
		for key, want := range map[string]int16{"a:b:AAAAAAAAAAAAAAAAAAAAAQ:0": 0, "g:odd:0": kerr.InvalidRequest.Code} {
			req := &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorType: shareCoordinator, CoordinatorKeys: []string{key}}
			equal(t, key, call[*kmsg.FindCoordinatorResponse](alice, req).Coordinators[0].ErrorCode, want)
		}
	})
}

func TestShareGroupsCountTowardsTheQuota(t *testing.T) {
	withQuotas(t, map[string]string{"quota.groups": "1"}, func(t *testing.T, b *testBroker) {
		c := b.dial(t, limitedClient)
		c.findCoordinator(6, "one")
		c.mustSucceed(shareJoinRequest("one", "a", "missing"))
		refused := call[*kmsg.ShareGroupHeartbeatResponse](c, shareJoinRequest("two", "a", "missing"))
		wantCode(t, refused.ErrorCode, kerr.GroupMaxSizeReached)
		wantMessage(t, refused.ErrorMessage, "quota.groups")
	})
}

func TestMadeUpGroupsCannotAskForAHugeReply(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		req := new(kmsg.DescribeConfigsRequest)
		for i := range maxDescribedGroups + 1 {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: fmt.Sprint(i), ConfigNames: []string{"consumer.exclusive"},
			})
		}
		replies := call[*kmsg.DescribeConfigsResponse](tc.add(t, 1).dial(t, "app"), req).Resources
		wantCode(t, replies[maxDescribedGroups-1].ErrorCode, nil)
		wantCode(t, replies[maxDescribedGroups].ErrorCode, kerr.PolicyViolation)
	})
}
