package cluster

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestSourceTreeThroughBothTiers is the main job. On three nodes with MinIO, two tenants each send the Go
// toolchain's source tree, a record a line, to a topic of the same name. Most of it is offloaded and leaves the
// bookies. Groups read it all back across the tier boundary, also after every node is killed, and the archive gives
// up its part with no cluster running.
func TestSourceTreeThroughBothTiers(t *testing.T) {
	const topicName, partitions = "source", 3
	s3 := harness.StartMinIO(t)
	cluster := harness.StartTerrace(t, harness.Nodes(3))
	holdsNoLedger := asEmptyAsAtFirst(t, cluster)
	s3.CreateStore(t, cluster, "cold", "minio")

	// The tenants send the files in opposite orders, so a record that reached the wrong one would show.
	files := sourceTree(t)
	reversed := slices.Clone(files)
	slices.Reverse(reversed)
	tenants := []*struct {
		namespace string
		files     [][]byte
		codec     kgo.CompressionCodec
		topic     *lineTopic
		archived  string
	}{
		{namespace: "acme/prod", files: files, codec: kgo.NoCompression()},
		{namespace: "globex/prod", files: reversed, codec: kgo.SnappyCompression()},
	}
	cold := len(files) * 9 / 10

	for _, tenant := range tenants {
		clientID := cluster.CreateNamespace(t, tenant.namespace, "offload.store=cold", "ledger.max-size=8MiB")
		tenant.topic = newLineTopic(t, cluster, clientID, topicName, partitions)
		tenant.topic.codec = tenant.codec
		tenant.topic.send(t, tenant.files[:cold])
		tenant.archived = tenant.topic.text()
		harness.Eventually(t, "the policy to offload sealed ledgers", func(context.Context) error {
			if manifests := s3.Objects(t, tenant.namespace+"/topics", ".json"); len(manifests) < partitions {
				return fmt.Errorf("%s has %d manifests", tenant.namespace, len(manifests))
			}
			return nil
		})
	}

	// Within the deletion lag every bookie still holds everything. Without one, only the open ledgers stay.
	uncompressed := int64(len(tenants[0].archived))
	awaitLedgerBytes(t, cluster, "every bookie to hold a copy", func(held int64) bool { return held > uncompressed })
	for _, tenant := range tenants {
		cluster.SetPolicies(t, tenant.namespace, "offload.deletion-lag=0s")
	}
	const openLedgerBytes = 2 * partitions * (8<<20 + maxBatchBytes)
	awaitLedgerBytes(t, cluster, "sealed ledgers to leave the disks", func(held int64) bool { return held < openLedgerBytes })
	for _, tenant := range tenants {
		cluster.Admin(t, "offload", "run", "--free", tenant.namespace)
	}
	awaitLedgerBytes(t, cluster, "the rest to leave the disks", holdsNoLedger)

	// The last files stay on the bookies, even once a crash has sealed their ledgers.
	for _, tenant := range tenants {
		cluster.SetPolicies(t, tenant.namespace, "offload.after-age=unlimited")
		tenant.topic.send(t, tenant.files[cold:])
	}
	for _, tenant := range tenants {
		tenant.topic.readAll(t, "readers")
	}

	cluster.Kill(t)
	cluster.Start(t)
	for _, tenant := range tenants {
		tenant.topic.readAll(t, "after-the-crash")
		tenant.topic.resume(t, "readers", randomTexts(partitions, 10))
	}

	cluster.Stop(t)
	for _, tenant := range tenants {
		printed := s3.Archive(t, "minio", "cat", tenant.namespace+"/"+topicName).Run(t)
		expectText(t, "the archive of "+tenant.namespace, printed, tenant.archived)
	}
}

// sourceTree returns the contents of every file under GOROOT/src.
func sourceTree(t *testing.T) [][]byte {
	t.Helper()
	goroot := harness.Command{Path: harness.Program(t, "go"), Args: []string{"env", "GOROOT"}}.Run(t)
	tree := os.DirFS(filepath.Join(strings.TrimSpace(goroot), "src"))
	var files [][]byte
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		contents, err := fs.ReadFile(tree, path)
		files = append(files, contents)
		return err
	})
	harness.Check(t, "reading Go's source tree", err)
	return files
}

// asEmptyAsAtFirst takes a new cluster, whose bookies have only the space that they reserve for their own accounts.
func asEmptyAsAtFirst(t *testing.T, cluster *harness.Cluster) func(held int64) bool {
	t.Helper()
	const slackBytes = 256 << 10
	empty := cluster.Nodes[0].LedgerBytes(t)
	return func(held int64) bool { return held < empty+slackBytes }
}

func awaitLedgerBytes(t *testing.T, cluster *harness.Cluster, awaiting string, good func(held int64) bool) {
	t.Helper()
	harness.Eventually(t, awaiting, func(context.Context) error {
		for _, node := range cluster.Nodes {
			if held := node.LedgerBytes(t); !good(held) {
				return fmt.Errorf("%s holds %d bytes of ledgers", node.Name, held)
			}
		}
		return nil
	})
}
