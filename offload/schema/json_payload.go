package schema

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf8"
)

const (
	// maxPayloadValues bounds the memory for one JSON payload, at about 130 bytes each.
	maxPayloadValues = 500_000
	// maxCheckDepth bounds the subschemas that are being applied at once, which may refer in a circle.
	maxCheckDepth = 1000
	// bytesPerStep is how much text is hashed, copied or counted for a step.
	bytesPerStep = 16
	// exactSteps is what arithmetic on a short number of any precision takes.
	exactSteps = 24
)

// errMismatch stands for any fault inside a choice, where faults are usual and none is reported.
var errMismatch = errors.New("it does not match")

// jsonChecker applies a schema to one payload. The library's validator is not used for this,
// since nothing can stop it, and a short schema can make its work exponential.
type jsonChecker struct {
	steps, depth int
	choices      int // How many are being tried.
}

func (n *jsonNode) read(payload []byte) (tree, error) {
	value, err := readTree(payload, maxPayloadDepth, new(int), maxPayloadValues)
	if err != nil {
		return value, fmt.Errorf("the payload: %w", err)
	}
	c := jsonChecker{steps: stepsFor(payload)}
	if err = c.check(n, &value, nil); c.steps < 0 {
		err = errTooMuchWork // Whatever "not" made of it.
	}
	return value, err
}

func (n *jsonNode) validate(payload []byte) error {
	_, err := n.read(payload)
	return err
}

func (n *jsonNode) appendJSON(dst, payload []byte) ([]byte, error) {
	value, err := n.read(payload)
	if err != nil {
		return dst, err
	}
	return value.appendTo(dst, asWritten), nil
}

func (c *jsonChecker) spend(steps int) (ok bool) {
	c.steps -= steps
	return c.steps >= 0
}

func (c *jsonChecker) faultf(format string, args ...any) error {
	if c.choices > 0 {
		return errMismatch
	}
	return errors.New(clip(fmt.Sprintf(format, args...), maxErrorBytes))
}

// check marks in evaluated, unless it is nil, the items or members that a keyword has applied to.
func (c *jsonChecker) check(n *jsonNode, v *tree, evaluated []bool) error {
	if c.depth > maxCheckDepth {
		c.steps = -1
	}
	switch {
	case !c.spend(1):
		return errTooMuchWork
	case n == nil:
		return nil
	case n.never:
		return c.faultf("the schema allows nothing here")
	case n.types != 0 && n.types&v.kind == 0 && (n.types&jsonInteger == 0 || !c.spend(len(v.text)/bytesPerStep) || !v.isInteger()):
		return c.faultf("got %s, want %s", v.kind, n.types)
	case n.values != nil && !n.values[c.key(v)]:
		return c.faultf("it is not one of the values that the schema lists")
	}
	var rest *jsonNode
	switch v.kind {
	case jsonObject:
		rest = n.unevaluatedMember
	case jsonArray:
		rest = n.unevaluatedItem
	}
	c.depth++
	defer func() { c.depth-- }()
	if rest == nil {
		return c.keywords(n, v, evaluated)
	}
	c.spend(len(v.items) / bytesPerStep)
	own := make([]bool, len(v.items))
	err := c.keywords(n, v, own)
	for i := 0; i < len(own) && err == nil; i++ {
		if mark(evaluated, i); !own[i] {
			err = c.child(rest, v, i)
		}
	}
	return err
}

func mark(evaluated []bool, i int) {
	if evaluated != nil {
		evaluated[i] = true
	}
}

func (c *jsonChecker) key(v *tree) string {
	key := v.appendTo(nil, byValue)
	if c.spend(len(key) / bytesPerStep); v.kind >= jsonArray {
		c.spend(len(key))
	}
	return string(key)
}

func (c *jsonChecker) child(n *jsonNode, v *tree, i int) error {
	err := c.check(n, &v.items[i], nil)
	switch {
	case err == nil || c.choices > 0:
		return err
	case v.kind == jsonArray:
		return insideItem(i, err)
	}
	return inside(v.items[i].name, err)
}

