package quota

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

var (
	alice, loader = Name{Present: true, Text: "alice"}, Name{Present: true, Text: "loader"}
	anyone        = Name{Present: true, Default: true}
)

func storedAs(e Entity, value float64) meta.KV {
	op := meta.Put(ruleKey(7, e), recordVersion, Rule{e, map[string]float64{"producer_byte_rate": value}})
	return meta.KV{Key: op.Key, Value: op.Value, Revision: 1}
}

func TestFormats(t *testing.T) {
	record := storedAs(Entity{alice, anyone}, 1024)
	got := fmt.Appendf(nil, "%s %q\n", record.Key, record.Value)
	for _, report := range []any{
		DemandReport{{Of: holder{Namespace: 7, Clients: Entity{User: alice}.hash()}, Rates: [rates]float32{hungry, 0, 2.5}}, {Of: holder{Tenant: "acme"}}},
		UsageReport{
			Namespaces: map[tenancy.NamespaceID]figures{7: {[rates]float32{1, 2, 3, 4, 5}, [counts]int64{6, 7}}},
			Tenants:    map[string]figures{"acme": {Counts: [counts]int64{6, 7}}}, Chains: map[tenancy.NamespaceID]int64{7: 900},
			Seats: [roles]seatTable{{uuid.UUID{1}: {hashOf("127.0.0.1", "alice", "loader"): 2}}, {}},
		},
	} {
		encoded, err := json.Marshal(report)
		if err != nil {
			t.Fatal(err)
		}
		got = fmt.Appendf(got, "%s\n", encoded)
	}
	if want, err := os.ReadFile("testdata/formats-v1.txt"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the formats differ from the golden file (%v):\n%s", err, got)
	}

	record.Value[0] = 2
	if err := newRules().Reset([]meta.KV{record}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a record of version 2: got %v", err)
	}
}

func FuzzRules(f *testing.F) {
	record := storedAs(Entity{User: anyone}, 1024)
	f.Add(record.Key, record.Value)
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		r := newRules()
		if r.Reset([]meta.KV{{Key: key, Value: value, Revision: 1}}) != nil {
			return
		}
		if sharers, found := r.of(7).sharers("alice", "loader", produceBytes); found && r.of(7).limitFor(sharers, produceBytes) <= 0 {
			t.Fatal("a rule applies, and sets no limit")
		}
		if err := r.Apply([]meta.Event{{KV: meta.KV{Key: key}, Deleted: true}}); err != nil || r.sets.Load().Len() != 0 {
			t.Fatalf("the rule outlives its deletion: %v", err)
		}
	})
}

func TestClientQuotasHaveKafkasPrecedence(t *testing.T) {
	both, user, client := Entity{alice, loader}, Entity{User: alice}, Entity{ClientID: loader}
	order := []struct{ rule, sharers Entity }{
		{both, both}, {Entity{alice, anyone}, both}, {user, user},
		{Entity{anyone, loader}, both}, {Entity{anyone, anyone}, both}, {Entity{User: anyone}, user},
		{client, client}, {Entity{ClientID: anyone}, client},
	}
	for first, want := range order {
		var records []meta.KV
		for i := first; i < len(order); i++ {
			records = append(records, storedAs(order[i].rule, float64(i+1)))
		}
		r := newRules()
		if err := r.Reset(records); err != nil {
			t.Fatal(err)
		}
		sharers, _ := r.of(7).sharers("alice", "loader", produceBytes)
		if limit := r.of(7).limitFor(sharers, produceBytes); sharers != want.sharers || limit != int64(first+1) {
			t.Errorf("with %s first: %s has rule %d", want.rule, sharers, limit)
		}
		if _, found := r.of(7).sharers("alice", "loader", fetchBytes); found {
			t.Error("a rule for producing limits fetching")
		}
	}
}

func TestInvalidClientQuotas(t *testing.T) {
	const key = "producer_byte_rate"
	for name, settings := range map[string][]Setting{
		"zero": {{Key: key}}, "fraction": {{Key: key, Value: 1.5}}, "not a number": {{Key: key, Value: math.NaN()}},
		"unknown key": {{Key: "controller_mutation_rate", Value: 1}}, "empty key": {{Value: 1}},
		"twice": {{Key: key, Value: 1}, {Key: key, Remove: true}},
	} {
		if err := validate(Entity{User: alice}, settings); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := validate(Entity{User: alice}, []Setting{{Key: "unknown", Remove: true}}); err != nil {
		t.Errorf("removing an unknown key, which Kafka allows: got %v", err)
	}
}
