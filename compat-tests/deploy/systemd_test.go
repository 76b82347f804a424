package deploy

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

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
	_, err := os.Stat(dir + "/state/journal")
	harness.Check(t, "finding the journal in the state directory", err)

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
	verify := harness.Command{Path: "sh", Args: []string{"-c", "systemd-analyze verify ./terrace.service 2>&1"}, Dir: dir}
	if got := verify.Run(t); strings.Contains(got, "terrace.service") {
		t.Errorf("systemd-analyze verify:\n%s", got)
	}
}