// try reports whether one of several choices matches. Only one that does leaves marks.
func (c *jsonChecker) try(n *jsonNode, v *tree, evaluated []bool) bool {
	if !c.spend(len(evaluated) / bytesPerStep) {
		return false
	}
	marks := slices.Clone(evaluated)
	c.choices++
	err := c.check(n, v, marks)
	if c.choices--; err == nil {
		copy(evaluated, marks)
	}
	return err == nil
}

func (c *jsonChecker) keywords(n *jsonNode, v *tree, evaluated []bool) (err error) {
	switch v.kind {
	case jsonNumber:
		err = c.number(n, v.text)
	case jsonString:
		err = c.text(n, v.text)
	case jsonArray:
		err = c.array(n, v, evaluated)
	case jsonObject:
		err = c.object(n, v, evaluated)
	}
	for i := 0; i < len(n.allOf) && err == nil; i++ {
		err = c.check(n.allOf[i], v, evaluated)
	}
	switch {
	case err != nil:
		return err
	case n.anyOf != nil && c.matching(n.anyOf, v, evaluated, 1) == 0:
		return c.faultf("it matches none of anyOf")
	case n.oneOf != nil && c.matching(n.oneOf, v, evaluated, 2) != 1:
		return c.faultf("it does not match exactly one of oneOf")
	case n.not != nil && c.try(n.not, v, nil):
		return c.faultf(`it matches what "not" forbids`)
	case n.when == nil:
		return nil
	case c.try(n.when, v, evaluated):
		return c.check(n.then, v, evaluated)
	}
	return c.check(n.els, v, evaluated)
}

// matching counts the choices that match, up to enough unless all their marks are needed.
func (c *jsonChecker) matching(choices []*jsonNode, v *tree, evaluated []bool, enough int) (count int) {
	for i := 0; i < len(choices) && c.steps >= 0 && (count < enough || evaluated != nil); i++ {
		if c.try(choices[i], v, evaluated) {
			count++
		}
	}
	return count
}

func (c *jsonChecker) count(what string, got int, want span) error {
	switch {
	case got < want.min:
		return c.faultf("it has %d %s, and needs %d", got, what, want.min)
	case got > want.max:
		return c.faultf("it has %d %s, and may have %d", got, what, want.max)
	}
	return nil
}

// exact parses a number for arithmetic with another.
func (c *jsonChecker) exact(number string, other *big.Rat) *big.Rat {
	_, exponent := cutExponent(number)
	c.spend(exactSteps + len(number) + max(exponent, -exponent) + (other.Num().BitLen()+other.Denom().BitLen())/4)
	exact, _ := new(big.Rat).SetString(number)
	return exact
}

func (c *jsonChecker) number(n *jsonNode, number string) error {
	for _, bound := range n.bounds {
		c.spend(len(number) / 4)
		// Rounding keeps order, so only a tie needs the exact values.
		near, _ := strconv.ParseFloat(number, 64)
		order := cmp.Compare(near, bound.near)
		if order == 0 {
			order = c.exact(number, bound.exact).Cmp(bound.exact)
		}
		if order == -bound.sign || order == 0 && bound.exclusive {
			return c.faultf("%s breaks the %s of %v", number, bound.keyword, bound.near)
		}
	}
	if n.multipleOf != nil && !new(big.Rat).Quo(c.exact(number, n.multipleOf), n.multipleOf).IsInt() {
		near, _ := n.multipleOf.Float64()
		return c.faultf("%s is not a multiple of %v", number, near)
	}
	return nil
}

func (c *jsonChecker) matches(p *pattern, text string) bool {
	return c.spend(p.steps(text)) && p.MatchString(text)
}

