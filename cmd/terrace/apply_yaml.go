package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	maxYAMLDepth = 16
	// maxYAMLValues counts a value once for each alias that leads to it.
	maxYAMLValues = 1_000_000
)

// yamlValue is a mapping, a list, text as it was typed (010 is not 8, and no is not false), or nothing.
type yamlValue struct {
	line    int
	kind    yamlKind
	text    string
	entries []yamlEntry // A list's have no keys.
	size    int         // Values, with this one and all below it.
	depth   int
}

type yamlKind string

// The kinds, as messages name them.
const (
	yamlNothing yamlKind = "nothing"
	yamlText    yamlKind = "a single value"
	yamlList    yamlKind = "a list"
	yamlMapping yamlKind = "keys and values"
)

type yamlEntry struct {
	key   string
	line  int
	value *yamlValue
}

// lineError is a fault at a line of a file.
type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.message) }

func faultAt(line int, format string, args ...any) error {
	return &lineError{line, fmt.Sprintf(format, args...)}
}

// parseYAML reads one document, and resolves its aliases.
func parseYAML(text string) (*yamlValue, error) {
	// The lexer miscounts the lines of comments that end in CRLF.
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	tokens := lexer.Tokenize(text)
	if err := checkTokens(tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0)
	if syntax, found := errors.AsType[yaml.Error](err); found && syntax.GetToken() != nil {
		line := syntax.GetToken().Position.Line
		err = faultAt(line, "%s%s", syntax.GetMessage(), syntaxRemedy(text, line))
	}
	if err != nil {
		return nil, err
	}
	documents := slices.DeleteFunc(file.Docs, func(d *ast.DocumentNode) bool { return d.Body == nil || d.Body.Type() == ast.DirectiveType })
	switch len(documents) {
	case 0:
		return nil, errors.New("the file is empty: `terrace export` shows its form")
	case 1:
		return yamlAnchors{}.convert(documents[0].Body)
	}
	return nil, faultAt(documents[1].Body.GetToken().Position.Line, "a second document begins: the file must be one, with no --- between its keys")
}

// syntaxRemedy says what to do about the commonest slips, which the parser names only by a character.
func syntaxRemedy(text string, line int) string {
	lines := strings.Split(text, "\n")
	switch start := strings.TrimLeft(lines[min(max(line, 1), len(lines))-1], " "); {
	case strings.HasPrefix(start, "\t"):
		return ": indent with spaces, since YAML takes no tabs"
	case strings.HasPrefix(start, "```"):
		return ": remove the Markdown fence around the YAML"
	}
	return ""
}

// checkTokens refuses nesting before the parser spends on it, and spaces that YAML takes for text.
func checkTokens(tokens token.Tokens) error {
	brackets, dashes := 0, 0
	for _, t := range tokens {
		if dashes++; t.Type != token.SequenceEntryType && t.Type != token.MappingKeyType {
			dashes = 0
		}
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.StringType:
			if strings.HasPrefix(t.Value, "\u00a0") || strings.Contains(t.Value, ":\u00a0") || strings.HasPrefix(t.Value, "-\u00a0") {
				return faultAt(t.Position.Line, "there is a no-break space, which YAML does not take for a space: type a plain one")
			}
		}
		if brackets+dashes > maxYAMLDepth {
			return tooDeep(t.Position.Line)
		}
	}
	return nil
}

func tooDeep(line int) error { return faultAt(line, "it is nested more than %d deep", maxYAMLDepth) }

// yamlAnchors has the anchors that are complete, so no alias can lead into itself.
type yamlAnchors map[string]*yamlValue

func (a yamlAnchors) convert(node ast.Node) (v *yamlValue, err error) {
	v = &yamlValue{line: node.GetToken().Position.Line, kind: yamlText, size: 1}
	switch node := node.(type) {
	case *ast.AnchorNode:
		v, err = a.convert(node.Value)
		a[node.Name.GetToken().Value] = v
	case *ast.AliasNode:
		if name := node.Value.GetToken().Value; a[name] == nil {
			err = faultAt(v.line, "the alias %.100q has no anchor before it: quote a value that begins with *", name)
		} else {
			v = a[name]
		}
	case *ast.MappingNode:
		v.kind, err = yamlMapping, a.addEntries(v, node.Values)
	case *ast.MappingValueNode:
		v.kind, err = yamlMapping, a.addEntries(v, []*ast.MappingValueNode{node})
	case *ast.SequenceNode:
		v.kind, err = yamlList, a.addItems(v, node.Values)
	case *ast.NullNode:
		v.kind = yamlNothing
	case *ast.LiteralNode:
		v.text = node.Value.Value
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		v.text = node.GetToken().Value
	default:
		err = faultAt(v.line, "write a value, a list, or keys and values: tags are not read, and a value that begins with ! needs quotes")
	}
	return v, err
}

func (v *yamlValue) add(entry yamlEntry) error {
	v.entries = append(v.entries, entry)
	v.size, v.depth = v.size+entry.value.size, max(v.depth, entry.value.depth+1)
	switch {
	case v.depth > maxYAMLDepth:
		return tooDeep(entry.line)
	case v.size > maxYAMLValues:
		return faultAt(entry.line, "with its aliases the file comes to more than %d values: use templates", maxYAMLValues)
	}
	return nil
}

func (a yamlAnchors) addItems(list *yamlValue, nodes []ast.Node) error {
	for _, node := range nodes {
		item, err := a.convert(node)
		if err == nil {
			err = list.add(yamlEntry{line: node.GetToken().Position.Line, value: item})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addEntries puts what << merges after the mapping's own keys, which override it.
func (a yamlAnchors) addEntries(mapping *yamlValue, nodes []*ast.MappingValueNode) error {
	var merged []*yamlValue
	present := map[string]bool{}
	for _, node := range nodes {
		value, err := a.convert(node.Value)
		key := node.Key.GetToken()
		switch {
		case err != nil:
		case node.Key.IsMergeKey() && value.kind == yamlList:
			for _, item := range value.entries {
				merged = append(merged, item.value)
			}
		case node.Key.IsMergeKey():
			merged = append(merged, value)
		case slices.Contains([]ast.NodeType{ast.AnchorType, ast.AliasType, ast.TagType, ast.MappingKeyType}, node.Key.Type()):
			err = faultAt(key.Position.Line, "a key must be plain text")
		default:
			present[key.Value], err = true, mapping.add(yamlEntry{key.Value, key.Position.Line, value})
		}
		if err != nil {
			return err
		}
	}
	for _, other := range merged {
		if other.kind != yamlMapping {
			return faultAt(mapping.line, "<< takes keys and values, not %s", other.kind)
		}
		for _, entry := range other.entries {
			if mapping.size++; !present[entry.key] || mapping.size > maxYAMLValues {
				present[entry.key] = true
				if err := mapping.add(entry); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
