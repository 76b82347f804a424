package schema

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The text format's own printer is not used for options: its spacing changes from build to build,
// and a schema's text is its identity.

func (p *protoPrinter) optionLines(options proto.Message) {
	for _, option := range p.options(options) {
		p.line("option %s;", option)
	}
}

func inBrackets(options []string) string {
	if len(options) == 0 {
		return ""
	}
	return " [" + strings.Join(options, ", ") + "]"
}

// options returns each as "name = value". One whose definition is not imported is dropped.
func (p *protoPrinter) options(options proto.Message) (settings []string) {
	if !options.ProtoReflect().IsValid() || p.out.Len() > MaxBytes {
		return nil
	}
	// In a file that came as base64, custom options are still bytes.
	known := options.ProtoReflect().New()
	data, err := proto.MarshalOptions{AllowPartial: true}.Marshal(options)
	if err == nil {
		err = proto.UnmarshalOptions{Resolver: p.extensions, AllowPartial: true, RecursionLimit: maxTextDepth}.Unmarshal(data, known.Interface())
	}
	p.err = cmp.Or(p.err, err)
	room := MaxBytes
	return optionSettings(known, "(.%s)", " = ", &room)
}

// optionSettings stops when the names and scalars have used up room: the text is then too long.
func optionSettings(message protoreflect.Message, extensionName, equals string, room *int) (settings []string) {
	for _, field := range setFields(message) {
		name := string(field.Name())
		if field.IsExtension() {
			name = fmt.Sprintf(extensionName, field.FullName())
		}
		add := func(text func() string) {
			if *room > 0 {
				*room -= len(name)
				settings = append(settings, name+equals+text())
			}
		}
		switch value := message.Get(field); {
		case field.IsMap():
			for _, key := range sortedKeys(value.Map()) {
				add(func() string {
					return fmt.Sprintf("{ key: %s, value: %s }", optionValue(field.MapKey(), key.Value(), room), optionValue(field.MapValue(), value.Map().Get(key), room))
				})
			}
		case field.IsList():
			for i := range value.List().Len() {
				add(func() string { return optionValue(field, value.List().Get(i), room) })
			}
		default:
			add(func() string { return optionValue(field, value, room) })
		}
	}
	return settings
}

func optionValue(field protoreflect.FieldDescriptor, value protoreflect.Value, room *int) string {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return "{ " + strings.Join(optionSettings(value.Message(), "[%s]", ": ", room), ", ") + " }"
	case protoreflect.StringKind:
		return quoteProto(value.String())
	case protoreflect.BytesKind:
		return quoteProto(string(value.Bytes()))
	case protoreflect.EnumKind:
		if named := field.Enum().Values().ByNumber(value.Enum()); named != nil {
			*room -= len(named.Name())
			return string(named.Name())
		}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		if f := value.Float(); math.IsNaN(f) || math.IsInf(f, 0) {
			return strings.ToLower(strings.TrimPrefix(value.String(), "+"))
		}
	}
	return value.String()
}

// setFields returns the fields that a message has, by number.
func setFields(message protoreflect.Message) (fields []protoreflect.FieldDescriptor) {
	for field := range message.Range {
		fields = append(fields, field)
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	return fields
}

func sortedKeys(m protoreflect.Map) (keys []protoreflect.MapKey) {
	for key := range m.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
	return keys
}

func quoteProto(text string) string {
	out, isText := []byte{'"'}, utf8.ValidString(text)
	for _, c := range []byte(text) {
		switch {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c < ' ' || c == 0x7f || c > 0x7f && !isText:
			out = fmt.Appendf(out, `\%03o`, c)
		default:
			out = append(out, c)
		}
	}
	return string(append(out, '"'))
}
