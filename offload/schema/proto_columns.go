package schema

import (
	"iter"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// protoShape is a message, or else a field's column.
type protoShape struct {
	message protoreflect.MessageDescriptor
	kind    Kind
}

// Columns implements Root.
func (m *protoMessage) Columns() []Column {
	return flatten(messageShape(m.descriptor), protoShape.describe)
}

func messageShape(message protoreflect.MessageDescriptor) protoShape {
	switch {
	case isWrapper(message):
		return fieldShape(message.Fields().Get(0))
	case isTimestamp(message):
		return protoShape{kind: KindTimestamp}
	case isDecimal(message):
		return protoShape{kind: KindString} // Each value has a scale of its own.
	}
	return protoShape{message: message}
}

func fieldShape(field protoreflect.FieldDescriptor) protoShape {
	if field.Cardinality() == protoreflect.Repeated {
		return protoShape{kind: KindJSON}
	}
	switch field.Kind() {
	case protoreflect.MessageKind:
		return messageShape(field.Message())
	case protoreflect.BoolKind:
		return protoShape{kind: KindBoolean}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return protoShape{kind: KindDouble}
	case protoreflect.StringKind, protoreflect.EnumKind:
		return protoShape{kind: KindString}
	case protoreflect.BytesKind:
		return protoShape{kind: KindBytes}
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return protoShape{kind: KindDecimal}
	}
	return protoShape{kind: KindLong}
}

func (s protoShape) describe() (Column, iter.Seq2[string, protoShape]) {
	if s.message == nil {
		return Column{Kind: s.kind}, nil
	}
	return Column{}, func(yield func(string, protoShape) bool) {
		for i := range s.message.Fields().Len() {
			if field := s.message.Fields().Get(i); !yield(string(field.Name()), fieldShape(field)) {
				return
			}
		}
	}
}
