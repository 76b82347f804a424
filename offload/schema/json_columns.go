package schema

import (
	"iter"
	"maps"
	"slices"
)

func (n *jsonNode) root([]byte) (Root, error) { return n, nil }

// Columns implements Root.
func (n *jsonNode) Columns() []Column { return flatten(n, (*jsonNode).describe) }

// maxShapeParts bounds the subschemas that are looked at for one column.
const maxShapeParts = 32

// parts returns subschemas that all hold for any value of n but null.
func (n *jsonNode) parts() []*jsonNode {
	parts := []*jsonNode{n}
	for i := 0; i < len(parts) && len(parts) < maxShapeParts; i++ {
		parts = append(parts, parts[i].allOf[:min(len(parts[i].allOf), maxShapeParts)]...)
		for _, choice := range [][]*jsonNode{parts[i].anyOf, parts[i].oneOf} {
			switch {
			case len(choice) == 1 || len(choice) == 2 && choice[1].types == jsonNull:
				parts = append(parts, choice[0])
			case len(choice) == 2 && choice[0].types == jsonNull:
				parts = append(parts, choice[1])
			}
		}
	}
	return parts
}

var jsonColumnKinds = map[jsonKind]Kind{jsonBoolean: KindBoolean, jsonInteger: KindLong, jsonNumber: KindDouble, jsonInteger | jsonNumber: KindDouble, jsonString: KindString}

func (n *jsonNode) describe() (Column, iter.Seq2[string, *jsonNode]) {
	var types jsonKind
	parts := n.parts()
	for _, part := range parts {
		if types == 0 {
			types = part.types &^ jsonNull
		}
	}
	if types != 0 && types != jsonObject {
		return Column{Kind: jsonColumnKinds[types]}, nil
	}
	return Column{}, func(yield func(string, *jsonNode) bool) {
		given := map[string]bool{}
		for _, part := range parts {
			for _, name := range slices.Sorted(maps.Keys(part.properties)) {
				if !given[name] && !yield(name, part.properties[name]) {
					return
				}
				given[name] = true
			}
		}
	}
}
