package schema

import (
	"cmp"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxPatternBytes = 4096
	// maxInstructions bounds a schema's patterns together, once counted repeats are written out.
	maxInstructions      = 200_000
	weightPerInstruction = 100
	// instructionsPerStep is how many of them matching may visit for a step.
	instructionsPerStep = 16

	// The parser writes out each \p class, and under (?i) visits each character of each range.
	// Nothing can stop it, so these are counted beforehand, as so many instructions.
	instructionsPerClass, instructionsPerFoldedRange = 200, 4000
	// maxOnePassRanges bounds instructions times ranges for the matcher that copies these for each.
	maxOnePassRanges = 4096
)

var (
	ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z-]*i`)
	// wideRange finds the ranges that end beyond ASCII.
	wideRange = regexp.MustCompile(`-(?:\\x\{|[^[:ascii:]])`)
)

// unicodeEscape finds ECMAScript's \uXXXX, and passes over an escaped backslash.
var unicodeEscape = regexp.MustCompile(`\\(?:u[0-9a-fA-F]{4}|\\)`)

// pattern is a regular expression in RE2's syntax, which never backtracks.
type pattern struct {
	*regexp.Regexp
	source string
	// width bounds the instructions that matching visits for one character.
	width int
}

func (p *pattern) String() string { return p.source }

func (p *pattern) steps(text string) int { return 1 + (1+len(text))*p.width/instructionsPerStep }

// patternSet compiles one schema's patterns.
type patternSet struct {
	compiled map[string]*pattern
	size     int
	err      error // The first, which the compiler would bury behind the whole pattern.
}

func (s *patternSet) engine(source string) (jsonschema.Regexp, error) {
	p, err := s.compile(source)
	if err != nil {
		s.err = cmp.Or(s.err, fmt.Errorf("the pattern %q: %w", clip(source, maxErrorBytes/8), err))
		return nil, err
	}
	return p, nil
}

func (s *patternSet) compile(source string) (*pattern, error) {
	if p := s.compiled[source]; p != nil {
		return p, nil
	}
	if len(source) > maxPatternBytes || s.size > maxInstructions {
		return nil, errPatternsTooLarge
	}
	translated := unicodeEscape.ReplaceAllStringFunc(source, func(escape string) string {
		if escape[1] != 'u' {
			return escape
		}
		return `\x{` + escape[2:] + `}`
	})
	s.size += instructionsPerClass * (strings.Count(source, `\p`) + strings.Count(source, `\P`))
	if ignoresCase.MatchString(source) {
		s.size += instructionsPerFoldedRange * len(wideRange.FindAllStringIndex(translated, -1))
	}
	if s.size > maxInstructions {
		return nil, errPatternsTooLarge
	}
	parsed, err := syntax.Parse(translated, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w: patterns have RE2's syntax, with no look-around and no back-references", err)
	}
	size := instructions(parsed)
	if s.size += size + ranges(parsed)/8; s.size > maxInstructions {
		return nil, errPatternsTooLarge
	}
	p := &pattern{source: source, width: size}
	if hasOnePath(parsed) {
		p.width = min(size, len(source))
	}
	if size*ranges(parsed) > maxOnePassRanges {
		translated = "()" + translated // That matcher is built only for what begins with ^.
	}
	if p.Regexp, err = regexp.Compile(translated); err != nil {
		return nil, err
	}
	s.compiled[source] = p
	return p, nil
}

var errPatternsTooLarge = fmt.Errorf("a pattern has more than %d bytes, or the patterns have more than %d instructions together", maxPatternBytes, maxInstructions)

func instructions(re *syntax.Regexp) int {
	n := 1
	if re.Op == syntax.OpLiteral {
		n = len(re.Rune)
	}
	for _, sub := range re.Sub {
		n += instructions(sub)
	}
	if re.Op == syntax.OpRepeat {
		n *= max(re.Min, re.Max, 1)
	}
	return n
}

// ranges counts the bounds of character classes, of which \pL has over a thousand.
func ranges(re *syntax.Regexp) int {
	n := len(re.Rune)
	for _, sub := range re.Sub {
		n += ranges(sub)
	}
	return n
}

// hasOnePath recognises the likes of ^[a-z]{1,1000}$, where only one copy of the repeat is ever live.
func hasOnePath(re *syntax.Regexp) bool {
	if re.Op != syntax.OpConcat || re.Sub[0].Op != syntax.OpBeginText {
		return false
	}
	compound := slices.DeleteFunc(slices.Clone(re.Sub), func(sub *syntax.Regexp) bool { return len(sub.Sub) == 0 })
	return len(compound) == 1 && compound[0].Op == syntax.OpRepeat && len(compound[0].Sub[0].Sub) == 0
}
