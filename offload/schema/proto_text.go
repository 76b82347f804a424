package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

type (
	messageProto = descriptorpb.DescriptorProto
	fieldProto   = descriptorpb.FieldDescriptorProto
)

// protoPrinter writes a linked file as text. It never reorders messages: payloads name them by index.
type protoPrinter struct {
	file       *descriptorpb.FileDescriptorProto
	written    map[**string]string
	extensions linker.Resolver
	normalize  bool

	out    strings.Builder
	indent int
	gap    bool // An empty line is due before the next line of this block.
	err    error
}

func printProto(file protoFile, normalize bool) (string, error) {
	p := &protoPrinter{file: file.linked.FileDescriptorProto(), written: file.written, extensions: linker.ResolverFromFile(file.linked), normalize: normalize}
	switch f := p.file; {
	case f.GetSyntax() == "editions":
		p.line(`edition = "%s";`, strings.TrimPrefix(f.GetEdition().String(), "EDITION_"))
	default:
		p.line(`syntax = "%s";`, cmp.Or(f.GetSyntax(), "proto2"))
	}
	if p.file.GetPackage() != "" {
		p.line("package %s;", p.file.GetPackage())
	}
	p.imports()
	p.gap = true
	p.optionLines(p.file.GetOptions())
	p.types(p.file.GetMessageType(), p.file.GetEnumType(), p.file.GetExtension(), file.descriptor.Messages(), file.descriptor.Extensions())
	for _, service := range p.file.GetService() {
		p.service(service)
	}
	return p.out.String(), p.err
}

func (p *protoPrinter) line(format string, args ...any) {
	if p.out.Len() > MaxBytes {
		return // It is refused for its size, and names that repeat could make it far longer.
	}
	if p.gap && !strings.HasSuffix(p.out.String(), "{\n") {
		p.out.WriteByte('\n')
	}
	p.gap = false
	p.out.WriteString(strings.Repeat("  ", p.indent))
	fmt.Fprintf(&p.out, format+"\n", args...)
}

func (p *protoPrinter) block(head string, body func()) {
	p.line("%s {", head)
	p.indent++
	body()
	p.indent, p.gap = p.indent-1, false
	p.line("}")
}

// ordered sorts a copy when normalizing.
func ordered[T any](p *protoPrinter, items []T, compare func(a, b T) int) []T {
	if p.normalize {
		return slices.SortedStableFunc(slices.Values(items), compare)
	}
	return items
}

func byNumber[T interface{ GetNumber() int32 }](a, b T) int {
	return cmp.Compare(a.GetNumber(), b.GetNumber())
}

func (p *protoPrinter) imports() {
	var lines []string
	for i, path := range p.file.GetDependency() {
		modifier := ""
		if slices.Contains(p.file.GetPublicDependency(), int32(i)) {
			modifier = "public "
		}
		lines = append(lines, modifier+quoteProto(path))
	}
	p.gap = true
	for _, line := range ordered(p, lines, strings.Compare) {
		p.line("import %s;", line)
	}
}

func (p *protoPrinter) typeName(name **string) string {
	if p.normalize {
		return **name
	}
	return cmp.Or(p.written[name], **name)
}

func (p *protoPrinter) types(messages []*messageProto, enums []*descriptorpb.EnumDescriptorProto, extensions []*fieldProto,
	messageTypes protoreflect.MessageDescriptors, extensionTypes protoreflect.ExtensionDescriptors,
) {
	p.gap = true
	for _, message := range messages {
		p.block("message "+message.GetName(), func() { p.message(message, messageTypes.ByName(protoreflect.Name(message.GetName()))) })
	}
	for _, enum := range enums {
		p.block("enum "+enum.GetName(), func() { p.enum(enum) })
	}
	for _, field := range ordered(p, extensions, byNumber) {
		p.block("extend "+p.typeName(&field.Extendee), func() { p.field(field, extensionTypes.ByName(protoreflect.Name(field.GetName())), nil) })
	}
}

func isMapEntry(message *messageProto) bool { return message.GetOptions().GetMapEntry() }

func (p *protoPrinter) message(message *messageProto, descriptor protoreflect.MessageDescriptor) {
	// map<> puts an entry's type last. Where that would change a message's index, it is spelled out.
	nested, entries := slices.DeleteFunc(slices.Clone(message.GetNestedType()), isMapEntry), map[string]*messageProto{}
	if !p.normalize && slices.ContainsFunc(message.GetNestedType()[:len(nested)], isMapEntry) {
		nested = message.GetNestedType()
	}
	for _, entry := range message.GetNestedType() {
		if isMapEntry(entry) && len(nested) < len(message.GetNestedType()) {
			entries["."+string(descriptor.FullName())+"."+entry.GetName()] = entry
		}
	}
	var reserved [][2]int32
	for _, r := range message.GetReservedRange() {
		reserved = append(reserved, [2]int32{r.GetStart(), r.GetEnd() - 1})
	}
	p.reserved(reserved, message.GetReservedName())
	p.optionLines(message.GetOptions())
	p.gap = true
	p.fields(message, descriptor, entries)
	p.gap = true
	for _, r := range message.GetExtensionRange() {
		p.line("extensions %d to %d%s;", r.GetStart(), r.GetEnd()-1, inBrackets(p.options(r.GetOptions())))
	}
	p.types(nested, message.GetEnumType(), message.GetExtension(), descriptor.Messages(), descriptor.Extensions())
}

