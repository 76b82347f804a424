package inspect

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/quota"
)

// A rig has two brokers and the topic orders, with a partition on each. It asks through the first.
type rig struct {
	t        *testing.T
	brokers  map[cluster.NodeID]*Service
	n        *tenancy.Namespace
	near, id cluster.PartitionID // The second is on the other broker.
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, policies map[string]string) *rig {
	c, r := partitiontest.NewCluster(t, 1), &rig{t: t, brokers: map[cluster.NodeID]*Service{}}
	for _, id := range []cluster.NodeID{1, 2} {
		b := c.AddBroker(clustertest.Broker(id))
		demand := cluster.NewExchange[quota.DemandReport](b.Cluster, b.Node.Server, quota.DemandMethod)
		usage := cluster.NewExchange[quota.UsageReport](b.Cluster, b.Node.Server, quota.UsageMethod)
		quotas := must(quota.Open(t.Context(), quota.Options{Store: b.Store, Tenancy: b.Tenancy, Demand: demand, Usage: usage}))
		coordinator := groups.New(groups.Options{Cluster: b.Cluster, Partitions: b.Partitions, Tenancy: b.Tenancy})
		registry := schemas.New(schemas.Options{Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions, Peers: b.Node.Server, Caller: b.Node.Caller})
		for _, closeOne := range []func(){registry.Close, demand.Close, usage.Close, quotas.Close, coordinator.Close} {
			t.Cleanup(closeOne)
		}
		r.brokers[id] = New(Options{
			Cluster: b.Cluster, Tenancy: b.Tenancy, Peers: b.Node.Server, Partitions: b.Partitions, Groups: coordinator, Quotas: quotas, Schemas: registry,
		})
	}
	first := r.brokers[1].options
	r.n = must(first.Tenancy.CreateNamespace(t.Context(), "public/prod", policies))
	time.Sleep(time.Second)
	topic := must(first.Cluster.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: r.n.ID, Name: "orders", Partitions: 2}))
	time.Sleep(time.Second)
	r.near, r.id = cluster.PartitionID{Topic: topic.ID}, cluster.PartitionID{Topic: topic.ID, Index: 1}
	if owner, _ := first.Cluster.Owner(r.id); owner.Broker == 1 {
		r.near, r.id = r.id, r.near
	}
	return r
}

func (r *rig) partition() *partition.Partition {
	return must(r.brokers[2].options.Partitions.Lookup(r.id))
}

func build(options recordbatch.BuildOptions, values ...string) recordbatch.Batch {
	records := make([]recordbatch.Record, len(values))
	for i, value := range values {
		records[i] = recordbatch.Record{Value: []byte(value), Timestamp: time.Now().UnixMilli() + int64(i)}
	}
	return recordbatch.Build(records, options)
}

func (r *rig) append(values ...string) {
	must(r.partition().AppendWait(r.t.Context(), build(recordbatch.BuildOptions{}, values...), 0))
}

func (r *rig) begin(producer int64, value string) {
	p := r.partition()
	guard, _, err := p.TxnGuard(r.t.Context(), producer, 0)
	batch := build(recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: producer}, Transactional: true}, value)
	must(partition.Wait(r.t.Context(), func(done partition.AppendObserver) { p.AppendTxn(batch, 0, must(guard, err), done) }))
}

func (r *rig) end(producer int64, commit bool) {
	must(partition.Wait(r.t.Context(), func(done partition.AppendObserver) {
		r.partition().AppendMarker(partition.Marker{ProducerID: producer, Commit: commit}, false, done)
	}))
}

func (r *rig) read(query RecordQuery) (Page, error) {
	query.Partition = r.id
	return r.brokers[1].Records(r.t.Context(), r.n, query)
}

func (r *rig) expect(query RecordQuery, want string) {
	r.t.Helper()
	page, got := must(r.read(query)), ""
	for _, record := range page.Records {
		got += fmt.Sprintf("%d:%s%s ", record.Offset, record.Value.Data, strings.ToUpper(record.Transaction))
	}
	if got += fmt.Sprintf("next %d of %d", page.NextOffset, page.EndOffset); got != want {
		r.t.Errorf("%+v:\n got %s\nwant %s", query, got, want)
	}
}

