// Package drivers opens a store with the driver that its description names. It and its
// subpackages are not offered to other programs, which have archive.Open.
package drivers

import (
	"context"

	"github.com/terrace/terrace/offload/drivers/aws"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/drivers/minio"
	"github.com/terrace/terrace/offload/objectstore"
)

// Config describes a store. Only its URL is required.
type Config = objectstore.Config

// Open checks the description and finds the credentials. It sends nothing to the store.
func Open(ctx context.Context, config Config) (objectstore.Driver, error) {
	config, err := config.Resolve()
	if err != nil {
		return nil, err
	}
	location, err := config.Location()
	if err != nil {
		return nil, err
	}
	switch config.Driver {
	case objectstore.AWS:
		return aws.Open(ctx, config, location)
	case objectstore.MinIO:
		return minio.Open(config, location)
	default:
		return file.New(location.Dir), nil
	}
}
