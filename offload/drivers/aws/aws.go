// Package aws is the driver for Amazon S3, by way of AWS's own library: its chain of credentials,
// roles, SSE-KMS and storage classes. It keeps the promises of package objectstore.
package aws

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/terrace/terrace/offload/drivers/internal/s3store"
	"github.com/terrace/terrace/offload/objectstore"
)

const defaultRegion = "us-east-1"

// Open returns the driver for a resolved description, once it has found credentials.
func Open(ctx context.Context, config objectstore.Config, location objectstore.Location) (objectstore.Driver, error) {
	loaded, err := load(ctx, config)
	if err == nil {
		_, err = loaded.Credentials.Retrieve(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("found no credentials for %s: %s (%w)", config.URL, s3store.CredentialsHelp, err)
	}

	c := &client{bucket: &location.Bucket, class: types.StorageClass(config.StorageClass)}
	if config.KMSKeyID != "" {
		c.encryption, c.kmsKey = types.ServerSideEncryptionAwsKms, &config.KMSKeyID
	}
	// The library's own transport, which has any CA bundle, but in a client that can be closed.
	c.http = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	if buildable, ok := loaded.HTTPClient.(*awshttp.BuildableClient); ok {
		c.http.Transport = buildable.GetTransport()
	}
	c.s3 = s3.NewFromConfig(loaded, func(o *s3.Options) {
		o.HTTPClient, o.Retryer, o.RetryMaxAttempts = c.http, sdk.NopRetryer{}, 0
		// Some compatible stores refuse the library's default checksums. Content-MD5 stands in.
		o.RequestChecksumCalculation = sdk.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = sdk.ResponseChecksumValidationWhenRequired
		if config.Endpoint != "" {
			o.BaseEndpoint = &config.Endpoint
		}
		o.UsePathStyle = o.BaseEndpoint != nil
	})
	return s3store.New(c, location, sdk.ToString(c.s3.Options().BaseEndpoint)), nil
}

func load(ctx context.Context, config objectstore.Config) (sdk.Config, error) {
	options := []func(*sdkconfig.LoadOptions) error{
		sdkconfig.WithRegion(config.Region),
		sdkconfig.WithDefaultRegion(defaultRegion),
		sdkconfig.WithSharedConfigProfile(config.Profile),
		sdkconfig.WithLogger(logging.Nop{}),
		sdkconfig.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.MaxIdleConnsPerHost = s3store.IdleConnections
		})),
	}
	if config.CredentialsFile != "" {
		// The library passes over a missing file, and prefers the variables unless a profile is named.
		if _, err := os.Stat(config.CredentialsFile); err != nil {
			return sdk.Config{}, err
		}
		options = append(options, sdkconfig.WithSharedCredentialsFiles([]string{config.CredentialsFile}),
			sdkconfig.WithSharedConfigProfile(cmp.Or(config.Profile, "default")))
	}
	if isElsewhere(config.Endpoint) {
		// An instance's role means nothing to another store, and its token should not go there.
		options = append(options, sdkconfig.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	}
	loaded, err := sdkconfig.LoadDefaultConfig(ctx, options...)
	if err == nil && config.RoleARN != "" {
		loaded.Credentials = sdk.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(loaded), config.RoleARN))
	}
	return loaded, err
}

// isElsewhere reports whether an endpoint is given, and is not one of AWS's own.
func isElsewhere(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return endpoint != "" && (err != nil || !strings.HasSuffix(strings.TrimSuffix(u.Hostname(), ".cn"), ".amazonaws.com"))
}

// client is an s3store.Client.
type client struct {
	s3         *s3.Client
	http       *http.Client
	bucket     *string
	class      types.StorageClass
	encryption types.ServerSideEncryption
	kmsKey     *string
}

func translate(err error) error {
	api, isAPI := errors.AsType[smithy.APIError](err)
	response, isResponse := errors.AsType[*awshttp.ResponseError](err)
	if isAPI && isResponse {
		return &s3store.ResponseError{Status: response.HTTPStatusCode(), Code: api.ErrorCode(), Message: api.ErrorMessage()}
	}
	if isResponse && response.HTTPStatusCode() >= http.StatusMultipleChoices {
		return &s3store.ResponseError{Status: response.HTTPStatusCode(), Code: "not an S3 reply", Message: response.Err.Error()}
	}
	return err
}

func (c *client) Close() { c.http.CloseIdleConnections() }

func (c *client) Get(ctx context.Context, key string, first, last int64) (s3store.Range, error) {
	out, err := c.s3.GetObject(ctx, &s3.GetObjectInput{
		Bucket: c.bucket, Key: &key, Range: new(fmt.Sprintf("bytes=%d-%d", first, last)),
	})
	if err != nil {
		return s3store.Range{}, translate(err)
	}
	reply := s3store.Range{Body: out.Body, ContentRange: sdk.ToString(out.ContentRange), ContentLength: -1}
	if out.ContentLength != nil {
		reply.ContentLength = *out.ContentLength
	}
	return reply, nil
}

