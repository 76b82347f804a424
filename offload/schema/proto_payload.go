package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// denseFields is how many of a message's lowest field numbers are found without hashing.
const denseFields = 64

var errMalformed = errors.New("the payload is not in Protobuf's encoding, or ends too soon")

// protoSchema is a file, and what checking a payload needs of its messages.
type protoSchema struct {
	file     protoreflect.FileDescriptor
	messages []*protoMessage
}

type protoMessage struct {
	descriptor protoreflect.MessageDescriptor
	nested     []*protoMessage
	dense      []*protoField
	sparse     map[protowire.Number]*protoField
	required   []string
}

type protoField struct {
	name     string
	wire     protowire.Type
	packable bool
	text     bool // It must be UTF-8.
	required int  // One more than its index in protoMessage.required, or zero.
	message  *protoMessage
}

func newProtoSchema(file protoreflect.FileDescriptor) *protoSchema {
	declaring := file
	if imports := file.Imports(); file.Messages().Len() == 0 && imports.Len() == 1 && imports.Get(0).IsPublic {
		declaring = imports.Get(0).FileDescriptor // A file that only passes another on stands for it.
	}
	built := protoMessages{}
	return &protoSchema{file, built.list(declaring.Messages())}
}

type protoMessages map[protoreflect.FullName]*protoMessage

func (b protoMessages) list(descriptors protoreflect.MessageDescriptors) (messages []*protoMessage) {
	for i := range descriptors.Len() {
		messages = append(messages, b.message(descriptors.Get(i)))
	}
	return messages
}

func (b protoMessages) message(descriptor protoreflect.MessageDescriptor) *protoMessage {
	if m := b[descriptor.FullName()]; m != nil {
		return m
	}
	m := &protoMessage{descriptor: descriptor, sparse: map[protowire.Number]*protoField{}}
	b[descriptor.FullName()] = m
	for i := range descriptor.Fields().Len() {
		d := descriptor.Fields().Get(i)
		field := &protoField{name: string(d.Name()), wire: wireType(d.Kind()), text: d.Kind() == protoreflect.StringKind && d.Syntax() != protoreflect.Proto2}
		field.packable = d.IsList() && field.wire != protowire.BytesType
		if d.Cardinality() == protoreflect.Required {
			m.required = append(m.required, field.name)
			field.required = len(m.required)
		}
		if d.Message() != nil {
			field.message = b.message(d.Message())
		}
		if n := int(d.Number()); n < denseFields {
			m.dense = append(m.dense, make([]*protoField, max(0, n+1-len(m.dense)))...)
			m.dense[n] = field
		} else {
			m.sparse[d.Number()] = field
		}
	}
	m.nested = b.list(descriptor.Messages())
	return m
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	}
	return protowire.VarintType
}

// choose reads the message indexes: a count, then an index for each level of nesting, all as
// zigzag varints. A count of zero means the first message.
func (s *protoSchema) choose(payload []byte) (chosen *protoMessage, rest []byte, err error) {
	count, size := binary.Varint(payload)
	if size <= 0 || count < 0 || count > maxTextDepth {
		return nil, nil, errors.New("the payload does not begin with Protobuf's message indexes")
	}
	rest = payload[size:]
	for level, messages := int64(0), s.messages; level < max(count, 1); level, messages = level+1, chosen.nested {
		var index int64
		if count > 0 {
			if index, size = binary.Varint(rest); size <= 0 {
				return nil, nil, errTruncated
			}
			rest = rest[size:]
		}
		if index < 0 || index >= int64(len(messages)) {
			return nil, nil, fmt.Errorf("the schema has no message with the index %d at depth %d", index, level)
		}
		chosen = messages[index]
	}
	return chosen, rest, nil
}

func (s *protoSchema) root(payload []byte) (Root, error) {
	message, _, err := s.choose(payload)
	if err != nil {
		return nil, err
	}
	return message, nil
}

func (s *protoSchema) validate(payload []byte) error {
	message, data, err := s.choose(payload)
	if err != nil {
		return err
	}
	return message.check(data, 1, new(int))
}

// check walks a message, and adds what decoding it would take to memory. As in any reader, a field
// that the schema lacks need only be well formed.
func (m *protoMessage) check(data []byte, depth int, memory *int) error {
	if *memory += decodedMessageBytes; depth > maxPayloadDepth {
		return errTooDeep
	}
	var seen []bool
	if len(m.required) > 0 {
		seen = make([]bool, len(m.required))
	}
	for len(data) > 0 {
		number, wire, size := protowire.ConsumeTag(data)
		if size < 0 || number > protowire.MaxValidNumber || wire == protowire.StartGroupType {
			return errMalformed
		}
		data = data[size:]
		if size = protowire.ConsumeFieldValue(number, wire, data); size < 0 {
			return errMalformed
		}
		if field := m.field(number); field != nil {
			if err := field.check(wire, data[:size], depth, memory); err != nil {
				return inside(field.name, err)
			}
			if field.required > 0 {
				seen[field.required-1] = true
			}
		}
		data = data[size:]
	}
	for i, name := range m.required {
		if !seen[i] {
			return fmt.Errorf("the required field %s is missing", name)
		}
	}
	return nil
}

func (m *protoMessage) field(number protowire.Number) *protoField {
	if int(number) < len(m.dense) {
		return m.dense[number]
	}
	return m.sparse[number]
}

func (f *protoField) check(wire protowire.Type, value []byte, depth int, memory *int) error {
	*memory += decodedValueBytes
	if wire != f.wire && (wire != protowire.BytesType || !f.packable) {
		return fmt.Errorf("it has the wire type %d, and the schema's is %d", wire, f.wire)
	}
	if wire != protowire.BytesType {
		return nil
	}
	content, _ := protowire.ConsumeBytes(value)
	switch {
	case f.message != nil:
		return f.message.check(content, depth+1, memory)
	case f.text && !utf8.Valid(content):
		return errNotUTF8
	}
	for f.packable && len(content) > 0 {
		size := protowire.ConsumeFieldValue(0, f.wire, content)
		if size < 0 {
			return errMalformed
		}
		content = content[size:]
		*memory += decodedValueBytes
	}
	return nil
}
