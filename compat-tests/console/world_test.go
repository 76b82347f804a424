package console

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	// markup is what users write wherever they can. It has run, or made an element, if it was ever parsed.
	markup   = `<img src=x onerror="window.ran=1"><marquee>&amp;`
	password = "a long pässword"
	// ordersPerRound go to each partition of orders, three times: then they are cold, in both tiers, and hot.
	ordersPerRound = 40
)

// firstOrder is the time of each partition's first order. The others follow a second apart.
var firstOrder = time.Now().UTC().Add(-time.Hour).Truncate(time.Second)

// A world is the cluster eu, with one of everything, and the cluster us, to which it replicates.
type world struct {
	*harness.Cluster
	us *harness.Cluster
	// console is the node that the browser calls. It is no broker, so all that it shows comes from others.
	console *harness.Node
}

func newWorld(t *testing.T) *world {
	w := &world{
		Cluster: harness.StartTerrace(t, harness.Layout{
			Roles: []string{"", "", "bookie,meta"}, Secure: true, Flags: []string{"--cluster-name", "eu", "--disk-limit", "1GiB"},
		}),
		us: harness.StartTerrace(t, harness.Layout{Roles: []string{""}, Secure: true, Flags: []string{"--cluster-name", "us"}}),
	}
	w.console = w.Nodes[2]
	w.Admin(t, "geo", "remote", "add", "us", "--url", w.us.Nodes[0].URL(), "--ca", w.us.Certs.CAFile())
	w.us.Admin(t, "geo", "remote", "add", "eu", "--url", w.Nodes[0].URL(), "--ca", w.Certs.CAFile())
	w.us.Admin(t, "tenant", "create", "acme", "geo.allowed-clusters=eu,us")
	w.Admin(t, "store", "create", "cold", "--geo-region", "eu", "--url", "file://"+harness.TempDir(t))
	w.Admin(t, "tenant", "create", "acme", "geo.allowed-clusters=eu,us")
	w.Admin(t, "namespace", "create", "acme/prod", "offload.store=cold", "offload.after-age=unlimited")
	w.Admin(t, "namespace", "create", "acme/mirrored", "geo.clusters=eu,us")
	w.CreateNamespace(t, "globex/logs")
	for _, user := range [][]string{{"acme/alice", "--tenant-admin"}, {"acme/reader", "--role", "prod=consume"}} {
		create := w.Nodes[0].CLI(append([]string{"user", "create", "--password-stdin"}, user...)...)
		create.Stdin = strings.NewReader(password)
		create.Run(t)
	}
	w.addOrders(t)
	w.addOddities(t)
	w.addGroups(t)
	logs := w.client(t, "globex/logs/app")
	harness.CreateTopic(t, logs, "lines", 1, nil)
	produce(t, logs, &kgo.Record{Topic: "lines", Value: make([]byte, 900_000)})
	return w
}