func (c *jsonChecker) text(n *jsonNode, text string) error {
	if n.pattern != nil && !c.matches(n.pattern, text) {
		return c.faultf("it does not match the pattern %s", n.pattern)
	}
	if n.length == anyCount {
		return nil
	}
	c.spend(len(text) / bytesPerStep)
	return c.count("characters", utf8.RuneCountInString(text), n.length)
}

func (c *jsonChecker) array(n *jsonNode, v *tree, evaluated []bool) error {
	err := c.count("items", len(v.items), n.items)
	for i := 0; i < len(v.items) && err == nil && (i < len(n.prefix) || n.laterItems != nil); i++ {
		item := n.laterItems
		if mark(evaluated, i); i < len(n.prefix) {
			item = n.prefix[i]
		}
		err = c.child(item, v, i)
	}
	if err == nil && n.contains != nil {
		contained := 0
		for i := 0; i < len(v.items) && c.steps >= 0; i++ {
			if c.try(n.contains, &v.items[i], nil) {
				contained++
				mark(evaluated, i)
			}
		}
		err = c.count(`items that match "contains"`, contained, n.contained)
	}
	if err != nil || !n.unique {
		return err
	}
	seen := map[string]bool{}
	for i := 0; i < len(v.items) && c.spend(4); i++ {
		key := c.key(&v.items[i])
		if seen[key] {
			return c.faultf("item %d repeats an earlier one", i)
		}
		seen[key] = true
	}
	return nil
}

func (c *jsonChecker) object(n *jsonNode, v *tree, evaluated []bool) error {
	if err := cmp.Or(c.count("members", len(v.items), n.members), c.present(n, v)); err != nil {
		return err
	}
	// Scalars go first: one of them usually tells the choices of a oneOf apart.
	for _, nested := range []bool{false, true} {
		for i := range v.items {
			if (v.items[i].kind >= jsonArray) != nested {
				continue
			}
			if err := c.member(n, v, i, evaluated); err != nil {
				return err
			}
		}
	}
	return nil
}

// present checks that the required members are there.
func (c *jsonChecker) present(n *jsonNode, v *tree) error {
	if !c.spend(len(v.items)/bytesPerStep + len(n.required)/bytesPerStep) {
		return errTooMuchWork
	}
	if len(n.required) == 0 {
		return nil
	}
	seen := make([]bool, len(n.required))
	for i := range v.items {
		c.spend(1 + len(v.items[i].name)/bytesPerStep)
		if index, required := n.required[v.items[i].name]; required {
			seen[index] = true
		}
	}
	missing := slices.Index(seen, false)
	if missing < 0 {
		return nil
	}
	if c.choices == 0 {
		for name, index := range n.required {
			if index == missing {
				return c.faultf("the required member %q is missing", name)
			}
		}
	}
	return errMismatch
}

func (c *jsonChecker) member(n *jsonNode, v *tree, i int, evaluated []bool) (err error) {
	name := v.items[i].name
	if !c.spend(1 + len(name)/bytesPerStep) {
		return errTooMuchWork
	}
	property, declared := n.properties[name]
	if declared {
		err = c.child(property, v, i)
	}
	for j := 0; j < len(n.patterned) && err == nil && c.steps >= 0; j++ {
		if c.matches(n.patterned[j].pattern, name) {
			declared, err = true, c.child(n.patterned[j].node, v, i)
		}
	}
	if !declared && n.otherMembers != nil {
		declared, err = true, c.child(n.otherMembers, v, i)
	}
	if err != nil {
		return err
	}
	if declared {
		mark(evaluated, i)
	}
	if n.names != nil && !c.try(n.names, &tree{kind: jsonString, text: name}, nil) {
		return c.faultf("propertyNames does not allow %q", name)
	}
	for _, other := range n.dependentNames[name] {
		if !c.spend(1+len(v.items)*(1+len(other)/bytesPerStep)/4) || v.member(other) == nil {
			return c.faultf("the member %q needs %q beside it", name, other)
		}
	}
	if dependent := n.dependentSchemas[name]; dependent != nil {
		return c.check(dependent, v, evaluated)
	}
	return nil
}
