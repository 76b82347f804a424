package security

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	guideHeading = "## From nothing to a secured cluster"
	// copyLocally stands for scp: each machine is a directory beside the operator's.
	copyLocally = `scp() { local to=${*: -1}; mkdir -p "../${to%%:*}"; cp "${@:1:$#-1}" "../${to/://}"; }` + "\n"
)

var (
	guideBlock   = regexp.MustCompile("(?s)```sh\n(.*?)```")
	guideAddr    = regexp.MustCompile(`[a-z]\.example:[0-9]+`)
	guideMachine = regexp.MustCompile(`^# On (\S+)\n`)
	guideExport  = regexp.MustCompile(`(?m)^export .*\n`)
)

// guide runs the commands of docs/security.md as written, but that every host:port becomes one on loopback.
type guide struct {
	t        *testing.T
	root     string
	exports  string
	addrs    map[string]string
	machines []string
	output   string
}

func (g *guide) addr(written string) string {
	if g.addrs[written] == "" {
		g.addrs[written] = harness.FreeMetaAddr(g.t)
	}
	return g.addrs[written]
}

func (g *guide) certs() *harness.Certs {
	return &harness.Certs{Root: filepath.Join(g.root, "operator", "certs")}
}

func (g *guide) shell(machine, script string) harness.Command {
	dir := filepath.Join(g.root, machine)
	harness.Check(g.t, "making a machine's directory", os.MkdirAll(dir, 0o700))
	return harness.Command{
		Path: harness.Program(g.t, "bash"), Args: []string{"-e", "-o", "pipefail", "-c", guideAddr.ReplaceAllStringFunc(script, g.addr)},
		Dir: dir, Env: []string{"PATH=" + filepath.Join(g.root, "bin") + ":" + os.Getenv("PATH")},
	}
}

func (g *guide) asOperator(script string) harness.Command {
	return g.shell("operator", copyLocally+g.exports+script)
}

func (g *guide) follow(block string) {
	if !guideMachine.MatchString(block) {
		g.output += g.asOperator(block).Run(g.t)
		g.exports += strings.Join(guideExport.FindAllString(block, -1), "")
		return
	}
	for paragraph := range strings.SplitSeq(block, "\n\n") {
		machine := guideMachine.FindStringSubmatch(paragraph)[1]
		harness.NewProcess(g.t, machine, g.shell(machine, "exec "+guideMachine.ReplaceAllString(paragraph, "")), "").Launch(g.t)
		g.machines = append(g.machines, machine)
	}
	for _, machine := range g.machines {
		harness.Eventually(g.t, "a healthy cluster, as "+machine+" sees it", func(ctx context.Context) error { return g.healthy(ctx, machine) })
	}
}

func (g *guide) healthy(ctx context.Context, machine string) error {
	output, err := g.asOperator("terrace cluster status -o json --certs-dir certs/operators/admin --server " + machine + ":9680").Output(ctx)
	if err != nil {
		return err
	}
	var status struct {
		Healthy bool
		Nodes   []struct{}
	}
	if err := json.Unmarshal([]byte(output), &status); err != nil {
		return err
	}
	if !status.Healthy || len(status.Nodes) != len(g.machines) {
		return fmt.Errorf("the status is %s", output)
	}
	return nil
}

// insidePorts returns a machine's peer port, and both of etcd's.
func (g *guide) insidePorts(machine string) []string {
	members := g.addr(machine + ":2380")
	host, port, _ := net.SplitHostPort(members)
	number, _ := strconv.Atoi(port)
	return []string{g.addr(machine + ":3181"), members, net.JoinHostPort(host, strconv.Itoa(number-1))}
}

func shakeHands(ctx context.Context, addr string, config *tls.Config) (*tls.Conn, error) {
	config = config.Clone()
	config.NextProtos = []string{"h2", "http/1.1"} // etcd's clients speak gRPC.
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return conn.(*tls.Conn), nil
}

