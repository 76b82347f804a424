package manual

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// followTutorial leaves out the way of installing that is not tried.
func followTutorial(t *testing.T, dir, otherWay, written, instead string) {
	all := readPage(t, "docs/tutorial.md").steps
	steps := slices.DeleteFunc(slices.Clone(all), func(s step) bool { return s.heading == otherWay })
	if len(steps) == len(all) {
		t.Fatalf("the tutorial has no commands under %q", otherWay)
	}
	replace(t, steps, written, instead)
	follow(t, dir, steps, filepath.Dir(harness.Tool(t, "minio/bin/minio")))
}

// TestTutorialFromArchive builds for this machine alone. Without -trimpath, it reuses what `make build` compiled.
func TestTutorialFromArchive(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	shell(t, harness.Root(t), "make dist TRIMPATH=false VERSION=v0.0.0-test DIST="+dir+" PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	followTutorial(t, dir, "From a clone", "linux-amd64", runtime.GOOS+"-"+runtime.GOARCH)

	unpacked := filepath.Join(dir, "terrace")
	shell(t, unpacked, "ls LICENSE docs/tutorial.md deploy/systemd/terrace.service deploy/prometheus/rules.yml")
	if got := shell(t, unpacked, "./terrace version"); !strings.Contains(got, " v0.0.0-test\n") {
		t.Errorf("the version:\n%s", got)
	}
	binary, err := elf.Open(filepath.Join(unpacked, "terrace"))
	harness.Check(t, "opening the binary", err)
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary is not static")
	}
}

// TestTutorialFromClone builds what is committed. In another directory, that compiles all of Terrace's packages again.
func TestTutorialFromClone(t *testing.T) {
	if os.Getenv("COMPAT_CLONE") == "" {
		t.Skip("takes minutes: set COMPAT_CLONE=1")
	}
	t.Parallel()
	followTutorial(t, harness.TempDir(t), "From an archive", "/path/to/terrace", harness.Root(t))
}
