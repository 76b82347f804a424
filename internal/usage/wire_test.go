package usage

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

// reports is what brokers exchange. The version of each is in the name of its method.
type reports struct {
	Survey survey `json:"usage.survey.v1"`
	Pulse  pulse  `json:"usage.pulse.v1"`
}

const goldenReports = "testdata/reports.v1.json"

func TestReportsKeepTheirFormat(t *testing.T) {
	golden, err := os.ReadFile(goldenReports)
	if err != nil {
		t.Fatal(err)
	}
	oldest := []partition.Slice{{ThroughUs: 11, Bytes: 12}}
	want := reports{
		survey{
			Holdings: map[tenancy.NamespaceID]*partition.Holding{1: {
				Partitions: 1, StoredBytes: 2, LocalBytes: 3, BacklogBytes: 4, HotBytes: 5, ArchivedBytes: 6, OpenBytes: 7, AutoBytes: 8,
				CopiedBytes: 9, OpenLedgers: 10, Deleting: true, OldestHot: oldest, OldestStored: oldest, OldestBacklog: oldest,
			}},
			Admitted: map[tenancy.NamespaceID]int64{1: 13},
			Archive:  &Archive{Bookie: bookie.ID{1}, Bytes: map[tenancy.NamespaceID]int64{1: 14}},
		},
		pulse{Admitted: map[tenancy.NamespaceID]int64{1: 15}, Slowed: []tenancy.NamespaceID{1}},
	}
	var got reports
	decoder := json.NewDecoder(strings.NewReader(string(golden)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// FuzzReports wants a round to survive whatever another broker says.
func FuzzReports(f *testing.F) {
	golden, err := os.ReadFile(goldenReports)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(golden)
	f.Add([]byte(`{"usage.survey.v1":{"holdings":{"1":null,"2":{"hot":-1,"partitions":-1}},"archive":{}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var heard reports
		if json.Unmarshal(data, &heard) != nil {
			return
		}
		m := newModel(t, 0, 2, 100)
		m.namespace("acme", func(p *tenancy.Policy) { p.StorageAction, p.OffloadStore = tenancy.Evict, "local" })
		m.namespace("acme")
		m.brokers[1].public = witness{heard.Survey, heard.Pulse}
		for range 2 {
			m.now = m.now.Add(time.Second)
			m.round(m.brokers[0])
		}
	})
}
