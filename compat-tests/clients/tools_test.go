package clients

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// toolbox runs Kafka's tools against a server's bound listener.
type toolbox struct {
	server
	url, bound string
}

func startToolbox(t *testing.T, classPath string, s server, bound string) toolbox {
	t.Helper()
	addr := harness.FreeAddr(t)
	_, port, err := net.SplitHostPort(addr)
	harness.Check(t, "taking a port", err)
	b := toolbox{server: s, url: "http://" + addr, bound: bound}
	harness.NewProcess(t, "tools", harness.Java(t, classPath, "ToolServer", port), b.url+"/ready").Start(t)
	return b
}

func TestTools(t *testing.T) {
	t.Parallel()
	classPath := compileJava(t, "java/tools", "kafka")
	s, bound := startWithListener(t)
	b := startToolbox(t, classPath, s, bound)

	t.Run("topics", b.topics)
	t.Run("configs", b.configs)
	t.Run("offsets-topic", b.offsetsTopic)
	t.Run("groups", b.groups)
	t.Run("group-configs", b.groupConfigs)
	t.Run("share-groups", b.shareGroups)
	t.Run("offsets", b.offsets)
	t.Run("log-dirs", b.logDirs)
	t.Run("transactions", b.transactions)
	t.Run("perf", b.perf)
	t.Run("cluster", b.cluster)
	t.Run("client-quotas", b.clientQuotas)
	s.expectInNamespace(t)
}

// try runs a tool's class with the words that follow it. The output, in which each run of spaces counts as one, must
// match every pattern. Some tools print an error and exit with 0.
func (b toolbox) try(ctx context.Context, line string, patterns ...string) error {
	words := strings.Fields(line)
	words = append([]string{words[0], "--bootstrap-server", b.bound}, words[1:]...)
	output, err := call(ctx, http.MethodPost, b.url+"/run", strings.Join(words, "\n"))
	if err != nil {
		return fmt.Errorf("%s: %w", line, err)
	}
	output = regexp.MustCompile(`[ \t]+`).ReplaceAllString(output, " ")
	if regexp.MustCompile(`Exception|(?m)^Error`).MatchString(output) {
		return fmt.Errorf("%s printed an error:\n%s", line, output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			return fmt.Errorf("%s printed no %#q:\n%s", line, pattern, output)
		}
	}
	return nil
}

// run is for a command that changes something.
func (b toolbox) run(t *testing.T, line string, patterns ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	harness.Check(t, "running a tool", b.try(ctx, line, patterns...))
}

// see is for a command that only looks, at a broker that may not have heard of the last change yet.
func (b toolbox) see(t *testing.T, line string, patterns ...string) {
	t.Helper()
	harness.Eventually(t, "a tool's output", func(ctx context.Context) error { return b.try(ctx, line, patterns...) })
}

func (b toolbox) fail(t *testing.T, line, reason string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	if err := b.try(ctx, line); err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("%s: got %v, want %s", line, err, reason)
	}
}

func (b toolbox) topics(t *testing.T) {
	const tool = "TopicCommand --topic managed "
	b.run(t, tool+"--create --partitions 2 --config retention.ms=3600000", "Created topic managed")
	b.fail(t, tool+"--create", "TopicExistsException")
	b.see(t, "TopicCommand --list", "^managed$")
	b.run(t, tool+"--alter --partitions 3")
	b.see(t, tool+"--describe", `PartitionCount: 3 .*retention.ms=3600000`, `Partition: 2 Leader: \d Replicas: \d Isr: \d`)
	b.see(t, tool+"--describe --under-replicated-partitions", `\A\z`)
	b.see(t, tool+"--describe --unavailable-partitions", `\A\z`)
	b.run(t, tool+"--delete")
	b.see(t, tool+"--list", `\A\s*\z`)
}

func (b toolbox) configs(t *testing.T) {
	const tool = "ConfigCommand --entity-type topics --entity-name configured "
	b.createTopic(t, "configured", 1)
	b.run(t, tool+"--alter --add-config retention.ms=7200000,cleanup.policy=[compact,delete]", "Completed updating")
	b.see(t, tool+"--describe", `^ retention.ms=7200000 `, `^ cleanup.policy=compact,delete `)
	b.fail(t, tool+"--alter --add-config retention.ms=soon", "InvalidConfigurationException")
	b.run(t, tool+"--alter --delete-config retention.ms", "Completed updating")
	b.see(t, tool+"--describe --all", `^ retention.ms=604800000 `, `^ cleanup.policy=compact,delete `)
	b.see(t, "ConfigCommand --entity-type topics --describe", "configs for topic configured")
	b.see(t, "ConfigCommand --entity-type brokers --entity-name 1 --describe --all", `^ message.max.bytes=1048588 `)
}

