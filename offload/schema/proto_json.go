package schema

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// A message of two bytes, or a number of one, takes far more once it is decoded.
const decodedMessageBytes, decodedValueBytes, maxDecodedBytes = 400, 48, 64 << 20

// protoWriter writes a message as JSON by the same conventions as Avro: the schema's own names, and
// numbers as numbers.
type protoWriter struct {
	out    []byte
	maxOut int
}

func (s *protoSchema) appendJSON(dst, payload []byte) ([]byte, error) {
	root, data, err := s.choose(payload)
	if err != nil {
		return dst, err
	}
	var memory int
	if err := root.check(data, 1, &memory); err != nil {
		return dst, err
	}
	if memory > maxDecodedBytes {
		return dst, errTooLongAsText
	}
	message := dynamicpb.NewMessage(root.descriptor)
	if err := (proto.UnmarshalOptions{AllowPartial: true, DiscardUnknown: true, Resolver: &protoregistry.Types{}}).Unmarshal(data, message); err != nil {
		return dst, err
	}
	w := protoWriter{dst, len(dst) + jsonBytesFor(payload)}
	if w.message(message); w.full() {
		return w.out, errTooLongAsText
	}
	return w.out, nil
}

func (w *protoWriter) full() bool { return len(w.out) > w.maxOut }

func (w *protoWriter) separate(index int) {
	if index > 0 {
		w.out = append(w.out, ',')
	}
}

func (w *protoWriter) message(message protoreflect.Message) {
	descriptor := message.Descriptor()
	fields := descriptor.Fields()
	switch {
	case isWrapper(descriptor):
		w.value(fields.Get(0), message.Get(fields.Get(0)))
		return
	case isTimestamp(descriptor):
		var written bool
		if w.out, written = appendTime(w.out, message.Get(fields.Get(0)).Int(), message.Get(fields.Get(1)).Int(), time.RFC3339Nano); written {
			return
		}
	case isDecimal(descriptor):
		w.out = appendDecimal(w.out, message.Get(fields.ByNumber(1)).Bytes(), int(message.Get(fields.ByNumber(3)).Int()))
		return
	}
	w.out = append(w.out, '{')
	for i := 0; i < fields.Len() && !w.full(); i++ {
		w.separate(i)
		field := fields.Get(i)
		w.out = append(appendString(w.out, string(field.Name())), ':')
		w.field(message, field)
	}
	w.out = append(w.out, '}')
}

func (w *protoWriter) field(message protoreflect.Message, field protoreflect.FieldDescriptor) {
	if field.HasPresence() && !message.Has(field) && !field.HasDefault() {
		w.out = append(w.out, "null"...)
		return
	}
	switch value := message.Get(field); {
	case field.IsMap():
		w.out = append(w.out, '{')
		for i, key := range sortedKeys(value.Map()) {
			w.separate(i)
			w.out = append(appendString(w.out, strings.ToValidUTF8(key.String(), "\uFFFD")), ':')
			w.value(field.MapValue(), value.Map().Get(key))
		}
		w.out = append(w.out, '}')
	case field.IsList():
		w.out = append(w.out, '[')
		for i := range value.List().Len() {
			w.separate(i)
			w.value(field, value.List().Get(i))
		}
		w.out = append(w.out, ']')
	default:
		w.value(field, value)
	}
}

func (w *protoWriter) value(field protoreflect.FieldDescriptor, value protoreflect.Value) {
	if w.full() {
		return
	}
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		w.message(v)
	case protoreflect.EnumNumber:
		if named := field.Enum().Values().ByNumber(v); named != nil {
			w.out = appendString(w.out, string(named.Name()))
		} else {
			w.out = strconv.AppendInt(w.out, int64(v), 10)
		}
	case string:
		w.out = appendString(w.out, strings.ToValidUTF8(v, "\uFFFD"))
	case []byte:
		w.out = appendBytes(w.out, v)
	case float32:
		w.out = appendFloat(w.out, float64(v), 32)
	case float64:
		w.out = appendFloat(w.out, v, 64)
	default:
		w.out = append(w.out, value.String()...)
	}
}

// A schema may give a message of its own one of these names, but not one of these paths.

func isWrapper(message protoreflect.MessageDescriptor) bool {
	return message.ParentFile().Path() == "google/protobuf/wrappers.proto"
}

func isTimestamp(message protoreflect.MessageDescriptor) bool {
	return message.ParentFile().Path() == "google/protobuf/timestamp.proto"
}

// isDecimal looks at the fields, since a reference may supply this type.
func isDecimal(message protoreflect.MessageDescriptor) bool {
	is := func(number protoreflect.FieldNumber, kind protoreflect.Kind) bool {
		field := message.Fields().ByNumber(number)
		return field != nil && field.Kind() == kind && !field.IsList()
	}
	return message.FullName() == "confluent.type.Decimal" && is(1, protoreflect.BytesKind) && is(3, protoreflect.Int32Kind)
}
