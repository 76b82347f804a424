package manual

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

var (
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// docs lists the pages under docs/, from the repository's root.
func docs(t *testing.T) []string {
	t.Helper()
	paths, err := fs.Glob(os.DirFS(harness.Root(t)), "docs/*.md")
	if err != nil || len(paths) == 0 {
		t.Fatalf("listing docs/: got %v, %v", paths, err)
	}
	return paths
}

// relativeLinks includes those to pictures.
func (p page) relativeLinks() []string {
	var targets []string
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(strings.Join(p.prose, ""), ""), -1) {
		if !strings.Contains(match[1], "://") {
			targets = append(targets, match[1])
		}
	}
	return targets
}

// anchors names the headings as GitHub does, which numbers those that repeat.
func (p page) anchors() []string {
	var anchors []string
	seen := map[string]int{}
	for _, heading := range p.headings {
		anchor := notInAnchor.ReplaceAllString(strings.ToLower(link.ReplaceAllString(heading, "")), "")
		anchor = strings.ReplaceAll(anchor, " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

func TestLinksResolve(t *testing.T) {
	for _, path := range append(docs(t), "README.md", "compat-tests/README.md") {
		for _, target := range readPage(t, path).relativeLinks() {
			file, anchor, hasAnchor := strings.Cut(target, "#")
			if file == "" {
				file = filepath.Base(path)
			}
			file = filepath.Join(filepath.Dir(path), file)
			if _, err := os.Stat(filepath.Join(harness.Root(t), file)); err != nil {
				t.Errorf("%s links to %s: %v", path, target, err)
			} else if hasAnchor && !slices.Contains(readPage(t, file).anchors(), anchor) {
				t.Errorf("%s links to %s, but %s has no such heading", path, target, file)
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := readPage(t, "README.md")
	readme.prose = slices.DeleteFunc(readme.prose, func(line string) bool { return !strings.HasPrefix(line, "| [") })
	listed := readme.relativeLinks()
	for _, path := range docs(t) {
		if !slices.Contains(listed, path) {
			t.Errorf("the README's table has no row for %s", path)
		}
	}
}
