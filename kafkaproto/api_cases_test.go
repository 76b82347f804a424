package kafkaproto

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
)

// A target is everything by which a request can name what is in a namespace.
type target struct {
	topic                     testTopic
	group, member             string // A classic group.
	consumers, consumer       string // A group of KIP-848.
	shares                    string // A share group.
	transaction               string
	producer                  recordbatch.Producer // Of that transaction.
	idempotent                int64
	session                   int32
	user, clusterID, aclTopic string
}

// A right is an operation on the target's resource of some kind.
type right struct {
	operation acl.Operation
	kind      acl.Kind
}

func onTopic(operation acl.Operation) right   { return right{operation, acl.Topic} }
func onGroup(operation acl.Operation) right   { return right{operation, acl.Group} }
func onTxn(operation acl.Operation) right     { return right{operation, acl.TransactionalID} }
func onCluster(operation acl.Operation) right { return right{operation, acl.Cluster} }

// An apiCase is one way to aim an API at a target.
type apiCase struct {
	// roles are those that, held together, are enough. They mean nothing if there are no needs.
	roles   access.Role
	needs   []right
	request kmsg.Request
	// The versions that it is for, if not all.
	from, below int16
}

const (
	byProducers = access.RoleProduce
	byConsumers = access.RoleConsume
	byAdmins    = access.RoleAdmin
)

func needing(roles access.Role, request kmsg.Request, needs ...right) apiCase {
	return apiCase{roles: roles, needs: needs, request: request}
}

// filtered is for an API that anyone may call, and whose answer has only what the caller may see.
func filtered(request kmsg.Request) apiCase { return apiCase{request: request} }

func (c apiCase) since(version int16) apiCase  { c.from = version; return c }
func (c apiCase) before(version int16) apiCase { c.below = version; return c }

func (c apiCase) key() kmsg.Key { return kmsg.Key(c.request.Key()) }

func (c apiCase) versions() []int16 {
	return slices.DeleteFunc(servedVersions(c.key()), func(v int16) bool { return v < c.from || c.below > 0 && v >= c.below })
}

// cases are for a client that has logged in. What destroys comes last.
func (at target) cases() []apiCase {
	return slices.Concat(at.recordCases(), at.groupCases(), at.shareCases(), at.txnCases(), at.securityCases(), at.adminCases())
}

// loginCases guess at the password of a user of globex. Each takes a connection of its own.
func (at target) loginCases() []apiCase {
	return []apiCase{
		filtered(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}),
		filtered(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00globex/prod/" + at.user + "\x00guess")}),
	}
}

// wantEveryAPI fails unless every advertised version of every API has a case.
func wantEveryAPI(t *testing.T, cases []apiCase) {
	t.Helper()
	covered := map[kmsg.Key][]int16{}
	for _, c := range cases {
		covered[c.key()] = append(covered[c.key()], c.versions()...)
	}
	for _, a := range apiTable() {
		for _, version := range servedVersions(a.key) {
			if !slices.Contains(covered[a.key], version) {
				t.Errorf("%s v%d has no case: add one that aims it at the target, with the rights that it needs", a.key.Name(), version)
			}
		}
	}
}

func (at target) produceAs(producer recordbatch.Producer, transactional bool) *kmsg.ProduceRequest {
	req := produceRequest(at.topic, 0, batchWith(recordbatch.BuildOptions{Producer: &producer, Transactional: transactional}, "x"))
	if transactional {
		req.TransactionID = &at.transaction
	}
	return req
}

func (at target) fetchIn(session, epoch int32) *kmsg.FetchRequest {
	req := fetchRequest(at.topic, 0)
	req.MaxWaitMillis, req.SessionID, req.SessionEpoch = 0, session, epoch
	return req
}

func (at target) recordCases() []apiCase {
	name, first := at.topic.name, []int32{0}
	return []apiCase{
		needing(byProducers, produceRequest(at.topic, 0, batchOf("x")), onTopic(acl.Write)),
		needing(byProducers, at.produceAs(recordbatch.Producer{ID: at.idempotent, Epoch: 9}, false), onTopic(acl.Write)),
		needing(byProducers, at.produceAs(at.producer, true), onTopic(acl.Write), onTxn(acl.Write)),
		needing(byConsumers, at.fetchIn(noSession, finalEpoch), onTopic(acl.Read)),
		filtered(at.fetchIn(at.session, 1)).since(7),
		needing(byConsumers, at.fetchIn(at.session, finalEpoch), onTopic(acl.Read)).since(7), // It would close the session.
		needing(byConsumers, listOffsetsRequest(name, 0, timeLatest), onTopic(acl.Describe)),
		needing(byProducers, metadataRequest(name), onTopic(acl.Describe)),
		needing(byConsumers, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: at.topic.id}}}, onTopic(acl.Describe)).since(12),
		filtered(metadataRequest()),
		needing(byConsumers, &kmsg.OffsetForLeaderEpochRequest{Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: noEpoch}},
		}}}, onTopic(acl.Describe)),
		needing(byConsumers, &kmsg.DescribeTopicPartitionsRequest{Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: name}}}, onTopic(acl.Describe)),
		filtered(&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 100}),
		needing(byConsumers, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: name, Partitions: first}}}, onTopic(acl.Read)),
		filtered(&kmsg.DescribeClusterRequest{EndpointType: endpointBrokers, IncludeClusterAuthorizedOperations: true}),
		filtered(&kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1"}),
	}
}

