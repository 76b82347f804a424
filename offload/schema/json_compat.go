package schema

import (
	"cmp"
	"slices"
)

// A subschema is compared as a tree of terms: what must all hold, choices, and the plain keywords
// of one type.
type termKind int

const (
	termAnything termKind = iota
	termNothing
	termAll       // Each of parts holds.
	termAny       // At least one does.
	termOne       // Exactly one does.
	termTyped     // The node's keywords for one type.
	termValues    // Its enum or const.
	termNot       // Its not.
	termCondition // Its if, then and else.
)

type term struct {
	kind  termKind
	node  *jsonNode
	typed jsonKind
	parts []*term
	// disjoint means that no value matches two parts.
	disjoint bool
	// next is the choice to try first. Two versions mostly list theirs in the same order.
	next int
}

var anything = &term{node: &jsonNode{where: "#"}}

// jsonComparison applies Confluent's rules, under which a reader accepts all that a writer does.
type jsonComparison struct {
	effort
	terms map[*jsonNode]*term
	// verdicts has no reasons for a pair that is still being compared, which ends recursion.
	verdicts map[[2]*term]reasons
	// accepted lists the pairs without reasons in order. They may rest on that assumption.
	accepted [][2]*term
}

func (n *jsonNode) canRead(writer language) []string {
	c := jsonComparison{terms: map[*jsonNode]*term{}, verdicts: map[[2]*term]reasons{}}
	return c.verdict(c.nodes(n, writer.(*jsonNode)))
}

func (c *jsonComparison) term(n *jsonNode) *term {
	if n == nil {
		return anything
	}
	if t := c.terms[n]; t != nil {
		return t
	}
	t := &term{kind: termAll, node: n}
	if c.terms[n] = t; n.never {
		t.kind = termNothing
		return t
	}
	parts := slices.Concat(typedTerms(n), c.list(n.allOf))
	for _, part := range []struct {
		present bool
		term
	}{
		{n.values != nil, term{kind: termValues}}, {n.not != nil, term{kind: termNot}}, {n.when != nil, term{kind: termCondition}},
		{n.anyOf != nil, term{kind: termAny, parts: c.list(n.anyOf)}}, {n.oneOf != nil, term{kind: termOne, parts: c.list(n.oneOf)}},
	} {
		if part.node = n; part.present {
			parts = append(parts, &part.term)
		}
	}
	// Whatever has already come to refer to t finds it complete all the same.
	switch t.parts = slices.DeleteFunc(parts, func(part *term) bool { return part.kind == termAnything }); len(t.parts) {
	case 0:
		t.kind = termAnything
	case 1:
		c.terms[n] = t.parts[0]
	}
	return c.terms[n]
}

func (c *jsonComparison) list(nodes []*jsonNode) (terms []*term) {
	for _, n := range nodes {
		terms = append(terms, c.term(n))
	}
	return terms
}

// typedTerms returns the terms of a node's "type". As Confluent does, it takes a node that has the
// keywords of a type but names none for that type.
func typedTerms(n *jsonNode) (terms []*term) {
	types := n.types
	if types == 0 {
		types = impliedTypes(n)
	}
	for kind := jsonNull; kind <= jsonObject; kind <<= 1 {
		if types&kind != 0 {
			terms = append(terms, &term{kind: termTyped, node: n, typed: kind})
		}
	}
	if n.types != 0 && len(terms) > 1 {
		return []*term{{kind: termAny, node: n, parts: terms, disjoint: true}}
	}
	return terms
}

func impliedTypes(n *jsonNode) (types jsonKind) {
	if n.bounds != nil || n.multipleOf != nil {
		types |= jsonNumber
	}
	if n.length != anyCount || n.pattern != nil {
		types |= jsonString
	}
	if n.items != anyCount || n.unique || n.prefix != nil || cmp.Or(n.laterItems, n.unevaluatedItem, n.contains) != nil {
		types |= jsonArray
	}
	if n.members != anyCount || cmp.Or(n.otherMembers, n.unevaluatedMember, n.names) != nil ||
		len(n.properties)+len(n.patterned)+len(n.required)+len(n.dependentNames)+len(n.dependentSchemas) > 0 {
		types |= jsonObject
	}
	return types
}

