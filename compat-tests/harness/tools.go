package harness

import (
	"os"
	"os/exec"
	"path/filepath"
)

// Root returns the top directory of the repository.
func Root(t T) string {
	t.Helper()
	dir, err := os.Getwd()
	Check(t, "finding the working directory", err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "compat-tests", "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("the working directory is not inside Terrace's repository")
	return ""
}

// Binary returns the path of the terrace program under test.
func Binary(t T) string {
	t.Helper()
	path := os.Getenv("COMPAT_TERRACE")
	if path == "" {
		path = filepath.Join(Root(t), "bin", "terrace")
	}
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make build`", err)
	}
	return path
}

// Tool returns the path of something under .tools/, such as "minio/bin/minio". A missing tool fails t.
func Tool(t T, path string) string {
	t.Helper()
	path = filepath.Join(Root(t), ".tools", path)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `.ci/install all`", err)
	}
	return path
}

// Program returns the path of a program on PATH. A missing program fails t.
func Program(t T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v: run `.ci/install all`, which installs it or says how to", err)
	}
	return path
}