func (at target) groupCases() []apiCase {
	group, read := at.group, onGroup(acl.Read)
	commit := commitRequest(group, at.topic, 0, 99)
	commit.MemberID, commit.Generation = at.member, 1
	return []apiCase{
		needing(byConsumers, &kmsg.FindCoordinatorRequest{CoordinatorKey: group, CoordinatorKeys: []string{group}}, onGroup(acl.Describe)),
		needing(byConsumers, &kmsg.OffsetFetchRequest{
			Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: at.topic.name, Partitions: []int32{0}}},
			Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{
				Topic: at.topic.name, TopicID: at.topic.id, Partitions: []int32{0},
			}}}},
		}, onGroup(acl.Describe), onTopic(acl.Describe)),
		needing(byConsumers, &kmsg.OffsetFetchRequest{
			Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}, RequireStable: true,
		}, onGroup(acl.Describe)).since(2),
		needing(byConsumers, &kmsg.DescribeGroupsRequest{Groups: []string{group}}, onGroup(acl.Describe)),
		needing(byConsumers, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{at.consumers}}, onGroup(acl.Describe)),
		filtered(&kmsg.ListGroupsRequest{}),
		needing(byConsumers, commit, read, onTopic(acl.Read)),
		needing(byConsumers, joinGroupRequest(group, at.member), read),
		needing(byConsumers, &kmsg.HeartbeatRequest{Group: group, Generation: 1, MemberID: at.member}, read),
		needing(byConsumers, &kmsg.SyncGroupRequest{
			Group: group, Generation: 1, MemberID: at.member, ProtocolType: new("consumer"), Protocol: new("range"),
		}, read),
		needing(byConsumers, &kmsg.LeaveGroupRequest{Group: group, MemberID: at.member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: at.member}}}, read),
		needing(byConsumers, &kmsg.ConsumerGroupHeartbeatRequest{
			Group: at.consumers, MemberID: at.consumer, MemberEpoch: -1, RebalanceTimeoutMillis: -1, SubscribedTopicNames: []string{at.topic.name},
		}, read, onTopic(acl.Describe)),
		needing(byAdmins, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{
			Topic: at.topic.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}},
		}}}, onGroup(acl.Delete), onTopic(acl.Read)),
		needing(byAdmins, &kmsg.DeleteGroupsRequest{Groups: []string{group}}, onGroup(acl.Delete)),
	}
}

func (at target) txnCases() []apiCase {
	name, id, epoch, write := at.transaction, at.producer.ID, at.producer.Epoch, onTxn(acl.Write)
	client := txnClient{name: name, id: id, epoch: epoch}
	return []apiCase{
		needing(byProducers, &kmsg.FindCoordinatorRequest{
			CoordinatorKey: name, CoordinatorKeys: []string{name}, CoordinatorType: transactionCoordinator,
		}, onTxn(acl.Describe)).since(1),
		needing(byProducers, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{name}}, onTxn(acl.Describe)),
		filtered(&kmsg.ListTransactionsRequest{DurationFilterMillis: -1}),
		filtered(&kmsg.ListTransactionsRequest{DurationFilterMillis: -1, ProducerIDFilters: []int64{id}}),
		needing(byProducers, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: name, ProducerID: id, ProducerEpoch: epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: at.topic.name, Partitions: []int32{0}}},
		}, write, onTopic(acl.Write)).before(4),
		needing(byAdmins, &kmsg.AddPartitionsToTxnRequest{Transactions: []partitionsToAdd{{
			TransactionalID: name, ProducerID: id, ProducerEpoch: epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: at.topic.name, Partitions: []int32{0}}},
		}}}, onCluster(acl.ClusterAction)).since(4),
		needing(byProducers|byConsumers, &kmsg.AddOffsetsToTxnRequest{TransactionalID: name, ProducerID: id, ProducerEpoch: epoch, Group: at.group},
			write, onGroup(acl.Read)),
		needing(byProducers|byConsumers, client.offsetRequest(0, at.group, at.topic, 99), write, onGroup(acl.Read), onTopic(acl.Read)),
		needing(byAdmins, &kmsg.WriteTxnMarkersRequest{Markers: []askedMarker{{
			ProducerID: id, ProducerEpoch: epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: at.topic.name, Partitions: []int32{0}}},
		}}}, onCluster(acl.Alter)),
		needing(byProducers, &kmsg.EndTxnRequest{TransactionalID: name, ProducerID: id, ProducerEpoch: epoch}, write),
		needing(byProducers, &kmsg.InitProducerIDRequest{ProducerID: at.idempotent}, onCluster(acl.IdempotentWrite)),
		needing(byProducers, &kmsg.InitProducerIDRequest{TransactionalID: &name, TransactionTimeoutMillis: 60_000, ProducerID: id, ProducerEpoch: epoch}, write),
	}
}

