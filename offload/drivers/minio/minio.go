// Package minio is the driver for stores that speak S3 and are not AWS, by way of MinIO's
// library. It keeps the promises of package objectstore, and never asks a cloud's metadata
// service for credentials.
package minio

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"

	sdk "github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"github.com/terrace/terrace/offload/drivers/internal/s3store"
	"github.com/terrace/terrace/offload/objectstore"
)

// pageKeys is the most that S3 lists in one reply.
const pageKeys = 1000

// Open returns the driver for a resolved description, once it has found credentials.
func Open(config objectstore.Config, location objectstore.Location) (objectstore.Driver, error) {
	endpoint, err := url.Parse(config.Endpoint)
	if err != nil {
		return nil, err
	}
	found, err := findCredentials(config)
	if err != nil {
		return nil, fmt.Errorf("found no credentials for %s: %s (%w)", config.URL, s3store.CredentialsHelp, err)
	}
	// Over plain HTTP the library would sign the body in chunks, which not every store reads.
	c := &client{bucket: location.Bucket, put: sdk.PutObjectOptions{StorageClass: config.StorageClass, DisableContentSha256: true}}
	if config.KMSKeyID != "" {
		if c.put.ServerSideEncryption, err = encrypt.NewSSEKMS(config.KMSKeyID, nil); err != nil {
			return nil, err
		}
	}
	secure := endpoint.Scheme == "https"
	if c.transport, err = sdk.DefaultTransport(secure); err != nil {
		return nil, err
	}
	c.transport.MaxIdleConnsPerHost = s3store.IdleConnections
	c.core, err = sdk.NewCore(endpoint.Host, &sdk.Options{
		Creds: found, Secure: secure, Transport: c.transport, MaxRetries: 1,
		// With no region, the library asks the bucket for its own.
		Region: cmp.Or(config.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return nil, fmt.Errorf("the endpoint %s: %w", config.Endpoint, err)
	}
	return s3store.New(c, location, config.Endpoint), nil
}

// findCredentials takes the profile or file if one is named, else the variables, else AWS's
// default file. The library's own chain would go on without any, as an anonymous user.
func findCredentials(config objectstore.Config) (*credentials.Credentials, error) {
	profile := config.Profile
	if config.CredentialsFile != "" {
		profile = cmp.Or(profile, "default")
	}
	if profile == "" {
		if found, err := complete(credentials.NewEnvAWS()); err == nil {
			return found, nil
		}
	}
	return complete(credentials.NewFileAWSCredentials(config.CredentialsFile, profile))
}

func complete(source *credentials.Credentials) (*credentials.Credentials, error) {
	value, err := source.GetWithContext(nil)
	if err == nil && (value.AccessKeyID == "" || value.SecretAccessKey == "") {
		err = errors.New("the profile has no key")
	}
	return source, err
}

// client is an s3store.Client.
type client struct {
	core      *sdk.Core
	transport *http.Transport
	bucket    string
	put       sdk.PutObjectOptions
}

func translate(err error) error {
	if response, ok := errors.AsType[sdk.ErrorResponse](err); ok {
		return &s3store.ResponseError{Status: cmp.Or(response.StatusCode, http.StatusOK), Code: response.Code, Message: response.Message}
	}
	return err
}

func (c *client) Close() { c.transport.CloseIdleConnections() }

func (c *client) Get(ctx context.Context, key string, first, last int64) (s3store.Range, error) {
	var options sdk.GetObjectOptions
	if err := options.SetRange(first, last); err != nil {
		return s3store.Range{}, err
	}
	body, info, header, err := c.core.GetObject(ctx, c.bucket, key, options)
	if err != nil {
		return s3store.Range{}, translate(err)
	}
	return s3store.Range{Body: body, ContentRange: header.Get("Content-Range"), ContentLength: info.Size}, nil
}

// List has the last key for a cursor, since the library's call for one page takes no context.
func (c *client) List(ctx context.Context, prefix, cursor string) (keys []string, next string, err error) {
	options := sdk.ListObjectsOptions{Prefix: prefix, StartAfter: cursor, Recursive: true}
	for object := range c.core.ListObjectsIter(ctx, c.bucket, options) {
		if object.Err != nil {
			return nil, "", translate(object.Err)
		}
		if keys = append(keys, object.Key); len(keys) == pageKeys {
			return keys, object.Key, nil
		}
	}
	// The iterator can stop without a word when its context ends.
	return keys, "", ctx.Err()
}

func (c *client) Put(ctx context.Context, key string, data []byte, contentMD5 string) error {
	_, err := c.core.PutObject(ctx, c.bucket, key, bytes.NewReader(data), int64(len(data)), contentMD5, "", c.put)
	return translate(err)
}

func (c *client) Delete(ctx context.Context, key string) error {
	return translate(c.core.RemoveObject(ctx, c.bucket, key, sdk.RemoveObjectOptions{}))
}

func (c *client) Begin(ctx context.Context, key string) (string, error) {
	id, err := c.core.NewMultipartUpload(ctx, c.bucket, key, c.put)
	return id, translate(err)
}

func (c *client) PutPart(ctx context.Context, key, uploadID string, number int, data []byte, contentMD5 string) (string, error) {
	part, err := c.core.PutObjectPart(ctx, c.bucket, key, uploadID, number, bytes.NewReader(data), int64(len(data)),
		sdk.PutObjectPartOptions{Md5Base64: contentMD5, DisableContentSha256: true})
	return part.ETag, translate(err)
}

func (c *client) Complete(ctx context.Context, key, uploadID string, parts []s3store.StoredPart) error {
	completed := make([]sdk.CompletePart, len(parts))
	for i, part := range parts {
		completed[i] = sdk.CompletePart{PartNumber: part.Number, ETag: part.ETag}
	}
	_, err := c.core.CompleteMultipartUpload(ctx, c.bucket, key, uploadID, completed, sdk.PutObjectOptions{})
	return translate(err)
}

func (c *client) Uploads(ctx context.Context, prefix string, after s3store.Unfinished) (uploads []s3store.Unfinished, next s3store.Unfinished, err error) {
	out, err := c.core.ListMultipartUploads(ctx, c.bucket, prefix, after.Key, after.ID, "", pageKeys)
	if err != nil {
		return nil, next, translate(err)
	}
	for _, upload := range out.Uploads {
		uploads = append(uploads, s3store.Unfinished{Key: upload.Key, ID: upload.UploadID})
	}
	if out.IsTruncated {
		next = s3store.Unfinished{Key: out.NextKeyMarker, ID: out.NextUploadIDMarker}
	}
	return uploads, next, nil
}

func (c *client) Measure(ctx context.Context, prefix string) (holdings objectstore.Holdings, _ error) {
	for version := range c.core.ListObjectsIter(ctx, c.bucket, sdk.ListObjectsOptions{Prefix: prefix, Recursive: true, WithVersions: true}) {
		if version.Err != nil {
			return holdings, translate(version.Err)
		}
		holdings.Count(version.Size, version.IsLatest && !version.IsDeleteMarker)
	}
	return holdings, ctx.Err()
}

func (c *client) Abort(ctx context.Context, key, uploadID string) error {
	return translate(c.core.AbortMultipartUpload(ctx, c.bucket, key, uploadID))
}