func (w *world) client(t *testing.T, clientID string, options ...kgo.Opt) *kgo.Client {
	return harness.Client(t, w.Seeds(), clientID, append(options, kgo.DialTLSConfig(w.Certs.TLS(t, w.Certs.OperatorDir())),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
}

func produce(t *testing.T, client *kgo.Client, records ...*kgo.Record) {
	t.Helper()
	harness.Check(t, "producing", client.ProduceSync(t.Context(), records...).FirstErr())
}

// addOrders writes Avro records whose ledgers end up in every tier.
func (w *world) addOrders(t *testing.T) {
	registry, err := sr.NewClient(sr.URLs(w.Nodes[0].URL()+"/registry/acme/prod"), sr.HTTPClient(w.operator(t)))
	harness.Check(t, "making a registry client", err)
	registered, err := registry.CreateSchema(t.Context(), "orders-value", sr.Schema{
		Schema: `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},{"name":"item","type":"string"}]}`,
	})
	harness.Check(t, "registering a schema", err)
	client := w.client(t, "acme/prod/shop")
	harness.CreateTopic(t, client, "orders", 3, map[string]*string{"retention.ms": new("604800000")})
	for round, offload := range [][]string{{"--free"}, {}, nil} {
		var records []*kgo.Record
		for i := range 3 * ordersPerRound {
			offset := round*ordersPerRound + i/3
			records = append(records, &kgo.Record{
				Topic: "orders", Partition: int32(i % 3), Key: fmt.Appendf(nil, "order-%d", offset),
				Value: order(registered.ID, offset), Timestamp: firstOrder.Add(time.Duration(offset) * time.Second),
			})
		}
		if produce(t, client, records...); offload != nil {
			w.Admin(t, append([]string{"offload", "run", "acme/prod/orders"}, offload...)...)
		}
	}
}

// addOddities writes markup, bytes that are no text, a tombstone, and a transaction that is aborted.
func (w *world) addOddities(t *testing.T) {
	client := w.client(t, "acme/prod/shop")
	harness.CreateTopic(t, client, "notes", 1, nil)
	produce(t, client,
		&kgo.Record{Topic: "notes", Key: []byte(markup), Value: []byte("value " + markup), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}},
		&kgo.Record{Topic: "notes", Value: []byte{0xde, 0xad, 0xbe, 0xef, 0}},
		&kgo.Record{Topic: "notes", Key: []byte("gone")})
	txn := w.client(t, "acme/prod/shop", kgo.TransactionalID("shop"))
	harness.Check(t, "beginning a transaction", txn.BeginTransaction())
	produce(t, txn, &kgo.Record{Topic: "notes", Value: []byte("never paid")})
	harness.Check(t, "aborting", txn.EndTransaction(t.Context(), kgo.TryAbort))
}

// addGroups leaves one group without members, and keeps members, which commit nothing, in a consumer group and a share group.
func (w *world) addGroups(t *testing.T) {
	admin := kadm.NewClient(w.client(t, "acme/prod/admin"))
	for group, offset := range map[string]int64{"billing": 20, markup: 100} {
		var offsets kadm.Offsets
		for partition := range int32(3) {
			offsets.AddOffset("orders", partition, offset, -1)
		}
		harness.Check(t, "committing", admin.CommitAllOffsets(t.Context(), group, offsets))
	}
	earliest := kmsg.NewPtrIncrementalAlterConfigsRequest()
	earliest.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "packers",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}
	_, err := earliest.RequestWith(t.Context(), w.client(t, "acme/prod/admin"))
	harness.Check(t, "setting where a share group begins", err)
	for _, member := range []*kgo.Client{
		w.client(t, "acme/prod/"+markup, kgo.ConsumerGroup(markup), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit()),
		w.client(t, "acme/prod/packer", kgo.ShareGroup("packers"), kgo.ConsumeTopics("notes")),
	} {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		fetches := member.PollRecords(ctx, 1)
		cancel()
		harness.Check(t, "consuming", fetches.Err())
	}
}

func (w *world) operator(t *testing.T) *http.Client {
	return w.Certs.HTTPClient(t, w.Certs.OperatorDir())
}

// policy returns the value of a key in a namespace, as the CLI gives it.
func (w *world) policy(t *testing.T, namespace, key string) string {
	t.Helper()
	var got struct{ Policies []struct{ Key, Value string } }
	harness.Check(t, "reading the namespace", json.Unmarshal([]byte(w.Admin(t, "namespace", "get", namespace, "--output", "json")), &got))
	for _, setting := range got.Policies {
		if setting.Key == key {
			return setting.Value
		}
	}
	return ""
}

// order encodes a record in Confluent's framing. Its ID is too large for a JavaScript number.
func order(schemaID, offset int) []byte {
	value := binary.BigEndian.AppendUint32([]byte{0}, uint32(schemaID))
	value = binary.AppendVarint(value, 9_007_199_254_740_993+int64(offset))
	return append(binary.AppendVarint(value, int64(len("teapot"))), "teapot"...)
}
