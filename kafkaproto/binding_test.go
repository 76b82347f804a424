package kafkaproto

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// errorsIn collects the error codes that a reply sets, and the messages beside them.
func errorsIn(v reflect.Value) (codes []int16, messages []string) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			return errorsIn(v.Elem())
		}
	case reflect.Slice:
		for i := range v.Len() {
			c, m := errorsIn(v.Index(i))
			codes, messages = append(codes, c...), append(messages, m...)
		}
	case reflect.Struct:
		if code := v.FieldByName("ErrorCode"); code.IsValid() && code.Int() != 0 {
			codes = append(codes, int16(code.Int()))
			if message := v.FieldByName("ErrorMessage"); message.IsValid() && !message.IsNil() {
				messages = append(messages, message.Elem().String())
			}
		}
		for i := range v.NumField() {
			c, m := errorsIn(v.Field(i))
			codes, messages = append(codes, c...), append(messages, m...)
		}
	}
	return codes, messages
}

func TestRefusedClientGetsAuthorizationErrorsFromEveryAPI(t *testing.T) {
	c := newTestBroker(t).dial(t, "acme/nowhere/app")
	equal(t, "APIs advertised", len(call[*kmsg.ApiVersionsResponse](c, helloRequest(4)).ApiKeys), len(apiTable()))
	explained := map[kmsg.Key]bool{}
	for _, a := range apiTable() {
		for _, version := range servedVersions(a.key) {
			req := filledRequest(a.key, version)
			if a.beforeLogin() {
				continue
			}
			if fetch, ok := req.(*kmsg.FetchRequest); ok {
				fetch.SessionEpoch = initialEpoch
			}
			codes, messages := errorsIn(reflect.ValueOf(call[kmsg.Response](c, req)))
			if len(codes) == 0 && (a.key != kmsg.DescribeLogDirs || version >= 3) { // Earlier ones have no such field.
				t.Errorf("%s v%d: no error", a.key.Name(), version)
			}
			for _, code := range codes {
				if name := kerr.TypedErrorForCode(code).Message; !strings.HasSuffix(name, "_AUTHORIZATION_FAILED") {
					t.Errorf("%s v%d: %s", a.key.Name(), version, name)
				}
			}
			for _, message := range messages {
				if explained[a.key] = true; !strings.Contains(message, "acme/nowhere does not exist") {
					t.Errorf("%s v%d: message %q", a.key.Name(), version, message)
				}
			}
		}
	}
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.DescribeConfigs, kmsg.DescribeCluster} {
		equal(t, key.Name()+" gives the reason", explained[key], true)
	}
	resp := c.metadata("orders")
	if len(resp.Brokers) != 1 || resp.ClusterID != nil {
		t.Errorf("got brokers %v and cluster ID %v: Java needs a broker to report the error", resp.Brokers, resp.ClusterID)
	}
}

func TestEveryAPIAnswersNonsenseInEveryVersion(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		c.createTopic("text", 8) // The name and a partition of the filled requests.
		for _, a := range apiTable() {
			for _, version := range servedVersions(a.key) {
				empty := a.key.Request()
				empty.SetVersion(version)
				if produce, ok := empty.(*kmsg.ProduceRequest); ok {
					produce.Acks = 1
				}
				call[kmsg.Response](c, empty)
				call[kmsg.Response](c, filledRequest(a.key, version))
			}
		}
	})
}

