package clients

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// franzTests are those of franz-go's integration tests that use the given brokers, but for the exceptions that the
// README lists. A test passes only if all its subtests do.
var franzTests = []string{
	"TestGroupETL",
	"TestTxnEtl",
	"TestShareGroupETL",
	"TestAddRemovePartitions",
	"TestClient_Produce",
	"TestClient_ProduceLargeMessages",
	"TestConsumeMaxDecompressBatchBytes",
	"TestConsumeRegex",
	"TestConsumeRegexShareSkipsInternal",
	"TestConsumeTopicRetrieval",
	"TestConsumeTopicRetrieval_Many",
	"TestDirectPartitionPurge",
	"TestGroupSimple",
	"TestIssue1034",
	"TestIssue325",
	"TestIssue337",
	"TestIssue434",
	"TestIssue523",
	"TestIssue648",
	"TestIssue769",
	"TestIssue810",
	"TestIssue831",
	"TestIssue865",
	"TestIssueFetchLargerThanBrokerMaxReadBytes",
	"TestIssueProduceSyncManualPartitionNegativeDoesNotPanic",
	"TestPauseIssue489",
	"TestPauseIssueOct2023",
	"TestPing",
	"TestPooling",
	"TestShareGroup",
	"TestShareGroupAckOnClose",
	"TestShareGroupOffsetsAdmin",
	"TestUnknownGroupOffsetFetchPinned",
}

// franzScramTests need a listener with auth, which the harness's Kafka lacks.
var franzScramTests = []string{"TestSCRAMAuth", "TestSCRAMAuthBadCredentials"}

// franzFirstTest takes records of __consumer_offsets for those that it waits for, and can then end too soon. So it runs
// before any group has committed.
const franzFirstTest = "Test848RegexBrokerResolves"

const franzTimeout = 6 * time.Minute

// raiseDeliveryLimits gives each group that has configs the highest delivery limit, until stop is called.
// TestShareGroupETL has some ten consumers that release what they have fetched, and waits for ever for a record that
// meets five of them, the default limit. It makes up its groups' names, and configures them before it produces.
func (s server) raiseDeliveryLimits(t *testing.T) (stop func()) {
	t.Helper()
	client := s.client(t)
	ctx, cancel := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		raised := map[string]bool{}
		for ticks := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-ticks {
			listed, err := (&kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeGroupConfig)}}).RequestWith(ctx, client)
			for i := 0; err == nil && i < len(listed.ConfigResources); i++ {
				if group := listed.ConfigResources[i].Name; !raised[group] {
					resp, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
						ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
						Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.delivery.count.limit", Value: new("25")}},
					}}}).RequestWith(ctx, client)
					raised[group] = err == nil && resp.Resources[0].ErrorCode == 0
				}
			}
		}
		if len(raised) == 0 {
			t.Error("no group's delivery limit was raised")
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

func TestFranzGo(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "kgo.test")
	harness.Command{
		Path:    harness.Program(t, "go"),
		Args:    []string{"test", "-c", "-vet=off", "-o", binary, "github.com/twmb/franz-go/pkg/kgo"},
		Timeout: franzTimeout,
	}.Run(t)

	s, gated := startWithExtraListener(t, "sasl", ",auth")
	tests := franzTests
	env := []string{"KGO_SEEDS=" + s.bootstrap(), "KGO_TEST_RF=1", "KGO_TEST_RECORDS=2000", "KGO_LOG_LEVEL=none"}
	if s.terrace != nil {
		// The tests' client ID is fixed, so a rule brings them to the tenant.
		s.terrace.Admin(t, "route", "add", "--exact", "kgo", namespace)
		createUsers(t, s.terrace, "acme/alice")
		tests = slices.Concat(tests, franzScramTests)
		env = append(env, "KGO_TEST_SCRAM_SEEDS="+gated, "KGO_TEST_SCRAM=alice:"+rightPassword)
	}
	runFranzTests(t, binary, env, franzFirstTest)
	defer s.raiseDeliveryLimits(t)()
	runFranzTests(t, binary, env, tests...)
	s.expectInNamespace(t)
}

func runFranzTests(t *testing.T, binary string, env []string, tests ...string) {
	t.Helper()
	output, err := harness.Command{
		Path: binary,
		Args: []string{
			"-test.v", "-test.parallel=8", "-test.timeout=" + franzTimeout.String(),
			"-test.run=^(" + strings.Join(tests, "|") + ")$",
		},
		Env:     env,
		Timeout: franzTimeout + time.Minute,
	}.Output(t.Context())
	if err != nil {
		t.Errorf("%v", err)
	}
	// These tests skip when a version is not advertised, so each must be seen to pass.
	for _, name := range tests {
		if !strings.Contains(output, "--- PASS: "+name+" (") {
			t.Errorf("%s did not pass", name)
		}
	}
	if strings.Contains(output, "--- SKIP") {
		t.Error("a test was skipped")
	}
	if t.Failed() {
		t.Logf("the whole output:\n%s", output)
	}
}
