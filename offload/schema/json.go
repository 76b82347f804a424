package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// rootURL is the base of a schema that has no $id. No program opens this scheme.
	rootURL = "registry:///schema"
	// maxSubschemas bounds the objects and booleans of a schema with its references: the compiler
	// takes quadratic time in them. It keeps the path of each, so those are bounded too.
	maxSubschemas, maxTotalPathBytes = 10_000, 2 << 20
	// maxListSteps bounds the compiler's search for an item that a list has twice.
	maxListSteps = 2_000_000

	weightPerSubschema = 600
)

var (
	knownDraft     = regexp.MustCompile(`^https?://json-schema\.org/(draft-0[467]|draft/2019-09|draft/2020-12)/schema#?$`)
	errNoReference = errors.New("no reference has that name, and the registry fetches nothing: register it, and add a reference")
)

// jsonLoader is the compiler's only source of documents, and has nothing but the references.
type jsonLoader struct {
	imports []imported
	// One reference may be loaded under several URLs, and counts each time.
	values, subschemas, pathBytes, listSteps, bytes int
	anchors                                         map[string]bool
}

func parseJSONSchema(text string, imports []imported) (parsed, error) {
	loader, patterns := &jsonLoader{imports: imports, anchors: map[string]bool{}}, &patternSet{compiled: map[string]*pattern{}}
	document, plain, err := loader.read(text)
	if err != nil {
		return parsed{}, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(loader)
	compiler.UseRegexpEngine(patterns.engine)
	if err := compiler.AddResource(rootURL, plain); err != nil {
		return parsed{}, err
	}
	compiled, err := compiler.Compile(rootURL)
	if err != nil {
		return parsed{}, cmp.Or(patterns.err, explainJSONError(err))
	}
	nodes := jsonNodes{}
	root := nodes.node(compiled)
	return parsed{
		language: root, canonical: string(document.appendTo(nil, asWritten)), normalized: string(document.appendTo(nil, sortedMembers)),
		extraWeight: len(nodes)*weightPerSubschema + loader.pathBytes + patterns.size*weightPerInstruction,
	}, nil
}

// explainJSONError keeps the first fault of what may be thousands.
func explainJSONError(err error) error {
	var (
		invalid *jsonschema.SchemaValidationError
		fault   *jsonschema.ValidationError
	)
	if errors.As(err, &invalid) && errors.As(invalid.Err, &fault) {
		for len(fault.Causes) > 0 {
			fault = fault.Causes[0]
		}
		err = fmt.Errorf("%s is not a JSON Schema: %w", strings.TrimSuffix(invalid.URL, "#"), fault)
	}
	return errors.New(strings.NewReplacer(rootURL+"#", "#", rootURL+" ", "it ", "registry:///", "").Replace(err.Error()))
}

// Load implements jsonschema.URLLoader. A relative $ref arrives resolved against some $id, so the
// longest name that ends the URL counts.
func (l *jsonLoader) Load(address string) (any, error) {
	var (
		best       imported
		bestLength int
	)
	if unescaped, err := url.PathUnescape(address); err == nil {
		address = unescaped
	}
	for _, i := range l.imports {
		name := strings.TrimLeft(strings.TrimSuffix(i.Name, "#"), "./")
		if len(name) > bestLength && (address == name || strings.HasSuffix(address, "/"+name)) {
			best, bestLength = i, len(name)
		}
	}
	if bestLength == 0 || len(address) > 2*maxNameBytes {
		return nil, errNoReference
	}
	_, plain, err := l.read(best.text)
	return plain, err
}

func (l *jsonLoader) read(text string) (document tree, plain any, err error) {
	if l.bytes += len(text); l.bytes > MaxTotalBytes {
		return document, nil, errTooLargeInAll
	}
	if document, err = readTree([]byte(text), MaxDepth, &l.values, maxElements); err != nil {
		return document, nil, err
	}
	if err := l.measure(&document, 0, 1); err != nil {
		return document, nil, err
	}
	plain = document.plain()
	// As in Confluent's registry, a dialect that is not known counts as draft 7.
	if dialect, given := document.stringMember("$schema"); given && !knownDraft.MatchString(dialect) {
		delete(plain.(map[string]any), "$schema")
	}
	return document, plain, nil
}

func (l *jsonLoader) measure(t *tree, pathBytes, depth int) error {
	switch {
	case t.kind == jsonString && len(t.text) > maxNameBytes && slices.Contains([]string{"id", "$id", "$ref", "$schema", "$dynamicRef", "$recursiveRef"}, t.name):
		return fmt.Errorf("a %s has more than %d bytes", t.name, maxNameBytes)
	case t.name == "$dynamicAnchor" && t.kind == jsonString, t.name == "$recursiveAnchor" && t.text == "true":
		// With one target for each name, a dynamic reference is a plain one.
		if l.anchors[t.name+t.text] {
			return fmt.Errorf("overriding a %s is not supported: use $ref", t.name)
		}
		l.anchors[t.name+t.text] = true
	case t.kind == jsonObject || t.kind == jsonBoolean:
		l.subschemas++
	}
	if l.pathBytes += pathBytes; t.kind != jsonObject && t.kind != jsonBoolean {
		l.pathBytes -= pathBytes - pathBytes/16 // Only a fault in it would copy its path.
	}
	if l.subschemas > maxSubschemas || l.pathBytes > maxTotalPathBytes {
		return fmt.Errorf("it has more than %d objects and booleans, or %d bytes of paths to them, with its references", maxSubschemas, maxTotalPathBytes)
	}
	for i := range t.items {
		item := &t.items[i]
		if item.kind == jsonArray && (slices.Contains([]string{"enum", "required", "type"}, item.name) || strings.HasPrefix(t.name, "dependen")) {
			// A $ref to each object around the list may have it searched again.
			if l.listSteps += depth * searchSteps(item); l.listSteps > maxListSteps {
				return fmt.Errorf("comparing the items of lists such as %q takes more than %d steps: list fewer objects and arrays", item.name, maxListSteps)
			}
		}
		if err := l.measure(item, pathBytes+len(item.name)+2, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// searchSteps is the most that the compiler needs to find two equal items. It compares all pairs of
// a short list, and of a long one those with one hash, which any number of arrays and objects can share.
func searchSteps(list *tree) int {
	const short = 20
	rounds := 1
	for i := range list.items {
		if len(list.items) <= short && list.items[i].kind == jsonNumber || list.items[i].kind >= jsonArray {
			rounds++
		}
	}
	return rounds * list.compareSteps()
}

func (t *tree) compareSteps() int {
	steps := 1 + len(t.name)/256 + len(t.text)/256
	if t.kind == jsonNumber {
		_, exponent := cutExponent(t.text)
		steps += (len(t.text) + max(exponent, -exponent)) / 64
	}
	for i := range t.items {
		steps += t.items[i].compareSteps()
	}
	return steps
}

// plain returns the value as encoding/json would with UseNumber.
func (t *tree) plain() any {
	switch t.kind {
	case jsonObject:
		members := make(map[string]any, len(t.items))
		for i := range t.items {
			members[t.items[i].name] = t.items[i].plain()
		}
		return members
	case jsonArray:
		items := make([]any, len(t.items))
		for i := range t.items {
			items[i] = t.items[i].plain()
		}
		return items
	case jsonString:
		return t.text
	case jsonNumber:
		return json.Number(t.text)
	case jsonBoolean:
		return t.text == "true"
	}
	return nil
}
