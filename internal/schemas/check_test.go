package schemas

import (
	"encoding/binary"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/schema"
)

func framed(id int32, payload ...byte) recordbatch.Record {
	return recordbatch.Record{Value: append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), payload...)}
}

func (b *broker) check(payloads bool, records ...recordbatch.Record) error {
	return b.Checker(b.world.prod, time.Now().Add(time.Minute)).Check(b.world.Context(), recordbatch.Build(records, recordbatch.BuildOptions{}), payloads)
}

func (w *world) wantInvalid(err error, index int, phrase string) {
	w.Helper()
	bad, ok := errors.AsType[*recordbatch.RecordError](err)
	if !ok || bad.Index != index || !errors.Is(err, recordbatch.ErrInvalidRecord) || !strings.Contains(err.Error(), phrase) {
		w.Errorf("got %v, want record %d with %q", err, index, phrase)
	}
}

func TestRecordsNameTheirSchemaInTheValueOrAHeader(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b := w.brokers[0]
		w.wantInvalid(b.check(false, framed(1)), 0, "unknown schema ID 1: register the schema at /registry/acme/prod")
		avro := b.add(w.prod, "orders", recordOf("a"))
		proto := b.add(w.prod, "events", Proposal{Type: schema.Protobuf, Text: `syntax = "proto3"; message Event { string name = 1; }`})
		headed := func(r Registered, indexes string, value ...byte) recordbatch.Record {
			return recordbatch.Record{Value: value, Headers: []recordbatch.Header{
				{Key: "trace"}, {Key: schema.ValueHeader, Value: append(append([]byte{1}, r.GUID[:]...), indexes...)},
			}}
		}
		good := []recordbatch.Record{framed(avro.ID, 2), {}, framed(proto.ID, 0, 10, 1, 'x'), headed(avro, "", 2), headed(proto, "\x00", 10, 1, 'x')}
		w.must(b.check(true, good...))
		for phrase, bad := range map[string]recordbatch.Record{
			"does not match schema 1": framed(avro.ID, 0x80), "does not match schema 2": headed(proto, "\x00", 10, 9),
		} {
			w.must(b.check(false, bad))
			w.wantInvalid(b.check(true, append(good, bad)...), len(good), phrase)
		}
		// A consumer reads the value alone, and these match only with what the header adds.
		for _, bad := range []recordbatch.Record{
			headed(avro, "\x80", 1), headed(avro, "\x02", []byte{}...), headed(proto, "\x00\x0a", 1, 'x'), headed(proto, "", 0, 10, 1, 'x'),
		} {
			w.wantInvalid(b.check(true, bad), 0, "the header must end")
		}
		w.wantInvalid(b.check(false, framed(avro.ID), headed(Registered{GUID: [16]byte{1}}, "", 2)), 1, "unknown schema GUID")
		w.wantInvalid(b.check(false, recordbatch.Record{Value: []byte("plain text")}), 0, "names no schema")
		w.wantInvalid(b.check(false, recordbatch.Record{Value: []byte{}}), 0, "names no schema")

		_, err := b.DeleteSubject(w.Context(), w.prod, "orders", false)
		w.must(err)
		w.must(b.check(true, framed(avro.ID, 2)))
		_, err = b.DeleteSubject(w.Context(), w.prod, "orders", true)
		w.must(err)
		time.Sleep(staleAfter + time.Millisecond)
		w.wantInvalid(b.check(false, framed(avro.ID, 2)), 0, "unknown schema ID")
	})
}

func TestAFloodOfUnknownIDsCostsFewReadsAndHidesNoNewSchema(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.brokers[0].add(w.prod, "orders", recordOf("a"))
		owner, others := w.sides()
		b := others[0]
		b.view(w.prod)
		const connections, requests = 50, 10
		before := testutil.ToFloat64(b.metrics.reads)
		var group sync.WaitGroup
		for connection := range int32(connections) {
			group.Go(func() {
				for request := range int32(requests) {
					w.wantInvalid(b.check(false, framed(2+connection*requests+request)), 0, "unknown schema ID")
				}
			})
		}
		group.Wait()
		if reads := testutil.ToFloat64(b.metrics.reads) - before; reads > connections+2*requests {
			w.Errorf("%d requests cost %v reads", connections*requests, reads)
		}
		began := time.Now()
		if w.must(b.check(true, framed(1, 2))); time.Since(began) != 0 {
			w.Error("a known ID waited for the flood")
		}
		w.must(b.check(true, framed(owner.add(w.prod, "orders", recordOf("b")).ID, 2)))
	})
}

func TestKnownIDsPassWhileTheRegistryIsAway(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.brokers[0].add(w.prod, "orders", recordOf("a"))
		owner, others := w.sides()
		b := others[0]
		b.view(w.prod)
		w.onCall.Store(new(func(string, func() error) error { return errors.New("cut off") }))
		fresh := owner.add(w.prod, "events", recordOf("b"))
		if err := b.check(false, framed(fresh.ID)); !errors.Is(err, ErrUnavailable) {
			w.Errorf("an ID that cannot be looked up gives %v", err)
		}
		for range 20 {
			time.Sleep(refreshAfter)
			began := time.Now()
			if w.must(b.check(true, framed(1, 2))); time.Since(began) != 0 {
				w.Fatal("a known ID waited for the registry")
			}
		}

		// A steady producer learns of a deletion in the background.
		w.onCall.Store(nil)
		owner.purge(w.prod, "orders")
		for range 3 {
			time.Sleep(refreshAfter)
			w.must(b.check(false, recordbatch.Record{}))
			synctest.Wait()
		}
		w.wantInvalid(b.check(false, framed(1)), 0, "unknown schema ID 1")
	})
}

func TestCostlyChecksTakeTurnsByTenant(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b, other := w.brokers[0], w.namespace("globex/prod")
		text := Proposal{Type: schema.JSON, Text: `{"type":"string"}`}
		small := framed(b.add(w.prod, "notes", text).ID, '"', '"')
		large := framed(b.add(other, "notes", text).ID, []byte(`"`+strings.Repeat("x", bytesPerLook)+`"`)...)
		w.must(b.check(true, large, small, large))

		var leaves []func()
		for range b.costly.tenants.places {
			leave, err := b.costly.enter(w.Context(), "acme")
			w.must(err)
			leaves = append(leaves, leave)
		}
		w.must(b.check(true, small))
		if err := b.check(true, small, large); !errors.Is(err, errTooSlow) {
			w.Errorf("a large value beyond the tenant's share gives %v", err)
		}
		if err := b.Checker(w.prod, time.Now().Add(time.Second)).pace(w.Context(), time.Now().Add(-costlyAfter), false); !errors.Is(err, errTooSlow) {
			w.Errorf("a slow batch beyond the tenant's share gives %v", err)
		}
		batch := recordbatch.Build([]recordbatch.Record{large}, recordbatch.BuildOptions{})
		w.must(b.Checker(other, time.Now().Add(time.Second)).Check(w.Context(), batch, true))
		for _, leave := range leaves {
			leave()
		}
		if len(b.costly.places)+len(b.costly.tenants.lines) != 0 {
			w.Error("turns outlive their checks")
		}
	})
}
