package schema

import (
	"cmp"
	"maps"
	"math/big"
	"slices"
)

// keywords compares what two subschemas say of one type.
func (c *jsonComparison) keywords(kind jsonKind, reader, writer *jsonNode) (found reasons) {
	switch kind {
	case jsonInteger, jsonNumber:
		c.numbers(&found, reader, writer)
	case jsonString:
		found.span(reader.where, "Length", reader.length, writer.length)
		if reader.pattern != nil && (writer.pattern == nil || reader.pattern.String() != writer.pattern.String()) {
			found.addf(reader.where, "the reader has a pattern that the writer lacks")
		}
	case jsonArray:
		c.arrays(&found, reader, writer)
	case jsonObject:
		found.span(reader.where, "Properties", reader.members, writer.members)
		found.add(c.nodes(reader.names, writer.names)...)
		c.properties(&found, reader, writer)
		c.undeclared(&found, reader, writer)
		c.requirements(&found, reader, writer)
	}
	return found
}

func (r *reasons) span(where, keyword string, reader, writer span) {
	if reader.min > writer.min {
		r.addf(where, "the reader's min%s of %d is stricter than the writer's", keyword, reader.min)
	}
	if reader.max < writer.max {
		r.addf(where, "the reader's max%s of %d is stricter than the writer's", keyword, reader.max)
	}
}

func (c *jsonComparison) numbers(found *reasons, reader, writer *jsonNode) {
	for _, bound := range reader.bounds {
		implies := func(written numberBound) bool {
			order := written.exact.Cmp(bound.exact)
			return written.sign == bound.sign && (order == bound.sign || order == 0 && (written.exclusive || !bound.exclusive))
		}
		if c.spend(4); !slices.ContainsFunc(writer.bounds, implies) {
			found.addf(reader.where, "the reader's %s of %v is stricter than the writer's", bound.keyword, bound.near)
		}
	}
	if reader.multipleOf != nil && c.spend(exactSteps) && (writer.multipleOf == nil || !new(big.Rat).Quo(writer.multipleOf, reader.multipleOf).IsInt()) {
		found.addf(reader.where, "the reader's multipleOf does not divide the writer's")
	}
}

// slot compares what two sides allow in one place, and names the rule where one is closed or open.
func (c *jsonComparison) slot(found *reasons, where, what string, reader, writer *jsonNode) {
	switch faults := c.nodes(reader, writer); {
	case faults == nil:
	case c.term(reader).kind == termNothing:
		found.addf(where, "the reader's content model is closed, and the writer allows %s", what)
	case c.term(writer).kind == termAnything:
		found.addf(where, "the writer's content model is open, and the reader restricts %s", what)
	default:
		found.add(faults...)
	}
}

func (c *jsonComparison) arrays(found *reasons, reader, writer *jsonNode) {
	found.span(reader.where, "Items", reader.items, writer.items)
	if reader.unique && !writer.unique {
		found.addf(reader.where, "the reader has uniqueItems, and the writer does not")
	}
	item := func(n *jsonNode, i int) *jsonNode {
		if i < len(n.prefix) {
			return n.prefix[i]
		}
		return cmp.Or(n.laterItems, n.unevaluatedItem)
	}
	for i := range max(len(reader.prefix), len(writer.prefix)) + 1 {
		c.slot(found, reader.where, "further items", item(reader, i), item(writer, i))
	}
	switch {
	case reader.contains == nil:
	case writer.contains == nil:
		found.addf(reader.where, `the reader has "contains", and the writer does not`)
	default:
		found.add(c.nodes(reader.contains, writer.contains)...)
		found.span(reader.where, "Contains", reader.contained, writer.contained)
	}
}

func (n *jsonNode) others() *jsonNode { return cmp.Or(n.otherMembers, n.unevaluatedMember) }

// allowed returns what a node allows for a member: by name, else by pattern, else as any other.
func (c *jsonComparison) allowed(n *jsonNode, name string) *jsonNode {
	if property := n.properties[name]; property != nil {
		return property
	}
	for _, p := range n.patterned {
		if !c.spend(p.steps(name)) || p.MatchString(name) {
			return p.node
		}
	}
	return n.others()
}

// names returns a map's keys in order, while the effort lasts.
func names[V any](c *jsonComparison, m map[string]V) []string {
	steps := 0
	if c.spend(0) {
		for name := range m {
			steps += 1 + len(name)/256
		}
	}
	if !c.spend(steps) {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}

func (c *jsonComparison) properties(found *reasons, reader, writer *jsonNode) {
	for _, name := range slices.Concat(names(c, reader.properties), names(c, writer.properties)) {
		c.slot(found, reader.where, "the property "+clip(name, maxErrorBytes), c.allowed(reader, name), c.allowed(writer, name))
	}
}

// undeclared compares the members that neither side names. Patterns are paired by their text.
func (c *jsonComparison) undeclared(found *reasons, reader, writer *jsonNode) {
	c.slot(found, reader.where, "other properties", reader.others(), writer.others())
	byPattern := func(n *jsonNode, p *pattern) *jsonNode {
		if c.spend(len(n.patterned) / 4) {
			if i := slices.IndexFunc(n.patterned, func(other patternedNode) bool { return other.String() == p.String() }); i >= 0 {
				return n.patterned[i].node
			}
		}
		return n.others()
	}
	for _, p := range slices.Concat(reader.patterned, writer.patterned) {
		c.slot(found, reader.where, "properties that match "+clip(p.String(), maxErrorBytes), byPattern(reader, p.pattern), byPattern(writer, p.pattern))
	}
}

func (c *jsonComparison) requirements(found *reasons, reader, writer *jsonNode) {
	for _, name := range names(c, reader.required) {
		if _, always := writer.required[name]; !always && (reader.properties[name] == nil || !reader.properties[name].hasDefault) {
			found.addf(reader.where, "the reader requires the property %s with no default, and the writer does not", name)
		}
	}
	for _, name := range names(c, reader.dependentNames) {
		for _, other := range reader.dependentNames[name] {
			if c.spend(1+len(writer.dependentNames[name])/16) && !slices.Contains(writer.dependentNames[name], other) {
				found.addf(reader.where, "the reader's property %s depends on %s, and the writer's does not", name, other)
			}
		}
	}
	for _, name := range names(c, reader.dependentSchemas) {
		found.add(c.nodes(reader.dependentSchemas[name], writer.dependentSchemas[name])...)
	}
}
