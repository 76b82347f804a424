package archive

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/terrace/terrace/compat-tests/harness"
)

const restoredNamespace = "acme/prod"

// TestTheBucketOutlivesItsCluster writes one archive, reads it with other programs, and rebuilds from it.
func TestTheBucketOutlivesItsCluster(t *testing.T) {
	s3 := harness.StartMinIO(t)
	old := rowSite{Cluster: harness.StartTerrace(t, harness.Nodes(1))}
	s3.CreateStore(t, old.Cluster, "cold", "aws")
	old.clientID = old.CreateNamespace(t, restoredNamespace, "offload.store=cold", "offload.parquet=on", "retention.time=30d")
	harness.CreateTopic(t, old.client(t), rowTopic, rowPartitions, map[string]*string{"max.message.bytes": new("123456")})
	registry, err := sr.NewClient(sr.URLs(old.Nodes[0].URL()+"/registry/"+restoredNamespace), sr.HTTPClient(&http.Client{Timeout: harness.Patience}))
	harness.Check(t, "making a registry client", err)
	_, err = registry.CreateSchema(t.Context(), "unused", sr.Schema{Schema: `"int"`}) // Readers must not take its object for a state.
	harness.Check(t, "registering a schema", err)

	old.produce(t, "plain", kgo.NoCompression())
	old.transact(t, "aborted", kgo.TryAbort)
	old.Admin(t, "offload", "run", restoredNamespace)
	old.produce(t, "zipped", kgo.GzipCompression())
	old.transact(t, "committed", kgo.TryCommit)
	ends, rows := old.ends(t), old.consume(t)
	if len(rows) != 60+60+20 {
		t.Fatalf("a consumer gets %d records", len(rows))
	}
	var positions kadm.Offsets
	positions.AddOffset(rowTopic, 0, 17, -1)
	harness.Check(t, "committing", kadm.NewClient(old.client(t)).CommitAllOffsets(t.Context(), "billing", positions))
	old.Admin(t, "offload", "run", restoredNamespace)

	// The disks and etcd are destroyed.
	old.Kill(t)
	harness.Check(t, "destroying the cluster", os.RemoveAll(old.Nodes[0].DataDir))

	t.Run("DuckDB", func(t *testing.T) { wantParquet(t, s3.Mirror(t, restoredNamespace+"/parquet"), rows, ends) })
	t.Run("export", func(t *testing.T) {
		dir := harness.TempDir(t)
		s3.Archive(t, "minio", "export", restoredNamespace, "--to", dir).Run(t)
		wantParquet(t, dir, rows, ends)
	})
	t.Run("Python under the documented policy", func(t *testing.T) {
		s3.SetPolicy(t, strings.ReplaceAll(documented(t, "json")[0], "arn:aws:iam::111122223333:role/acme-analysts", "*"))
		wantRows(t, "the Python reader", readInPython(t, s3), rows)
		_, err := python(t, "read_archive.py", s3.Endpoint+"/archive", "terrace/acme/production", rowTopic).Output(t.Context())
		if err == nil || !strings.Contains(err.Error(), "403") {
			t.Errorf("reading another namespace gives %v", err)
		}
	})

	fresh := rowSite{harness.StartTerrace(t, harness.Nodes(3)), old.clientID}
	s3.CreateStore(t, fresh.Cluster, "inherited", "minio")
	if !t.Run("read-only", func(t *testing.T) { restoresReadOnly(t, s3, fresh, rows) }) {
		return
	}
	t.Run("take-over", func(t *testing.T) { takesOver(t, s3, fresh, rows, ends) })
}

func readInPython(t *testing.T, s3 *harness.MinIO) []row {
	return parseRows(t, python(t, "read_archive.py", s3.Endpoint+"/archive", "terrace/"+restoredNamespace, rowTopic).Run(t))
}

func restoresReadOnly(t *testing.T, s3 *harness.MinIO, fresh rowSite, rows []row) {
	before := s3.Objects(t, restoredNamespace, "")
	fresh.Admin(t, "archive", "restore", "inherited", restoredNamespace)
	wantRows(t, "the new cluster", fresh.consume(t), rows)

	admin := kadm.NewClient(fresh.client(t))
	positions, err := admin.FetchOffsets(t.Context(), "billing")
	if harness.Check(t, "fetching the group's offsets", err); positions[rowTopic][0].At != 17 {
		t.Errorf("the group is at %+v", positions)
	}
	described, err := admin.DescribeTopicConfigs(t.Context(), rowTopic)
	harness.Check(t, "describing the topic", err)
	for key, want := range map[string]string{"max.message.bytes": "123456", "retention.ms": "2592000000"} {
		if !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == key && c.MaybeValue() == want }) {
			t.Errorf("%s is not %s", key, want)
		}
	}

	produced := fresh.client(t).ProduceSync(t.Context(), awkwardRecords("refused", 1)...).FirstErr()
	_, created := admin.CreateTopic(t.Context(), 1, -1, nil, "another")
	var cut kadm.Offsets
	cut.AddOffset(rowTopic, 0, 5, -1)
	trimmed, err := admin.DeleteRecords(t.Context(), cut)
	harness.Check(t, "deleting records", err)
	for _, err := range []error{produced, created, trimmed.Error()} {
		if !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("got %v, want POLICY_VIOLATION", err)
		}
	}
	same := func(a, b minio.ObjectInfo) bool { return a.Key == b.Key && a.ETag == b.ETag }
	if after := s3.Objects(t, restoredNamespace, ""); !slices.EqualFunc(before, after, same) {
		t.Errorf("the bucket had %d objects, and has %d that differ", len(before), len(after))
	}
}

func takesOver(t *testing.T, s3 *harness.MinIO, fresh rowSite, restored []row, ends []int64) {
	fresh.Admin(t, "archive", "restore", "inherited", restoredNamespace, "--take-over")
	fresh.produce(t, "later", kgo.NoCompression())
	fresh.transact(t, "aborted", kgo.TryAbort)
	rows := fresh.consume(t)
	wantRows(t, "the new cluster", slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.Offset >= ends[r.Partition] }), restored)
	if len(rows) != len(restored)+60 {
		t.Fatalf("%d records follow the restored ones", len(rows)-len(restored))
	}

	fresh.Admin(t, "offload", "run", restoredNamespace)
	wantRows(t, "the Python reader", readInPython(t, s3), rows)
	wantParquet(t, s3.Mirror(t, restoredNamespace+"/parquet"), rows, fresh.ends(t))
	s3.Archive(t, "aws", "verify").Run(t)

	fresh.Admin(t, "namespace", "delete", "--yes", restoredNamespace)
	harness.Eventually(t, "the deleted namespace to leave the bucket", func(context.Context) error {
		if left := s3.Objects(t, restoredNamespace, ""); len(left) > 0 {
			return fmt.Errorf("%d objects are left, such as %s", len(left), left[0].Key)
		}
		return nil
	})
}
