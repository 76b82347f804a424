package kafkaproto

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
)

var refusalOf = map[acl.Kind]*kerr.Error{
	acl.Topic: kerr.TopicAuthorizationFailed, acl.Group: kerr.GroupAuthorizationFailed,
	acl.Cluster: kerr.ClusterAuthorizationFailed, acl.TransactionalID: kerr.TransactionalIDAuthorizationFailed,
}

// A rightsTest sends the cases that need rights, in all their versions, as bob.
type rightsTest struct {
	t          *testing.T
	broker     *securedBroker
	alice, bob *rawClient
	at         target
}

func inRightsTest(t *testing.T, test func(*testing.T, *rightsTest)) {
	inAcme(t, byProducers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		alice.findCoordinator(6, "billing")
		alice.transactional("other", false)
		wantCode(t, alice.commitOffset(9, commitRequest("billing", alice.createTopic("other", 1), 0, 0)), nil)
		test(t, &rightsTest{t, b, alice, bob, target{
			topic: alice.createTopic("orders", 1), group: "billing", member: "nobody", consumers: "billing", consumer: "nobody", shares: "billing-queue",
			transaction: "payments", producer: recordbatch.Producer{ID: 7}, idempotent: bob.idempotentID(), user: "carol", aclTopic: "other",
		}})
	})
}

func (r *rightsTest) setRoles(roles access.Role) {
	check(r.t, r.broker.options.Access.SetUser(r.t.Context(), "acme/bob", inProd(roles)))
}

func (r *rightsTest) nameOf(need right) string {
	return map[acl.Kind]string{acl.Topic: r.at.topic.name, acl.Group: r.at.group, acl.TransactionalID: r.at.transaction}[need.kind]
}

// want checks that a case is refused for lack of one of the given rights, or is not refused if there are none.
func (r *rightsTest) want(index int, condition string, lacking ...right) {
	r.t.Helper()
	each := r.at.cases()[index]
	for _, version := range each.versions() {
		each.request.SetVersion(version)
		refusals := slices.DeleteFunc(r.bob.failures(each.request), func(name string) bool { return !strings.HasSuffix(name, "AUTHORIZATION_FAILED") })
		if each.key() == kmsg.DescribeLogDirs && version < 3 { // Its refusal is a reply with no directory.
			if len(call[*kmsg.DescribeLogDirsResponse](r.bob, each.request).Dirs) == 0 {
				refusals = []string{kerr.ClusterAuthorizationFailed.Message}
			}
		}
		fits := func(need right) bool { return slices.Equal(refusals, []string{refusalOf[need.kind].Message}) }
		if len(refusals)+len(lacking) > 0 && !slices.ContainsFunc(lacking, fits) {
			r.t.Errorf("%s v%d (case %d) %s: got %v, want a refusal for one of %v", each.key().Name(), version, index, condition, refusals, lacking)
		}
		if each.key() == kmsg.DeleteTopics && len(refusals) == 0 {
			r.at.topic = r.alice.createTopic(r.at.topic.name, 1)
			each = r.at.cases()[index]
		}
	}
}

func TestEachAPIAgainstEachRole(t *testing.T) {
	inRightsTest(t, func(_ *testing.T, r *rightsTest) {
		describing := func(need right) bool { return need == onTopic(acl.Describe) || need == onTopic(acl.DescribeConfigs) }
		for _, roles := range []access.Role{access.RoleMember, byProducers, byConsumers, byProducers | byConsumers, byAdmins} {
			r.setRoles(roles)
			for i, each := range r.at.cases() {
				switch {
				case len(each.needs) == 0:
				case roles == byAdmins, roles&each.roles == each.roles, roles != access.RoleMember && describing(each.needs[0]):
					r.want(i, "as "+roles.String())
				default:
					r.want(i, "as "+roles.String(), each.needs...)
				}
			}
		}
	})
}