func (b toolbox) groups(t *testing.T) {
	const tool = "consumer.group.ConsumerGroupCommand --timeout 60000 "
	b.createTopic(t, "grouped", 2)
	b.produceNumbers(t, "grouped", 2, 0, 10)
	member := b.tail(t, "grouped", kgo.ConsumerGroup("readers"), kgo.DisableAutoCommit())
	member.await(t, 20, nil)
	harness.Check(t, "committing", member.client.CommitUncommittedOffsets(t.Context()))

	b.see(t, tool+"--list --state", `^readers Stable`)
	b.see(t, "GroupsCommand --list", `^readers Classic consumer`)
	b.see(t, tool+"--group readers --describe", `^readers grouped 1 10 10 0 \S+ /127.0.0.1 `+b.clientID)
	b.see(t, tool+"--group readers --describe --members", b.clientID+" 2")
	b.fail(t, tool+"--group readers --delete", "GroupNotEmptyException")
	member.client.Close()

	b.see(t, tool+"--group readers --describe --state", ` Empty 0`)
	b.run(t, tool+"--group readers --reset-offsets --topic grouped --shift-by -3 --execute", `readers grouped 0 7`)
	b.see(t, tool+"--group readers --describe", `^readers grouped 0 7 10 3 `, `^readers grouped 1 7 10 3 `)
	b.run(t, tool+"--group readers --delete-offsets --topic grouped:0", `^grouped 0 Successful`)
	b.see(t, tool+"--group readers --describe", `CLIENT-ID ?\nreaders grouped 1 7 10 3 .*\s*\z`)
	b.run(t, tool+"--group readers --delete", "was successful")
	b.see(t, tool+"--list", `\A\s*\z`)
}

func (b toolbox) offsets(t *testing.T) {
	const tool = "GetOffsetShell --topic trimmed --time "
	b.createTopic(t, "trimmed", 2)
	b.produceNumbers(t, "trimmed", 2, 0, 10)
	plan := writeFile(t, `{"version": 1, "partitions": [{"topic": "trimmed", "partition": 1, "offset": 4}]}`)
	b.run(t, "DeleteRecordsCommand --offset-json-file "+plan, `trimmed-1 low_watermark: 4`)
	b.see(t, tool+"latest", `^trimmed:0:10$`, `^trimmed:1:10$`)
	b.see(t, tool+"earliest", `^trimmed:0:0$`, `^trimmed:1:4$`)
	b.see(t, tool+"earliest-local", `^trimmed:0:0$`, `^trimmed:1:4$`)
	b.see(t, tool+"1000", `^trimmed:0:0$`, `^trimmed:1:4$`)
	b.see(t, tool+"max-timestamp", `^trimmed:0:\d$`)
}

func (b toolbox) logDirs(t *testing.T) {
	b.createTopic(t, "sized", 1)
	client := b.client(t, kgo.ProducerBatchCompression(kgo.NoCompression()))
	produce(t, client, &kgo.Record{Topic: "sized", Value: make([]byte, 50_000)})
	b.see(t, "LogDirsCommand --describe --topic-list sized", `"partition":"sized-0","size":50\d\d\d,`)
}

func (b toolbox) transactions(t *testing.T) {
	const tool = "TransactionsCommand "
	b.createTopic(t, "paid", 1)
	producer := b.client(t, kgo.TransactionalID("payer"), kgo.TransactionTimeout(2*harness.Patience))
	harness.Check(t, "beginning a transaction", producer.BeginTransaction())
	produce(t, producer, &kgo.Record{Topic: "paid"})
	id, epoch, err := producer.ProducerID(t.Context())
	harness.Check(t, "getting the producer's ID", err)

	b.see(t, tool+"list", fmt.Sprintf(`^payer \d %d Ongoing`, id))
	b.see(t, tool+"describe --transactional-id payer", fmt.Sprintf(`payer %d %d Ongoing .* paid-0`, id, epoch))
	b.see(t, tool+"describe-producers --topic paid --partition 0", fmt.Sprintf(`^%d %d -?\d+ 0 \d+ 0`, id, epoch))
	b.see(t, tool+"find-hanging --topic paid --partition 0 --max-transaction-timeout 0", `\ATopic .*\s*\z`)
	b.run(t, tool+"forceTerminateTransaction --transactionalId payer")
	b.see(t, tool+"describe-producers --topic paid --partition 0", fmt.Sprintf(`^%d .* None`, id))
	if err := producer.EndTransaction(t.Context(), kgo.TryCommit); err == nil {
		t.Error("a terminated transaction was committed")
	}
}

func (b toolbox) perf(t *testing.T) {
	const producer = "ProducerPerformance --topic measured --num-records 2000 --record-size 100 --throughput -1"
	b.createTopic(t, "measured", 3)
	b.run(t, producer, `^2000 records sent`)
	b.run(t, producer+" --transactional-id measurer --transaction-duration-ms 50", `^2000 records sent`)
	b.run(t, "ConsumerPerformance --topic measured --num-records 4000 --timeout 60000", `, 4000, `)
	b.run(t, "EndToEndLatency --topic timed --num-records 20 --producer-acks all --record-size 100", `^Avg latency`)
}

func (b toolbox) cluster(t *testing.T) {
	b.see(t, "BrokerApiVersionsCommand", `Fetch\(1\): 4 to 18`)
	b.see(t, "FeatureCommand describe", `transaction.version .*FinalizedVersionLevel: 2`, `group.version .*FinalizedVersionLevel: 1`)
	b.run(t, "LeaderElectionCommand --election-type preferred --all-topic-partitions")
	b.see(t, "reassign.ReassignPartitionsCommand --list", "No partition reassignments")
}
