package archive

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	rowTopic      = "orders"
	rowPartitions = 2
)

// row is a record as the Python programs print it, with its bytes in hex.
type row struct {
	Partition int32
	Offset    int64
	Timestamp int64
	Key       *string
	Value     *string
	Headers   [][2]*string
}

func hexOrNull(data []byte) *string {
	if data == nil {
		return nil
	}
	return new(hex.EncodeToString(data))
}

func rowOf(record *kgo.Record) row {
	r := row{record.Partition, record.Offset, record.Timestamp.UnixMilli(), hexOrNull(record.Key), hexOrNull(record.Value), [][2]*string{}}
	for _, header := range record.Headers {
		r.Headers = append(r.Headers, [2]*string{new(hex.EncodeToString([]byte(header.Key))), hexOrNull(header.Value)})
	}
	return r
}

func wantRows(t *testing.T, what string, got, want []row) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if !reflect.DeepEqual(got[i], want[i]) {
			a, _ := json.Marshal(got[i])
			b, _ := json.Marshal(want[i])
			t.Fatalf("%s has\n%s, want\n%s", what, a, b)
		}
	}
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s has %d rows, want %d", what, len(got), len(want))
	}
}

// awkwardRecords has null, empty and binary bytes, repeated headers, and times over three days that do not rise.
func awkwardRecords(label string, count int) []*kgo.Record {
	var records []*kgo.Record
	for i := range count {
		bytes := [][]byte{nil, {}, {0, '\n', 0xff}, fmt.Appendf(nil, "%s %d", label, i), []byte(strings.Repeat(label, 50))}
		record := &kgo.Record{
			Topic: rowTopic, Partition: int32(i % rowPartitions), Key: bytes[i%5], Value: bytes[i/5%5], Timestamp: time.Now().AddDate(0, 0, -(i % 3)),
		}
		for j := range i % 4 {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: "trace é", Value: bytes[(i+j)%5]})
		}
		records = append(records, record)
	}
	return records
}

// rowSite is a namespace of a cluster.
type rowSite struct {
	*harness.Cluster
	clientID string
}

func (s rowSite) client(t *testing.T, options ...kgo.Opt) *kgo.Client {
	return harness.Client(t, s.Seeds(), s.clientID, append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
}

func (s rowSite) produce(t *testing.T, label string, codec kgo.CompressionCodec) {
	client := s.client(t, kgo.ProducerBatchCompression(codec))
	harness.Check(t, "producing", client.ProduceSync(t.Context(), awkwardRecords(label, 60)...).FirstErr())
}

func (s rowSite) transact(t *testing.T, label string, outcome kgo.TransactionEndTry) {
	client := s.client(t, kgo.TransactionalID(label), kgo.ProducerBatchCompression(kgo.NoCompression()))
	harness.Check(t, "beginning a transaction", client.BeginTransaction())
	harness.Check(t, "producing", client.ProduceSync(t.Context(), awkwardRecords(label, 20)...).FirstErr())
	harness.Check(t, "ending a transaction", client.EndTransaction(t.Context(), outcome))
}

// ends returns the partitions' end offsets, once no transaction is open.
func (s rowSite) ends(t *testing.T) (ends []int64) {
	admin := kadm.NewClient(s.client(t))
	harness.Eventually(t, "the end offsets", func(ctx context.Context) error {
		stable, err := admin.ListCommittedOffsets(ctx, rowTopic)
		listed, endErr := admin.ListEndOffsets(ctx, rowTopic)
		if err := cmp.Or(err, endErr, stable.Error(), listed.Error()); err != nil {
			return err
		}
		ends = nil
		for partition := range int32(rowPartitions) {
			if ends = append(ends, listed[rowTopic][partition].Offset); stable[rowTopic][partition].Offset != ends[partition] {
				return fmt.Errorf("partition %d has an open transaction", partition)
			}
		}
		return nil
	})
	return ends
}

// consume returns what a read_committed consumer gets, by partition and offset.
func (s rowSite) consume(t *testing.T) []row {
	ends, next := s.ends(t), make([]int64, rowPartitions)
	client := s.client(t, kgo.ConsumeTopics(rowTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var rows []row
	for !slices.Equal(next, ends) {
		fetches := client.PollFetches(ctx)
		harness.Check(t, fmt.Sprintf("consuming from %v to %v", next, ends), fetches.Err())
		for record := range fetches.RecordsAll() {
			if next[record.Partition] = record.Offset + 1; !record.Attrs.IsControl() {
				rows = append(rows, rowOf(record))
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(a.Partition, b.Partition) })
	return rows
}

func python(t *testing.T, program string, args ...string) harness.Command {
	return harness.Command{Path: harness.Tool(t, "python/bin/python"), Args: append([]string{"-B", filepath.Join("python", program)}, args...)}
}

func parseRows(t *testing.T, lines string) (rows []row) {
	for line := range strings.Lines(lines) {
		var r row
		harness.Check(t, "decoding "+line, json.Unmarshal([]byte(line), &r))
		rows = append(rows, r)
	}
	return rows
}

// documented returns the blocks of docs/archive.md that are in a language.
func documented(t *testing.T, language string) (blocks []string) {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "archive.md"))
	harness.Check(t, "reading the docs", err)
	for _, rest := range strings.Split(string(page), "```"+language+"\n")[1:] {
		block, _, _ := strings.Cut(rest, "```")
		blocks = append(blocks, block)
	}
	return blocks
}

// wantParquet runs the documented queries on a directory that stands for the store.
func wantParquet(t *testing.T, dir string, want []row, ends []int64) {
	t.Helper()
	local := strings.NewReplacer("s3://archive/terrace", dir, "2026-03-01", "2000-01-01")
	queries := documented(t, "sql")
	wantRows(t, "DuckDB", parseRows(t, python(t, "query_parquet.py", "records", local.Replace(queries[0])).Run(t)), want)
	var complete []int64
	harness.Check(t, "decoding the markers", json.Unmarshal([]byte(python(t, "query_parquet.py", "markers", local.Replace(queries[1])).Run(t)), &complete))
	if !slices.Equal(complete, ends) {
		t.Errorf("the markers say %v, and the partitions end at %v", complete, ends)
	}
}