func TestEachAPIAgainstACLs(t *testing.T) {
	inRightsTest(t, func(t *testing.T, r *rightsTest) {
		r.setRoles(access.RoleMember)
		for i, each := range r.at.cases() {
			var enough []acl.Binding
			for _, need := range each.needs {
				binding := allowing("bob", need, r.nameOf(need))
				if need.kind == acl.Group { // The share group's ID begins with the other's.
					binding.Pattern = kmsg.ACLResourcePatternTypePrefixed
				}
				enough = append(enough, binding)
			}
			for j, need := range each.needs {
				r.broker.setACLs(t, slices.Delete(slices.Clone(enough), j, j+1)...)
				r.want(i, "with one ACL too few", need)
			}
			r.broker.setACLs(t, enough...)
			r.want(i, "with the ACLs that it needs")
		}
	})
}

func TestACLsOverrideRolesButNotAdmins(t *testing.T) {
	inAcme(t, byProducers|byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		orders, other := alice.createTopic("orders", 1), alice.createTopic("other", 1)
		for _, binding := range []acl.Binding{denying("*", onTopic(kmsg.ACLOperationAll), "orders"), allowing("carol", onTopic(acl.Write), "orders")} {
			b.setACLs(t, binding)
			bob.mustFail(produceRequest(orders, 0, batchOf("x")), kerr.TopicAuthorizationFailed)
			bob.produce(other, 0, "x")
			alice.produce(orders, 0, "x")
		}
		// Whoever may write to some topic may be idempotent.
		onlyCarol := []acl.Binding{allowing("carol", onCluster(acl.IdempotentWrite), ""), allowing("carol", onTopic(acl.Write), "*")}
		b.setACLs(t, onlyCarol[0])
		bob.idempotentID()
		b.setACLs(t, onlyCarol...)
		bob.mustFail(&kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}, kerr.ClusterAuthorizationFailed)
		b.setACLs(t, append(onlyCarol, allowing("bob", onTopic(acl.Write), "other"))...)
		bob.idempotentID()
	})
}

func TestWhatCannotBeDescribedIsNotRevealed(t *testing.T) {
	inAcme(t, byProducers|byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		at := furnish(alice, "plain")
		hidden := alice.createTopic(secret, 1)
		wantCode(t, alice.commitOffset(9, commitRequest("plain", hidden, 0, 0)), nil)
		wantCode(t, alice.commitOffset(9, commitRequest(secret, hidden, 0, 0)), nil)
		alice.transactional(secret, false)
		alice.transactional(at.transaction+"2", false).write(hidden, 0, "x")
		join := consumerJoinRequest(1, "m")
		join.Group, join.SubscribedTopicNames = "readers", []string{secret}
		alice.mustSucceed(join)
		var denials []acl.Binding
		for _, kind := range []acl.Kind{acl.Topic, acl.Group, acl.TransactionalID} {
			denial := denying("bob", right{kmsg.ACLOperationAll, kind}, secret)
			denial.Pattern = kmsg.ACLResourcePatternTypePrefixed
			denials = append(denials, denial)
		}
		b.setACLs(t, denials...)

		byID := fetchRequest(hidden, 0)
		byID.Version = 18
		for _, req := range []kmsg.Request{
			metadataRequest(), &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 100},
			&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: hidden.id}}}, byID,
			&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: hidden.id}}},
			&kmsg.ListGroupsRequest{}, &kmsg.ListTransactionsRequest{DurationFilterMillis: -1},
			&kmsg.OffsetFetchRequest{Version: 7, Group: "plain"}, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"readers"}},
			&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{at.transaction + "2"}},
		} {
			shows := func(c *rawClient) bool {
				return strings.Contains(string(call[kmsg.Response](c, req).AppendTo(nil)), secret)
			}
			if key := kmsg.Key(req.Key()); shows(bob) || key != kmsg.Fetch && key != kmsg.DeleteTopics && !shows(alice) {
				t.Errorf("%s shows the secret to bob, or hides it from alice", key.Name())
			}
		}

		// A name gets the same answers whether or not its topic exists.
		absent := at
		at.topic, absent.topic = hidden, testTopic{secret + "-not", hidden.id}
		for i, each := range at.cases() {
			if other := absent.cases()[i].request; slices.ContainsFunc(each.needs, func(need right) bool { return need.kind == acl.Topic }) {
				each.request.SetVersion(each.versions()[0])
				other.SetVersion(each.versions()[0])
				equal(t, "answer", outlineOf(call[kmsg.Response](bob, other)), outlineOf(call[kmsg.Response](bob, each.request)))
			}
		}
	})
}

