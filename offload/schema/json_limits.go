package schema

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// maxSubschemas bounds the objects and booleans of a schema with its references: the compiler
	// takes quadratic time in them. It keeps the path of each, so those are bounded too.
	maxSubschemas, maxTotalPathBytes = 10_000, 2 << 20
	// maxListSteps bounds the compiler's search for an item that a list has twice.
	maxListSteps = 2_000_000
)

func (l *jsonLoader) measure(t *tree, pathBytes, depth int) error {
	switch {
	case t.kind == jsonString && len(t.text) > maxNameBytes && slices.Contains([]string{"id", "$id", "$ref", "$schema", "$dynamicRef", "$recursiveRef"}, t.name):
		return fmt.Errorf("a %s has more than %d bytes", t.name, maxNameBytes)
	case t.name == "$dynamicAnchor" && t.kind == jsonString, t.name == "$recursiveAnchor" && t.text == "true":
		// With one target for each name, a dynamic reference is a plain one.
		if l.anchors[t.name+t.text] {
			return fmt.Errorf("overriding a %s is not supported: use $ref", t.name)
		}
		l.anchors[t.name+t.text] = true
	case t.kind == jsonObject || t.kind == jsonBoolean:
		l.subschemas++
	}
	if l.pathBytes += pathBytes; t.kind != jsonObject && t.kind != jsonBoolean {
		l.pathBytes -= pathBytes - pathBytes/16 // Only a fault in it would copy its path.
	}
	if l.subschemas > maxSubschemas || l.pathBytes > maxTotalPathBytes {
		return fmt.Errorf("it has more than %d objects and booleans, or %d bytes of paths to them, with its references", maxSubschemas, maxTotalPathBytes)
	}
	for i := range t.items {
		item := &t.items[i]
		if item.kind == jsonArray && (slices.Contains([]string{"enum", "required", "type"}, item.name) || strings.HasPrefix(t.name, "dependen")) {
			// A $ref to each object around the list may have it searched again.
			if l.listSteps += depth * searchSteps(item); l.listSteps > maxListSteps {
				return fmt.Errorf("comparing the items of lists such as %q takes more than %d steps: list fewer objects and arrays", item.name, maxListSteps)
			}
		}
		if err := l.measure(item, pathBytes+len(item.name)+2, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// searchSteps is the most that the compiler needs to find two equal items. It compares all pairs of
// a short list, and of a long one those with one hash, which any number of arrays and objects can share.
func searchSteps(list *tree) int {
	const short = 20
	rounds := 1
	for i := range list.items {
		if len(list.items) <= short && list.items[i].kind == jsonNumber || list.items[i].kind >= jsonArray {
			rounds++
		}
	}
	return rounds * list.compareSteps()
}

func (t *tree) compareSteps() int {
	steps := 1 + len(t.name)/256 + len(t.text)/256
	if t.kind == jsonNumber {
		_, exponent := cutExponent(t.text)
		steps += (len(t.text) + max(exponent, -exponent)) / 64
	}
	for i := range t.items {
		steps += t.items[i].compareSteps()
	}
	return steps
}