func TestNamespacesNeverMeet(t *testing.T) {
	b := newTestBroker(t)
	acme, globex := b.namespace(t, "acme/prod", nil), b.namespace(t, "globex/prod", nil)
	ours, theirs := b.dial(t, "acme/prod/app"), b.dial(t, "globex/prod/app")
	mine, other := ours.createTopic("orders", 1), theirs.createTopic("orders", 1)
	theirs.createTopic("secret", 1)
	ours.produce(mine, 0, "acme")
	equal(t, "their first offset", theirs.produce(other, 0, "globex"), 0)

	listed := ours.metadata()
	equal(t, "topics", fmt.Sprint(len(listed.Topics), *listed.Topics[0].Topic), "1orders")
	equal(t, "cluster ID", *listed.ClusterID, acme.ClusterID)
	equal(t, "their cluster ID", *theirs.metadata().ClusterID, globex.ClusterID)
	equal(t, "records", fmt.Sprint(valuesIn(t, ours.fetchOne(fetchRequest(mine, 0)).RecordBatches)), "[acme]")
	wantCode(t, ours.listOffset("secret", 0, timeLatest).ErrorCode, kerr.UnknownTopicOrPartition)
	wantUnreachableByID(t, ours, other)

	session := fetchRequest(other, 0)
	session.SessionEpoch = initialEpoch
	session.SessionID, session.SessionEpoch = call[*kmsg.FetchResponse](theirs, session).SessionID, 1
	wantCode(t, call[*kmsg.FetchResponse](ours, session).ErrorCode, kerr.FetchSessionIDNotFound)
	resumed := theirs.fetchOne(session)
	equal(t, "their records", fmt.Sprint(valuesIn(t, resumed.RecordBatches)), "[globex]")
}

func wantUnreachableByID(t *testing.T, c *rawClient, topic testTopic) {
	t.Helper()
	produce, fetch := produceRequest(topic, 0, batchOf("x")), fetchRequest(topic, 0)
	produce.Version, fetch.Version = 13, 18
	for _, req := range []kmsg.Request{
		produce, fetch,
		&kmsg.MetadataRequest{Version: 13, Topics: []kmsg.MetadataRequestTopic{{TopicID: topic.id}}},
		&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: topic.id}}},
	} {
		resp := call[kmsg.Response](c, req)
		codes, _ := errorsIn(reflect.ValueOf(resp))
		if !slices.Equal(codes, []int16{kerr.UnknownTopicID.Code}) || strings.Contains(string(resp.AppendTo(nil)), topic.name) {
			t.Errorf("%T: got %+v", req, resp)
		}
	}
}

func TestInternalTopicsAreOutOfReach(t *testing.T) {
	b := newTestBroker(t)
	namespace := b.namespace(t, "acme/prod", nil)
	internal, err := b.Cluster.CreateTopic(t.Context(),
		cluster.TopicSpec{Namespace: namespace.ID, Name: cluster.ShareStateTopic, Partitions: 1, Internal: true})
	check(t, err)
	c, topic := b.dial(t, "acme/prod/app"), testTopic{internal.Name, internal.ID}

	equal(t, "topics listed", len(c.metadata().Topics), 0)
	wantUnreachableByID(t, c, topic)
	wantCode(t, c.tryProduce(produceRequest(topic, 0, batchOf("x"))).ErrorCode, kerr.UnknownTopicOrPartition)
	req := metadataRequest(topic.name, cluster.TransactionsTopic)
	req.AllowAutoTopicCreation = true
	for _, reply := range call[*kmsg.MetadataResponse](c, req).Topics {
		wantCode(t, reply.ErrorCode, kerr.UnknownTopicOrPartition)
	}
}

func TestConnectionStaysInItsNamespace(t *testing.T) {
	b := newTestBroker(t)
	b.namespace(t, "acme/prod", nil)
	b.namespace(t, "acme/dev", nil)
	c := b.dial(t, "")
	c.wantAlive() // ApiVersions does not bind.
	c.clientID = "acme/prod/app"
	topic := c.createTopic("orders", 1)

	for _, c.clientID = range []string{"acme/dev/app", "plain"} {
		reply := c.tryProduce(produceRequest(topic, 0, batchOf("x")))
		wantCode(t, reply.ErrorCode, kerr.TopicAuthorizationFailed)
		equal(t, "message names the namespace", strings.Contains(*reply.ErrorMessage, "belongs to namespace acme/prod"), true)
	}
	c.clientID = "acme/prod/app-admin"
	equal(t, "offset", c.produce(topic, 0, "x"), 0)
}

