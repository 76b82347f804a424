package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestDrivers writes and reads a real S3 server through each driver, and reads with one what the other wrote.
func TestDrivers(t *testing.T) {
	for driver, other := range map[string]string{"aws": "minio", "minio": "aws"} {
		t.Run(driver, func(t *testing.T) {
			const namespace = "acme/prod"
			s3 := harness.StartMinIO(t)
			cluster := harness.StartTerrace(t, harness.Nodes(1))
			holdsNoLedger := asEmptyAsAtFirst(t, cluster)
			s3.CreateStore(t, cluster, "cold", driver)
			topic := newLineTopic(t, cluster, cluster.CreateNamespace(t, namespace, "offload.store=cold"), "orders", 1)

			// A small segment, and one of 40 MB, which is uploaded in parts.
			for _, lines := range []int{100, 400_000} {
				topic.send(t, randomTexts(1, lines))
				cluster.Admin(t, "offload", "run", "--free", namespace)
			}
			logs := s3.Objects(t, namespace+"/topics", ".log")
			inParts := func(object minio.ObjectInfo) bool { return strings.Contains(object.ETag, "-") }
			if !slices.ContainsFunc(logs, inParts) {
				t.Errorf("none of %d segments was uploaded in parts", len(logs))
			}
			awaitLedgerBytes(t, cluster, "the ledgers to leave the disk", holdsNoLedger)

			// A restart empties the caches, which leaves only the bucket to read from.
			cluster.Stop(t)
			cluster.Start(t)
			topic.readAll(t, "readers")
			cluster.Stop(t)

			if listing := s3.Archive(t, other, "ls").Run(t); !strings.Contains(listing, "orders") {
				t.Errorf("the archive's listing lacks the topic:\n%s", listing)
			}
			s3.Archive(t, other, "verify").Run(t)
			expectText(t, "the archive", s3.Archive(t, other, "cat", namespace+"/orders").Run(t), topic.text())
		})
	}
}

// TestKafkaReadsTheArchive gives an archived segment, under its own name, to Kafka's DumpLogSegments.
func TestKafkaReadsTheArchive(t *testing.T) {
	const namespace = "acme/prod"
	s3 := harness.StartMinIO(t)
	cluster := harness.StartTerrace(t, harness.Nodes(1))
	s3.CreateStore(t, cluster, "cold", "aws")
	topic := newLineTopic(t, cluster, cluster.CreateNamespace(t, namespace, "offload.store=cold"), "orders", 1)

	// The second segment does not begin at offset 0, and holds a batch in each codec.
	topic.send(t, randomTexts(1, 7))
	cluster.Admin(t, "offload", "run", namespace)
	first := topic.ends()[0]
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	for name, codec := range codecs {
		topic.codec = codec
		topic.send(t, [][]byte{[]byte(strings.Repeat(strings.Repeat(name, 50)+"\n", 20))})
	}
	cluster.Admin(t, "offload", "run", namespace)

	logs := s3.Objects(t, namespace+"/topics", ".log")
	if len(logs) != 2 {
		t.Fatalf("the bucket has %d segments, want 2", len(logs))
	}
	dump := harness.KafkaTool(t, "org.apache.kafka.tools.DumpLogSegments", "--print-data-log", "--files", s3.Download(t, logs[1].Key)).Run(t)

	var got, want strings.Builder
	for line := range strings.Lines(dump) {
		if record, isRecord := strings.CutPrefix(line, "| offset: "); isRecord {
			offset, _, _ := strings.Cut(record, " ")
			_, value, _ := strings.Cut(record, " payload: ")
			got.WriteString(offset + " " + value)
		} else if strings.HasPrefix(line, "Found ") || strings.Contains(line, "isvalid: false") {
			t.Errorf("Kafka finds fault: %s", line)
		}
	}
	for i, value := range topic.sent[0][first:] {
		fmt.Fprintf(&want, "%d %s\n", first+int64(i), value)
	}
	expectText(t, "the records that Kafka printed", got.String(), want.String())
	for name := range codecs {
		if !strings.Contains(dump, "compresscodec: "+name) {
			t.Errorf("Kafka saw no batch with the codec %s", name)
		}
	}
}
