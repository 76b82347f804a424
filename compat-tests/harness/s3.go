package harness

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// S3 is a bucket on any server, and a client that reaches it directly.
type S3 struct {
	Endpoint string // http://host:port
	Bucket   string
	Client   minio.Core
}

// S3 returns the server's bucket.
func (m *MinIO) S3() S3 {
	return S3{Endpoint: m.Endpoint, Bucket: bucket, Client: minio.Core{Client: m.client}}
}

// StartSeaweedFS starts a server with MinIO's credentials, and waits until its bucket takes a write.
func StartSeaweedFS(t T) S3 {
	t.Helper()
	dir, addr := TempDir(t), FreeAddr(t)
	identities := filepath.Join(dir, "s3.json")
	Check(t, "writing the identities", os.WriteFile(identities, fmt.Appendf(nil, `{"identities": [{"name": "test",
		"credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "Write", "List", "Tagging"]}]}`,
		accessKey, secretKey), 0o600))
	portOf := func(addr string) string {
		_, port, _ := net.SplitHostPort(addr)
		return port
	}
	args := []string{
		"-logtostderr", "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.preStopSeconds=0",
		"-filer", "-filer.localSocket=" + filepath.Join(dir, "filer.sock"),
		"-s3", "-s3.port=" + portOf(addr), "-s3.port.iceberg=0", "-s3.config=" + identities, "-s3.localSocket=" + filepath.Join(dir, "s3.sock"),
	}
	// Left alone, each gRPC port is 10,000 above its server's, where outgoing connections take theirs.
	for flag := range strings.FieldsSeq("master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc") {
		args = append(args, "-"+flag+"="+portOf(FreeAddr(t)))
	}
	client, err := minio.NewCore(addr, &minio.Options{Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: "us-east-1"})
	Check(t, "making an S3 client", err)
	NewProcess(t, "seaweedfs", Command{Path: Tool(t, "docker-compose/bin/weed"), Args: args}, "http://"+addr+"/status").Start(t)
	Eventually(t, "SeaweedFS to take a write", func(ctx context.Context) error {
		if exists, _ := client.BucketExists(ctx, bucket); !exists {
			if err := client.MakeBucket(ctx, bucket, minio.MakeBucketOptions{}); err != nil {
				return err
			}
		}
		_, err := client.PutObject(ctx, bucket, "ready", strings.NewReader("1"), 1, "", "", minio.PutObjectOptions{})
		return err
	})
	return S3{Endpoint: "http://" + addr, Bucket: bucket, Client: *client}
}
