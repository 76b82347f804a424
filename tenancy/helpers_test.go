package tenancy

import (
	"errors"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var (
	acme     = Scope{Tenant: "acme"}
	acmeProd = Scope{"acme", "prod"}
)

func openOn(t *testing.T, store meta.Store) *Registry {
	t.Helper()
	r, err := Open(t.Context(), Options{
		Store:     store,
		ClusterID: uuid.MustParse("00000000-0000-0000-0000-000000000001"),
		CheckStore: func(name string) error {
			if name != "cold" && name != "deep" {
				return errors.New("no such store")
			}
			return nil
		},
	})
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

// openAcme returns a registry with acme/prod and acme/test.
func openAcme(t *testing.T) *Registry {
	t.Helper()
	r := openOn(t, metatest.NewStore())
	must(t, r.CreateTenant(t.Context(), "acme", nil))
	create(t, r, "acme/prod")
	create(t, r, "acme/test")
	return r
}

func create(t *testing.T, r *Registry, path string) *Namespace {
	t.Helper()
	n, err := r.CreateNamespace(t.Context(), path, nil)
	must(t, err)
	return n
}

func lookup(t *testing.T, r *Registry, path string) *Namespace {
	t.Helper()
	n, err := r.Lookup(path)
	must(t, err)
	return n
}

// pairs reads "a=1 b=2".
func pairs(text string) map[string]string {
	m := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		m[key] = value
	}
	return m
}

func set(t *testing.T, r *Registry, scope Scope, policies string) {
	t.Helper()
	must(t, r.SetPolicies(t.Context(), scope, Change{Set: pairs(policies)}))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error of kind %q that says %q", err, kind, text)
	}
}

func wantSetting(t *testing.T, r *Registry, scope Scope, key, value string, source Source) {
	t.Helper()
	settings, err := r.Settings(scope)
	must(t, err)
	for _, s := range settings {
		if s.Key == key {
			if s.Value != value || s.Source != source {
				t.Errorf("%s of %s is %s from %s, want %s from %s", key, scope, s.Value, s.Source, value, source)
			}
			return
		}
	}
	t.Errorf("%s has no setting %s", scope, key)
}

func wantFile(t *testing.T, path, content string) {
	t.Helper()
	if *update {
		must(t, os.WriteFile(path, []byte(content), 0o644))
	}
	stored, err := os.ReadFile(path)
	must(t, err)
	if string(stored) != content {
		t.Errorf("%s differs (go test ./tenancy -update rewrites it); the code gives:\n%s", path, content)
	}
}
