package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// page is a Markdown file, as far as the tests need it.
type page struct {
	headings []string
	prose    []string // The lines outside fenced blocks.
	steps    []step
}

// step is a block of commands.
type step struct {
	heading  string
	commands string
	shown    string // Empty where the page shows no output.
}

var headingLine = regexp.MustCompile(`^#+ (.*)`)

// readPage takes a path from the repository's root.
func readPage(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(t), path))
	harness.Check(t, "reading "+path, err)
	var p page
	var heading, language, block string
	fenced := false
	for line := range strings.Lines(string(text)) {
		mark, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && !fenced:
			fenced, language, block = true, mark, ""
		case isFence:
			fenced = false
			if language == "sh" {
				p.steps = append(p.steps, step{heading: heading, commands: block})
			} else if language == "text" && len(p.steps) > 0 {
				p.steps[len(p.steps)-1].shown += block
			}
		case fenced:
			block += line
		default:
			p.prose = append(p.prose, line)
			if match := headingLine.FindStringSubmatch(line); match != nil {
				heading = match[1]
				p.headings = append(p.headings, heading)
			}
		}
	}
	if fenced {
		t.Fatalf("%s ends inside a fenced block", path)
	}
	return p
}

// matches ignores the widths of columns, and where a page has wrapped a long line.
func matches(shown, printed string) bool {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	pattern := strings.ReplaceAll(regexp.QuoteMeta(squeeze(shown)), regexp.QuoteMeta("..."), ".*")
	return regexp.MustCompile("^" + pattern + "$").MatchString(squeeze(printed))
}

func TestShownOutputMustBeTheWhole(t *testing.T) {
	const shown = "NAME  SIZE\nacme  ... (50%)\n"
	for printed, want := range map[string]bool{
		"NAME SIZE\nacme 1.5 MiB (50%)\n":          true,
		"NAME SIZE\nacme 1.5 MiB (51%)\n":          false,
		"NAME SIZE\nacme 1.5 MiB (50%)\nmore\n":    false,
		"warning\nNAME SIZE\nacme 1.5 MiB (50%)\n": false,
		"": false,
	} {
		if got := matches(shown, printed); got != want {
			t.Errorf("%q: got %v, want %v", printed, got, want)
		}
	}
}
