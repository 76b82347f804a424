package cluster

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/terrace/terrace/compat-tests/harness"
)

// It checks what is reported and what is left, and no speed.
func TestBenchCommand(t *testing.T) {
	c := harness.StartTerrace(t, harness.Nodes(1))
	clientID := c.CreateNamespace(t, "acme/prod")
	bench := func(args ...string) harness.Command {
		return c.Nodes[0].CLI(append([]string{"bench", "-b", c.Seeds()[0], "--client-id", clientID, "--duration", "100ms", "--partitions", "2"}, args...)...)
	}

	var results []map[string]any
	harness.Check(t, "reading the results", json.Unmarshal([]byte(bench("latency", "transactions", "-o", "json").Run(t)), &results))
	if len(results) != 2 || results[0]["workload"] != "latency" || results[0]["p99_ms"] == nil || results[1]["commits_per_second"] == nil {
		t.Errorf("got %v", results)
	}
	for want, args := range map[string][]string{
		`unknown workload "bulky"`:   {"bulky"},
		"unknown topic config":       {"--topic-config", "retension.ms=1"},
		"MESSAGE_TOO_LARGE":          {"latency", "--topic-config", "max.message.bytes=200"},
		"needs its password":         {"--user", "alice"},
		"--partitions must be from ": {"--partitions", "0"},
	} {
		if _, err := bench(args...).Output(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("bench %v: got %v, want %q", args, err, want)
		}
	}
	left, err := kadm.NewClient(harness.Client(t, c.Seeds(), clientID)).ListTopics(t.Context())
	if err != nil || len(left) > 0 {
		t.Errorf("the topics %v are left: %v", left.Names(), err)
	}
}
