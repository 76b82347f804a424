// Package docstest holds the generated parts of the pages in docs/ to the code. Only tests import it.
//
// A part lies between the lines "<!-- generated: NAME -->" and "<!-- end -->". The test that makes it has a
// name that ends in Page, which is how `make docs` finds it.
package docstest

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The flag is not called update, so that rewriting a page never rewrites a golden file.
var rewrite = flag.Bool("rewrite-docs", false, "rewrite the generated parts of the pages in docs/")

// Want fails the test unless a part of a page is the text, or with -rewrite-docs makes it so.
// Calls for one page must not run concurrently.
func Want(t *testing.T, page, part, text string) {
	t.Helper()
	path := filepath.Join(moduleRoot(t), "docs", page)
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	begin, end := "<!-- generated: "+part+" -->\n", "<!-- end -->"
	before, rest, _ := strings.Cut(string(stored), begin)
	old, after, found := strings.Cut(rest, end)
	switch {
	case !found:
		t.Fatalf("docs/%s has no part from %q to %q", page, begin, end)
	case old == text:
	case *rewrite:
		if err := os.WriteFile(path, []byte(before+begin+text+end+after), 0o644); err != nil {
			t.Fatal(err)
		}
	default:
		t.Errorf("docs/%s is out of date: run `make docs`. %s", page, firstDifference(old, text))
	}
}

func firstDifference(old, text string) string {
	has, wants := strings.Split(old, "\n"), strings.Split(text, "\n")
	i := 0
	for i < len(has)-1 && i < len(wants)-1 && has[i] == wants[i] {
		i++
	}
	return fmt.Sprintf("It has\n%s\nwhere the code gives\n%s", has[i], wants[i])
}

func moduleRoot(t *testing.T) string {
	t.Helper()
	dir, err := os.Getwd()
	for err == nil && dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		dir = filepath.Dir(dir)
	}
	t.Fatalf("the test does not run in a module: %v", err)
	return ""
}

// Header returns the first two lines of a table.
func Header(columns ...string) string {
	return Row(columns...) + strings.Repeat("| --- ", len(columns)) + "|\n"
}

// Row returns one line of a table.
func Row(cells ...string) string {
	row := "|"
	for _, cell := range cells {
		if cell != "" {
			row += " " + strings.NewReplacer("|", `\|`, "\n", " ").Replace(cell)
		}
		row += " |"
	}
	return row + "\n"
}

// Code marks each name as code, with commas between.
func Code(names ...string) string {
	if len(names) == 0 {
		return ""
	}
	return "`" + strings.Join(names, "`, `") + "`"
}
