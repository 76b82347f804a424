package node

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/signals"
	"github.com/terrace/terrace/internal/usage"
)

// startWithArchive starts a single node of 256 MiB whose default namespace has so much in the local store.
func startWithArchive(t *testing.T, bytes int64) *Node {
	loopback := Listener{Name: cluster.DefaultListener, Addr: "127.0.0.1:0"}
	config := Config{
		DataDir: t.TempDir(), NodeID: 1, ClusterName: "local", Roles: cluster.Roles{Broker: true, Bookie: true, Meta: true},
		Kafka: []Listener{loopback}, HTTP: loopback, Peer: loopback, DiskLimitBytes: 256 << 20,
	}
	n, err := Start(t.Context(), config, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Stop(); err != nil {
			t.Error(err)
		}
	})
	file := filepath.Join(config.archiveDir(), "public", "default", "filler")
	for _, err := range []error{os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, nil, 0o600), os.Truncate(file, bytes)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return n
}

func getJSON[Reply any](t *testing.T, n *Node, path string) (reply Reply) {
	response, err := http.Get(fmt.Sprintf("http://%s/v1/%s", n.sockets.http.Addr(), path))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v", path, response.Status, err)
	}
	return reply
}

// awaitAgreement allows for figures that are taken at different moments.
func awaitAgreement(t *testing.T, compare func() (agree bool, figures []any)) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		if agree, figures := compare(); agree {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the figures are %+v", figures)
		}
	}
}

func TestEveryRouteCountsTheLocalStoreInItsDisk(t *testing.T) {
	for _, archived := range []int64{180 << 20, 300 << 20} { // The second leaves the bookie nothing.
		t.Run(fmt.Sprint(archived), func(t *testing.T) {
			n := startWithArchive(t, archived)
			awaitAgreement(t, func() (bool, []any) {
				report, listed := getJSON[usage.Report](t, n, "usage"), getJSON[admin.Storage](t, n, "bookies").Bookies[0]
				var sampled signals.Space
				for _, sample := range getJSON[signals.History](t, n, "cluster/signals").Nodes[0].Samples {
					if sample.Disk != nil {
						sampled = *sample.Disk
					}
				}
				want := signals.Space{CapacityBytes: report.Disks[0].CapacityBytes, FreeBytes: report.Disks[0].FreeBytes}
				return want.CapacityBytes-want.FreeBytes >= archived && sampled == want &&
					listed.CapacityBytes == want.CapacityBytes && listed.FreeBytes == want.FreeBytes &&
					report.Namespaces[0].ArchiveBytes == archived && report.Tenants[0].ArchiveBytes == archived, []any{report, listed, sampled}
			})
		})
	}
}

func TestAMemberIsListedWithTheSizeInItsMetric(t *testing.T) {
	n := startWithArchive(t, 0)
	awaitAgreement(t, func() (bool, []any) {
		listed := getJSON[[]admin.MetaMember](t, n, "meta/members")[0].Bytes
		size, _ := n.metadata.runningMember().Room()
		return listed == size, []any{listed, size}
	})
}
