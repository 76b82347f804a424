// Package schema parses Avro, Protobuf and JSON schemas, says whether one can read what another
// wrote, and checks and decodes payloads in Confluent's wire format. It is a part of Terrace, and
// is not offered to other programs.
//
// It stores nothing and opens nothing: references come as text from the caller, and two calls of
// [Parse] share no state. The work that a schema or a payload can cause is bounded by the limits
// here. A [Schema] never changes, and everything is safe for concurrent use.
package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	// MaxBytes bounds a schema's text, as given and as stored.
	MaxBytes = 1 << 20
	// maxTotalBytes bounds it together with all that it refers to.
	maxTotalBytes = 4 << 20
	// MaxReferences bounds the schemas that one refers to, directly or not.
	MaxReferences = 100
	// maxTextDepth bounds the nesting of brackets in a schema's text.
	maxTextDepth = 64
	// maxPayloadDepth bounds the nesting of a payload.
	maxPayloadDepth = 100

	// maxElements bounds the JSON values, or the Protobuf tokens, of a schema with its references.
	maxElements = 200_000
	// maxNameBytes bounds a type's name and a JSON Schema's URI, which parsers copy many times.
	maxNameBytes = 1024
	// maxErrorBytes bounds a message, which may quote the input.
	maxErrorBytes = 500

	baseWeight, weightPerByte = 4 << 10, 24
)

// Type is a schema's language, by its name in the registry's API.
type Type string

// The types.
const (
	Avro     Type = "AVRO"
	Protobuf Type = "PROTOBUF"
	JSON     Type = "JSON"
)

// Source is a schema as a client gives it. Protobuf's Text is a .proto file, or a
// FileDescriptorProto in base64.
type Source struct {
	Type       Type        `json:"type"`
	Text       string      `json:"schema"`
	References []Reference `json:"references,omitempty"`
}

// Schema is a valid schema with all that it refers to.
type Schema struct {
	source Source
	parsed
}

// parsed is what each language makes of a text.
type parsed struct {
	language
	canonical, normalized string
	serialized            string // Empty but for Protobuf.
	extraWeight           int    // What is not in proportion to the text.
}

type language interface {
	// canRead is given a writer of its own type.
	canRead(writer language) []string
	validate(payload []byte) error
	appendJSON(dst, payload []byte) ([]byte, error)
	root(payload []byte) (Root, error)
}

// Parse checks a schema. It follows references, and theirs, with resolve, which may be nil if
// there are none.
func Parse(source Source, resolve Resolver) (*Schema, error) {
	text, err := cleanText(source.Text)
	if err != nil {
		return nil, err
	}
	imports, importedBytes, err := gather(source, resolve)
	if err != nil {
		return nil, err
	}
	p, err := parseText(source.Type, text, imports, importedBytes)
	if err == nil && p.canonical != text {
		// What is stored is the canonical text, so that is what must pass the limits and be obeyed.
		p, err = parseText(source.Type, p.canonical, imports, importedBytes)
	}
	if err != nil {
		return nil, errors.New(clip(err.Error(), maxErrorBytes))
	}
	p.extraWeight += weightPerByte * importedBytes
	return &Schema{Source{source.Type, p.canonical, slices.Clone(source.References)}, p}, nil
}

func parseText(t Type, text string, imports []imported, importedBytes int) (p parsed, err error) {
	if len(text)+importedBytes > maxTotalBytes {
		return p, errTooLargeInAll
	}
	defer func() {
		// The parsers are not written for hostile input, and one tenant's must not stop the server.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the schema cannot be parsed: %v", cause)
		}
	}()
	switch t {
	case Avro:
		p, err = parseAvro(text, imports)
	case Protobuf:
		p, err = parseProtobuf(text, imports)
	case JSON:
		p, err = parseJSONSchema(text, imports)
	default:
		err = fmt.Errorf("%q is not a schema type: use AVRO, PROTOBUF or JSON", t)
	}
	if size := max(len(p.canonical), len(p.normalized)); err == nil && size > MaxBytes {
		err = fmt.Errorf("the schema takes %d bytes as it is stored, and the limit is %d: move types into references", size, MaxBytes)
	}
	return p, err
}

// Source returns the schema in its canonical text, which has no comments and one layout. Two
// schemas are the same if these are equal.
func (s *Schema) Source() Source { return s.source }

// Normalized is Source with names qualified, and with everything sorted whose order means nothing.
func (s *Schema) Normalized() Source {
	references := slices.SortedFunc(slices.Values(s.source.References), func(a, b Reference) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Subject, b.Subject), cmp.Compare(a.Version, b.Version))
	})
	return Source{s.source.Type, s.normalized, slices.Compact(references)}
}

// Serialized returns a Protobuf schema as a FileDescriptorProto in base64, and any other as text.
func (s *Schema) Serialized() string { return cmp.Or(s.serialized, s.canonical) }

// Weight is roughly how many bytes of memory the schema holds.
func (s *Schema) Weight() int { return baseWeight + weightPerByte*len(s.canonical) + s.extraWeight }

// CanRead returns the first few reasons why s cannot read all that writer allows, or none.
func (s *Schema) CanRead(writer *Schema) (reasons []string) {
	if s.source.Type != writer.source.Type {
		return []string{fmt.Sprintf("the reader's schema is %s, and the writer's is %s", s.source.Type, writer.source.Type)}
	}
	return s.canRead(writer.language)
}

// Validate says why a payload, as [Schema.Payload] returns it, is not one value of the schema.
func (s *Schema) Validate(payload []byte) error { return s.validate(payload) }

// AppendJSON appends a valid payload as one line of JSON. With an error it returns what it had
// appended by then, which is not JSON.
func (s *Schema) AppendJSON(dst, payload []byte) ([]byte, error) { return s.appendJSON(dst, payload) }

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
