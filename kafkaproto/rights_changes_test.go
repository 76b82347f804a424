package kafkaproto

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy/acl"
)

func TestAWaitingFetchObeysALaterChangeOfRights(t *testing.T) {
	setRoles := func(t *testing.T, b *securedBroker) {
		check(t, b.options.Access.SetUser(t.Context(), "acme/bob", inProd(byProducers)))
	}
	for name, c := range map[string]struct {
		change func(*testing.T, *securedBroker)
		want   *kerr.Error
	}{
		"a denial":     {func(t *testing.T, b *securedBroker) { b.setACLs(t, denying("bob", onTopic(acl.Read), "orders")) }, kerr.TopicAuthorizationFailed},
		"a lost role":  {setRoles, kerr.TopicAuthorizationFailed},
		"another user": {func(t *testing.T, b *securedBroker) { b.addUser(t, "acme/carol", inProd(byProducers)) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
				orders := alice.createTopic("orders", 1)
				alice.produce(orders, 0, "x")
				req := fetchRequest(orders, 1)
				req.MinBytes, req.MaxWaitMillis = 1, 30_000
				bob.send(req)
				synctest.Wait()
				c.change(t, b)
				alice.produce(orders, 0, secret)
				reply := receive[*kmsg.FetchResponse](bob).Topics[0].Partitions[0]
				wantCode(t, reply.ErrorCode, c.want)
				equal(t, "it has records", len(reply.RecordBatches) > 0, c.want == nil)
			})
		})
	}
}

func TestAChangeWhoseClientHangsUpIsAudited(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, _ *rawClient) {
		alice.createTopic("orders", 1)
		b.audited(t)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		serveDeleteTopics(ctx, &scope{server: b.server, namespace: b.prod(t)}, &kmsg.DeleteTopicsRequest{TopicNames: []string{"orders"}})
		equal(t, "audit", b.auditedBriefly(t), "change anonymous not confirmed: deleted topic orders\n")
	})
}

func TestAProducerOutlivesARestoreOfTheMetadata(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		const former, unrelated = 77, 78
		tc.Identity.ProducerIncarnation, tc.Identity.FormerProducerIncarnation = 5, former
		b := tc.addSecured(t)
		b.namespace(t, "acme/prod", nil)
		b.addUser(t, "acme/bob", inProd(byProducers))
		bob := b.enter(t, "acme/bob", "app")
		at := target{topic: bob.createTopic("orders", 1)}
		write := func(incarnation int64, principal string) *kmsg.ProduceRequest {
			return at.produceAs(recordbatch.Producer{ID: (incarnation^markOf(principal))<<markShift | 1}, false)
		}
		bob.mustSucceed(write(former, "User:bob"))
		bob.mustFail(write(former, "User:carol"), kerr.ClusterAuthorizationFailed)
		bob.mustFail(write(unrelated, "User:bob"), kerr.ClusterAuthorizationFailed)
	})
}
