package drivers_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/offload/objectstore"
)

// server is an S3 on loopback, whose next replies a test can replace.
type server struct {
	url     string
	backend *s3mem.Backend

	mu       sync.Mutex
	faults   []http.HandlerFunc
	requests []*http.Request
}

// newServer also gives the test static credentials, and shuts out every other source of them.
func newServer(t *testing.T) *server {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_ACCESS_KEY_ID", "from-variables")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")

	s := &server{backend: s3mem.New()}
	must(t, s.backend.CreateBucket("bucket"))
	fake := gofakes3.New(s.backend, gofakes3.WithIntegrityCheck(true)).Server()
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		handler := fake
		s.requests = append(s.requests, r.Clone(t.Context()))
		if len(s.faults) > 0 {
			handler, s.faults = s.faults[0], s.faults[1:]
		}
		s.mu.Unlock()
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(listener.Close)
	s.url = listener.URL
	return s
}

func (s *server) config(driver string) drivers.Config {
	return drivers.Config{URL: "s3://bucket/some/prefix", Driver: driver, Endpoint: s.url, Region: "eu-west-1"}
}

func (s *server) failNext(faults ...http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = faults
}

func (s *server) lastRequest() *http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[len(s.requests)-1]
}

func answer(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(status)
		fmt.Fprintf(w, `<?xml version="1.0" encoding="UTF-8"?><Error><Code>%s</Code><Message>no</Message></Error>`, code)
	}
}

// sending answers a read with a body and a range that need not agree.
func sending(status int, contentRange, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Last-Modified", "Mon, 02 Jan 2006 15:04:05 GMT")
		if contentRange != "" {
			w.Header().Set("Content-Range", contentRange)
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func onS3(t *testing.T, test func(t *testing.T, s *server, config drivers.Config)) {
	for _, name := range []string{objectstore.AWS, objectstore.MinIO} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			test(t, s, s.config(name))
		})
	}
}

func TestWritesCarryContentMD5AndNoOtherChecksum(t *testing.T) {
	onS3(t, func(t *testing.T, s *server, config drivers.Config) {
		config.StorageClass, config.KMSKeyID = "STANDARD_IA", "key-7"
		driver := open(t, config)
		must(t, driver.Put(t.Context(), "k", []byte("abc")))
		put := s.lastRequest()
		upload, err := driver.Begin(t.Context(), "k")
		must(t, err)
		begin := s.lastRequest()
		must(t, upload.Put(t.Context(), objectstore.Part{Number: 1, Data: []byte("abc")}))

		for _, r := range []*http.Request{put, s.lastRequest()} {
			headers := strings.ToLower(fmt.Sprint(r.Header))
			if r.Header.Get("Content-MD5") != "kAFQmDzST7DWlj99KOF/cg==" || r.URL.Path != "/bucket/some/prefix/k" ||
				strings.Contains(headers, "checksum") || strings.Contains(headers, "streaming") {
				t.Errorf("%s: %v", r.URL, r.Header)
			}
		}
		for _, r := range []*http.Request{put, begin} {
			if r.Header.Get("X-Amz-Storage-Class") != "STANDARD_IA" || r.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id") != "key-7" {
				t.Errorf("%s: %v", r.URL, r.Header)
			}
		}
	})
}

func TestPassingFailuresAreRetried(t *testing.T) {
	onS3(t, func(t *testing.T, s *server, config drivers.Config) {
		driver := open(t, config)
		s.failNext(answer(http.StatusServiceUnavailable, "SlowDown"))
		must(t, driver.Put(t.Context(), "k", []byte("0123456789")))
		s.failNext(sending(http.StatusPartialContent, "bytes 0-9/10", "0123"))
		wantObject(t, driver, "k", []byte("0123456789"))

		upload, err := driver.Begin(t.Context(), "parts")
		must(t, err)
		must(t, upload.Put(t.Context(), objectstore.Part{Number: 1, Data: []byte("abc")}))
		s.failNext(answer(http.StatusOK, "InternalError"))
		must(t, upload.Complete(t.Context()))
		wantObject(t, driver, "parts", []byte("abc"))
	})
}

