package quota_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/quota"
)

// moment is enough for news of a count that is near its quota to spread.
const moment = 20 * time.Millisecond

func setPolicies(c *testCluster, namespace string, set policies) error {
	return c.registries[0].SetPolicies(c.t.Context(), tenancy.Scope{Tenant: "acme", Namespace: namespace}, tenancy.Change{Set: set})
}

func TestConnectionsAndGroupsAreCountedAcrossBrokers(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespaces := c.tenant(policies{"quota.connections": "3", "quota.groups": "3"}, policies{"quota.connections": "2", "quota.groups": "2"}, nil)
		var clients []*quota.Client
		add := func(broker int, namespace *tenancy.Namespace) {
			clients = append(clients, c.connect(broker, namespace, ""))
			must(t, c.brokers[broker].AdmitGroup(namespace.ID))
			c.brokers[broker].AddGroups(namespace.ID, 1)
			pass(moment)
		}
		wantFull := func(namespace *tenancy.Namespace, holder string) {
			t.Helper()
			_, err := c.brokers[2].Connect(quota.Caller{Namespace: namespace})
			wantRefusal(t, err, holder, "quota.connections")
			wantRefusal(t, c.brokers[2].AdmitGroup(namespace.ID), holder, "quota.groups")
		}
		add(0, namespaces[0])
		add(1, namespaces[0])
		wantFull(namespaces[0], "namespace acme/a has 2")
		add(1, namespaces[1])
		wantFull(namespaces[1], "tenant acme has 3")

		clients[0].Close()
		c.brokers[0].AddGroups(namespaces[0].ID, -1)
		pass(moment)
		add(2, namespaces[0])
	})
}

func TestATopicsClientsCountOnceOnManyBrokers(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespace := c.tenant(nil, policies{"quota.topic-producers": "2", "quota.topic-consumers": "1"})[0]
		topic := uuid.UUID{1}
		var first []*quota.Client
		for broker := range 3 {
			first = append(first, c.connect(broker, namespace, "first"))
			must(t, first[broker].AdmitProducer(topic))
			must(t, c.connect(broker, namespace, "second").AdmitProducer(topic))
			pass(moment)
		}
		third := c.connect(0, namespace, "third")
		wantRefusal(t, third.AdmitProducer(topic), "2 producers", "quota.topic-producers")
		wantRefusal(t, c.connect(1, namespace, "second").AdmitProducer(topic)) // Another process with the same ID.
		must(t, third.AdmitProducer(uuid.UUID{2}))
		must(t, third.AdmitConsumer(topic))
		pass(moment)
		wantRefusal(t, first[1].AdmitConsumer(topic), "quota.topic-consumers")

		for _, client := range first {
			client.Close()
		}
		pass(moment)
		must(t, third.AdmitProducer(topic))
	})
}

func TestMetadataQuotaRefusesOnlyWhatAddsMore(t *testing.T) {
	onNodes(t, func(t *testing.T, c *testCluster, nodes []*clustertest.Node) {
		namespaces := c.tenant(policies{"quota.metadata": "3000"}, policies{"quota.metadata": "2000"}, nil)
		node, ctx, id := nodes[0], t.Context(), namespaces[0].ID
		create := func(id tenancy.NamespaceID, name string, internal bool) (*cluster.Topic, error) {
			return node.CreateTopic(ctx, cluster.TopicSpec{Namespace: id, Name: name, Partitions: 20, Internal: internal})
		}
		topic, err := create(id, "fits", false)
		must(t, err)
		configure := func(bytes int) error {
			return node.UpdateTopicConfigs(ctx, topic.ID, func(configs map[string]string) error {
				configs["key"] = strings.Repeat("v", bytes)
				return nil
			})
		}
		must(t, configure(200))
		_, err = create(id, "more", false)
		if wantRefusal(t, err, "namespace acme/a", "quota.metadata"); !errors.Is(err, cluster.ErrQuota) {
			t.Fatalf("%v is no ErrQuota", err)
		}
		wantRefusal(t, node.GrowTopic(ctx, topic.ID, 30))
		wantRefusal(t, configure(400))
		rule := quota.Entity{User: quota.Name{Present: true, Text: "alice"}}
		wantRefusal(t, c.brokers[0].Alter(ctx, id, rule, []quota.Setting{{Key: "producer_byte_rate", Value: 1}}, false))
		_, err = create(namespaces[1].ID, "sibling", false)
		wantRefusal(t, err, "tenant acme")
		_, err = create(id, cluster.OffsetsTopic, true)
		must(t, err)
		must(t, configure(100))
	})
}

func TestWritesStopWhileChainsAreFarPastTheQuota(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespace := c.tenant(nil, policies{"quota.metadata": "3000"})[0]
		client := c.connect(0, namespace, "")
		writeWith := func(bytesOnEachBroker int64) error {
			c.chains.Store(&map[tenancy.NamespaceID]int64{namespace.ID: bytesOnEachBroker})
			_, err := client.Await(t.Context(), quota.Produce, 1000, time.Time{})
			must(t, err)
			pass(8 * time.Second)
			return client.AdmitWrite()
		}
		must(t, writeWith(1100))
		wantRefusal(t, c.brokers[1].AdmitMetadata(namespace.ID, 1), "3300 bytes")
		wantRefusal(t, writeWith(1300), "quota.metadata")
		must(t, writeWith(100))
	})
}

func TestClientQuotasGoWithTheirNamespace(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespaces := c.tenant(nil, nil, nil)
		rule, settings := quota.Entity{User: quota.Name{Present: true, Default: true}}, []quota.Setting{{Key: "request_percentage", Value: 0.5}}
		for _, namespace := range namespaces {
			must(t, c.brokers[0].Alter(t.Context(), namespace.ID, rule, settings, false))
		}
		must(t, c.registries[0].DeleteNamespace(t.Context(), "acme/a"))
		pass(time.Minute)
		if gone, kept := c.brokers[1].Rules(t.Context(), namespaces[0].ID), c.brokers[1].Rules(t.Context(), namespaces[1].ID); len(gone) != 0 || len(kept) != 1 {
			t.Fatalf("the deleted namespace has %v, and the other %v", gone, kept)
		}
	})
}
