package drivers_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/peer/peertest"
	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/offload/drivers/lent"
	"github.com/terrace/terrace/offload/objectstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, config drivers.Config) objectstore.Driver {
	t.Helper()
	driver, err := drivers.Open(t.Context(), config)
	must(t, err)
	t.Cleanup(driver.Close)
	return driver
}

func borrow(t *testing.T, dir string) objectstore.Driver {
	const addr = "lender.test:3181"
	network, cluster := &peertest.Network{}, uuid.New()
	server := peer.NewServer(peer.ServerOptions{Cluster: cluster})
	lent.Serve(server, dir)
	listener := network.Listen(addr)
	go func() { _ = server.Serve(listener) }() // Close waits for it.
	t.Cleanup(server.Close)
	caller := peer.NewCaller(peer.CallerOptions{Cluster: cluster, Dial: network.Dial})
	t.Cleanup(caller.Close)
	return lent.New(func(ctx context.Context, method string, request, response any) error {
		return caller.Call(ctx, addr, method, request, response)
	})
}

func list(t *testing.T, driver objectstore.Driver, prefix string) []string {
	t.Helper()
	var keys []string
	for key, err := range driver.List(t.Context(), prefix) {
		must(t, err)
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

func wantObject(t *testing.T, driver objectstore.Driver, key string, want []byte) {
	t.Helper()
	if got, err := driver.Get(t.Context(), key, 0, 1<<30); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s: got %d bytes %.20q, %v; want %d bytes %.20q", key, len(got), got, err, len(want), want)
	}
}

func wantMissing(t *testing.T, driver objectstore.Driver, key string) {
	t.Helper()
	if _, err := driver.Get(t.Context(), key, 0, 1); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), key) {
		t.Fatalf("%s: got %v, want ErrNotExist with the key", key, err)
	}
}

// TestContract holds every driver to the promises of objectstore.Driver.
func TestContract(t *testing.T) {
	for _, name := range []string{objectstore.File, objectstore.AWS, objectstore.MinIO, "lent"} {
		for promise, check := range map[string]func(*testing.T, objectstore.Driver){
			"ranges": checkRanges, "listing": checkListing, "names": checkNames, "delete": checkDelete,
			"parts": checkParts, "abort": checkAbort, "bad keys": checkBadKeys, "context": checkContext,
			"concurrency": checkConcurrency,
		} {
			t.Run(name+"/"+promise, func(t *testing.T) {
				switch dir := filepath.Join(t.TempDir(), "a store#1"); name {
				case objectstore.File:
					check(t, open(t, drivers.Config{URL: objectstore.DirURL(dir)}))
				case "lent":
					check(t, borrow(t, dir))
				default:
					check(t, open(t, newServer(t).config(name)))
				}
			})
		}
	}
}

func checkRanges(t *testing.T, driver objectstore.Driver) {
	must(t, driver.Put(t.Context(), "a/digits", []byte("0123456789")))
	for _, c := range []struct {
		offset, length int64
		want           string
	}{{0, 10, "0123456789"}, {0, 1, "0"}, {3, 4, "3456"}, {9, 1, "9"}, {8, 100, "89"}, {10, 5, ""}, {50, 5, ""}, {2, 0, ""}} {
		if got, err := driver.Get(t.Context(), "a/digits", c.offset, c.length); err != nil || string(got) != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	must(t, driver.Put(t.Context(), "a/empty", nil))
	wantObject(t, driver, "a/empty", nil)
	wantMissing(t, driver, "a/other")
	wantMissing(t, driver, "b/other")
}

func checkListing(t *testing.T, driver objectstore.Driver) {
	all := []string{"a/b/1", "a/b/2", "a/bc/3", "ab/4", "top"}
	for _, key := range all {
		must(t, driver.Put(t.Context(), key, []byte(key)))
	}
	for prefix, want := range map[string][]string{"": all, "a/": all[:3], "a/b/": all[:2], "c/": nil, "top/": nil} {
		if got := list(t, driver, prefix); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", prefix, got, want)
		}
	}
	if measurer, able := driver.(objectstore.Measurer); able {
		if got, err := measurer.Measure(t.Context(), "a/"); err != nil || got != (objectstore.Holdings{Objects: 3, Bytes: 16}) {
			t.Errorf("measured %+v, %v", got, err)
		}
	}
	for range driver.List(t.Context(), "") {
		break // The runtime panics if the iterator goes on.
	}
}

