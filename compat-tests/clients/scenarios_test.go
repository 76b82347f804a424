package clients

import (
	"slices"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// program is a client library behind the command line SCENARIO BOOTSTRAP CLIENT_ID TOPIC.
type program struct {
	name  string
	build func(*testing.T) harness.Command
	extra []string // Scenarios that not every library has.
}

var programs = []program{
	{"confluent-kafka", python, []string{"consumer-protocol"}},
	{"java-2.8.2", java("kafka-clients-2.8.2"), nil},
	{"java-4.4.0", java("kafka-clients-4.4.0"), []string{"consumer-protocol", "migration"}},
}

func python(t *testing.T) harness.Command {
	return harness.Command{Path: harness.Tool(t, "python/bin/python"), Args: []string{"python/scenarios.py"}}
}

func java(jars string) func(*testing.T) harness.Command {
	return func(t *testing.T) harness.Command {
		return harness.Java(t, compileJava(t, "java", jars), "Scenarios")
	}
}

// compileJava compiles a directory's sources against a set of jars, and returns the class path of both.
func compileJava(t *testing.T, dir, jars string, moreDirs ...string) string {
	t.Helper()
	return harness.CompileJava(t, jars, append(moreDirs, dir)...)
}

func (s server) runScenario(t *testing.T, command harness.Command, scenario string) {
	t.Helper()
	command.Args = append(command.Args[:len(command.Args):len(command.Args)], scenario, s.bootstrap(), s.clientID, topicFor(t))
	command.Run(t)
}

func TestLibraries(t *testing.T) {
	s := startServer(t, 3, "")
	scenarios := []string{
		"records", "times", "commits", "eager", "cooperative", "static", "transactions",
		"admin-topics", "admin-groups", "admin-changes",
	}
	for _, p := range programs {
		t.Run(p.name, func(t *testing.T) {
			command := p.build(t)
			t.Run("codecs", func(t *testing.T) {
				s.runScenario(t, command, "codecs")
				s.expectCompressed(t, topicFor(t))
			})
			for _, scenario := range slices.Concat(p.extra, scenarios) {
				t.Run(scenario, func(t *testing.T) {
					t.Parallel()
					s.runScenario(t, command, scenario)
				})
			}
		})
	}
	t.Run("queues", s.queues)
	s.expectInNamespace(t)
}
