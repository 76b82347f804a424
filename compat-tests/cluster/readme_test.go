package cluster

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

var (
	shellBlock  = regexp.MustCompile("(?s)```sh\n(.*?)```")
	usesServer  = regexp.MustCompile(`(?m)^(bin/terrace|kcat) `)
	sentMessage = regexp.MustCompile(`echo (\w+) \| kcat `)
)

// TestReadme runs the README's examples as written, but for the server's ports. Each ends by printing the message
// that the first one sent.
func TestReadme(t *testing.T) {
	readme, err := os.ReadFile(filepath.Join(harness.Root(t), "README.md"))
	harness.Check(t, "reading the README", err)
	message := sentMessage.FindSubmatch(readme)
	if message == nil {
		t.Fatalf("the README has no example that matches %q", sentMessage)
	}

	// The examples run in what looks like a clone after `make run`.
	node := harness.StartTerrace(t, harness.Nodes(1)).Nodes[0]
	clone := t.TempDir()
	harness.Check(t, "making bin", os.Mkdir(filepath.Join(clone, "bin"), 0o700))
	harness.Check(t, "linking the binary", os.Symlink(harness.Binary(t), filepath.Join(clone, "bin", "terrace")))
	harness.Check(t, "linking the data", os.Symlink(node.DataDir, filepath.Join(clone, "data")))
	harness.Program(t, "kcat")

	ranKcat := false
	for _, block := range shellBlock.FindAllStringSubmatch(string(readme), -1) {
		if !usesServer.MatchString(block[1]) {
			continue
		}
		script := strings.ReplaceAll(block[1], "127.0.0.1:9092", node.KafkaAddr)
		output := harness.Command{
			Path: harness.Program(t, "bash"), Args: []string{"-e", "-o", "pipefail", "-c", script},
			Dir: clone, Env: []string{"TERRACE_SERVER=" + node.URL()},
		}.Run(t)
		if !strings.HasSuffix("\n"+output, "\n"+string(message[1])+"\n") {
			t.Errorf("the example\n%s\ndoes not end by printing %q:\n%s", script, message[1], output)
		}
		ranKcat = ranKcat || sentMessage.MatchString(script)
	}
	if !ranKcat {
		t.Error("the kcat example is not in a block marked sh")
	}
}
