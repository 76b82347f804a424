package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"
)

// A fixture is a gzipped tar. Journals and etcd's logs are mostly preallocated zeros, which are
// slow to inflate, so a file's trailing zeros are left out and this PAX record has its length.
const fullSizeRecord = "TERRACE.size"

// A diskImage is files by their slash-separated paths.
type diskImage map[string][]byte

func readImage(dir string) (diskImage, error) {
	image, root := diskImage{}, os.DirFS(dir)
	return image, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			image[name], err = fs.ReadFile(root, name)
		}
		return err
	})
}

// crashImage is what `kill -9` would leave of a running node. Two equal readings show that
// nothing was written in between.
func crashImage(t *testing.T, dir string) (image diskImage) {
	awaitTrue(t, "the data directory to rest", func() bool {
		before, errBefore := readImage(dir)
		after, errAfter := readImage(dir)
		image = after
		return errBefore == nil && errAfter == nil && maps.EqualFunc(before, after, bytes.Equal)
	})
	return image
}

func (image diskImage) pack(t *testing.T) []byte {
	var packed bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	mustSucceed(t, err)
	files := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(image)) {
		data := bytes.TrimRight(image[name], "\x00")
		mustSucceed(t, files.WriteHeader(&tar.Header{
			Name: name, Mode: 0o600, Size: int64(len(data)), PAXRecords: map[string]string{fullSizeRecord: strconv.Itoa(len(image[name]))},
		}))
		_, err := files.Write(data)
		mustSucceed(t, err)
	}
	mustSucceed(t, errors.Join(files.Close(), zipped.Close()))
	return packed.Bytes()
}

func unpackFixture(t *testing.T, fixture, dir string) {
	packed, err := os.ReadFile(fixture)
	mustSucceed(t, err)
	zipped, err := gzip.NewReader(bytes.NewReader(packed))
	mustSucceed(t, err)
	for files := tar.NewReader(zipped); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		mustSucceed(t, err)
		data, err := io.ReadAll(files)
		mustSucceed(t, err)
		size, err := strconv.ParseInt(header.PAXRecords[fullSizeRecord], 10, 64)
		mustSucceed(t, err)
		path := filepath.Join(dir, header.Name)
		mustSucceed(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600), os.Truncate(path, size)))
	}
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func awaitTrue(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(servePatience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
