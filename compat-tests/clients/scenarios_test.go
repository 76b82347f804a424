package clients

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// program is a client library behind the command line SCENARIO BOOTSTRAP CLIENT_ID TOPIC.
type program struct {
	name  string
	build func(*testing.T) harness.Command
}

var programs = []program{
	{"confluent-kafka", python},
	{"java-2.8.2", java("kafka-clients-2.8.2")},
	{"java-4.4.0", java("kafka-clients-4.4.0")},
}

func python(t *testing.T) harness.Command {
	return harness.Command{Path: harness.Tool(t, "python/bin/python"), Args: []string{"python/scenarios.py"}}
}

func java(jars string) func(*testing.T) harness.Command {
	return func(t *testing.T) harness.Command {
		sources, err := filepath.Glob("java/*.java")
		harness.Check(t, "finding the Java sources", err)
		classes, libraries := t.TempDir(), harness.ClassPath(t, jars)
		options := []string{"-J-XX:TieredStopAtLevel=1", "-cp", libraries, "-d", classes}
		harness.Command{Path: harness.Program(t, "javac"), Args: append(options, sources...)}.Run(t)
		return harness.Java(t, classes+string(os.PathListSeparator)+libraries, "Scenarios")
	}
}

func (s server) runScenario(t *testing.T, command harness.Command, scenario string) {
	t.Helper()
	command.Args = append(command.Args[:len(command.Args):len(command.Args)], scenario, s.bootstrap(), s.clientID, topicFor(t))
	command.Run(t)
}

func TestLibraries(t *testing.T) {
	s := startServer(t, 3, "")
	scenarios := []string{"records", "times", "commits", "eager", "cooperative", "static", "admin-topics", "admin-groups"}
	for _, p := range programs {
		t.Run(p.name, func(t *testing.T) {
			command := p.build(t)
			t.Run("codecs", func(t *testing.T) {
				s.runScenario(t, command, "codecs")
				s.expectCompressed(t, topicFor(t))
			})
			for _, scenario := range scenarios {
				t.Run(scenario, func(t *testing.T) { s.runScenario(t, command, scenario) })
			}
		})
	}
	s.expectInNamespace(t)
}
