package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/terrace/terrace/internal/recordbatch"
)

// Fixtures keep these, so none may change.
const (
	fixtureDir = "testdata/releases"

	// Beside the data directory's own files.
	factsFile  = "fixture/facts.json"
	backupFile = "fixture/backup"
	layoutCopy = "fixture/tenants.yaml"

	fixtureClient   = "acme/prod/app"
	fixturePassword = "a-password-for-the-fixture"
	fixtureSchema   = `{"type":"record","name":"Visit","fields":[{"name":"page","type":"string"}]}`
	fixtureVisit    = "\x00\x00\x00\x00\x01\x08home" // By schema 1.
	fixtureTimeMs   = 1_700_000_000_000
	onlyInJournal   = "only-in-the-journal"
)

// fixtureFacts are the values that the server chose. A later release adds fields, and checks
// what it has added to the writer only where they are set.
type fixtureFacts struct {
	ClusterID      string    `json:"cluster_id"`
	Orders         [16]byte  `json:"orders_id"`
	Producer       int64     `json:"producer"`
	TxnProducer    int64     `json:"txn_producer"`
	ClassicMember  string    `json:"classic_member"`
	ConsumerMember string    `json:"consumer_member"`
	Token          string    `json:"token"`
	TokenValidTo   time.Time `json:"token_valid_to"`
	StoreURL       string    `json:"store_url"`
}

// What the fixture's topics hold once it has settled, as fixtureLine prints it.
var (
	archivedOrders = []string{"0 k=cold-0", "1 k=cold-1", "2 k=cold-committed", "6 k=both-tiers"}
	allOrders      = append(slices.Clone(archivedOrders), "7 k=sealed", "10 k=hot-committed", "12 k="+onlyInJournal)
	latestPrices   = []string{"2 a=2", "3 c=1", "4 b=null"}
	allPrices      = append([]string{"0 a=1", "1 b=1"}, latestPrices...)
)

func fixtureLine(offset int64, key, value []byte) string {
	if value == nil {
		value = []byte("null")
	}
	return fmt.Sprintf("%d %s=%s", offset, key, value)
}

// A fixtureNode is a node with a client of the fixture's namespace.
type fixtureNode struct {
	*served
	ctx    context.Context
	client *kgo.Client
	kadm   *kadm.Client
}

// newFixtureServed adds a listener with logins, without which there are no ACLs.
func newFixtureServed(t *testing.T) *served {
	return newServed(t, 1, "--listener", "logins="+freePortPair(t)+",auth")
}

// asAlice logs in on that listener.
func (n *fixtureNode) asAlice() *kadm.Client {
	addr := strings.TrimSuffix(strings.TrimPrefix(n.args[slices.Index(n.args, "--listener")+1], "logins="), ",auth")
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.SASL(scram.Auth{User: "acme/prod/alice", Pass: fixturePassword}.AsSha256Mechanism()))
	n.check(err)
	n.t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

func connectFixture(s *served) *fixtureNode {
	n := &fixtureNode{served: s}
	var done func()
	n.client, n.ctx, done = s.kafka(fixtureClient)
	s.t.Cleanup(done)
	n.kadm = kadm.NewClient(n.client)
	return n
}

func (n *fixtureNode) newClient(options ...kgo.Opt) *kgo.Client {
	client, _, done := n.kafka(fixtureClient, append(options, kgo.FetchMaxWait(100*time.Millisecond))...)
	n.t.Cleanup(done)
	return client
}

func (n *fixtureNode) check(err error) {
	n.t.Helper()
	mustSucceed(n.t, err)
}

// want compares by the printed form, so that a list or a number needs no type.
func (n *fixtureNode) want(what string, got, want any) {
	n.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		n.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (n *fixtureNode) wantIn(text string, phrases ...string) {
	n.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			n.t.Errorf("no %q in\n%s", phrase, text)
		}
	}
}

