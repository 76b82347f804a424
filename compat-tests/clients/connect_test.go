package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestConnect has a distributed worker copy a topic, exactly once. The worker is killed and the cluster restarted, so
// the connector and its position must come back from Connect's compacted topics.
func TestConnect(t *testing.T) {
	t.Parallel()
	const partitions, each = 2, 100
	s, bound := startWithListener(t)
	s.createTopic(t, "events", partitions)
	s.produceNumbers(t, "events", partitions, 0, each)

	worker, url := newConnectWorker(t, bound)
	worker.Start(t)
	config, err := json.Marshal(map[string]string{
		"connector.class":                  "org.apache.kafka.connect.mirror.MirrorSourceConnector",
		"topics":                           "events",
		"source.cluster.alias":             "copied",
		"source.cluster.bootstrap.servers": bound,
		"target.cluster.bootstrap.servers": bound,
		"source.consumer.isolation.level":  "read_committed",
		"replication.factor":               "-1",
		"emit.offset-syncs.enabled":        "false",
		"sync.topic.acls.enabled":          "false",
	})
	harness.Check(t, "encoding the connector", err)
	harness.Eventually(t, "the connector to be accepted", func(ctx context.Context) error {
		_, err := call(ctx, http.MethodPut, url+"/connectors/copy/config", string(config))
		return err
	})
	copies := s.tail(t, "copied.events")
	copies.await(t, partitions*each, worker)
	s.expectInNamespace(t) // Brokers forget their clients when they restart.

	worker.Kill(t)
	if s.terrace != nil {
		s.terrace.Stop(t)
		s.terrace.Start(t)
	}
	s.produceNumbers(t, "events", partitions, each, each)
	worker.Start(t)
	copies.await(t, 2*partitions*each, worker)
	for partition := range partitions {
		expectText(t, fmt.Sprint("partition ", partition), copies.values(partition), strings.Join(numbers(0, 2*each), " "))
	}
	harness.Eventually(t, "the connector and its task to run", func(ctx context.Context) error {
		status, err := call(ctx, http.MethodGet, url+"/connectors/copy/status", "")
		if err == nil && strings.Count(status, `"state":"RUNNING"`) != 2 {
			err = fmt.Errorf("the status is %s", status)
		}
		return err
	})
	s.expectInNamespace(t)
}

func newConnectWorker(t *testing.T, bootstrap string) (worker *harness.Process, url string) {
	url = "http://" + harness.FreeAddr(t)
	properties := writeFile(t,
		"bootstrap.servers="+bootstrap,
		"listeners="+url,
		"group.id=connect",
		"plugin.path="+mirrorPlugin(t),
		"plugin.discovery=service_load",
		"key.converter=org.apache.kafka.connect.converters.ByteArrayConverter",
		"value.converter=org.apache.kafka.connect.converters.ByteArrayConverter",
		"exactly.once.source.support=enabled",
		"config.storage.topic=connect-configs", "config.storage.replication.factor=-1",
		"offset.storage.topic=connect-offsets", "offset.storage.replication.factor=-1", "offset.storage.partitions=3",
		"status.storage.topic=connect-status", "status.storage.replication.factor=-1",
		"session.timeout.ms=6000", "heartbeat.interval.ms=500", "scheduled.rebalance.max.delay.ms=0")
	command := harness.KafkaTool(t, "org.apache.kafka.connect.cli.ConnectDistributed", properties)
	return harness.NewProcess(t, "connect", command, url+"/health"), url
}

// mirrorPlugin returns a plugin path with MirrorMaker's connectors, since Connect itself comes with none.
func mirrorPlugin(t *testing.T) string {
	path := t.TempDir()
	dir := filepath.Join(path, "mirror")
	harness.Check(t, "making the plugin", os.Mkdir(dir, 0o700))
	for _, pattern := range []string{"connect-mirror-*.jar", "kafka-clients-*.jar"} {
		jars, err := filepath.Glob(filepath.Join(harness.Tool(t, "connect-mirror/lib"), pattern))
		harness.Check(t, "finding the plugin's jars", err)
		for _, jar := range jars {
			harness.Check(t, "making the plugin", os.Symlink(jar, filepath.Join(dir, filepath.Base(jar))))
		}
	}
	return path
}
