package archive

import (
	"context"

	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/offload/objectstore"
)

// Store says where an archive lies, as the flags of `terrace archive` do. Only URL is required.
type Store struct {
	// URL is s3://bucket/prefix, file:///directory, or the path of a directory.
	URL string
	// Driver is "aws", "minio" or "file". For S3 it defaults to minio with an Endpoint, and else to aws.
	Driver string
	// Endpoint is the http:// or https:// address of a server other than AWS.
	Endpoint string
	Region   string
	// Profile is a section of AWS's shared credentials file, or of CredentialsFile. With neither,
	// the AWS_* variables come first.
	Profile, CredentialsFile string
	// RoleARN is a role to assume with those credentials. Only the aws driver takes it.
	RoleARN string
}

// Open returns the reader of the archive in a store, which the caller closes. It finds the
// credentials, and sends nothing to the store.
func Open(ctx context.Context, store Store) (*Reader, error) {
	config, err := objectstore.Config{
		Driver: store.Driver, Endpoint: store.Endpoint, Region: store.Region,
		Profile: store.Profile, CredentialsFile: store.CredentialsFile, RoleARN: store.RoleARN,
	}.At(store.URL)
	if err != nil {
		return nil, err
	}
	driver, err := drivers.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	return &Reader{bucket: driver, release: driver.Close}, nil
}

// Close drops the idle connections of a reader from [Open]. It does nothing to a caller's own [Bucket].
func (r *Reader) Close() {
	if r.release != nil {
		r.release()
	}
}
