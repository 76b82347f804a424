package clients

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// tail reads the committed records of a topic from its start.
type tail struct {
	client  *kgo.Client
	records []*kgo.Record
}

func (s server) tail(t *testing.T, topic string, options ...kgo.Opt) *tail {
	t.Helper()
	defaults := []kgo.Opt{
		kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.MetadataMaxAge(time.Second), // The topic may not exist yet.
	}
	return &tail{client: s.client(t, append(defaults, options...)...)}
}

// await reads until there are count records, and fails at once if the program that writes them exits.
func (r *tail) await(t *testing.T, count int, writer *harness.Process) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%d records", count), func(ctx context.Context) error {
		if writer != nil && !writer.Running() {
			t.Fatalf("%s exited", writer.Name)
		}
		if len(r.records) < count {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			fetches := r.client.PollFetches(ctx)
			r.records = append(r.records, fetches.Records()...)
			if len(r.records) < count {
				return fmt.Errorf("got %d, and the errors %v", len(r.records), fetches.Errors())
			}
		}
		return nil
	})
}

// values returns what was read from a partition, with spaces between.
func (r *tail) values(partition int) string {
	var values []string
	for _, record := range r.records {
		if int(record.Partition) == partition {
			values = append(values, string(record.Value))
		}
	}
	return strings.Join(values, " ")
}

// produceNumbers writes the same run of numbers to each partition.
func (s server) produceNumbers(t *testing.T, topic string, partitions, first, count int) {
	t.Helper()
	var records []*kgo.Record
	for partition := range int32(partitions) {
		for i := first; i < first+count; i++ {
			number := []byte(strconv.Itoa(i))
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Key: number, Value: number})
		}
	}
	produce(t, s.client(t, kgo.RecordPartitioner(kgo.ManualPartitioner())), records...)
}

func produce(t *testing.T, client *kgo.Client, records ...*kgo.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	harness.Check(t, "producing", client.ProduceSync(ctx, records...).FirstErr())
}

// writeFile returns the path of a new file that holds the lines.
func writeFile(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	harness.Check(t, "writing a file", os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	return path
}

// call returns the body of an HTTP reply, and also an error unless its status is a success.
func call(ctx context.Context, method, url, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", response.Status, reply)
	}
	return string(reply), err
}