func checkNames(t *testing.T, driver objectstore.Driver) {
	for _, topic := range []string{"...", ".hidden", "a..b", "-", "x.partial", "x.json", strings.Repeat("N", 249)} {
		key := "topics/" + topic + "/0.log"
		must(t, driver.Put(t.Context(), key, []byte(topic)))
		wantObject(t, driver, key, []byte(topic))
		if got := list(t, driver, "topics/"+topic+"/"); !slices.Equal(got, []string{key}) {
			t.Errorf("%s: listed %q", topic, got)
		}
	}
}

func checkDelete(t *testing.T, driver objectstore.Driver) {
	must(t, driver.Delete(t.Context(), "never/written"))
	must(t, driver.Put(t.Context(), "a/1", []byte("1")))
	must(t, driver.Put(t.Context(), "a/2", []byte("2")))
	must(t, driver.Delete(t.Context(), "a/1"))
	must(t, driver.Delete(t.Context(), "a/1"))
	wantMissing(t, driver, "a/1")
	wantObject(t, driver, "a/2", []byte("2"))
}

func checkParts(t *testing.T, driver objectstore.Driver) {
	data := bytes.Repeat([]byte("0123456"), objectstore.MinPartBytes/7+10)
	upload, err := driver.Begin(t.Context(), "a/large")
	must(t, err)
	must(t, upload.Put(t.Context(), objectstore.Part{Number: 2, Offset: objectstore.MinPartBytes, Data: data[objectstore.MinPartBytes:]}))
	must(t, upload.Put(t.Context(), objectstore.Part{Number: 1, Data: data[:objectstore.MinPartBytes]}))
	wantMissing(t, driver, "a/large")
	if got := list(t, driver, ""); len(got) > 0 {
		t.Errorf("an unfinished upload is listed: %q", got)
	}
	must(t, upload.Complete(t.Context()))
	must(t, driver.Abort(t.Context(), "a/large"))
	wantObject(t, driver, "a/large", data)
}

func checkAbort(t *testing.T, driver objectstore.Driver) {
	must(t, driver.Abort(t.Context(), "a/1"))
	uploads := map[string]objectstore.Upload{}
	for _, key := range []string{"a/1", "a/10"} {
		upload, err := driver.Begin(t.Context(), key)
		must(t, err)
		must(t, upload.Put(t.Context(), objectstore.Part{Number: 1, Data: []byte(key)}))
		uploads[key] = upload
	}
	must(t, driver.Abort(t.Context(), "a/1"))
	for prefix, want := range map[string][]string{"": {"a/10"}, "a/": {"a/10"}, "b/": nil} {
		var got []string
		for key, err := range driver.Unfinished(t.Context(), prefix) {
			must(t, err)
			got = append(got, key)
		}
		if !slices.Equal(got, want) {
			t.Errorf("unfinished under %q: got %q, want %q", prefix, got, want)
		}
	}
	if uploads["a/1"].Complete(t.Context()) == nil {
		t.Error("an aborted upload was completed")
	}
	wantMissing(t, driver, "a/1")
	must(t, uploads["a/10"].Complete(t.Context()))
	wantObject(t, driver, "a/10", []byte("a/10"))
}

func checkBadKeys(t *testing.T, driver objectstore.Driver) {
	for _, key := range []string{"", ".", "..", "../x", "a/../../x", "/x", "a//b"} {
		_, getErr := driver.Get(t.Context(), key, 0, 1)
		_, beginErr := driver.Begin(t.Context(), key)
		var listErr error
		for _, listErr = range driver.List(t.Context(), key+"/") {
		}
		for _, err := range []error{
			getErr, beginErr, listErr,
			driver.Put(t.Context(), key, nil), driver.Delete(t.Context(), key), driver.Abort(t.Context(), key),
		} {
			if !errors.Is(err, fs.ErrInvalid) {
				t.Errorf("%q: %v", key, err)
			}
		}
	}
}

func checkContext(t *testing.T, driver objectstore.Driver) {
	must(t, driver.Put(t.Context(), "a/1", []byte("1")))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, getErr := driver.Get(ctx, "a/1", 0, 1)
	var listErr error
	for _, listErr = range driver.List(ctx, "") {
	}
	for i, err := range []error{getErr, listErr, driver.Put(ctx, "a/2", nil), driver.Delete(ctx, "a/1")} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("call %d: %v", i, err)
		}
	}
}

// checkConcurrency writes into a directory that deletes keep emptying.
func checkConcurrency(t *testing.T, driver objectstore.Driver) {
	var group errgroup.Group
	for worker := range 4 {
		group.Go(func() error {
			for i := range 10 {
				key := fmt.Sprintf("a/b/c/%d-%d", worker, i)
				if err := errors.Join(driver.Put(t.Context(), key, []byte(key)), driver.Delete(t.Context(), key)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	if got := list(t, driver, ""); len(got) > 0 {
		t.Errorf("left: %q", got)
	}
}
