package schema

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// rootURL is the base of a schema that has no $id. No program opens this scheme.
	rootURL = "registry:///schema"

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
	if l.bytes += len(text); l.bytes > maxTotalBytes {
		return document, nil, errTooLargeInAll
	}
	if document, err = readTree([]byte(text), maxTextDepth, &l.values, maxElements); err != nil {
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
