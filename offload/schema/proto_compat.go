package schema

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// protoFamilies groups the types whose values are encoded alike. Any other reads only itself.
var protoFamilies = map[protoreflect.Kind]protoreflect.Kind{
	protoreflect.Int32Kind: protoreflect.Int64Kind, protoreflect.Uint32Kind: protoreflect.Int64Kind, protoreflect.Uint64Kind: protoreflect.Int64Kind,
	protoreflect.BoolKind: protoreflect.Int64Kind, protoreflect.EnumKind: protoreflect.Int64Kind,
	protoreflect.Sint32Kind:   protoreflect.Sint64Kind,
	protoreflect.Sfixed32Kind: protoreflect.Fixed32Kind,
	protoreflect.Sfixed64Kind: protoreflect.Fixed64Kind,
	protoreflect.StringKind:   protoreflect.BytesKind,
}

func protoFamily(field protoreflect.FieldDescriptor) protoreflect.Kind {
	if family, found := protoFamilies[field.Kind()]; found {
		return family
	}
	return field.Kind()
}

// protoComparison applies Confluent's rules. Messages are paired by name, and fields by number.
type protoComparison struct {
	effort
	reasons
	begun map[[2]protoreflect.MessageDescriptor]bool
}

func (s *protoSchema) canRead(other language) []string {
	c := protoComparison{begun: map[[2]protoreflect.MessageDescriptor]bool{}}
	reader, writer := s.file, other.(*protoSchema).file
	if reader.Package() != writer.Package() {
		c.addf("the schema", "the reader's package is %q, and the writer's is %q", reader.Package(), writer.Package())
	}
	c.messages(reader.Messages(), writer.Messages())
	return c.verdict(c.reasons)
}

func (c *protoComparison) messages(reader, writer protoreflect.MessageDescriptors) {
	for i := range writer.Len() {
		switch written := writer.Get(i); {
		case written.IsMapEntry():
		case reader.ByName(written.Name()) == nil:
			c.addf(string(written.FullName()), "the reader lacks the message")
		default:
			c.message(reader.ByName(written.Name()), written)
		}
	}
}

func (c *protoComparison) message(reader, writer protoreflect.MessageDescriptor) {
	pair := [2]protoreflect.MessageDescriptor{reader, writer}
	if reader == writer || c.begun[pair] || !c.spend(1+reader.Fields().Len()+writer.Fields().Len()) {
		return
	}
	c.begun[pair] = true
	c.depth++
	defer func() { c.depth-- }()
	for i := range reader.Fields().Len() {
		field := reader.Fields().Get(i)
		written := writer.Fields().ByNumber(field.Number())
		if field.Cardinality() == protoreflect.Required && (written == nil || written.Cardinality() != protoreflect.Required) {
			c.addf(string(field.FullName()), "the reader requires field %d, and the writer does not", field.Number())
		}
		if written != nil {
			c.field(field, written)
		}
	}
	for i := range writer.Fields().Len() {
		if written := writer.Fields().Get(i); written.Cardinality() == protoreflect.Required && reader.Fields().ByNumber(written.Number()) == nil {
			c.addf(string(written.FullName()), "the reader lacks the required field %d", written.Number())
		}
	}
	for i := range reader.Oneofs().Len() {
		c.readersOneof(reader.Oneofs().Get(i), writer)
	}
	for i := range writer.Oneofs().Len() {
		c.writersOneof(reader, writer.Oneofs().Get(i))
	}
	c.messages(reader.Messages(), writer.Messages())
}

func (c *protoComparison) field(reader, writer protoreflect.FieldDescriptor) {
	where, family := string(reader.FullName()), protoFamily(reader)
	switch {
	case reader.IsMap() && writer.IsMap():
		c.field(reader.MapKey(), writer.MapKey())
		c.field(reader.MapValue(), writer.MapValue())
	case reader.IsMap() != writer.IsMap() || family != protoFamily(writer) ||
		family == protoreflect.MessageKind && localName(reader.Message()) != localName(writer.Message()):
		c.addf(where, "field %d is %s for the reader, and %s for the writer", reader.Number(), protoTypeName(reader), protoTypeName(writer))
	case family == protoreflect.MessageKind:
		c.message(reader.Message(), writer.Message())
	case family != protoreflect.BytesKind && reader.IsList() != writer.IsList():
		c.addf(where, "field %d is a number, and only one side repeats it", reader.Number())
	}
}

// readersOneof refuses a oneof that would drop one of two fields that a writer may both set.
func (c *protoComparison) readersOneof(oneof protoreflect.OneofDescriptor, writer protoreflect.MessageDescriptor) {
	var first protoreflect.FieldDescriptor
	for i := range oneof.Fields().Len() {
		switch written := writer.Fields().ByNumber(oneof.Fields().Get(i).Number()); {
		case written == nil:
		case first == nil:
			first = written
		case written.ContainingOneof() == nil || written.ContainingOneof() != first.ContainingOneof():
			c.addf(string(oneof.FullName()), "the reader's oneof has fields %d and %d, and the writer may set both", first.Number(), written.Number())
			return
		}
	}
}

// writersOneof refuses to lose a member, unless the oneof goes as a whole.
func (c *protoComparison) writersOneof(reader protoreflect.MessageDescriptor, oneof protoreflect.OneofDescriptor) {
	var lost []protoreflect.FieldDescriptor
	for i := range oneof.Fields().Len() {
		if member := oneof.Fields().Get(i); reader.Fields().ByNumber(member.Number()) == nil {
			lost = append(lost, member)
		}
	}
	if oneof.IsSynthetic() || len(lost) == oneof.Fields().Len() && reader.Oneofs().ByName(oneof.Name()) == nil {
		return
	}
	for _, member := range lost {
		c.addf(string(member.FullName()), "the reader lacks field %d of the writer's oneof %s", member.Number(), oneof.Name())
	}
}

// localName is a message's name within its package.
func localName(message protoreflect.MessageDescriptor) string {
	return strings.TrimPrefix(string(message.FullName()), string(message.ParentFile().Package())+".")
}

func protoTypeName(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return "a map"
	case field.Message() != nil:
		return string(field.Message().FullName())
	}
	return field.Kind().String()
}
