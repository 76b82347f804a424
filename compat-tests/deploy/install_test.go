package deploy

import (
	"context"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

// buildTimeout is enough to compile everything on a busy machine.
const buildTimeout = 20 * time.Minute

func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	return harness.Command{
		Path: harness.Program(t, "bash"), Args: []string{"-e", "-o", "pipefail", "-c", script}, Dir: dir, Env: env, Timeout: buildTimeout,
	}.Run(t)
}

// TestInstallFromArchive builds for this machine alone. Without -trimpath, it reuses what `make build` compiled.
func TestInstallFromArchive(t *testing.T) {
	dir := harness.TempDir(t)
	name := "terrace-v0.0.0-test-" + runtime.GOOS + "-" + runtime.GOARCH
	shell(t, harness.Root(t), "make dist TRIMPATH=false VERSION=v0.0.0-test DIST="+dir+" PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	if got := shell(t, dir, "sha256sum --check SHA256SUMS; tar -xzf "+name+".tar.gz"); got != name+".tar.gz: OK\n" {
		t.Errorf("the checksums: %s", got)
	}
	dir = filepath.Join(dir, name)
	shell(t, dir, "ls LICENSE docs/install.md deploy/systemd/terrace.service deploy/prometheus/rules.yml")
	binary, err := elf.Open(dir + "/terrace")
	harness.Check(t, "opening the binary", err)
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary is not static")
	}
	if got := shell(t, dir, "./terrace version"); !strings.Contains(got, " v0.0.0-test\n") {
		t.Errorf("the version:\n%s", got)
	}
	tryInstalled(t, dir+"/terrace")
}

// TestInstallFromClone builds what is committed. In another directory that compiles every package again.
func TestInstallFromClone(t *testing.T) {
	if os.Getenv("COMPAT_CLONE") == "" {
		t.Skip("takes minutes: set COMPAT_CLONE=1")
	}
	dir := harness.TempDir(t)
	shell(t, dir, "git clone --quiet file://"+harness.Root(t)+" clone; make -C clone build; mv clone/bin/terrace .; rm -rf clone")
	tryInstalled(t, dir+"/terrace")
}

// tryInstalled runs the first try of docs/install.md, in an empty directory.
func tryInstalled(t *testing.T, binary string) {
	t.Setenv("COMPAT_TERRACE", binary)
	node := harness.StartTerrace(t, harness.Nodes(1)).Nodes[0]
	script := regexp.MustCompile("(?s)```sh\n(terrace tenant create .*?)```").FindStringSubmatch(read(t, "docs/install.md"))
	if script == nil {
		t.Fatal("docs/install.md has no first try")
	}
	got := shell(t, t.TempDir(), script[1],
		"PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"), "TERRACE_SERVER="+node.URL(), "TERRACE_BROKERS="+node.KafkaAddr)
	if !strings.HasSuffix(got, "\nhello\n") {
		t.Errorf("the first try prints:\n%s", got)
	}
}

// TestSystemdUnit starts the unit's command with its configuration, and no systemd.
func TestSystemdUnit(t *testing.T) {
	dir := harness.TempDir(t)
	here := strings.NewReplacer("/usr/local/bin/terrace", harness.Binary(t), "/etc/terrace", dir, "/var/lib/terrace", dir+"/state")
	unit := here.Replace(read(t, "deploy/systemd/terrace.service"))
	write(t, dir+"/terrace.yaml", here.Replace(read(t, "deploy/systemd/terrace.yaml")))
	argv, addr := strings.Fields(regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(unit)[1]), harness.FreeAddr(t)
	node := harness.NewProcess(t, "terrace", harness.Command{Path: argv[0], Args: argv[1:], Env: []string{
		"TERRACE_HTTP_ADDR=" + addr, "TERRACE_KAFKA_ADDR=" + harness.FreeAddr(t), "TERRACE_PEER_ADDR=" + harness.FreeAddr(t),
	}}, "http://"+addr+"/readyz")
	node.Start(t)
	node.Stop(t)
	shell(t, dir, "ls state/journal")

	// The keys in comments must exist too. An unknown one is refused before the log's level is.
	all := regexp.MustCompile(`(?m)^#([a-z])`).ReplaceAllString(read(t, "deploy/systemd/terrace.yaml"), "$1")
	refused := harness.Command{Path: argv[0], Args: []string{"serve", "--config", write(t, dir+"/all.yaml", all), "--log-level", "none"}}
	if _, err := refused.Output(context.Background()); err == nil || !strings.Contains(err.Error(), "choose debug") {
		t.Errorf("the configuration with every key: %v", err)
	}

	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Log("systemd-analyze is missing, so the unit's own settings are not checked")
		return
	}
	write(t, dir+"/terrace.service", unit)
	if got := shell(t, dir, "systemd-analyze verify ./terrace.service 2>&1"); strings.Contains(got, "terrace.service") {
		t.Errorf("systemd-analyze verify:\n%s", got)
	}
}
