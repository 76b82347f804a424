package objectstore

import (
	"strings"
	"testing"
)

func TestResolveFindsDriverAndLocation(t *testing.T) {
	for _, c := range []struct {
		config   Config
		driver   string
		location Location
	}{
		{Config{URL: "s3://bucket"}, AWS, Location{Bucket: "bucket"}},
		{Config{URL: "s3://bucket/a/b/", Endpoint: "http://127.0.0.1:9000/"}, MinIO, Location{Bucket: "bucket", Prefix: "a/b/"}},
		{Config{URL: "s3://bucket/a", Endpoint: "https://s3.test", Driver: AWS}, AWS, Location{Bucket: "bucket", Prefix: "a/"}},
		{Config{URL: DirURL("/srv/100% a#b?c/")}, File, Location{Dir: "/srv/100% a#b?c"}},
	} {
		resolved, err := c.config.Resolve()
		if location, _ := resolved.Location(); err != nil || resolved.Driver != c.driver || location != c.location {
			t.Errorf("%+v: got %+v at %+v, %v", c.config, resolved, location, err)
		}
	}
}

func TestResolveNamesTheFaultButNoSecret(t *testing.T) {
	const bucket = "s3://bucket"
	for config, want := range map[Config]string{
		{}:                                                      "not a store's URL",
		{URL: "gs://bucket"}:                                    "not a store's URL",
		{URL: "file://relative/dir"}:                            "not a store's URL",
		{URL: "http://127.0.0.1:9000/bucket"}:                   "belongs in the endpoint",
		{URL: "s3://"}:                                          "not a bucket's name",
		{URL: "s3://Bucket"}:                                    "not a bucket's name",
		{URL: "s3://bucket/a/../b"}:                             "the prefix",
		{URL: "s3://key:hunter2@bucket"}:                        "no credentials",
		{URL: "s3://key:hunter2/x@bucket"}:                      "cannot be parsed",
		{URL: "s3://bucket?secret=hunter2"}:                     "no credentials",
		{URL: bucket, Driver: "gcs"}:                            `no driver "gcs"`,
		{URL: bucket, Driver: File}:                             "cannot open",
		{URL: "file:///a", Driver: AWS}:                         "cannot open",
		{URL: "file:///a", Profile: "x"}:                        "a directory takes no",
		{URL: bucket, Driver: MinIO}:                            "needs an endpoint",
		{URL: bucket, CredentialsFile: "x"}:                     "absolute path",
		{URL: bucket, StorageClass: "GLACIER"}:                  "could not read",
		{URL: bucket, Endpoint: "localhost:9000"}:               "the endpoint must be",
		{URL: bucket, Endpoint: "http://k:hunter2@s3.test"}:     "the endpoint must be",
		{URL: bucket, Endpoint: "http://s3.test", RoleARN: "r"}: "only the aws driver",
	} {
		if _, err := config.Resolve(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v, want %q", config, err, want)
		}
	}
}