func TestRecordsAreSoughtAndOnlyCommittedOnesShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		r.expect(RecordQuery{Offset: Newest, Limit: 5}, "next 0 of 0")
		began := time.Now()
		r.append("a", "b", "c")
		r.begin(1, "d")
		r.begin(2, "e")
		r.end(1, false)
		r.end(2, true)
		r.begin(3, "f")
		r.append("g")

		r.expect(RecordQuery{Limit: 50}, "0:a 1:b 2:c 4:e next 7 of 7")
		r.expect(RecordQuery{Limit: 50, Uncommitted: true}, "0:a 1:b 2:c 3:dABORTED 4:e 7:fUNDECIDED 8:g next 9 of 9")
		r.expect(RecordQuery{Offset: 1, Limit: 1}, "1:b next 2 of 7")
		r.expect(RecordQuery{Offset: Newest, Limit: 3}, "4:e next 7 of 7")
		r.expect(RecordQuery{Before: 5, Limit: 4}, "1:b 2:c 4:e next 5 of 7")
		r.expect(RecordQuery{Before: 2, Limit: 4}, "0:a 1:b next 2 of 7")
		r.expect(RecordQuery{Before: 1000, Limit: 6, Uncommitted: true}, "3:dABORTED 4:e 7:fUNDECIDED 8:g next 9 of 9")
		r.expect(RecordQuery{Offset: 1000, Limit: 3}, "next 7 of 7")
		r.expect(RecordQuery{Time: began.Add(2 * time.Millisecond), Limit: 1}, "2:c next 3 of 7")
		r.expect(RecordQuery{Time: began.Add(time.Hour), Limit: 1}, "next 7 of 7")
		r.expect(RecordQuery{Time: time.Unix(-1000, 0), Limit: 1}, "0:a next 1 of 7")
		if err := r.partition().Trim(t.Context(), 2); err != nil {
			t.Fatal(err)
		}
		r.expect(RecordQuery{Limit: 1}, "2:c next 3 of 7")
	})
}

func TestSchemasAreFoundWhereverARecordNamesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		s, _, err := r.brokers[1].options.Schemas.Register(t.Context(), r.n, "orders-value", schemas.Proposal{Text: `"long"`})
		if err != nil {
			t.Fatal(err)
		}
		byID, byGUID := binary.BigEndian.AppendUint32([]byte{0}, uint32(s.ID)), append([]byte{1}, s.GUID[:]...)
		seven, unknown := []byte{14}, []byte{0, 0, 0, 0, 99}
		naming := func(name []byte) []recordbatch.Header {
			return []recordbatch.Header{{Key: schema.ValueHeader, Value: unknown}, {Key: schema.ValueHeader, Value: name}}
		}
		must(r.partition().AppendWait(t.Context(), recordbatch.Build([]recordbatch.Record{
			{Value: slices.Concat(byID, seven)},
			{Value: slices.Concat(byGUID, seven)},
			{Value: seven, Headers: naming(byID)},
			{Value: seven, Headers: naming(byGUID)},
			{Value: seven, Headers: naming(unknown)},
			{Key: seven, Headers: append(naming(byID), recordbatch.Header{Key: schema.KeyHeader, Value: byGUID})},
		}, recordbatch.BuildOptions{}), 0))

		r.expect(RecordQuery{Limit: 5}, "0:7 1:7 2:7 3:7 4:Dg== next 5 of 6")
		r.expect(RecordQuery{Offset: 2, Limit: 1, Raw: true}, "2:Dg== next 3 of 6")
		tombstone := must(r.read(RecordQuery{Offset: 5, Limit: 1})).Records[0]
		if want := (Datum{Encoding: "json", Data: "7", Bytes: 1, SchemaID: s.ID}); *tombstone.Key != want || tombstone.Value != nil {
			t.Errorf("got the key %+v and the value %+v", tombstone.Key, tombstone.Value)
		}
	})
}

func TestAPageOfLargeRecordsFitsACallBetweenNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		r.append(slices.Repeat([]string{strings.Repeat("<", maxDatumBytes+1)}, 12)...) // JSON has six bytes for each.
		page := must(r.read(RecordQuery{Limit: 500}))
		if len(page.Records) != 3 || page.NextOffset != 3 || !page.Records[0].Value.Truncated {
			t.Errorf("got %d records, up to %d", len(page.Records), page.NextOffset)
		}
	})
}

func TestPagingBackFromTheNewestMissesNothing(t *testing.T) {
	for _, c := range []struct{ batches, records, bytes int }{{200, 1, 60_000}, {8, 15, 60_000}, {30, 1, 900_000}, {3, 70, 1}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, nil)
			for range c.batches {
				r.append(slices.Repeat([]string{strings.Repeat("x", c.bytes)}, c.records)...)
			}
			query := RecordQuery{Offset: Newest, Limit: 50}
			for next := int64(c.batches * c.records); next > 0; query.Before = next {
				page := must(r.read(query))
				if n := len(page.Records); n == 0 || n > query.Limit || (n-1)*min(c.bytes, maxDatumBytes) > maxPageBytes || page.NextOffset != next {
					t.Fatalf("%+v: before %d are %d records, up to %d", c, next, n, page.NextOffset)
				}
				for _, record := range slices.Backward(page.Records) {
					if next--; record.Offset != next {
						t.Fatalf("%+v: got offset %d, want %d", c, record.Offset, next)
					}
				}
				if page.FromOffset != next {
					t.Fatalf("%+v: the page from %d says %d", c, next, page.FromOffset)
				}
			}
		})
	}
}

func TestReadsPayTheFetchQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, map[string]string{"quota.fetch-bytes": "1KiB"})
		r.append(strings.Repeat("x", 30<<10))
		must(r.read(RecordQuery{Limit: 1}))
		if _, err := r.read(RecordQuery{Limit: 1}); !errors.Is(err, quota.ErrExceeded) || !strings.Contains(err.Error(), "quota.fetch-bytes") {
			t.Errorf("the second read: %v", err)
		}
		time.Sleep(time.Minute)
		must(r.read(RecordQuery{Limit: 1}))
	})
}

func TestBytesAreShownWithoutLoss(t *testing.T) {
	for data, want := range map[string]Datum{
		"":         {Encoding: "text"},
		"a\nb":     {Encoding: "text", Data: "a\nb", Bytes: 3},
		"abc€":     {Encoding: "text", Data: "abc", Bytes: 6, Truncated: true},
		"a\x00":    {Encoding: "base64", Data: "YQA=", Bytes: 2},
		"\xffbcde": {Encoding: "base64", Data: "/2JjZA==", Bytes: 5, Truncated: true},
	} {
		if got := asWritten([]byte(data), 4); *got != want {
			t.Errorf("%q: got %+v, want %+v", data, *got, want)
		}
	}
	if asWritten(nil, 4) != nil {
		t.Error("null is shown as something")
	}
}

func (r *rig) commit(group string, offsets groups.Offsets) {
	ctx := r.t.Context()
	coordinator, err := r.brokers[1].options.Groups.Find(ctx, r.n.ID, group)
	if err == nil {
		synctest.Wait()
		err = r.brokers[coordinator].options.Groups.Commit(ctx, r.n.ID, group, groups.CommitRequest{Generation: -1, Offsets: offsets})
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

func TestGroupsOfAllBrokersArePagedWithTheirLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		r.append("a", "b", "c", "d")
		_, _ = r.brokers[1].options.Groups.Find(t.Context(), r.n.ID, "first") // That makes the offsets topic.
		time.Sleep(time.Second)
		for i := range maxGroups + 1 {
			r.commit(fmt.Sprintf("g\xff%03d", i), groups.Offsets{r.id: {Offset: int64(i)}, r.near: {}})
		}
		ask := func(query GroupQuery) (Groups, error) { return r.brokers[1].Groups(t.Context(), r.n, query) }
		first := must(ask(GroupQuery{}))
		if len(first.Groups) != maxGroups || first.Groups[1].Lag != 3 || first.Groups[9].Lag != 0 || first.Groups[1].Partitions != nil {
			t.Fatalf("got %d groups: %+v", len(first.Groups), first.Groups[:2])
		}
		if rest := must(ask(GroupQuery{After: first.Next})); len(rest.Groups) != 1 || rest.Groups[0].ID != "g\xff200" || rest.Next != "" {
			t.Errorf("the next page is %+v", rest)
		}
		if found := must(ask(GroupQuery{Contains: "\xff01"})); len(found.Groups) != 10 {
			t.Errorf("found %d", len(found.Groups))
		}
		one := must(ask(GroupQuery{ID: "g\xff001"})).Groups[0]
		if p := one.Partitions[0]; len(one.Partitions) != 2 || p.Topic != "orders" || p.Offset != 1 || p.EndOffset != 4 || p.Lag != 3 || one.Error != "" {
			t.Errorf("got %+v", one)
		}
		if _, err := ask(GroupQuery{ID: "absent"}); !errors.Is(err, tenancy.ErrNotFound) {
			t.Errorf("a group that does not exist: %v", err)
		}
		if _, err := ask(GroupQuery{After: "?"}); !errors.Is(err, tenancy.ErrInvalid) {
			t.Errorf("a made-up place: %v", err)
		}
		other := must(r.brokers[1].options.Tenancy.Lookup("public/default"))
		if found := must(r.brokers[1].Groups(t.Context(), other, GroupQuery{})); len(found.Groups) != 0 {
			t.Errorf("another namespace has %+v", found)
		}
	})
}
