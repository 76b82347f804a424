package differential

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

const compatibilityPage = "../../docs/compatibility.md"

// An allowance is a difference that one line of the compatibility page explains. That line is marked with its name.
type allowance struct {
	name    string
	pattern *regexp.Regexp // Of "path: Kafka's value => Terrace's".
	// scripted ones hold only for the requests that a script marks with allowing.
	scripted bool
}

func anywhere(name string, patterns ...string) allowance {
	return allowance{name: name, pattern: regexp.MustCompile("^(" + strings.Join(patterns, "|") + ")$")}
}

func scripted(name string, patterns ...string) allowance {
	a := anywhere(name, patterns...)
	a.scripted = true
	return a
}

// atTheWrongBroker is the one allowance that only TestAtTheWrongBroker needs.
const atTheWrongBroker = "share-leader"

var allowances = []allowance{
	anywhere("messages", `.*\.((Acknowledge)?ErrorMessage|Documentation): .*`),
	anywhere("apis", `ApiVersions\.ApiKeys\[\d+\]: present => absent`),
	anywhere("old-versions", `ApiVersions\.ApiKeys\[\d+\]\.MinVersion: (1 => 0|2 => [01])`),
	anywhere("features",
		`ApiVersions\.\w+Features\[(kraft|streams|eligible\.leader\.replicas)\.version\]: present => absent`,
		`ApiVersions\.SupportedFeatures\[.*\](\.MinVersion: .*|: absent => present)`, `ApiVersions\.FinalizedFeaturesEpoch: \d+ => 2`),
	anywhere("transaction-topic", `.*\[(TOPIC )?__transaction_state\]: present => absent`),
	scripted("internal-topics", `.*ErrorCode: \w+ => TOPIC_AUTHORIZATION_FAILED`),

	scripted("auto-creation", `Metadata\.Topics\[.*`),
	scripted("replicas", `CreateTopics\.Topics\[.*`),
	scripted("remote-configs", `CreateTopics\.Topics\[.*`),
	anywhere("segment-defaults",
		`.*Configs\[segment\.(bytes|ms)\](\.ConfigSynonyms\[.*\])?\.Value: "(1073741824|604800000)" => "(268435456|14400000)"`),
	anywhere("min-insync", `.*Configs\[min\.insync\.replicas\](\.Source|\.IsDefault|\.ConfigSynonyms\[.*\](\.Source)?): .*`),
	scripted("broker-configs", `DescribeConfigs\.Resources\[.*`),
	scripted("repeated-resource", `DescribeConfigs\.Resources\[[^]]*\]: present => absent`),
	scripted("altering-brokers", `\w+\.Resources\[BROKER 1\]\.ErrorCode: 0 => INVALID_REQUEST`),
	anywhere("config-resources", `ListConfigResources\.ConfigResources\[BROKER_LOGGER 1\]: present => absent`),
	anywhere("log-dirs", `DescribeLogDirs\.Dirs\[\]\.(Dir: .*|(Total|Usable)Bytes: \d+ => -1)`),

	scripted("record-offsets", `Produce\.Topics\[.*`),
	scripted("unknown-producer", `Produce\.Topics\[.*`),
	anywhere("refused-start-offset", `Produce\..*\.LogStartOffset: \d+ => -1`),
	anywhere("whole-batches", `Fetch\..*\.RecordBatches\[-1\]: present => absent`),
	anywhere("first-bad-record", `Produce\..*\.ErrorRecords\[[1-9]\d*\]: present => absent`),
	scripted("retry-time", `Produce\..*\.LogAppendTime: \d+ => -1`),

	scripted("checked-commit", `TxnOffsetCommit\..*\.ErrorCode: 0 => INVALID_PRODUCER_ID_MAPPING`),
	scripted("forced-abort", `Fetch\..*\.RecordBatches\[2\]\.(Header\.Records|Digest): .*`, `DescribeProducers\..*\.CoordinatorEpoch: 0 => -1`),
	anywhere("group-partition", `DescribeTransactions\..*\.Topics\[__consumer_offsets\]\.Partitions: \[\d\] => \[\d\]`),
	scripted("deleted-greatest", `ListOffsets\..*\.(Timestamp|Offset|LeaderEpoch): \d+ => -?\d+`),
	scripted("last-offset", `DeleteGroups\..*\.ErrorCode: 0 => GROUP_ID_NOT_FOUND`),
	scripted("repeated-group", `(DescribeGroups|ShareGroupDescribe)\.Groups\[[^]]*\]: present => absent`),
	anywhere("assignment-pace", `DescribeConfigs\..*\.Configs\[(consumer|share)\.(assignment\.interval\.ms|assignor\.offload\.enable)\].*`),
	anywhere("own-group-configs", `DescribeConfigs\..*\.Configs\[(consumer\.exclusive|share\.order\.by\.key|share\.redelivery\.delay\.ms)\]: absent => present`),
	scripted("dead-letter-name", `IncrementalAlterConfigs\..*\.ErrorCode: 0 => INVALID_CONFIG`),

	scripted("previous-epoch", `ShareGroupHeartbeat\.Assignment: null => .*`),
	scripted("share-assignment", `ShareGroupHeartbeat\.Assignment\.TopicPartitions\[.*\]: absent => present`, `ShareGroupHeartbeat\.MemberEpoch: 2 => 3`),
	scripted("share-start", `DescribeShareGroupOffsets\..*\.StartOffset: \d+ => \d+`),
	scripted("share-deleted", `ShareFetch\..*\.Acquired: "\[\[4 7 1\]\]" => "\[\[5 7 1\]\]"`),
	anywhere("letter-headers", `DeadLetters\[.*\]\.Headers\[trace\]: absent => present`),
	scripted("share-failures", `DescribeShareGroupOffsets\.Groups\[[^]]*\]\.(ErrorCode: UNKNOWN_SERVER_ERROR => .*|Topics\[.*\]: absent => present)`,
		`ShareAcknowledge\.(ErrorCode: UNKNOWN_SERVER_ERROR => 0|AcquisitionLockTimeoutMillis: 0 => \d+|Topics\[.*\]: absent => present)`),
	scripted("share-stateless", `DeleteGroups\..*\.ErrorCode: UNKNOWN_SERVER_ERROR => 0`,
		`DeleteShareGroupOffsets\..*\.(ErrorCode: UNKNOWN_TOPIC_OR_PARTITION => 0|TopicID: .*)`),
	scripted("share-overshoot", `ShareFetch\..*\.(Acquired: "\[\[0 3 2\]\]" => "\[\[0 1 2\]\]"|Batches\[2\]: present => absent)`),
	scripted(atTheWrongBroker, `ShareAcknowledge\..*\.(ErrorCode: UNKNOWN_TOPIC_OR_PARTITION => NOT_LEADER_FOR_PARTITION|LeaderID: 0 => 1)`,
		`ShareAcknowledge\.NodeEndpoints\[\]: absent => present`),
	anywhere("share-packing", `ShareFetch\..*\.Packing: .*`),
}

