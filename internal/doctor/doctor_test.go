package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/node"
	"github.com/terrace/terrace/internal/vfs"
)

// A patient is a healthy node on a machine that has only real files. Tests make it ill.
type patient struct {
	*testing.T
	vfs.OS
	root      string
	config    node.Config
	machine   Machine
	syncTime  time.Duration
	syncErr   error
	freeBytes int64
	listening []string
	replies   map[string]string // By path. Nil while no node answers.
}

func newPatient(t *testing.T) *patient {
	p := &patient{T: t, root: t.TempDir(), syncTime: time.Millisecond, freeBytes: 50 << 30}
	p.config = node.Config{
		DataDir: p.root + "/data", JournalDir: p.root + "/nvme/journal", NodeID: 1, ClusterName: "local",
		Roles: cluster.Roles{Broker: true, Bookie: true, Meta: true}, AllowAnonymous: true, AllowPlaintext: true,
		Kafka: []node.Listener{{Name: cluster.DefaultListener, Addr: "127.0.0.1:9092"}},
		HTTP:  node.Listener{Addr: "127.0.0.1:9680"}, Peer: node.Listener{Addr: "127.0.0.1:3181"},
	}
	p.write("nvme/journal/1.journal", "records")
	p.write("proc/sys/net/core/somaxconn", "4096\n")
	p.write("proc/sys/vm/swappiness", "60\n")
	p.write("proc/swaps", "Filename Type Size Used Priority\n")
	own := netip.MustParseAddr("192.0.2.1")
	p.machine = Machine{
		Disk: p, Root: p.root, FileSystem: func(string) string { return "" },
		OpenFiles: func() (uint64, error) { return 1 << 20, nil },
		OwnAddrs: func() ([]net.Addr, error) {
			return []net.Addr{&net.IPNet{IP: own.AsSlice(), Mask: net.CIDRMask(24, 32)}}, nil
		},
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			if host != "a.example" {
				return nil, errors.New("no such host")
			}
			return []netip.Addr{own}, nil
		},
		Reach: func(_ context.Context, addr string) error {
			if !slices.Contains(p.listening, addr) {
				return errors.New("connection refused")
			}
			return nil
		},
	}
	return p
}

