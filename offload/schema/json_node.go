package schema

import (
	"encoding/json"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// jsonNode is a subschema with its references resolved, in the same terms for every draft. Nil
// allows everything. Formats and content types are annotations, as the later drafts have it.
type jsonNode struct {
	where      string
	never      bool
	hasDefault bool

	types  jsonKind        // Zero allows all.
	values map[string]bool // Of enum and const, written byValue. Nil allows all.

	allOf, anyOf, oneOf  []*jsonNode // allOf has $ref too.
	not, when, then, els *jsonNode

	bounds     []numberBound
	multipleOf *big.Rat

	length  span
	pattern *pattern

	items                       span
	unique                      bool
	prefix                      []*jsonNode
	laterItems, unevaluatedItem *jsonNode
	contains                    *jsonNode
	contained                   span

	members                         span
	properties                      map[string]*jsonNode
	patterned                       []patternedNode
	otherMembers, unevaluatedMember *jsonNode
	names                           *jsonNode
	required                        map[string]int // Numbered from zero.
	dependentNames                  map[string][]string
	dependentSchemas                map[string]*jsonNode
}

// span is the counts from min to max.
type span struct{ min, max int }

var anyCount = span{0, math.MaxInt}

type patternedNode struct {
	*pattern
	node *jsonNode
}

// numberBound is a minimum if sign is 1, and a maximum if it is -1.
type numberBound struct {
	keyword   string
	sign      int
	exclusive bool
	exact     *big.Rat
	near      float64
}

// jsonNodes converts what the library has compiled.
type jsonNodes map[*jsonschema.Schema]*jsonNode

func newSpan(lowest, highest *int) span {
	s := anyCount
	if lowest != nil {
		s.min = *lowest
	}
	if highest != nil && *highest >= 0 { // One beyond 64 bits may have wrapped.
		s.max = *highest
	}
	return s
}

func (b jsonNodes) node(s *jsonschema.Schema) *jsonNode {
	if n, found := b[s]; found || s == nil {
		return n
	}
	n := &jsonNode{length: anyCount, items: anyCount, members: anyCount, never: s.Bool != nil && !*s.Bool, hasDefault: s.Default != nil}
	n.where = strings.TrimPrefix(strings.TrimPrefix(s.Location, rootURL+"#"), "registry:///")
	if strings.HasPrefix(s.Location, rootURL+"#") {
		n.where = "#" + n.where
	}
	b[s] = n
	refs := []*jsonschema.Schema{s.Ref, s.RecursiveRef}
	if s.DynamicRef != nil {
		refs = append(refs, s.DynamicRef.Ref)
	}
	n.allOf = b.list(slices.Concat(slices.DeleteFunc(refs, func(ref *jsonschema.Schema) bool { return ref == nil }), s.AllOf))
	if s.Ref != nil {
		if n.hasDefault = n.hasDefault || s.Ref.Default != nil; s.DraftVersion < 2019 {
			return n // These drafts ignore what stands beside $ref.
		}
	}
	n.anyOf, n.oneOf = b.list(s.AnyOf), b.list(s.OneOf)
	n.not, n.when, n.then, n.els = b.node(s.Not), b.node(s.If), b.node(s.Then), b.node(s.Else)
	n.setScalars(s)
	b.setArray(n, s)
	b.setObject(n, s)
	return n
}

func (b jsonNodes) list(schemas []*jsonschema.Schema) (nodes []*jsonNode) {
	for _, s := range schemas {
		nodes = append(nodes, b.node(s))
	}
	return nodes
}

// either converts a keyword that the library keeps as a boolean or a schema.
func (b jsonNodes) either(n *jsonNode, keyword string, value any) *jsonNode {
	switch value := value.(type) {
	case bool:
		return &jsonNode{where: n.where + "/" + keyword, never: !value, length: anyCount, items: anyCount, members: anyCount}
	case *jsonschema.Schema:
		return b.node(value)
	}
	return nil
}

func (n *jsonNode) setScalars(s *jsonschema.Schema) {
	if s.Types != nil {
		for _, name := range s.Types.ToStrings() {
			n.types |= 1 << slices.Index(jsonKindNames, name)
		}
	}
	if s.Enum != nil {
		n.values = map[string]bool{}
		for _, value := range s.Enum.Values {
			n.values[valueKey(value)] = true
		}
	}
	if s.Const != nil {
		key := valueKey(*s.Const)
		if allowed := n.values == nil || n.values[key]; allowed {
			n.values = map[string]bool{key: true}
		} else {
			n.never = true
		}
	}
	for _, bound := range []numberBound{
		{keyword: "minimum", sign: 1, exact: s.Minimum}, {keyword: "exclusiveMinimum", sign: 1, exclusive: true, exact: s.ExclusiveMinimum},
		{keyword: "maximum", sign: -1, exact: s.Maximum}, {keyword: "exclusiveMaximum", sign: -1, exclusive: true, exact: s.ExclusiveMaximum},
	} {
		if bound.exact != nil {
			bound.near, _ = bound.exact.Float64()
			n.bounds = append(n.bounds, bound)
		}
	}
	n.multipleOf, n.length = s.MultipleOf, newSpan(s.MinLength, s.MaxLength)
	n.pattern, _ = s.Pattern.(*pattern)
}

// valueKey writes a value of a schema that has passed the limits, so nothing can fail.
func valueKey(value any) string {
	data, _ := json.Marshal(value)
	t, _ := readTree(data, maxTextDepth, new(int), maxElements)
	return string(t.appendTo(nil, byValue))
}

func (b jsonNodes) setArray(n *jsonNode, s *jsonschema.Schema) {
	n.items, n.unique = newSpan(s.MinItems, s.MaxItems), s.UniqueItems
	n.prefix, n.laterItems, n.unevaluatedItem = b.list(s.PrefixItems), b.node(s.Items2020), b.node(s.UnevaluatedItems)
	switch items := s.Items.(type) {
	case *jsonschema.Schema:
		n.laterItems = b.node(items)
	case []*jsonschema.Schema:
		n.prefix, n.laterItems = b.list(items), b.either(n, "additionalItems", s.AdditionalItems)
	}
	if n.contains, n.contained = b.node(s.Contains), newSpan(s.MinContains, s.MaxContains); s.MinContains == nil {
		n.contained.min = 1
	}
}

func (b jsonNodes) setObject(n *jsonNode, s *jsonschema.Schema) {
	n.members, n.names = newSpan(s.MinProperties, s.MaxProperties), b.node(s.PropertyNames)
	n.otherMembers, n.unevaluatedMember = b.either(n, "additionalProperties", s.AdditionalProperties), b.node(s.UnevaluatedProperties)
	for name, property := range s.Properties {
		put(&n.properties, name, b.node(property))
	}
	for re, property := range s.PatternProperties {
		n.patterned = append(n.patterned, patternedNode{re.(*pattern), b.node(property)})
	}
	slices.SortFunc(n.patterned, func(a, b patternedNode) int { return strings.Compare(a.String(), b.String()) })
	for _, name := range s.Required {
		if _, twice := n.required[name]; !twice {
			put(&n.required, name, len(n.required))
		}
	}
	for name, dependent := range s.Dependencies {
		if names, ok := dependent.([]string); ok {
			put(&n.dependentNames, name, names)
		} else {
			put(&n.dependentSchemas, name, b.either(n, "dependencies", dependent))
		}
	}
	for name, names := range s.DependentRequired {
		put(&n.dependentNames, name, slices.Concat(n.dependentNames[name], names))
	}
	for name, dependent := range s.DependentSchemas {
		put(&n.dependentSchemas, name, b.node(dependent))
	}
}

// put makes the map when it is first needed: most subschemas have none.
func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
