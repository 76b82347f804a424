package objectstore

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
)

// The names of the drivers.
const (
	AWS   = "aws"
	MinIO = "minio"
	File  = "file"
)

// maxPrefixBytes leaves room for the longest key within S3's 1,024 bytes.
const maxPrefixBytes = 400

// Config describes a store. It holds no secret: credentials are named by where each node finds
// them, which is the AWS_* variables unless a profile or a file is given.
type Config struct {
	Name string `json:"name"`
	// URL is s3://bucket/prefix or file:///directory.
	URL string `json:"url"`
	// Driver defaults to file for a directory, minio with an endpoint, and aws otherwise.
	Driver string `json:"driver,omitempty"`
	// Endpoint is the http:// or https:// address of a store other than AWS.
	Endpoint string `json:"endpoint,omitempty"`
	// Region is the bucket's, as S3 names it. For a directory it only says where that is.
	Region string `json:"region,omitempty"`
	// GeoRegion is the store's region in geo.allowed-clusters, where that is not Region.
	GeoRegion string `json:"geo_region,omitempty"`
	// Profile is a section of AWS's shared credentials file.
	Profile string `json:"profile,omitempty"`
	// CredentialsFile is the path of a file in that format.
	CredentialsFile string `json:"credentials_file,omitempty"`
	// RoleARN is a role to assume with those credentials. Only the aws driver takes it.
	RoleARN      string `json:"role_arn,omitempty"`
	StorageClass string `json:"storage_class,omitempty"`
	// KMSKeyID turns on SSE-KMS with that key.
	KMSKeyID string `json:"kms_key_id,omitempty"`
}

// Where returns the store's region as geo.allowed-clusters names it, or "" if it has none.
func (c Config) Where() string {
	return strings.ToLower(strings.TrimSpace(cmp.Or(c.GeoRegion, c.Region)))
}

// Location is a parsed store URL: a directory, or else a bucket.
type Location struct {
	Dir    string
	Bucket string
	Prefix string // Empty, or ends in a slash.
}

// DirURL returns the URL of a directory, given by its absolute path.
func DirURL(dir string) string { return (&url.URL{Scheme: "file", Path: dir}).String() }

// At returns the description with a URL or a directory's path, and with its paths taken from the
// working directory.
func (c Config) At(location string) (_ Config, err error) {
	if location == "" {
		return c, errors.New("the URL is empty: write s3://bucket/prefix or a directory")
	}
	if c.URL = location; !strings.Contains(location, "://") {
		dir, err := filepath.Abs(location)
		if err != nil {
			return c, err
		}
		c.URL = DirURL(dir)
	}
	if c.CredentialsFile != "" {
		c.CredentialsFile, err = filepath.Abs(c.CredentialsFile)
	}
	return c, err
}

var legalBucket = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)

// Location parses the URL. Its errors never repeat a URL that may hold a secret.
func (c Config) Location() (Location, error) {
	const forms = "write s3://bucket/prefix or file:///absolute/directory"
	u, err := url.Parse(c.URL)
	switch {
	case err != nil:
		return Location{}, errors.New("the URL cannot be parsed: " + forms)
	case u.User != nil || u.RawQuery != "" || u.Fragment != "" || u.Opaque != "":
		return Location{}, errors.New("the URL may hold no credentials, query or fragment: " + forms)
	case u.Scheme == "file" && u.Host == "" && filepath.IsAbs(u.Path):
		return Location{Dir: filepath.Clean(u.Path)}, nil
	case u.Scheme == "http" || u.Scheme == "https":
		return Location{}, errors.New("a server's address belongs in the endpoint; as the URL, " + forms)
	case u.Scheme != "s3":
		return Location{}, fmt.Errorf("%q is not a store's URL: %s", c.URL, forms)
	case !legalBucket.MatchString(u.Host):
		return Location{}, fmt.Errorf("%q is not a bucket's name: that is 3 to 63 lower-case letters, digits, dots and hyphens", u.Host)
	}
	prefix := strings.Trim(u.Path, "/")
	if prefix == "" {
		return Location{Bucket: u.Host}, nil
	}
	if CheckKey(prefix) != nil || len(prefix) > maxPrefixBytes {
		return Location{}, fmt.Errorf("the prefix %q must be at most %d bytes, with no empty, \".\" or \"..\" element", prefix, maxPrefixBytes)
	}
	return Location{Bucket: u.Host, Prefix: prefix + "/"}, nil
}

// Resolve checks a description without any I/O, and returns it with its driver named.
func (c Config) Resolve() (Config, error) {
	location, err := c.Location()
	if err != nil {
		return Config{}, err
	}
	switch {
	case location.Dir != "":
		c.Driver = cmp.Or(c.Driver, File)
	case c.Endpoint != "":
		c.Driver = cmp.Or(c.Driver, MinIO)
	default:
		c.Driver = cmp.Or(c.Driver, AWS)
	}
	c.Endpoint = strings.TrimSuffix(c.Endpoint, "/")

	switch {
	case c.Driver != AWS && c.Driver != MinIO && c.Driver != File:
		err = fmt.Errorf("there is no driver %q: choose aws, minio or file", c.Driver)
	case (c.Driver == File) != (location.Dir != ""):
		err = fmt.Errorf("the %s driver cannot open %s: aws and minio take s3://, and file takes file://", c.Driver, c.URL)
	case c.Driver == File && c != (Config{Name: c.Name, URL: c.URL, Driver: File, Region: c.Region, GeoRegion: c.GeoRegion}):
		err = errors.New("a directory takes no endpoint, credentials, storage class or key")
	case c.Driver == MinIO && c.Endpoint == "":
		err = errors.New("the minio driver needs an endpoint, such as http://127.0.0.1:9000")
	case c.Driver == MinIO && c.RoleARN != "":
		err = errors.New("only the aws driver can assume a role")
	case c.CredentialsFile != "" && !filepath.IsAbs(c.CredentialsFile):
		err = errors.New("the credentials file needs an absolute path, which is the same on every node")
	case c.StorageClass == "GLACIER" || c.StorageClass == "DEEP_ARCHIVE":
		err = fmt.Errorf("consumers could not read objects of class %s: choose one with instant retrieval", c.StorageClass)
	case c.Endpoint != "":
		err = checkEndpoint(c.Endpoint)
	}
	if err != nil {
		return Config{}, err
	}
	return c, nil
}

func checkEndpoint(endpoint string) error {
	u, err := url.Parse(endpoint)
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") ||
		u.User != nil || u.Path != "" || u.RawQuery != "" || u.Fragment != "" {
		return errors.New("the endpoint must be http://host:port or https://host:port, with no credentials or path")
	}
	return nil
}
