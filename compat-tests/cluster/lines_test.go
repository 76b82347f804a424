package cluster

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	// maxBatchBytes has room for the longest line in Go's source tree.
	maxBatchBytes = 2 << 20
	// transferTimeout bounds sending or reading that whole tree.
	transferTimeout = 5 * time.Minute
)

// lineTopic is a topic with a record for each line of some text, and the model of what it must hold.
type lineTopic struct {
	seeds    []string
	clientID string
	name     string
	codec    kgo.CompressionCodec
	sent     [][][]byte // By partition, then by offset.
}

func newLineTopic(t *testing.T, cluster *harness.Cluster, clientID, name string, partitions int) *lineTopic {
	t.Helper()
	client := harness.Client(t, cluster.Seeds(), clientID)
	defer client.Close()
	harness.CreateTopic(t, client, name, partitions, map[string]*string{"max.message.bytes": new(fmt.Sprint(maxBatchBytes))})
	return &lineTopic{
		seeds: cluster.Seeds(), clientID: clientID, name: name, codec: kgo.NoCompression(), sent: make([][][]byte, partitions),
	}
}

// randomTexts returns count texts of lines lines each, with about 100 bytes to a line.
func randomTexts(count, lines int) [][]byte {
	texts := make([][]byte, count)
	for i := range texts {
		for range lines {
			for range 6 {
				texts[i] = fmt.Appendf(texts[i], "%016x", rand.Uint64())
			}
			texts[i] = append(texts[i], '\n')
		}
	}
	return texts
}

// send deals the texts out to the partitions in turn. Every line must be acknowledged, at the offset it is due.
func (l *lineTopic) send(t *testing.T, texts [][]byte) {
	t.Helper()
	client := harness.Client(t, l.seeds, l.clientID, kgo.DefaultProduceTopic(l.name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(l.codec),
		kgo.ProducerBatchMaxBytes(maxBatchBytes), kgo.MaxBufferedRecords(50_000))
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), transferTimeout)
	defer cancel()

	due := l.ends()
	var failure atomic.Pointer[error]
	acknowledged := func(record *kgo.Record, err error) { // franz-go makes these calls one at a time.
		if err == nil && record.Offset != due[record.Partition] {
			err = fmt.Errorf("partition %d gave offset %d, want %d", record.Partition, record.Offset, due[record.Partition])
		}
		due[record.Partition]++
		if err != nil {
			failure.CompareAndSwap(nil, new(err))
		}
	}
	for i, text := range texts {
		partition := i % len(l.sent)
		for line := range bytes.Lines(text) {
			line = bytes.TrimSuffix(line, []byte("\n"))
			l.sent[partition] = append(l.sent[partition], line)
			client.Produce(ctx, &kgo.Record{Partition: int32(partition), Value: line}, acknowledged)
		}
	}
	harness.Check(t, "sending to "+l.name, client.Flush(ctx))
	if err := failure.Load(); err != nil {
		t.Fatalf("sending to %s: %v", l.name, *err)
	}
}

// ends returns each partition's end offset.
func (l *lineTopic) ends() []int64 {
	ends := make([]int64, len(l.sent))
	for partition, lines := range l.sent {
		ends[partition] = int64(len(lines))
	}
	return ends
}

// text returns every line sent so far, a partition after another.
func (l *lineTopic) text() string {
	var text bytes.Buffer
	for _, lines := range l.sent {
		for _, line := range lines {
			text.Write(line)
			text.WriteByte('\n')
		}
	}
	return text.String()
}

// readAll has a new group read exactly what was sent, and commit.
func (l *lineTopic) readAll(t *testing.T, group string) {
	t.Helper()
	l.readFrom(t, group, make([]int64, len(l.sent)))
}

// readFrom has a group, which must resume at the given offsets, read exactly the rest, and commit.
func (l *lineTopic) readFrom(t *testing.T, group string, next []int64) {
	t.Helper()
	client := harness.Client(t, l.seeds, l.clientID, kgo.ConsumerGroup(group), kgo.ConsumeTopics(l.name),
		kgo.DisableAutoCommit(), kgo.FetchMaxWait(200*time.Millisecond))
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), transferTimeout)
	defer cancel()

	var left int64
	for partition, end := range l.ends() {
		left += end - next[partition]
	}
	for left > 0 {
		fetches := client.PollFetches(ctx)
		harness.Check(t, fmt.Sprintf("%s reading at offsets %v of %v", l.clientID, next, l.ends()), fetches.Err())
		for record := range fetches.RecordsAll() {
			sent, offset := l.sent[record.Partition], next[record.Partition]
			if record.Offset != offset || offset >= int64(len(sent)) {
				t.Fatalf("partition %d: got offset %d, want %d of %d", record.Partition, record.Offset, offset, len(sent))
			}
			if record.Value == nil || !bytes.Equal(record.Value, sent[offset]) {
				t.Fatalf("partition %d, offset %d: got %.200q, want %.200q", record.Partition, offset, record.Value, sent[offset])
			}
			next[record.Partition]++
			left--
		}
	}
	harness.Check(t, "committing", client.CommitUncommittedOffsets(ctx))

	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, l.name)
	harness.Check(t, "listing offsets", err)
	for partition, want := range l.ends() {
		if got := ends[l.name][int32(partition)]; got.Err != nil || got.Offset != want {
			t.Fatalf("partition %d ends at %d (%v), want %d", partition, got.Offset, got.Err, want)
		}
	}
}

// resume sends more texts, and has a group that had read everything read only those.
func (l *lineTopic) resume(t *testing.T, group string, texts [][]byte) {
	t.Helper()
	committed := l.ends()
	l.send(t, texts)
	l.readFrom(t, group, committed)
}

func expectText(t *testing.T, what, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	at := 0
	for at < len(got) && at < len(want) && got[at] == want[at] {
		at++
	}
	t.Errorf("%s: got %d bytes, want %d; from byte %d, got %.200q, want %.200q", what, len(got), len(want), at, got[at:], want[at:])
}