func (at target) securityCases() []apiCase {
	everything := kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	return []apiCase{
		needing(byAdmins, &everything, onCluster(acl.Describe)),
		needing(byAdmins, createACLRequest(allowing(at.user, onTopic(acl.Read), at.aclTopic)), onCluster(acl.Alter)),
		needing(byAdmins, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
			ResourceType: acl.Topic, ResourceName: &at.aclTopic, ResourcePatternType: kmsg.ACLResourcePatternTypeMatch,
			Principal: new("User:" + at.user), Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		}}}, onCluster(acl.Alter)),
		needing(byAdmins, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{}}, onCluster(acl.Describe)),
		needing(byAdmins, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: at.user}}},
			onCluster(acl.Describe)),
		needing(byAdmins, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: at.user, Mechanism: 1}}},
			onCluster(acl.Alter)),
		needing(byAdmins, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "globex/" + at.user, Mechanism: 1}}},
			onCluster(acl.Alter)),
		needing(byAdmins, &kmsg.DescribeClientQuotasRequest{}, onCluster(acl.DescribeConfigs)),
		needing(byAdmins, userQuotaRequest(at.user, 2e9), onCluster(acl.AlterConfigs)),
	}
}

func (at target) adminCases() []apiCase {
	name, topic, broker := at.topic.name, kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker
	return []apiCase{
		needing(byConsumers, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: topic, ResourceName: name}}},
			onTopic(acl.DescribeConfigs)),
		needing(byAdmins, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: broker, ResourceName: "1"}}},
			onCluster(acl.DescribeConfigs)),
		needing(byAdmins, &kmsg.ListConfigResourcesRequest{}, onCluster(acl.DescribeConfigs)),
		needing(byAdmins, &kmsg.DescribeLogDirsRequest{}, onCluster(acl.Describe)),
		needing(byAdmins, &kmsg.ListPartitionReassignmentsRequest{}, onCluster(acl.Describe)),
		needing(byAdmins, &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Topic: name, Partitions: []int32{0}}}}, onCluster(acl.Alter)),
		needing(byAdmins, &kmsg.ElectLeadersRequest{}, onCluster(acl.Alter)).since(1),
		needing(byAdmins, &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{1}}},
		}}}, onCluster(acl.Alter)),
		needing(byAdmins, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: topic, ResourceName: name}}},
			onTopic(acl.AlterConfigs)),
		needing(byAdmins, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: topic, ResourceName: name, Configs: []configEdit{{Name: "max.message.bytes", Value: new("99999")}},
		}}}, onTopic(acl.AlterConfigs)),
		needing(byAdmins, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: broker}}},
			onCluster(acl.AlterConfigs)),
		needing(byAdmins, &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: 2}}}, onTopic(acl.Alter)),
		needing(byAdmins, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}},
		}}}, onTopic(acl.Delete)),
		needing(byAdmins, &kmsg.DeleteTopicsRequest{TimeoutMillis: 60_000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: at.topic.id}}}, onTopic(acl.Delete)).since(6),
		needing(byAdmins, &kmsg.DeleteTopicsRequest{TimeoutMillis: 60_000, TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}}, onTopic(acl.Delete)),
		needing(byProducers, createRequest(name, 1), onTopic(acl.Create)),
	}
}

func allowing(user string, r right, name string) acl.Binding {
	if r.kind == acl.Cluster {
		name = acl.ClusterName
	}
	return acl.Binding{
		Kind: r.kind, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Principal: "User:" + user, Host: "*",
		Operation: r.operation, Permission: kmsg.ACLPermissionTypeAllow,
	}
}

func denying(user string, r right, name string) acl.Binding {
	b := allowing(user, r, name)
	b.Permission = kmsg.ACLPermissionTypeDeny
	return b
}

func newUserRequest(name string) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
		Name: name, Mechanism: 1, Iterations: 4096, Salt: make([]byte, 16), SaltedPassword: make([]byte, 32),
	}}}
}

func userQuotaRequest(user string, bytesPerSecond float64) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: &user}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: bytesPerSecond}},
	}}}
}

func createACLRequest(bindings ...acl.Binding) *kmsg.CreateACLsRequest {
	req := &kmsg.CreateACLsRequest{Version: 3}
	for _, b := range bindings {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: b.Kind, ResourceName: b.Name, ResourcePatternType: b.Pattern,
			Principal: b.Principal, Host: b.Host, Operation: b.Operation, PermissionType: b.Permission,
		})
	}
	return req
}