func TestTheGuideLeadsToASecuredCluster(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "security.md"))
	harness.Check(t, "reading the guide", err)
	_, section, _ := strings.Cut(string(page), guideHeading)
	section, _, _ = strings.Cut(section, "\n## ")

	g := &guide{t: t, root: harness.TempDir(t), addrs: map[string]string{}}
	harness.Program(t, "kcat")
	harness.Check(t, "making bin", os.Mkdir(filepath.Join(g.root, "bin"), 0o700))
	harness.Check(t, "linking the binary", os.Symlink(harness.Binary(t), filepath.Join(g.root, "bin", "terrace")))
	for _, block := range guideBlock.FindAllStringSubmatch(section, -1) {
		g.follow(block[1])
	}
	if len(g.machines) != 4 || !strings.Contains(g.output, "\nhello\n") {
		t.Fatalf("the guide started %v, and must start four nodes and read its record back:\n%s", g.machines, g.output)
	}
	if members := g.asOperator("terrace meta list").Run(t); strings.Count(members, " up ") != 4 {
		t.Errorf("the members of etcd are\n%s", members)
	}

	t.Run("every port shows the renewed certificate", func(t *testing.T) {
		config := g.certs().TLS(t, g.certs().NodeDir(t, 1))
		for _, machine := range g.machines {
			for _, addr := range append(g.insidePorts(machine), g.addr(machine+":9092"), g.addr(machine+":9680")) {
				harness.Eventually(t, "the renewal at "+addr, func(ctx context.Context) error {
					conn, err := shakeHands(ctx, addr, config)
					if err != nil {
						return err
					}
					defer conn.Close()
					if end := conn.ConnectionState().PeerCertificates[0].NotAfter; end.Before(time.Now().AddDate(1, 6, 0)) {
						return fmt.Errorf("the certificate ends at %v", end)
					}
					return nil
				})
			}
		}
	})

	t.Run("many records cross TLS unchanged", func(t *testing.T) {
		g.asOperator(`user=certs/users/acme/alice~prod
			tls="-b b.example:9092 -t bulk -p 0 -X security.protocol=SSL -X ssl.ca.location=$user/ca.crt"
			tls="$tls -X ssl.certificate.location=$user/tls.crt -X ssl.key.location=$user/tls.key -X enable.idempotence=true"
			seq -f '%0200g' 20000 >sent
			kcat $tls -P -X batch.size=50000 <sent
			kcat $tls -C -c 20000 -q | cmp - sent`).Run(t)
	})

	t.Run("the inside is for nodes", func(t *testing.T) {
		for _, dir := range []string{"", g.certs().OperatorDir(), g.certs().UserDir(t, "acme/alice")} {
			for _, addr := range append(g.insidePorts("a.example"), g.insidePorts("d.example")...) {
				conn, err := shakeHands(t.Context(), addr, g.certs().TLS(t, dir))
				harness.Check(t, "connecting to "+addr, err)
				_, err = conn.Read(make([]byte, 1)) // In TLS 1.3 the verdict comes after the client's handshake.
				conn.Close()
				if err == nil || !strings.Contains(err.Error(), "certificate") {
					t.Errorf("%s, shown the certificate in %q: got %v, want it refused", addr, dir, err)
				}
			}
		}
	})

	t.Run("the CLI says what is missing", func(t *testing.T) {
		g.asOperator("mkdir trust; cp certs/authority/ca.crt trust; terrace certs init --dir other; cp -r other/operators/admin stranger; cp trust/ca.crt stranger").Run(t)
		for command, want := range map[string]string{
			"terrace tenant list --certs-dir trust":                 "token",
			"terrace tenant list --certs-dir certs/nodes/1":         "belongs to no user or operator",
			"terrace tenant list --certs-dir other/operators/admin": "this cluster's ca.crt",
			"terrace tenant list --certs-dir certs":                 "authority's key",
			"terrace tenant list --certs-dir stranger":              "no answer",
			"terrace tenant list --token wrong":                     "the token is not valid",
		} {
			output, err := g.asOperator("! " + command + " 2>&1").Output(t.Context())
			if err != nil || !strings.Contains(output, want) {
				t.Errorf("%s: got %q, %v, want a failure that says %q", command, output, err, want)
			}
		}
	})
}
