package schemas

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/terrace/terrace/compat-tests/harness"
)

const namespace = "acme/prod"

// site is the namespace in one cluster.
type site struct {
	*harness.Cluster
	clientID string
}

// url is the namespace's registry on a node. Nodes are counted round.
func (s site) url(node int) string {
	return s.Nodes[node%len(s.Nodes)].URL() + "/registry/" + namespace
}

func (s site) registry(t *testing.T, node int) *sr.Client {
	client, err := sr.NewClient(sr.URLs(s.url(node)), sr.HTTPClient(patientHTTP))
	harness.Check(t, "making a registry client", err)
	return client
}

func (s site) client(t *testing.T) *kgo.Client { return harness.Client(t, s.Seeds(), s.clientID) }

func (s site) serializers(t *testing.T, action string, node int) {
	python(t, "serializers.py", action, strings.Join(s.Seeds(), ","), s.clientID, s.url(node))
}

func python(t *testing.T, program string, args ...string) string {
	return harness.Command{Path: harness.Tool(t, "python/bin/python"), Args: append([]string{"-B", filepath.Join("python", program)}, args...)}.Run(t)
}

// TestSchemas shares one cluster between the clients, destroys it, and goes on from its archive.
func TestSchemas(t *testing.T) {
	s3 := harness.StartMinIO(t)
	old := site{Cluster: harness.StartTerrace(t, harness.Nodes(3))}
	s3.CreateStore(t, old.Cluster, "cold", "minio")
	old.clientID = old.CreateNamespace(t, namespace, "schemas.validate=payload", "offload.store=cold", "offload.parquet=on")
	client := old.client(t)
	for _, topic := range []string{"avro", "protobuf", "json", "headed", "strict"} {
		harness.CreateTopic(t, client, topic, 1, nil)
	}
	harness.CreateTopic(t, client, "by-id", 1, map[string]*string{"schemas.validate": new("id")})
	harness.CreateTopic(t, client, "orders", 1, map[string]*string{"schemas.validate": new("off")})

	t.Run("confluent-kafka", func(t *testing.T) {
		old.serializers(t, "produce", 0)
		old.serializers(t, "consume", 1)
	})
	t.Run("franz-go", func(t *testing.T) { managesSubjects(t, old) })
	t.Run("concurrent registration", func(t *testing.T) { registersConcurrently(t, old) })
	t.Run("validation", func(t *testing.T) { refusesRecords(t, old) })
	t.Run("evolution", func(t *testing.T) { evolve(t, old) })
	if t.Failed() {
		return
	}
	saved := allSchemas(t, old)
	old.Admin(t, "offload", "run", namespace)
	old.Kill(t)
	for _, node := range old.Nodes {
		harness.Check(t, "destroying the cluster", os.RemoveAll(node.DataDir))
	}

	t.Run("cat", func(t *testing.T) { decodesArchive(t, s3) })
	t.Run("DuckDB", func(t *testing.T) { wantColumns(t, s3.Mirror(t, namespace+"/parquet")) })
	t.Run("export", func(t *testing.T) {
		dir := harness.TempDir(t)
		s3.Archive(t, "minio", "export", namespace, "--to", dir).Run(t)
		wantColumns(t, dir)
	})
	t.Run("restore", func(t *testing.T) {
		fresh := site{harness.StartTerrace(t, harness.Nodes(1)), old.clientID}
		s3.CreateStore(t, fresh.Cluster, "cold", "minio")
		restores(t, fresh, saved)
	})
}
