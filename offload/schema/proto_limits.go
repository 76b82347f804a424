package schema

import (
	"fmt"
	"strings"

	"github.com/bufbuild/protocompile/walk"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// maxTotalNameBytes bounds the full names of a schema with its references, which repeat their scopes.
const maxTotalNameBytes = 8 << 20

// measure applies the limits to a text before the parser builds anything of it.
func (c *protoCompiler) measure(text string) error {
	for depth := 0; text != ""; {
		n := protoTokenBytes(text)
		switch first := text[0]; {
		case first <= ' ':
			c.tokens--
		case strings.IndexByte("{[(<", first) >= 0:
			depth++
		case strings.IndexByte("}])>", first) >= 0:
			depth--
		case isWordByte(first) && n > maxNameBytes:
			return fmt.Errorf("a name has more than %d bytes", maxNameBytes)
		}
		if depth > maxTextDepth {
			return fmt.Errorf("it is nested more than %d deep", maxTextDepth)
		}
		if c.tokens++; c.tokens > maxElements {
			return fmt.Errorf("it has more than %d tokens with its references", maxElements)
		}
		text = text[n:]
	}
	return nil
}

// protoTokenBytes measures the comment, string, word or single byte that text begins with.
func protoTokenBytes(text string) int {
	n := 1
	switch first := text[0]; {
	case strings.HasPrefix(text, "//"):
		comment, _, _ := strings.Cut(text, "\n")
		return len(comment)
	case strings.HasPrefix(text, "/*"):
		_, rest, _ := strings.Cut(text[2:], "*/")
		return len(text) - len(rest)
	case first == '"' || first == '\'':
		for ; n < len(text) && text[n] != first && text[n] != '\n'; n++ {
			if text[n] == '\\' {
				n++
			}
		}
		return min(n+1, len(text))
	case isWordByte(first):
		for n < len(text) && isWordByte(text[n]) {
			n++
		}
	}
	return n
}

func isWordByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

// survey applies the limits on names, and notes the names of types before they are linked. It adds
// the JSON names, which the linker needs and the code generated for Python and Java leaves out.
func (c *protoCompiler) survey(file *descriptorpb.FileDescriptorProto) (written map[**string]string, err error) {
	written = map[**string]string{}
	note := func(names ...**string) {
		for _, name := range names {
			if *name != nil {
				written[name] = **name
			}
		}
	}
	return written, walk.DescriptorProtos(file, func(name protoreflect.FullName, element proto.Message) error {
		switch element := element.(type) {
		case *descriptorpb.FieldDescriptorProto:
			if note(&element.TypeName, &element.Extendee); element.JsonName == nil {
				element.JsonName = new(defaultJSONName(element.GetName()))
			}
		case *descriptorpb.MethodDescriptorProto:
			note(&element.InputType, &element.OutputType)
		}
		c.elements, c.nameBytes = c.elements+1, c.nameBytes+len(name)
		switch {
		case len(name) > maxNameBytes:
			return fmt.Errorf("a full name has more than %d bytes", maxNameBytes)
		case c.elements > maxElements/4 || c.nameBytes > maxTotalNameBytes:
			return fmt.Errorf("it declares more than %d names, or %d bytes of them, with its references", maxElements/4, maxTotalNameBytes)
		}
		return nil
	})
}
