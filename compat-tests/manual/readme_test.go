package manual

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestReadme runs in what looks like a clone after `make build`.
func TestReadme(t *testing.T) {
	t.Parallel()
	harness.Program(t, "kcat")
	clone := harness.TempDir(t)
	harness.Check(t, "making bin", os.Mkdir(filepath.Join(clone, "bin"), 0o700))
	harness.Check(t, "linking the binary", os.Symlink(harness.Binary(t), filepath.Join(clone, "bin", "terrace")))
	harness.Check(t, "linking the Makefile", os.Symlink(filepath.Join(harness.Root(t), "Makefile"), filepath.Join(clone, "Makefile")))

	steps := readPage(t, "README.md").steps
	// A job stands for the first terminal. CI runs `make test` itself.
	replace(t, steps, "make run ", "make --assume-old=build run >terrace.log 2>&1 &\n")
	replace(t, steps, "make test ", "make --dry-run test RACE=on ")
	follow(t, clone, steps)
}