func TestAPatternMatchesOnlyWhatMayBeDescribed(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		orders := alice.createTopic("orders", 1)
		alice.createTopic(secret, 1)
		b.setACLs(t, allowing("carol", onTopic(acl.Read), secret))
		bob.findCoordinator(6, "billing")
		join := consumerJoinRequest(1, "m")
		join.SubscribedTopicNames, join.SubscribedTopicRegex = nil, new(".*")
		joined := call[*kmsg.ConsumerGroupHeartbeatResponse](bob, join)
		wantCode(t, joined.ErrorCode, nil)
		if given := joined.Assignment.Topics; len(given) != 1 || given[0].TopicID != orders.id {
			t.Errorf("got %v", given)
		}
	})
}

func TestAutoCreationNeedsCreate(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		req := metadataRequest("new")
		req.AllowAutoTopicCreation = true
		bob.mustFail(req, kerr.TopicAuthorizationFailed)
		alice.mustFail(metadataRequest("new"), kerr.UnknownTopicOrPartition)
		b.setACLs(t, allowing("bob", onCluster(acl.Create), ""))
		bob.mustSucceed(req)

		b.setACLs(t, allowing("bob", onTopic(acl.Create), "blind"))
		created := call[*kmsg.CreateTopicsResponse](bob, createRequest("blind", 1)).Topics[0]
		wantCode(t, created.ErrorCode, nil)
		wantCode(t, created.ConfigErrorCode, kerr.TopicAuthorizationFailed)
		equal(t, "configs", len(created.Configs), 0)

		b.namespace(t, "acme/strict", map[string]string{"topics.auto-create": "off"})
		b.addUser(t, "acme/dave", access.UserChange{Roles: map[string]access.Role{"strict": byProducers}})
		b.enter(t, "acme/dave", "app").mustFail(createRequest("new", 1), kerr.TopicAuthorizationFailed)
	})
}

func TestAuthorizedOperationsAreTrue(t *testing.T) {
	bits := func(operations ...acl.Operation) (bits int32) {
		for _, operation := range operations {
			bits |= 1 << operation
		}
		return bits
	}
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		alice.createTopic("orders", 1)
		alice.findCoordinator(6, "billing")
		req := metadataRequest("orders")
		req.Version, req.IncludeTopicAuthorizedOperations, req.IncludeClusterAuthorizedOperations = 10, true, true
		resp, reading := call[*kmsg.MetadataResponse](bob, req), bits(acl.Read, acl.Describe, acl.DescribeConfigs)
		equal(t, "by role", fmt.Sprint(resp.AuthorizedOperations, resp.Topics[0].AuthorizedOperations), fmt.Sprint(0, reading))
		group := &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"billing"}, IncludeAuthorizedOperations: true}
		equal(t, "on a group", call[*kmsg.DescribeGroupsResponse](bob, group).Groups[0].AuthorizedOperations, reading)

		b.setACLs(t, allowing("bob", onTopic(acl.Write), "orders"), allowing("bob", onCluster(acl.Alter), ""))
		resp = call[*kmsg.MetadataResponse](bob, req)
		equal(t, "by ACL", fmt.Sprint(resp.AuthorizedOperations, resp.Topics[0].AuthorizedOperations),
			fmt.Sprint(bits(acl.Alter, acl.Describe), bits(acl.Write, acl.Describe)))
	})
}