// fields writes the plain fields, and then the oneofs.
func (p *protoPrinter) fields(message *messageProto, descriptor protoreflect.MessageDescriptor, entries map[string]*messageProto) {
	write := func(field *fieldProto) {
		p.field(field, descriptor.Fields().ByNumber(protoreflect.FieldNumber(field.GetNumber())), entries[field.GetTypeName()])
	}
	var order []int32
	members := map[int32][]*fieldProto{}
	for _, field := range ordered(p, message.GetField(), byNumber) {
		if field.OneofIndex == nil || field.GetProto3Optional() {
			write(field)
			continue
		}
		if members[*field.OneofIndex] == nil {
			order = append(order, *field.OneofIndex)
		}
		members[*field.OneofIndex] = append(members[*field.OneofIndex], field)
	}
	p.gap = true
	for _, index := range order {
		oneof := message.GetOneofDecl()[index]
		p.block("oneof "+oneof.GetName(), func() {
			p.optionLines(oneof.GetOptions())
			for _, field := range members[index] {
				write(field)
			}
		})
	}
}

func (p *protoPrinter) fieldType(field *fieldProto) string {
	if field.GetTypeName() != "" {
		return p.typeName(&field.TypeName)
	}
	return protoreflect.Kind(field.GetType()).String()
}

func (p *protoPrinter) field(field *fieldProto, descriptor protoreflect.FieldDescriptor, entry *messageProto) {
	declared := p.fieldType(field)
	switch syntax := descriptor.Syntax(); {
	case entry != nil:
		declared = fmt.Sprintf("map<%s, %s>", p.fieldType(entry.GetField()[0]), p.fieldType(entry.GetField()[1]))
	case descriptor.Cardinality() == protoreflect.Repeated, field.GetProto3Optional(), syntax == protoreflect.Proto2 && field.OneofIndex == nil:
		declared = descriptor.Cardinality().String() + " " + declared
	}
	var settings []string
	if value := field.GetDefaultValue(); field.DefaultValue != nil {
		switch descriptor.Kind() {
		case protoreflect.StringKind:
			value = quoteProto(value)
		case protoreflect.BytesKind:
			value = quoteProto(string(descriptor.Default().Bytes()))
		}
		settings = append(settings, "default = "+value)
	}
	if field.JsonName != nil && field.GetJsonName() != defaultJSONName(field.GetName()) && !descriptor.IsExtension() {
		settings = append(settings, "json_name = "+quoteProto(field.GetJsonName()))
	}
	p.line("%s %s = %d%s;", declared, field.GetName(), field.GetNumber(), inBrackets(append(settings, p.options(field.GetOptions())...)))
}

func defaultJSONName(name string) string {
	words := strings.Split(name, "_")
	for i := 1; i < len(words); i++ {
		if word := words[i]; word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}

func (p *protoPrinter) enum(enum *descriptorpb.EnumDescriptorProto) {
	var reserved [][2]int32
	for _, r := range enum.GetReservedRange() {
		reserved = append(reserved, [2]int32{r.GetStart(), r.GetEnd()})
	}
	p.reserved(reserved, enum.GetReservedName())
	p.optionLines(enum.GetOptions())
	// The first value is the default, so it stays first.
	values := enum.GetValue()
	for _, value := range slices.Concat(values[:1], ordered(p, values[1:], byNumber)) {
		p.line("%s = %d%s;", value.GetName(), value.GetNumber(), inBrackets(p.options(value.GetOptions())))
	}
}

// reserved takes ranges that include their ends.
func (p *protoPrinter) reserved(ranges [][2]int32, names []string) {
	for _, r := range ordered(p, ranges, func(a, b [2]int32) int { return cmp.Compare(a[0], b[0]) }) {
		if r[0] == r[1] {
			p.line("reserved %d;", r[0])
		} else {
			p.line("reserved %d to %d;", r[0], r[1])
		}
	}
	for _, name := range ordered(p, names, strings.Compare) {
		if p.file.GetSyntax() != "editions" {
			name = quoteProto(name)
		}
		p.line("reserved %s;", name)
	}
}

func (p *protoPrinter) service(service *descriptorpb.ServiceDescriptorProto) {
	stream := map[bool]string{true: "stream "}
	p.gap = true
	p.block("service "+service.GetName(), func() {
		p.optionLines(service.GetOptions())
		for _, m := range service.GetMethod() {
			head := fmt.Sprintf("rpc %s (%s%s) returns (%s%s)", m.GetName(),
				stream[m.GetClientStreaming()], p.typeName(&m.InputType), stream[m.GetServerStreaming()], p.typeName(&m.OutputType))
			if len(p.options(m.GetOptions())) == 0 {
				p.line("%s;", head)
			} else {
				p.block(head, func() { p.optionLines(m.GetOptions()) })
			}
		}
	})
}