func (c *jsonComparison) nodes(reader, writer *jsonNode) reasons {
	return c.reads(c.term(reader), c.term(writer))
}

func (c *jsonComparison) reads(reader, writer *term) reasons {
	pair := [2]*term{reader, writer}
	if !c.spend(1) || reader.kind == termAnything || writer.kind == termNothing {
		return nil
	}
	if found, known := c.verdicts[pair]; known {
		return found
	}
	before := len(c.accepted)
	c.verdicts[pair], c.accepted = nil, append(c.accepted, pair)
	c.depth++
	found := c.compare(reader, writer)
	if c.depth--; found != nil {
		for _, doubtful := range c.accepted[before:] {
			delete(c.verdicts, doubtful)
		}
		c.spend(2 * len(found))
		c.verdicts[pair], c.accepted = found, c.accepted[:before]
	}
	return found
}

func (t *term) isChoice() bool { return t.kind == termAny || t.kind == termOne }

func (c *jsonComparison) compare(reader, writer *term) (found reasons) {
	where := reader.node.where
	switch {
	case reader.kind == termAll:
		for _, part := range reader.parts {
			found.add(c.reads(part, writer)...)
		}
	case reader.kind == termOne && len(reader.parts) > 1 && writer.kind == termAny && len(writer.parts) > 1 && !writer.disjoint:
		if c.search(reader, writer) != nil {
			found.addf(where, "the reader has oneOf, and the writer's anyOf lets a value match several")
		}
	case writer.isChoice():
		for _, part := range writer.parts {
			found.add(c.reads(reader, part)...)
		}
	case writer.kind == termAll || reader.isChoice():
		return c.search(reader, writer)
	case reader.kind == termTyped && writer.kind == termTyped && (reader.typed == writer.typed || reader.typed == jsonNumber && writer.typed == jsonInteger):
		return c.keywords(reader.typed, reader.node, writer.node)
	case reader.kind != writer.kind || reader.kind == termTyped:
		found.addf(where, "the reader wants %s, and the writer allows %s", reader, writer)
	case reader.kind == termValues:
		if c.spend(len(writer.node.values)); !isSubset(writer.node.values, reader.node.values) {
			found.addf(where, "the reader's enum or const lacks a value of the writer's")
		}
	case reader.kind == termNot:
		if c.nodes(writer.node.not, reader.node.not) != nil {
			found.addf(where, `the reader's "not" forbids more than the writer's`)
		}
	case c.nodes(reader.node.when, writer.node.when) != nil || c.nodes(writer.node.when, reader.node.when) != nil:
		found.addf(where, `the reader's "if" differs from the writer's`)
	default:
		found.add(c.nodes(reader.node.then, writer.node.then)...)
		found.add(c.nodes(reader.node.els, writer.node.els)...)
	}
	return found
}

// search looks for one part of a writer's allOf, or one of a reader's choices, that is enough. If
// none is, it gives the reasons of those that were at least alike.
func (c *jsonComparison) search(reader, writer *term) (found reasons) {
	enough := func(r, w *term) bool {
		faults := c.reads(r, w)
		if r.kind == w.kind && r.typed == w.typed {
			found.add(faults...)
		}
		return faults == nil
	}
	if writer.kind == termAll && slices.ContainsFunc(writer.parts, func(part *term) bool { return enough(reader, part) }) {
		return nil
	}
	for tried, first := 0, reader.next; reader.isChoice() && tried < len(reader.parts); tried++ {
		if i := (first + tried) % len(reader.parts); enough(reader.parts[i], writer) {
			reader.next = i + 1
			return nil
		}
	}
	if found == nil {
		found.addf(reader.node.where, "the reader wants %s, which does not cover the writer's %s at %s", reader, writer, writer.node.where)
	}
	return found
}

func (t *term) String() string {
	if t.kind == termTyped {
		return t.typed.String()
	}
	if t.disjoint {
		return t.node.types.String()
	}
	return [...]string{
		termAnything: "anything", termNothing: "nothing", termAll: "allOf", termAny: "anyOf", termOne: "oneOf",
		termValues: "an enum or const", termNot: `a "not"`, termCondition: `an "if"`,
	}[t.kind]
}

func isSubset(some, all map[string]bool) bool {
	for key := range some {
		if !all[key] {
			return false
		}
	}
	return true
}