func TestAFetchSessionObeysALaterACL(t *testing.T) {
	for _, version := range []int16{12, 18} {
		inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
			at := target{topic: alice.createTopic("orders", 1)}
			alice.produce(at.topic, 0, "x")
			req := at.fetchIn(noSession, initialEpoch)
			req.Version = version
			req.SessionID, req.SessionEpoch, req.Topics = call[*kmsg.FetchResponse](bob, req).SessionID, 1, nil
			alice.mustFail(req, kerr.FetchSessionIDNotFound)
			b.setACLs(t, denying("bob", onTopic(acl.Read), "orders"))
			alice.produce(at.topic, 0, secret)
			reply := bob.fetchOne(req)
			wantCode(t, reply.ErrorCode, kerr.TopicAuthorizationFailed)
			equal(t, "bytes", len(reply.RecordBatches), 0)
		})
	}
}

func TestTheOffsetsTopicIsNotForConsumers(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		alice.findCoordinator(6, "billing")
		req := target{topic: testTopic{name: cluster.OffsetsTopic}}.fetchIn(noSession, finalEpoch)
		alice.mustSucceed(req)
		bob.mustFail(req, kerr.TopicAuthorizationFailed)
		b.setACLs(t, allowing("bob", onTopic(kmsg.ACLOperationAll), cluster.OffsetsTopic))
		bob.mustSucceed(req)
		b.audited(t)
		bob.mustFail(produceRequest(testTopic{name: cluster.OffsetsTopic}, 0, batchOf("x")), kerr.TopicAuthorizationFailed)
		equal(t, "audit", b.auditedBriefly(t), "refusal acme/bob a change to the internal topic __consumer_offsets\n")
	})
}

func TestAUserCannotWriteUnderAnothersProducerID(t *testing.T) {
	inAcme(t, byProducers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		b.addUser(t, "acme/mallory", inProd(byProducers))
		mallory := b.enter(t, "acme/mallory", "app")
		b.setACLs(t, allowing("bob", onTxn(acl.Write), "payments"))
		at := target{topic: alice.createTopic("orders", 1), transaction: "payments", idempotent: bob.idempotentID()}
		bob.mustSucceed(at.produceAs(recordbatch.Producer{ID: at.idempotent}, false))
		p := bob.transactional(at.transaction, false)
		p.write(at.topic, 0, "bob")

		own, open := at, recordbatch.Producer{ID: p.id, Epoch: p.epoch, Sequence: 1}
		own.transaction = mallory.transactional("own", false).name
		mallory.mustFail(at.produceAs(recordbatch.Producer{ID: at.idempotent, Epoch: 1}, false), kerr.ClusterAuthorizationFailed)
		mallory.mustFail(at.produceAs(open, false), kerr.ClusterAuthorizationFailed)
		mallory.mustFail(at.produceAs(open, true), kerr.TransactionalIDAuthorizationFailed)
		mallory.mustFail(own.produceAs(open, true), kerr.InvalidProducerIDMapping)
		mallory.mustFail(own.produceAs(recordbatch.Producer{ID: at.idempotent, Epoch: 1}, true), kerr.InvalidProducerIDMapping)

		// The owner goes on, from another connection too.
		p.rawClient = b.enter(t, "acme/bob", "app")
		p.mustSucceed(at.produceAs(recordbatch.Producer{ID: at.idempotent, Sequence: 1}, false))
		p.write(at.topic, 0, "again")
		p.end(true)
		equal(t, "records", alice.readCommitted(at.topic, 0), "x bob x again")
	})
}

