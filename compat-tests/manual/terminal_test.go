package manual

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

// buildTimeout is enough to compile everything on a busy machine.
const buildTimeout = 20 * time.Minute

// prelude ends the servers if a step fails, and gives a server the time to start that a reader would.
const prelude = `set -e -o pipefail
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
await() { until curl --noproxy '*' --fail --silent --output /dev/null "$1"; do kill -0 $! || return; sleep 0.1; done; }
`

// The addresses in the pages. Each is replaced by a free one.
const (
	kafkaAddr        = "127.0.0.1:9092"
	httpAddr         = "127.0.0.1:9680"
	s3Addr           = "127.0.0.1:9000"
	minioConsoleAddr = "127.0.0.1:9001"
)

var (
	startsTerrace = regexp.MustCompile(`(?m)^(terrace serve|make .*\brun)\b.*&$`)
	startsMinIO   = regexp.MustCompile(`(?m)^minio server .*&$`)
	showsFailure  = regexp.MustCompile(`(?m)^terrace: `)
)

// follow runs the steps in one shell in dir, with the directories of path ahead on PATH, and checks what they print.
func follow(t *testing.T, dir string, steps []step, path ...string) {
	t.Helper()
	var pairs []string
	for _, addr := range []string{kafkaAddr, httpAddr, s3Addr, minioConsoleAddr} {
		pairs = append(pairs, addr, harness.FreeAddr(t))
	}
	here, outputs := strings.NewReplacer(pairs...), harness.TempDir(t)
	output := func(i int) string { return filepath.Join(outputs, strconv.Itoa(i)) }

	harness.Program(t, "curl")
	script := prelude
	for i, s := range steps {
		script += s.script(output(i))
	}
	_, err := harness.Command{
		Path: harness.Program(t, "bash"), Args: []string{"-c", here.Replace(script)}, Dir: dir, Timeout: buildTimeout,
		Env: []string{
			"PATH=" + strings.Join(append(path, os.Getenv("PATH")), ":"), "MAKEFLAGS=", "MAKELEVEL=",
			here.Replace("TERRACE_KAFKA_ADDR=" + kafkaAddr), here.Replace("TERRACE_BROKERS=" + kafkaAddr),
			here.Replace("TERRACE_HTTP_ADDR=" + httpAddr), here.Replace("TERRACE_SERVER=http://" + httpAddr),
			"TERRACE_PEER_ADDR=" + harness.FreeAddr(t),
		},
	}.Output(t.Context())

	compared, last := 0, ""
	for i, s := range steps {
		printed, notRun := os.ReadFile(output(i))
		if notRun != nil {
			break
		}
		last = fmt.Sprintf("under %q:\n%sprints:\n%s", s.heading, s.commands, printed)
		if s.shown == "" {
			continue
		}
		if compared++; !matches(here.Replace(s.shown), string(printed)) {
			t.Errorf("%sbut the page shows:\n%s", last, s.shown)
		}
	}
	if err != nil {
		t.Errorf("the shell stopped %s%v", last, errors.Unwrap(err))
	} else if compared == 0 {
		t.Error("the page shows no output")
	}
	if t.Failed() {
		t.Log(shell(t, dir, "find . -maxdepth 3 -name '*.log' -exec tail -v -n 20 {} +"))
	}
}

// script runs the step with its output in a file. It must fail if the page shows an error, and only then.
func (s step) script(output string) string {
	commands := s.commands
	switch {
	case showsFailure.MatchString(s.shown):
		commands = "if {\n" + commands + "}; then echo '(and its exit status is 0)'; exit 1; fi\n"
	case startsTerrace.MatchString(commands):
		commands += "await http://" + httpAddr + "/readyz\n"
	case startsMinIO.MatchString(commands):
		commands += "await http://" + s3Addr + "/minio/health/cluster\n"
	}
	return "{\n" + commands + "} >'" + output + "' 2>&1\n"
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	return harness.Command{
		Path: harness.Program(t, "bash"), Args: []string{"-e", "-o", "pipefail", "-c", script}, Dir: dir, Timeout: buildTimeout,
	}.Run(t)
}

// replace changes commands that cannot run as written, and fails if the page no longer has them.
func replace(t *testing.T, steps []step, written, instead string) {
	t.Helper()
	found := false
	for i := range steps {
		found = found || strings.Contains(steps[i].commands, written)
		steps[i].commands = strings.ReplaceAll(steps[i].commands, written, instead)
	}
	if !found {
		t.Fatalf("no command in the page has %q", written)
	}
}