// send takes records as key=value, or a key alone for a tombstone.
func (n *fixtureNode) send(client *kgo.Client, topic string, pairs ...string) {
	n.t.Helper()
	for _, pair := range pairs {
		key, value, hasValue := strings.Cut(pair, "=")
		record := &kgo.Record{Topic: topic, Key: []byte(key), Timestamp: time.UnixMilli(fixtureTimeMs)}
		if hasValue {
			record.Value = []byte(value)
		}
		n.check(client.ProduceSync(n.ctx, record).FirstErr())
	}
}

// sendFirstBatch sends a producer's sequence number 0 to orders, and returns the offset that it got.
func (n *fixtureNode) sendFirstBatch(facts *fixtureFacts) int64 {
	n.t.Helper()
	batch := recordbatch.Build([]recordbatch.Record{{Timestamp: fixtureTimeMs, Key: []byte("k"), Value: []byte(onlyInJournal)}},
		recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: facts.Producer}})
	request := kmsg.NewPtrProduceRequest()
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: "orders", TopicID: facts.Orders, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}
	response, err := request.RequestWith(n.ctx, n.client.Broker(1))
	n.check(err)
	answer := response.Topics[0].Partitions[0]
	n.check(kerr.ErrorForCode(answer.ErrorCode))
	return answer.BaseOffset
}

// read returns a topic's committed records, up to the one at that offset.
func (n *fixtureNode) read(topic string, last int64) (lines []string) {
	n.t.Helper()
	client := n.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	for at := int64(-1); at < last; {
		fetches := client.PollFetches(n.ctx)
		if err := fetches.Err(); err != nil {
			n.t.Fatalf("%s, after %q: %v", topic, lines, err)
		}
		for r := range fetches.RecordsAll() {
			n.want("a timestamp in "+topic, r.Timestamp.UnixMilli(), fixtureTimeMs)
			lines, at = append(lines, fixtureLine(r.Offset, r.Key, r.Value)), r.Offset
		}
	}
	return lines
}

// registry calls the namespace's schema registry, and returns the status and the body.
func (n *fixtureNode) registry(method, path, authorization, body string) string {
	n.t.Helper()
	request, err := http.NewRequestWithContext(n.ctx, method, "http://"+n.addrs.HTTP+"/registry/acme/prod"+path, strings.NewReader(body))
	n.check(err)
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := http.DefaultClient.Do(request)
	n.check(err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	n.check(err)
	return fmt.Sprintf("%s %s", response.Status, reply)
}

// parquetLines reads a topic's Parquet files. A typed column follows its row's value.
func (n *fixtureNode) parquetLines(archiveDir, topic string) (lines []string) {
	n.t.Helper()
	type row struct {
		Offset int64   `parquet:"offset"`
		Key    *string `parquet:"key"`
		Value  *string `parquet:"value"`
		Page   *string `parquet:"value_page"`
	}
	paths, err := filepath.Glob(filepath.Join(archiveDir, "acme/prod/parquet", topic, "date=*/*.parquet"))
	n.check(err)
	for _, path := range paths {
		rows, err := parquet.ReadFile[row](path)
		n.check(err)
		for _, r := range rows {
			var value []byte
			if r.Value != nil {
				value = []byte(*r.Value)
			}
			if r.Page != nil {
				value = fmt.Appendf(value, " page:%s", *r.Page)
			}
			lines = append(lines, fixtureLine(r.Offset, []byte(*r.Key), value))
		}
	}
	return lines
}

func payrollACL() *kadm.ACLBuilder {
	return kadm.NewACLs().Topics("payroll").ResourcePatternType(kadm.ACLPatternLiteral).
		Allow("User:alice").AllowHosts("*").Operations(kadm.OpRead)
}

// stableEnd is the offset in orders below which every transaction has ended.
func (n *fixtureNode) stableEnd() int64 {
	n.t.Helper()
	ends, err := n.kadm.ListCommittedOffsets(n.ctx, "orders")
	n.check(err)
	n.check(ends.Error())
	return ends["orders"][0].Offset
}
