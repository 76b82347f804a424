package clients

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const namespace = "acme/prod"

// server is what the clients are pointed at.
type server struct {
	seeds    []string
	clientID string
	terrace  *harness.Cluster // Nil when the server is Kafka.
}

// startServer starts a cluster of Terrace nodes, or one Kafka node. A single node may be given an address to advertise.
func startServer(t *testing.T, nodes int, advertise string) server {
	t.Helper()
	switch kind := os.Getenv("COMPAT_SERVER"); kind {
	case "kafka":
		kafka := harness.StartKafka(t, harness.KafkaOptions{Nodes: 1, Advertise: advertise, Settings: shareSettings})
		return server{seeds: kafka.Seeds(), clientID: namespace + "/compat"}
	case "", "terrace":
	default:
		t.Fatalf("COMPAT_SERVER is %q: use terrace or kafka", kind)
	}
	layout := harness.Nodes(nodes)
	if advertise != "" {
		layout.Flags = []string{"--kafka-advertise", advertise}
	}
	cluster := harness.StartTerrace(t, layout)
	return server{seeds: cluster.Seeds(), clientID: cluster.CreateNamespace(t, namespace), terrace: cluster}
}

// startWithListener starts three nodes with a listener that is bound to the namespace, for programs that make up
// their own client IDs. The server's seeds are the ordinary listeners, and bound is the bootstrap list of the others.
func startWithListener(t *testing.T) (s server, bound string) {
	t.Helper()
	if s, bound = startWithExtraListener(t, "acme", ""); s.terrace != nil {
		s.terrace.Admin(t, "route", "add", "--listener", "acme", namespace)
	}
	return s, bound
}

// startWithExtraListener starts three nodes with one more listener each, and returns the bootstrap list of those.
// Kafka gets no such listener.
func startWithExtraListener(t *testing.T, name, options string) (s server, extra string) {
	t.Helper()
	if os.Getenv("COMPAT_SERVER") == "kafka" {
		s = startServer(t, 1, "")
		return s, s.bootstrap()
	}
	cluster := harness.NewTerrace(t, harness.Nodes(3))
	var addrs []string
	for i, node := range cluster.Nodes {
		addrs = append(addrs, harness.FreeAddr(t))
		node.Flags = append(node.Flags, "--listener", name+"="+addrs[i]+options)
	}
	cluster.Start(t)
	s = server{seeds: cluster.Seeds(), clientID: cluster.CreateNamespace(t, namespace), terrace: cluster}
	return s, strings.Join(addrs, ",")
}

func (s server) client(t *testing.T, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	return harness.Client(t, s.seeds, s.clientID, options...)
}

func (s server) bootstrap() string {
	return strings.Join(s.seeds, ",")
}

// topicFor returns a topic name that no other test uses.
func topicFor(t *testing.T) string {
	return strings.ReplaceAll(t.Name(), "/", "-")
}

// readAll returns every record of a topic's first partition, as franz-go sees them.
func (s server) readAll(t *testing.T, topic string) []*kgo.Record {
	t.Helper()
	client := harness.Client(t, s.seeds, s.clientID, kgo.ConsumeTopics(topic))
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	harness.Check(t, "listing offsets", err)
	harness.Check(t, "listing offsets", ends.Error())
	var records []*kgo.Record
	for int64(len(records)) < ends[topic][0].Offset {
		fetches := client.PollFetches(ctx)
		harness.Check(t, "reading "+topic, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// expectInNamespace checks that the default namespace holds nothing, and that no client under test went there or was
// refused.
func (s server) expectInNamespace(t *testing.T) {
	t.Helper()
	if s.terrace == nil {
		return
	}
	const stranger = "stranger"
	admin := kadm.NewClient(harness.Client(t, s.seeds, stranger))
	topics, err := admin.ListTopics(t.Context())
	harness.Check(t, "listing the default namespace's topics", err)
	groups, err := admin.ListGroups(t.Context())
	harness.Check(t, "listing the default namespace's groups", err)
	transactions, err := admin.ListTransactions(t.Context(), nil, nil)
	harness.Check(t, "listing the default namespace's transactions", err)
	if strays := slices.Concat(topics.Names(), groups.Groups(), transactions.TransactionalIDs()); len(strays) > 0 {
		t.Errorf("the default namespace has %v", strays)
	}

	var seen struct {
		Clients []struct {
			ClientID  string `json:"client_id"`
			Namespace string
		}
	}
	output := s.terrace.Admin(t, "route", "seen", "--output", "json")
	harness.Check(t, "decoding the recent clients", json.Unmarshal([]byte(output), &seen))
	if len(seen.Clients) == 0 {
		t.Errorf("no client was seen: %s", output)
	}
	for _, client := range seen.Clients {
		if client.Namespace != namespace && client.ClientID != stranger && client.ClientID != "harness" {
			t.Errorf("the client %q went to the namespace %q", client.ClientID, client.Namespace)
		}
	}
}

// codecs is in the order of the codecs' numbers in a batch's attributes.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// expectCompressed checks the stored batches: a client that misreads the server's versions silently stops compressing.
func (s server) expectCompressed(t *testing.T, topicPrefix string) {
	t.Helper()
	for number, codec := range codecs {
		records := s.readAll(t, topicPrefix+"-"+codec)
		if len(records) == 0 {
			t.Errorf("%s: no records", codec)
		}
		for _, record := range records {
			if got := int(record.Attrs.CompressionType()); got != number {
				t.Fatalf("%s: offset %d is in a batch with codec %d, want %d", codec, record.Offset, got, number)
			}
		}
	}
}