func TestConnectionFollowsChangesToTenancy(t *testing.T) {
	b := newTestBroker(t)
	c := b.dial(t, "acme/prod/app")
	wantCode(t, c.metadata("orders").Topics[0].ErrorCode, kerr.TopicAuthorizationFailed)

	b.namespace(t, "acme/prod", nil)
	topic := c.createTopic("orders", 1)
	c.produce(topic, 0, "x")

	check(t, b.Tenancy.SetPolicies(t.Context(), tenancy.Scope{Tenant: "acme"},
		tenancy.Change{Set: map[string]string{"producers.require-idempotence": "true"}}))
	wantCode(t, c.tryProduce(produceRequest(topic, 0, batchOf("x"))).ErrorCode, kerr.PolicyViolation)

	check(t, b.Tenancy.DeleteNamespace(t.Context(), "acme/prod"))
	reply := c.tryProduce(produceRequest(topic, 0, batchOf("x")))
	wantCode(t, reply.ErrorCode, kerr.TopicAuthorizationFailed)
	equal(t, "message says deleted", strings.Contains(*reply.ErrorMessage, "deleted"), true)
	wantCode(t, c.fetchOne(fetchRequest(topic, 0)).ErrorCode, kerr.TopicAuthorizationFailed)

	b.namespace(t, "acme/prod", nil) // Another namespace, though it has the name.
	c.send(metadataRequest())
	c.wantClosed()
}

func TestNewRuleMovesAClientByClosingItsConnection(t *testing.T) {
	b := newTestBroker(t)
	namespace := b.namespace(t, "acme/prod", nil)
	c := b.dial(t, "billing-7")
	c.metadata()
	check(t, b.Tenancy.AddRule(t.Context(), tenancy.Rule{Kind: tenancy.RulePrefix, Match: "billing-", Namespace: "acme/prod"}))
	c.send(metadataRequest())
	c.wantClosed()
	equal(t, "cluster ID", *b.dial(t, "billing-7").metadata().ClusterID, namespace.ClusterID)
}

func TestListenerPicksNamespaceAndAddresses(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1, "tools")
		tc.add(t, 2)
		namespace := b.namespace(t, "acme/prod", nil)
		check(t, b.Tenancy.AddRule(t.Context(), tenancy.Rule{Kind: tenancy.RuleListener, Match: "tools", Namespace: "acme/prod"}))
		c := b.dialListener(t, "tools", "adminclient-1")
		c.createTopic("orders", 2)

		resp := c.metadata("orders")
		equal(t, "cluster ID", *resp.ClusterID, namespace.ClusterID)
		equal(t, "brokers", fmt.Sprintf("%d %s", len(resp.Brokers), resp.Brokers[0].Host), "1 tools.node1.test")
		codes, _ := errorsIn(reflect.ValueOf(resp))
		equal(t, "errors", fmt.Sprint(codes), fmt.Sprint([]int16{kerr.ListenerNotFound.Code}))
		equal(t, "brokers of the default listener", len(b.dial(t, "app").metadata().Brokers), 2)
	})
}

func TestWhatAnotherBrokerJustMadeIsFound(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		first, second := tc.add(t, 1), tc.add(t, 2)
		lagging := func(change func()) {
			second.Store.SetAvailable(false)
			change()
			time.AfterFunc(refreshTimeout/10, func() { second.Store.SetAvailable(true) })
		}
		c := second.dial(t, "acme/prod/app")
		lagging(func() { first.namespace(t, "acme/prod", nil) })
		wantCode(t, c.metadata("orders").Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
		lagging(func() { first.dial(t, "acme/prod/app").createTopic("orders", 1) })
		wantCode(t, c.metadata("orders").Topics[0].ErrorCode, nil)
	})
}
