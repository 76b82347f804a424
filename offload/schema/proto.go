package schema

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/bufbuild/protocompile/walk"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

const (
	// rootFileName is what Confluent's clients call a schema's own file.
	rootFileName = "default"
	// weightPerProtoElement is a field's or a message's descriptor, and its part in the checks.
	weightPerProtoElement = 600
)

// protoCompiler links a schema's imports and then the schema, with names that only they share.
// It drives the library's stages itself: so no goroutine is started, and no file is looked for.
type protoCompiler struct {
	texts   map[string]imported
	linked  map[string]linker.File // Nil while the file's own imports are being linked.
	symbols linker.Symbols
	files   protoregistry.Files

	tokens, elements, nameBytes int
}

// protoFile is a compiled file.
type protoFile struct {
	linked     linker.Result
	descriptor protoreflect.FileDescriptor
	// written has the names of types as the text gave them, by the address of the linked name.
	written map[**string]string
}

func parseProtobuf(text string, imports []imported) (parsed, error) {
	c := &protoCompiler{texts: map[string]imported{}, linked: map[string]linker.File{rootFileName: nil}}
	for _, i := range imports {
		c.texts[i.Name] = i
	}
	file, err := c.compile(rootFileName, text)
	if err != nil {
		return parsed{}, err
	}
	serialized, err := proto.MarshalOptions{Deterministic: true}.Marshal(file.linked.FileDescriptorProto())
	if err != nil {
		return parsed{}, err
	}
	p := parsed{
		language: newProtoSchema(file.descriptor), serialized: base64.StdEncoding.EncodeToString(serialized),
		extraWeight: c.elements*weightPerProtoElement + 2*c.nameBytes,
	}
	if p.canonical, err = printProto(file, false); err != nil {
		return parsed{}, err
	}
	p.normalized, err = printProto(file, true)
	return p, err
}

func (c *protoCompiler) compile(name, text string) (file protoFile, err error) {
	handler := reporter.NewHandler(nil)
	unlinked, err := c.read(name, text, handler)
	if err != nil {
		return file, err
	}
	if file.written, err = c.survey(unlinked.FileDescriptorProto()); err != nil {
		return file, err
	}
	var dependencies linker.Files
	for _, path := range unlinked.FileDescriptorProto().GetDependency() {
		dependency, err := c.dependency(path)
		if err != nil {
			return file, err
		}
		if slices.Contains(dependencies, dependency) {
			return file, fmt.Errorf("%q is imported twice", path)
		}
		dependencies = append(dependencies, dependency)
	}
	if file.linked, err = linker.Link(unlinked, dependencies, &c.symbols, handler); err != nil {
		return file, err
	}
	if _, err := options.InterpretOptions(file.linked, handler); err != nil {
		return file, err
	}
	if err := cmp.Or(file.linked.ValidateOptions(handler, &c.symbols), handler.Error()); err != nil {
		return file, err
	}
	// This checks what the parser does not for a file that came without text.
	if file.descriptor, err = protodesc.NewFile(file.linked.FileDescriptorProto(), &c.files); err != nil {
		return file, err
	}
	return file, cmp.Or(refuseGroups(file.descriptor), c.files.RegisterFile(file.descriptor))
}

func (c *protoCompiler) dependency(path string) (linker.File, error) {
	if file, begun := c.linked[path]; file != nil {
		return file, nil
	} else if begun {
		return nil, fmt.Errorf("%q imports itself, directly or not", path)
	}
	c.linked[path] = nil
	if standard := standardImport(path); standard != nil {
		return c.adopt(standard)
	}
	source, found := c.texts[path]
	if !found {
		if source.text, found = builtInImport(path); !found {
			return nil, fmt.Errorf("the import %q is not built in: register it, and add a reference with that name", path)
		}
		source.Name = path
	}
	file, err := c.compile(path, source.text)
	if err != nil {
		return nil, source.wrap(err)
	}
	c.linked[path] = file.linked
	return file.linked, nil
}

// adopt takes in a file that is compiled into the program.
func (c *protoCompiler) adopt(standard protoreflect.FileDescriptor) (linker.File, error) {
	var dependencies linker.Files
	for i := range standard.Imports().Len() {
		dependency, err := c.dependency(standard.Imports().Get(i).Path())
		if err != nil {
			return nil, err
		}
		dependencies = append(dependencies, dependency)
	}
	file, err := linker.NewFile(standard, dependencies)
	c.linked[standard.Path()] = file
	return file, cmp.Or(err, c.files.RegisterFile(standard))
}

// read parses text or base64. Text that declares anything has a character that base64 lacks.
func (c *protoCompiler) read(name, text string, handler *reporter.Handler) (parser.Result, error) {
	if data, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text)); err == nil {
		file := &descriptorpb.FileDescriptorProto{}
		if err := (proto.UnmarshalOptions{RecursionLimit: maxTextDepth, Resolver: &protoregistry.Types{}}).Unmarshal(data, file); err != nil {
			return nil, fmt.Errorf("it is neither a .proto file nor a FileDescriptorProto in base64: %w", err)
		}
		file.Name, file.SourceCodeInfo = &name, nil
		return parser.ResultWithoutAST(file), nil
	}
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n") // Or a first comment would run to the end of the file.
	}
	if err := c.measure(text); err != nil {
		return nil, err
	}
	syntax, err := parser.Parse(name, strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	result, err := parser.ResultFromAST(syntax, false, handler)
	if err != nil {
		return nil, err
	}
	// Confluent's serializers for Java spell out a map's entry type, which a compiler refuses.
	if settleMapEntries(result.FileDescriptorProto().GetMessageType()) {
		return parser.ResultWithoutAST(result.FileDescriptorProto()), nil
	}
	if result, err = parser.ResultFromAST(syntax, true, handler); err != nil {
		return nil, err
	}
	settleMapEntries(result.FileDescriptorProto().GetMessageType())
	return result, nil
}

// settleMapEntries puts the types that map<> implies after the declared ones, where message indexes
// expect them. Then it marks those that are spelled out, and reports whether there are any.
func settleMapEntries(messages []*descriptorpb.DescriptorProto) (spelledOut bool) {
	for _, message := range messages {
		slices.SortStableFunc(message.NestedType, func(a, b *descriptorpb.DescriptorProto) int {
			return compareBools(a.GetOptions().GetMapEntry(), b.GetOptions().GetMapEntry())
		})
		spelledOut = settleMapEntries(message.NestedType) || spelledOut
		for i, option := range message.GetOptions().GetUninterpretedOption() {
			if name := option.GetName(); len(name) == 1 && !name[0].GetIsExtension() && name[0].GetNamePart() == "map_entry" {
				message.Options.MapEntry, spelledOut = proto.Bool(option.GetIdentifierValue() == "true"), true
				message.Options.UninterpretedOption = slices.Delete(message.Options.UninterpretedOption, i, i+1)
				break
			}
		}
	}
	return spelledOut
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

func refuseGroups(file protoreflect.FileDescriptor) error {
	return walk.Descriptors(file, func(d protoreflect.Descriptor) error {
		if field, ok := d.(protoreflect.FieldDescriptor); ok && field.Kind() == protoreflect.GroupKind {
			return errors.New(string(field.FullName()) + " is a group, and groups are not supported: use a message")
		}
		return nil
	})
}
