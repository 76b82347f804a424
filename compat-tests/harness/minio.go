package harness

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	bucket       = "archive"
	bucketPrefix = "terrace"
)

// MinIO is an S3 server with one bucket. Every process of the harness has its credentials in the AWS_* variables.
type MinIO struct {
	*Process
	Endpoint string // http://host:port
	URL      string // s3://bucket/prefix, for a store

	client *minio.Client
}

// StartMinIO starts a server and makes its bucket.
func StartMinIO(t T) *MinIO {
	t.Helper()
	dir, addr := TempDir(t), FreeAddr(t)
	command := Command{
		Path: Tool(t, "minio/bin/minio"),
		Args: []string{
			"server", "--address", addr, "--console-address", FreeAddr(t),
			"--certs-dir", filepath.Join(dir, "certs"), filepath.Join(dir, "data"),
		},
		Env: []string{
			"MINIO_ROOT_USER=" + accessKey, "MINIO_ROOT_PASSWORD=" + secretKey,
			"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
		},
	}
	client, err := minio.New(addr, &minio.Options{Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: "us-east-1"})
	Check(t, "making an S3 client", err)
	m := &MinIO{Endpoint: "http://" + addr, URL: "s3://" + bucket + "/" + bucketPrefix, client: client}
	m.Process = newProcess(t, "minio", func() Command { return command }, answersOK(m.Endpoint+"/minio/health/cluster"))
	m.Start(t)
	Eventually(t, "MinIO to make a bucket", func(ctx context.Context) error {
		return client.MakeBucket(ctx, bucket, minio.MakeBucketOptions{})
	})
	return m
}

// CreateStore defines this bucket as a store of the cluster, reached through the "aws" or "minio" driver.
func (m *MinIO) CreateStore(t T, cluster *Cluster, name, driver string) {
	t.Helper()
	cluster.Admin(t, "store", "create", name, "--url", m.URL, "--driver", driver, "--endpoint", m.Endpoint)
}

// Archive returns a `terrace archive` command on this bucket, such as Archive(t, "aws", "cat", "acme/prod/orders").
func (m *MinIO) Archive(t T, driver, verb string, args ...string) Command {
	t.Helper()
	return Command{
		Path: Binary(t),
		Args: append([]string{"archive", verb, "--driver", driver, "--endpoint", m.Endpoint, m.URL}, args...),
	}
}

// Objects lists, in the order of their keys, a namespace's objects whose keys end in suffix.
func (m *MinIO) Objects(t T, namespace, suffix string) []minio.ObjectInfo {
	t.Helper()
	var objects []minio.ObjectInfo
	options := minio.ListObjectsOptions{Prefix: bucketPrefix + "/" + namespace + "/", Recursive: true}
	for object := range m.client.ListObjects(t.Context(), bucket, options) {
		Check(t, "listing the bucket", object.Err)
		if strings.HasSuffix(object.Key, suffix) {
			objects = append(objects, object)
		}
	}
	return objects
}

// Download copies an object, under its own name, to a directory that is deleted when t ends, and returns the path.
func (m *MinIO) Download(t T, key string) string {
	t.Helper()
	path := filepath.Join(TempDir(t), filepath.Base(key))
	Check(t, "downloading "+key, m.client.FGetObject(t.Context(), bucket, key, path, minio.GetObjectOptions{}))
	return path
}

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

// KeepVersions turns the bucket's versioning on, so that it keeps what is deleted from then on.
func (m *MinIO) KeepVersions(t T) {
	t.Helper()
	Check(t, "turning versioning on", m.client.EnableVersioning(t.Context(), bucket))
}