func TestIgnoredRangeIsNotTakenForData(t *testing.T) {
	onS3(t, func(t *testing.T, s *server, config drivers.Config) {
		s.failNext(sending(http.StatusOK, "", "0123456789"))
		if got, err := open(t, config).Get(t.Context(), "k", 4, 2); err == nil || !strings.Contains(err.Error(), "ignores ranged reads") {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestListingIsPagedAndKeepsToItsPrefix(t *testing.T) {
	onS3(t, func(t *testing.T, s *server, config drivers.Config) {
		const count = 1001
		for i := range count {
			_, err := s.backend.PutObject("bucket", fmt.Sprintf("some/prefix/%04d", i), nil, strings.NewReader(""), 0, nil)
			must(t, err)
		}
		_, err := s.backend.PutObject("bucket", "some/prefix2/other", nil, strings.NewReader(""), 0, nil)
		must(t, err)
		if got := list(t, open(t, config), ""); len(got) != count || got[0] != "0000" || got[count-1] != "1000" {
			t.Errorf("listed %d keys", len(got))
		}
	})
}

func TestErrorsNameTheCause(t *testing.T) {
	onS3(t, func(t *testing.T, s *server, config drivers.Config) {
		driver := open(t, config)
		for _, c := range []struct {
			status     int
			code, want string
		}{
			{http.StatusNotFound, "NoSuchBucket", `has no bucket "bucket"`},
			{http.StatusForbidden, "SignatureDoesNotMatch", "rejects the credentials"},
			{http.StatusForbidden, "AccessDenied", "Without permission to list"},
			{http.StatusBadRequest, "AuthorizationHeaderMalformed", "another region"},
		} {
			s.failNext(answer(c.status, c.code))
			_, err := driver.Get(t.Context(), "k", 0, 1)
			if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "s3://bucket/some/prefix/k") ||
				errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) != (c.status == http.StatusForbidden) {
				t.Errorf("%s: %v", c.code, err)
			}
		}
	})
}

func TestCredentialsByReference(t *testing.T) {
	onS3(t, func(t *testing.T, s *server, base drivers.Config) {
		file := filepath.Join(t.TempDir(), "credentials")
		must(t, os.WriteFile(file, []byte("[default]\naws_access_key_id=from-file\naws_secret_access_key=s\n"+
			"[cold]\naws_access_key_id=from-profile\naws_secret_access_key=s\n"), 0o600))
		check := func(file, profile, want string) {
			t.Helper()
			config := base
			config.CredentialsFile, config.Profile = file, profile
			if want == "" {
				if _, err := drivers.Open(t.Context(), config); err == nil || !strings.Contains(err.Error(), "found no credentials") {
					t.Errorf("file %q, profile %q: %v", file, profile, err)
				}
				return
			}
			must(t, open(t, config).Put(t.Context(), "k", nil))
			if got := s.lastRequest().Header.Get("Authorization"); !strings.Contains(got, "Credential="+want+"/") {
				t.Errorf("file %q, profile %q: signed with %s", file, profile, got)
			}
		}
		check("", "", "from-variables")
		check(file, "", "from-file")
		check(file, "cold", "from-profile")
		check(file, "absent", "")
		check(file+"-absent", "", "")
		t.Setenv("AWS_ACCESS_KEY_ID", "")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "")
		check("", "", "")
		t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
		check("", "cold", "from-profile")
	})
}

func TestUnfinishedUploadsArePaged(t *testing.T) {
	page := func(key, next string) http.HandlerFunc {
		return sending(http.StatusOK, "", fmt.Sprintf(`<ListMultipartUploadsResult><IsTruncated>%t</IsTruncated>
			<NextKeyMarker>%s</NextKeyMarker><NextUploadIdMarker>7</NextUploadIdMarker>
			<Upload><Key>%s</Key><UploadId>7</UploadId></Upload></ListMultipartUploadsResult>`, next != "", next, key))
	}
	onS3(t, func(t *testing.T, s *server, config drivers.Config) {
		s.failNext(page("other/a", "other/a"), answer(http.StatusServiceUnavailable, "SlowDown"), page("some/prefix/b", ""))
		var keys []string
		for key, err := range open(t, config).Unfinished(t.Context(), "") {
			must(t, err)
			keys = append(keys, key)
		}
		if query := s.lastRequest().URL.Query(); len(keys) != 1 || keys[0] != "b" || query.Get("key-marker") != "other/a" || query.Get("upload-id-marker") != "7" {
			t.Errorf("got %q, at last by %v", keys, query)
		}
	})
}

func TestOldVersionsAreMeasured(t *testing.T) {
	onS3(t, func(t *testing.T, s *server, config drivers.Config) {
		must(t, s.backend.SetVersioningConfiguration("bucket", gofakes3.VersioningConfiguration{Status: gofakes3.VersioningEnabled}))
		driver := open(t, config)
		for _, key := range []string{"a/deleted", "a/rewritten", "a/rewritten", "ab/other"} {
			must(t, driver.Put(t.Context(), key, []byte("12345")))
		}
		must(t, driver.Delete(t.Context(), "a/deleted"))
		want := objectstore.Holdings{Objects: 1, Bytes: 5, OldVersions: 3, OldBytes: 10} // One is the delete marker.
		if got, err := driver.(objectstore.Measurer).Measure(t.Context(), "a/"); err != nil || got != want {
			t.Errorf("measured %+v, %v", got, err)
		}
	})
}

func TestArchiveOpensWithEitherDriver(t *testing.T) {
	onS3(t, func(t *testing.T, s *server, config drivers.Config) {
		driver, sample := open(t, config), os.DirFS("../archive/testdata/v1")
		must(t, fs.WalkDir(sample, ".", func(key string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := fs.ReadFile(sample, key)
			must(t, err)
			return driver.Put(t.Context(), key, data)
		}))
		file := filepath.Join(t.TempDir(), "credentials")
		must(t, os.WriteFile(file, []byte("[analyst]\naws_access_key_id = from-file\naws_secret_access_key = secret\n"), 0o600))

		reader, err := archive.Open(t.Context(), archive.Store{
			URL: config.URL, Driver: config.Driver, Endpoint: config.Endpoint, Region: config.Region, Profile: "analyst", CredentialsFile: file,
		})
		must(t, err)
		defer reader.Close()
		partitions, err := reader.List(t.Context(), "acme/prod/orders")
		if err != nil || len(partitions) != 1 || len(partitions[0].Segments) != 2 {
			t.Fatalf("listed %+v: %v", partitions, err)
		}
		must(t, reader.Verify(t.Context(), partitions[0].Segments[0]))
		if signed := s.lastRequest().Header.Get("Authorization"); !strings.Contains(signed, "from-file/") || !strings.Contains(signed, config.Region) {
			t.Errorf("signed with %s", signed)
		}
	})
}