func (p *patient) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *patient) write(path, text string) {
	path = filepath.Join(p.root, path)
	p.check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

func (p *patient) Volume(dir string) (vfs.Volume, error) {
	volume := vfs.Volume{Device: unix.Mkdev(8, 1), TotalBytes: 100 << 30, FreeBytes: p.freeBytes}
	if strings.HasPrefix(dir, p.root+"/nvme") {
		volume.Device = unix.Mkdev(8, 2)
	}
	return volume, nil
}

func (p *patient) Open(path string, flags vfs.Flags) (vfs.File, error) {
	file, err := p.OS.Open(path, flags)
	return timedFile{file, p, path}, err
}

type timedFile struct {
	vfs.File
	patient *patient
	path    string
}

func (f timedFile) Sync() error {
	if _, err := os.Stat(f.path); err == nil {
		f.patient.Errorf("%s still has its name, and a kill would leave it behind", f.path)
	}
	time.Sleep(f.patient.syncTime)
	return f.patient.syncErr
}

func (p *patient) start() {
	p.listening = []string{"127.0.0.1:9680", "127.0.0.1:3181", "127.0.0.1:9092"}
	p.replies = map[string]string{
		"/v1/cluster": `{"name": "local", "nodes": [{"id": 1}]}`, "/v1/stores": `[{"name": "cold"}]`,
		"/v1/stores/cold/check": `{"message": "fine"}`, "/v1/namespaces/acme/prod": `{"policies": [{"key": "retention.time", "value": "7d"}]}`,
	}
	p.quotas(100, -1, -1)
}

func (p *patient) quotas(hot, tenantHot, tenantStorage int) {
	const form = `{"name": %q, "quotas": [{"key": "quota.hot-storage", "limit": %d}, {"key": "quota.storage", "limit": %d}]}`
	p.replies["/v1/usage"] = fmt.Sprintf(`{"namespaces": [`+form+`], "tenants": [`+form+`]}`, "acme/prod", hot, -1, "acme", tenantHot, tenantStorage)
}

func (p *patient) secure(lifetime time.Duration) {
	subject, err := certs.ParseSubject(certs.Node, "1")
	p.check(err)
	made, err := certs.Init(p.root+"/certs", lifetime, certs.Request{Subject: subject, Hosts: []string{"127.0.0.1"}})
	p.check(err)
	p.config.CertsDir = made[0].Dir
}

// complaints are the findings that are not OK.
func (p *patient) complaints() (lines []string) {
	call := func(_, path string, reply any) error {
		if text, known := p.replies[path]; known {
			return json.Unmarshal([]byte(text), reply)
		}
		return errors.New("no answer")
	}
	findings, err := Examine(p.Context(), Options{Config: p.config, Machine: p.machine, Connect: func(node.Preview) (API, error) { return call, nil }})
	p.check(err)
	for _, f := range findings {
		if (f.Level == OK) != (f.Remedy == "") {
			p.Errorf("a finding has a remedy exactly if it is not OK: %+v", f)
		}
		if f.Level != OK {
			lines = append(lines, fmt.Sprintf("%s %s: %s %s", f.Level, f.Check, f.Detail, f.Remedy))
		}
	}
	return lines
}

const day = 24 * time.Hour

// illnesses each give exactly one complaint, with that start and that text, or none.
var illnesses = []struct {
	start, text string
	cause       func(*patient)
}{
	{"", "", func(*patient) {}},
	{"", "", func(p *patient) { p.secure(365 * day) }},
	{"", "", func(p *patient) { p.quotas(-1, 100, -1) }},
	{"", "", func(p *patient) { p.quotas(-1, -1, 100); p.replies["/v1/namespaces/acme/prod"] = "{}" }},
	{"failure configuration", "--roles is empty", func(p *patient) { p.config.Roles = cluster.Roles{} }},
	{"failure directories", "is no directory", func(p *patient) { p.write("file", ""); p.config.LedgerDirs = []string{p.root + "/file"} }},
	{"warning directories", "1.0 GiB free", func(p *patient) { p.freeBytes, p.config.Roles.Bookie = 1<<30, false }},
	{"warning directories", "on tmpfs", func(p *patient) {
		p.machine.FileSystem = func(dir string) string { return map[string]string{p.config.JournalDir: "tmpfs"}[dir] }
	}},
	{"warning fsync", "100 syncs of 4 KiB", func(p *patient) { p.syncTime = 30 * time.Millisecond }},
	{"failure fsync", "input/output error", func(p *patient) { p.syncErr = unix.EIO }},
	{"warning devices", "share a device", func(p *patient) { p.config.JournalDir = "" }},
	{"warning devices", "share a device", func(p *patient) {
		p.write("sys/dev/block/other", "")
		for _, n := range []string{"1", "2"} {
			p.write("sys/devices/sda/sda"+n+"/partition", n)
			p.check(os.Symlink("../../devices/sda/sda"+n, p.root+"/sys/dev/block/8:"+n))
		}
	}},
	{"warning open files", "LimitNOFILE", func(p *patient) { p.machine.OpenFiles = func() (uint64, error) { return 1024, nil } }},
	{"warning kernel", "sysctl -w net.core.somaxconn", func(p *patient) { p.write("proc/sys/net/core/somaxconn", "128\n") }},
	{"warning kernel", "tcp_rmem is 4096 8192 65536", func(p *patient) { p.write("proc/sys/net/ipv4/tcp_rmem", "4096\t8192\t65536\n") }},
	{"warning kernel", "vm.swappiness is 60", func(p *patient) { p.write("proc/swaps", "Filename Type Size Used Priority\n/swap file 9 0 -2\n") }},
	{"skipped kernel", "/proc/sys", func(p *patient) { p.check(os.RemoveAll(p.root + "/proc")) }},
	{"failure addresses", "not an address of this machine", func(p *patient) { p.secure(365 * day); p.config.Peer.Addr = "192.0.2.9:3181" }},
	{"failure addresses", "does not resolve", func(p *patient) { p.config.Peer.Advertise = "b.example:3181" }},
	{"failure addresses", "--kafka-addr 127.0.0.1:9092 is taken", func(p *patient) { p.listening = p.listening[2:] }},
	{"failure addresses", "though the HTTP port does", func(p *patient) { p.listening = p.listening[:2] }},
	{"warning addresses", "which does not answer", func(p *patient) { p.config.Kafka[0].Advertise = "127.0.0.1:9093" }},
	{"warning addresses", "Unless a proxy", func(p *patient) { p.config.Kafka[0].Advertise = "a.example:9092" }},
	{"warning addresses", "will call themselves", func(p *patient) {
		p.secure(365 * day)
		p.config.Kafka[0].Addr, p.config.Kafka[0].Advertise = "0.0.0.0:9092", "127.0.0.1:9092"
	}},
	{"warning certificates", "open to the network", func(p *patient) { p.config.HTTP.Addr = "0.0.0.0:9680" }},
	{"warning certificates", "tls.crt expires", func(p *patient) { p.secure(100 * day); time.Sleep(80 * day) }},
	{"failure certificates", "expired at", func(p *patient) { p.secure(100 * day); time.Sleep(101 * day) }},
	{"warning certificates", "chmod 600", func(p *patient) { p.secure(365 * day); p.check(os.Chmod(p.config.CertsDir+"/tls.key", 0o644)) }},
	{"failure certificates", "--node 1=a.example", func(p *patient) {
		p.secure(365 * day)
		p.config.Kafka[0].Addr, p.listening = "a.example:9092", append(p.listening, "a.example:9092")
	}},
	{"skipped cluster", "Start the node", func(p *patient) { p.listening, p.replies = nil, nil }},
	{"warning cluster", "node 2 is down", func(p *patient) { p.replies["/v1/cluster"] = `{"problems": ["node 2 is down"]}` }},
	{"failure cluster", "node 2 cannot be reached", func(p *patient) {
		p.replies["/v1/cluster"] = `{"nodes": [{"id": 2, "state": "live", "peer_addr": "b.example:3181"}]}`
	}},
	{"failure stores", "terrace store get cold", func(p *patient) { delete(p.replies, "/v1/stores/cold/check") }},
	{"warning stores", "single copy", func(p *patient) {
		p.replies["/v1/cluster"], p.replies["/v1/stores"] = `{"nodes": [{}, {}]}`, `[{"name": "local", "used_by": ["acme"]}]`
		p.replies["/v1/stores/local/check"] = `{"message": "fine"}`
	}},
	{"failure stores", "store local", func(p *patient) { p.replies["/v1/stores"] = `[{"name": "local", "used_by": ["acme"]}]` }},
	{"", "", func(p *patient) { p.replies["/v1/stores"] = `[{"name": "local"}]` }},
	{"warning namespaces", "space of acme/prod", func(p *patient) { p.quotas(-1, -1, -1) }},
	{"warning namespaces", "growth of acme/prod", func(p *patient) {
		p.replies["/v1/namespaces/acme/prod"] = `{"policies": [{"key": "retention.time", "value": "unlimited"}]}`
	}},
	{"skipped namespaces", "retention of acme/prod", func(p *patient) { delete(p.replies, "/v1/namespaces/acme/prod") }},
}

func TestEachFaultIsFoundAndNothingElse(t *testing.T) {
	for i, illness := range illnesses {
		t.Run(fmt.Sprint(i, " ", illness.start), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPatient(t)
				p.start()
				illness.cause(p)
				got := p.complaints()
				if illness.start == "" && len(got) == 0 {
					return
				}
				if illness.start == "" || len(got) != 1 || !strings.HasPrefix(got[0], illness.start) || !strings.Contains(got[0], illness.text) {
					t.Errorf("want only %q with %q, got:\n%s", illness.start, illness.text, strings.Join(got, "\n"))
				}
			})
		})
	}
}
