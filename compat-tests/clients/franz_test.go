package clients

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

// franzTests are those of franz-go's integration tests that use the given brokers, and need neither transactions,
// share groups nor the KIP-848 group protocol. A subtest is named where its siblings do.
//
// TestConsumeRegex is left out: it wants __consumer_offsets in Metadata, and docs/compatibility.md lists that
// topic's absence as a difference from Kafka.
var franzTests = []string{
	"TestAddRemovePartitions",
	"TestClient_Produce",
	"TestClient_ProduceLargeMessages",
	"TestConsumeMaxDecompressBatchBytes",
	"TestConsumeTopicRetrieval",
	"TestConsumeTopicRetrieval_Many",
	"TestDirectPartitionPurge",
	"TestGroupETL/cooperative-sticky",
	"TestGroupETL/cooperative-sticky/static",
	"TestGroupETL/range",
	"TestGroupSimple/classic",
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
	"TestUnknownGroupOffsetFetchPinned",
}

const franzTimeout = 6 * time.Minute

func TestFranzGo(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "kgo.test")
	harness.Command{
		Path:    harness.Program(t, "go"),
		Args:    []string{"test", "-c", "-vet=off", "-o", binary, "github.com/twmb/franz-go/pkg/kgo"},
		Timeout: franzTimeout,
	}.Run(t)

	s := startServer(t, 3, "")
	if s.terrace != nil {
		// The tests' client ID is fixed, so a rule brings them to the tenant.
		s.terrace.Admin(t, "route", "add", "--exact", "kgo", namespace)
	}
	var patterns []string
	for _, name := range franzTests {
		patterns = append(patterns, "^"+strings.ReplaceAll(name, "/", "$/^")+"$")
	}
	output, err := harness.Command{
		Path: binary,
		Args: []string{
			"-test.v", "-test.parallel=8", "-test.timeout=" + franzTimeout.String(),
			"-test.run=" + strings.Join(patterns, "|"), "-test.skip=TestGroupETL/.*/848",
		},
		Env:     []string{"KGO_SEEDS=" + s.bootstrap(), "KGO_TEST_RF=1", "KGO_TEST_RECORDS=2000", "KGO_LOG_LEVEL=none"},
		Timeout: franzTimeout + time.Minute,
	}.Output(t.Context())
	if err != nil {
		t.Errorf("%v", err)
	}
	// These tests skip when a version is not advertised, so each must be seen to pass.
	for _, name := range franzTests {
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
	s.expectInNamespace(t)
}
