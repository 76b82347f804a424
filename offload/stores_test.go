package offload

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/objectstore"
)

func TestStoredRecordsArePinned(t *testing.T) {
	_, put, err := storeRecord(StoreConfig{
		Name: "cold", URL: "s3://bucket/p", Driver: "aws", Endpoint: "https://s3.test", Region: "r", Profile: "p",
		CredentialsFile: "/c", RoleARN: "a", StorageClass: "s", KMSKeyID: "k",
	})
	const want = "\x01" + `{"name":"cold","url":"s3://bucket/p","driver":"aws","endpoint":"https://s3.test","region":"r",` +
		`"profile":"p","credentials_file":"/c","role_arn":"a","storage_class":"s","kms_key_id":"k"}`
	if err != nil || put.Key != "stores/cold" || string(put.Value) != want {
		t.Errorf("got %s = %q, %v", put.Key, put.Value, err)
	}
	if got, err := json.Marshal(Object{"cold", "a/b"}); err != nil || string(got) != `{"store":"cold","stem":"a/b"}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestEveryNodeSeesTheCatalogue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		if len(m.everything()) > 0 {
			t.Error("the probe left its object")
		}
		options := s.options
		options.LocalDir = t.TempDir()
		peer := openService(t, options)
		if got := peer.Stores(); len(got) != 2 || got[0] != coldStore || got[1].Name != LocalStore {
			t.Errorf("got %+v", got)
		}
		if err := s.CheckStore(LocalStore); !errors.Is(err, ErrUnknownStore) {
			t.Errorf("the local store of a node that has none: %v", err)
		}
		if err := peer.CreateStore(t.Context(), coldStore); !errors.Is(err, ErrStoreExists) {
			t.Errorf("a second create: %v", err)
		}

		changed := coldStore
		changed.Profile = "rotated"
		must(t, s.UpdateStore(t.Context(), changed))
		must(t, peer.Sync(t.Context()))
		if got, err := peer.Store("cold"); err != nil || got != changed {
			t.Errorf("got %+v, %v", got, err)
		}
		must(t, s.DeleteStore(t.Context(), "cold", false))
		for _, err := range []error{s.CheckStore("cold"), s.UpdateStore(t.Context(), changed), s.DeleteStore(t.Context(), "cold", true)} {
			if !errors.Is(err, ErrUnknownStore) {
				t.Errorf("after the delete: %v", err)
			}
		}
	})
}

func TestListingAgainDropsDeletedStoresButNotTheLocalOne(t *testing.T) {
	c := newCatalogue(openDirectory)
	c.set(coldStore)
	c.set(StoreConfig{Name: LocalStore})
	must(t, c.Reset(nil))
	if got := c.list(); len(got) != 1 || got[0].Name != LocalStore {
		t.Errorf("got %+v", got)
	}
}

func TestWrongStoresAreRefused(t *testing.T) {
	s, m := newService(t, 0)
	for config, want := range map[StoreConfig]string{
		{Name: "local", URL: "s3://bucket"}:                                  "built-in",
		{Name: "a/b", URL: "s3://bucket"}:                                    "lower-case letters",
		{Name: "new", URL: "bucket"}:                                         "s3://bucket/prefix",
		{Name: "new", URL: "s3://bucket", Region: strings.Repeat("r", 9000)}: "bytes",
	} {
		if err := s.CreateStore(t.Context(), config); !errors.Is(err, ErrInvalidStore) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s at %s: %v", config.Name, config.URL, err)
		}
	}
	moved, rehosted := coldStore, coldStore
	moved.URL, rehosted.Endpoint = "s3://bucket/other", "http://other.test"
	for _, config := range []StoreConfig{moved, rehosted} {
		if err := s.UpdateStore(t.Context(), config); !errors.Is(err, ErrInvalidStore) {
			t.Errorf("a change of location: %v", err)
		}
	}
	for _, verb := range []string{"put", "get", "list", "begin", "abort", "delete"} {
		m.setHook(func(_ context.Context, operation string) error {
			if strings.HasPrefix(operation, verb) {
				return fs.ErrPermission
			}
			return nil
		})
		if err := s.CreateStore(t.Context(), StoreConfig{Name: "new", URL: "s3://bucket"}); !errors.Is(err, ErrInvalidStore) {
			t.Errorf("without permission to %s: %v", verb, err)
		}
	}
	if got := s.Stores(); len(got) != 1 || got[0] != coldStore {
		t.Errorf("got %+v", got)
	}
}

func TestStoreWithSegmentsIsDeletedOnlyByForce(t *testing.T) {
	s, m := newService(t, 0)
	object := upload(t, s, makeBatches(1, 10))
	if err := s.DeleteStore(t.Context(), "cold", false); !errors.Is(err, ErrStoreInUse) || !strings.Contains(err.Error(), object.Stem) {
		t.Errorf("got %v", err)
	}
	stranger := openService(t, Options{ClusterID: uuid.UUID{9}, OpenDriver: s.options.OpenDriver})
	must(t, stranger.CreateStore(t.Context(), coldStore))
	must(t, stranger.DeleteStore(t.Context(), "cold", false))

	if must(t, s.DeleteStore(t.Context(), "cold", true)); len(m.objects) != 3 {
		t.Errorf("%d objects are left", len(m.objects))
	}
	if _, err := s.Read(t.Context(), object, 0, 1); !errors.Is(err, ErrUnknownStore) {
		t.Errorf("a read: %v", err)
	}
}

func TestRefusalReloadsTheCredentials(t *testing.T) {
	s, m := newService(t, 0)
	opened, options := 0, s.options
	options.OpenDriver = func(context.Context, StoreConfig) (objectstore.Driver, error) { opened++; return m, nil }
	s = openService(t, options)
	object := upload(t, s, nil)
	for i, failure := range []error{errors.New("outage"), fs.ErrPermission} {
		m.setHook(func(context.Context, string) error { return failure })
		if err := s.Delete(t.Context(), object); !errors.Is(err, failure) {
			t.Fatal(err)
		}
		m.setHook(nil)
		if must(t, s.Delete(t.Context(), object)); opened != i+1 {
			t.Errorf("after %v the driver has been opened %d times", failure, opened)
		}
	}
}

func TestStoreMayNotOverlapTheNodesDirectories(t *testing.T) {
	data := t.TempDir()
	ledgers := filepath.Join(data, "ledgers")
	must(t, os.Mkdir(ledgers, 0o700))
	must(t, os.Symlink(ledgers, filepath.Join(data, "link")))
	s := openService(t, Options{ReservedDirs: []string{ledgers}})
	for dir, refused := range map[string]bool{"ledgers": true, "ledgers/cold": true, "link/cold": true, ".": true, "ledgers-cold": false} {
		err := s.CreateStore(t.Context(), StoreConfig{Name: "cold", URL: objectstore.DirURL(filepath.Join(data, dir))})
		if refused != (err != nil) {
			t.Errorf("%s: %v", dir, err)
		}
		if err == nil {
			must(t, s.DeleteStore(t.Context(), "cold", false))
		}
	}
}
