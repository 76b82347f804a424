package harness

import (
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
)

// SetPolicy gives the bucket a policy, in JSON.
func (m *MinIO) SetPolicy(t T, policy string) {
	t.Helper()
	Check(t, "setting the bucket's policy", m.client.SetBucketPolicy(t.Context(), bucket, policy))
}

// Mirror copies the objects under a directory of the store, and returns the path that stands for the store's URL.
func (m *MinIO) Mirror(t T, dir string) string {
	t.Helper()
	root := TempDir(t)
	for _, object := range m.Objects(t, dir, "") {
		path := filepath.Join(root, strings.TrimPrefix(object.Key, bucketPrefix))
		Check(t, "downloading "+object.Key, m.client.FGetObject(t.Context(), bucket, object.Key, path, minio.GetObjectOptions{}))
	}
	return root
}