func (c *client) List(ctx context.Context, prefix, cursor string) (keys []string, next string, err error) {
	input := &s3.ListObjectsV2Input{Bucket: c.bucket, Prefix: &prefix}
	if cursor != "" {
		input.ContinuationToken = &cursor
	}
	out, err := c.s3.ListObjectsV2(ctx, input)
	if err != nil {
		return nil, "", translate(err)
	}
	for _, object := range out.Contents {
		keys = append(keys, sdk.ToString(object.Key))
	}
	if sdk.ToBool(out.IsTruncated) {
		if next = sdk.ToString(out.NextContinuationToken); next == "" {
			return nil, "", errors.New("the server cut a listing short, and gave no way to go on")
		}
	}
	return keys, next, nil
}

func (c *client) Put(ctx context.Context, key string, data []byte, contentMD5 string) error {
	_, err := c.s3.PutObject(ctx, &s3.PutObjectInput{
		Bucket: c.bucket, Key: &key, Body: bytes.NewReader(data), ContentMD5: &contentMD5,
		StorageClass: c.class, ServerSideEncryption: c.encryption, SSEKMSKeyId: c.kmsKey,
	})
	return translate(err)
}

func (c *client) Delete(ctx context.Context, key string) error {
	_, err := c.s3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: c.bucket, Key: &key})
	return translate(err)
}

func (c *client) Begin(ctx context.Context, key string) (string, error) {
	out, err := c.s3.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
		Bucket: c.bucket, Key: &key,
		StorageClass: c.class, ServerSideEncryption: c.encryption, SSEKMSKeyId: c.kmsKey,
	})
	if err != nil {
		return "", translate(err)
	}
	return sdk.ToString(out.UploadId), nil
}

func (c *client) PutPart(ctx context.Context, key, uploadID string, number int, data []byte, contentMD5 string) (string, error) {
	out, err := c.s3.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: c.bucket, Key: &key, UploadId: &uploadID, PartNumber: new(int32(number)),
		Body: bytes.NewReader(data), ContentMD5: &contentMD5,
	})
	if err != nil {
		return "", translate(err)
	}
	return sdk.ToString(out.ETag), nil
}

func (c *client) Complete(ctx context.Context, key, uploadID string, parts []s3store.StoredPart) error {
	var completed types.CompletedMultipartUpload
	for _, part := range parts {
		completed.Parts = append(completed.Parts, types.CompletedPart{PartNumber: new(int32(part.Number)), ETag: &part.ETag})
	}
	_, err := c.s3.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: c.bucket, Key: &key, UploadId: &uploadID, MultipartUpload: &completed,
	})
	return translate(err)
}

func (c *client) Uploads(ctx context.Context, prefix string, after s3store.Unfinished) (uploads []s3store.Unfinished, next s3store.Unfinished, err error) {
	input := &s3.ListMultipartUploadsInput{Bucket: c.bucket, Prefix: &prefix}
	if after != (s3store.Unfinished{}) {
		input.KeyMarker, input.UploadIdMarker = &after.Key, &after.ID
	}
	out, err := c.s3.ListMultipartUploads(ctx, input)
	if err != nil {
		return nil, next, translate(err)
	}
	for _, upload := range out.Uploads {
		uploads = append(uploads, s3store.Unfinished{Key: sdk.ToString(upload.Key), ID: sdk.ToString(upload.UploadId)})
	}
	if sdk.ToBool(out.IsTruncated) {
		next = s3store.Unfinished{Key: sdk.ToString(out.NextKeyMarker), ID: sdk.ToString(out.NextUploadIdMarker)}
	}
	return uploads, next, nil
}

func (c *client) Measure(ctx context.Context, prefix string) (holdings objectstore.Holdings, _ error) {
	pages := s3.NewListObjectVersionsPaginator(c.s3, &s3.ListObjectVersionsInput{Bucket: c.bucket, Prefix: &prefix})
	for pages.HasMorePages() {
		out, err := pages.NextPage(ctx)
		if err != nil {
			return holdings, translate(err)
		}
		for _, version := range out.Versions {
			holdings.Count(sdk.ToInt64(version.Size), sdk.ToBool(version.IsLatest))
		}
		holdings.OldVersions += len(out.DeleteMarkers)
	}
	return holdings, nil
}

func (c *client) Abort(ctx context.Context, key, uploadID string) error {
	_, err := c.s3.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: c.bucket, Key: &key, UploadId: &uploadID})
	return translate(err)
}