func TestACLAPIsInEveryVersion(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		orders := alice.createTopic("orders", 1)
		for _, version := range servedVersions(kmsg.CreateACLs) {
			create := createACLRequest(allowing("bob", onTopic(acl.Write), "orders"), allowing("bob", onTopic(acl.Read), "orders"),
				allowing("bob", onGroup(acl.Read), "billing"), allowing("bob", onTopic(acl.Read), ""))
			results := callNear[*kmsg.CreateACLsResponse](alice, version, create).Results
			equal(t, "results", fmt.Sprint(results[0].ErrorCode, results[3].ErrorCode), fmt.Sprint(0, kerr.InvalidRequest.Code))
			bob.produce(orders, 0, "x")

			cases := target{}.securityCases()
			listed := callNear[*kmsg.DescribeACLsResponse](alice, version, cases[0].request).Resources
			equal(t, "listed", fmt.Sprintln(len(listed), listed[0].ResourceName, len(listed[0].ACLs), listed[1].ACLs[0].Operation), "2 orders 2 READ\n")
			alice.mustFail(&kmsg.DescribeACLsRequest{Version: version}, kerr.InvalidRequest)

			deleted := callNear[*kmsg.DeleteACLsResponse](alice, version, target{user: "bob", aclTopic: "orders"}.securityCases()[2].request).Results[0]
			equal(t, "deleted", fmt.Sprint(deleted.ErrorCode, len(deleted.MatchingACLs), b.options.ACLs.Of(b.prod(t).ID).Len()), "0 2 1")
			bob.mustFail(produceRequest(orders, 0, batchOf("x")), kerr.TopicAuthorizationFailed)
		}
	})
}

func TestACLsCountAsMetadata(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, _ *rawClient) {
		var many []acl.Binding
		for i := range 1000 {
			many = append(many, allowing("bob", onTopic(acl.Read), fmt.Sprint(strings.Repeat("t", 900), i)))
		}
		change := tenancy.Change{Set: map[string]string{"quota.metadata": "1MiB"}}
		check(t, b.Tenancy.SetPolicies(t.Context(), tenancy.Scope{Tenant: "acme", Namespace: "prod"}, change))
		alice.mustFail(createACLRequest(many...), kerr.PolicyViolation)
		alice.mustSucceed(createACLRequest(many[0]))
		equal(t, "ACLs", b.options.ACLs.Of(b.prod(t).ID).Len(), 1)
	})
}

func TestChangesAndRefusalsAreAudited(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		at := target{topic: alice.createTopic("orders", 1), group: "billing", shares: "workers", user: "carol", aclTopic: "other"}
		alice.produce(at.topic, 0, "x")
		alice.findCoordinator(6, at.group)
		wantCode(t, alice.commitOffset(9, commitRequest(at.group, at.topic, 0, 1)), nil)
		wantCode(t, alice.commitOffset(9, commitRequest(at.group, alice.createTopic("other", 1), 0, 1)), nil)
		alice.mustSucceed(newUserRequest(at.user))
		alice.mustSucceed(&kmsg.AlterShareGroupOffsetsRequest{GroupID: at.shares, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
			Topic: "other", Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}},
		}}})
		b.audited(t)

		var changed []string
		for _, each := range at.cases() {
			if each.roles != byAdmins {
				continue
			}
			each.request.SetVersion(each.versions()[len(each.versions())-1])
			call[kmsg.Response](bob, each.request)
			if events := b.audited(t); each.needs[0] != onTopic(acl.Delete) || len(events) > 0 { // The topic may be gone.
				equal(t, "refusal", fmt.Sprintln(len(events), events[0]["audit"], events[0]["who"], events[0]["scope"], events[0]["action"]),
					fmt.Sprintln(1, "refusal acme/bob acme/prod", each.key().Name()))
			}
			call[kmsg.Response](alice, each.request)
			for _, event := range b.audited(t) {
				equal(t, "change", fmt.Sprintln(event["audit"], event["who"], event["detail"] != ""), "change acme/alice true\n")
				changed = append(changed, event["action"])
			}
		}
		for _, key := range []kmsg.Key{
			kmsg.OffsetDelete, kmsg.DeleteGroups, kmsg.WriteTxnMarkers, kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterUserSCRAMCredentials,
			kmsg.AlterPartitionAssignments, kmsg.IncrementalAlterConfigs, kmsg.CreatePartitions, kmsg.DeleteRecords, kmsg.DeleteTopics,
			kmsg.AlterClientQuotas, kmsg.DeleteShareGroupOffsets,
		} {
			equal(t, key.Name()+" is audited", slices.Contains(changed, key.Name()), true)
		}
		alice.createTopic("new", 1)
		equal(t, "detail", b.audited(t)[0]["detail"], "created topic new with 1 partitions and the configs map[]")
	})
}