func allow(difference string, expected []string) (name string, allowed bool) {
	for _, a := range allowances {
		if (!a.scripted || slices.Contains(expected, a.name)) && a.pattern.MatchString(difference) {
			return a.name, true
		}
	}
	return "", false
}

var elementNames = regexp.MustCompile(`\[[^]]*\]+`)

// kindOf drops the names that differ from one run of a scenario to the next.
func kindOf(difference string) string { return elementNames.ReplaceAllString(difference, "[]") }

func TestAllowancesAreThoseOfTheCompatibilityPage(t *testing.T) {
	page, err := os.ReadFile(compatibilityPage)
	harness.Check(t, "reading the page", err)
	marks := map[string]int{}
	for _, row := range regexp.MustCompile(`(?m)^\| .+ <!-- differential: (\S+) --> \| .+ \|$`).FindAllSubmatch(page, -1) {
		marks[string(row[1])]++
	}
	for _, a := range allowances {
		if marks[a.name] != 1 {
			t.Errorf("%d rows of %s end their first cell with <!-- differential: %s -->, want 1", marks[a.name], compatibilityPage, a.name)
		}
		delete(marks, a.name)
	}
	for name := range marks {
		t.Errorf("%s has a row marked %q, and there is no such allowance", compatibilityPage, name)
	}
}
