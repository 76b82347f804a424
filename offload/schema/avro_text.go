package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// avroForm is one of the ways to write an Avro schema again.
type avroForm int

const (
	// avroCanonical has the specification's attributes in one order, and names as short as may be.
	avroCanonical avroForm = iota
	// avroNormalized also sorts aliases and other attributes.
	avroNormalized
	// avroBare is for the parser: full names, and only what the encoding depends on. The parser
	// would expand defaults without bound, take aliases for names, and ignore an empty namespace.
	avroBare

	// noNamespace stands for the empty namespace in the bare form.
	noNamespace = "_."
)

var avroPrimitives = []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string"}

// avroWriter rewrites a schema's JSON. What is malformed it leaves for the parser to name.
type avroWriter struct {
	form avroForm
	// defined has the definition of each full name so far, those of references included.
	defined map[string]*tree
	err     error
}

func stringTree(name, text string) tree { return tree{kind: jsonString, name: name, text: text} }

func (w *avroWriter) text(schema *tree) (string, error) {
	style := asWritten
	if w.form == avroNormalized {
		style = sortedMembers
	}
	rewritten := w.schema(schema, "", style)
	return string(rewritten.appendTo(nil, asWritten)), w.err
}

func (w *avroWriter) schema(t *tree, namespace string, style treeStyle) tree {
	switch t.kind {
	case jsonString:
		return stringTree(t.name, w.use(t.text, namespace))
	case jsonArray:
		union := tree{kind: jsonArray, name: t.name}
		for i := range t.items {
			union.items = append(union.items, w.schema(&t.items[i], namespace, style))
		}
		return union
	}
	kind, ok := t.stringMember("type")
	if !ok {
		w.fail(errors.New(`a type is a name, a list, or an object whose "type" is a name`))
		return tree{kind: jsonNull, text: "null"}
	}
	o := avroObject{w: w, from: t, style: style}
	o.keep("type")
	switch kind {
	case "record", "error", "enum", "fixed":
		o.named(kind, namespace)
	case "array":
		o.child("items", namespace)
		o.others()
	case "map":
		o.child("values", namespace)
		o.others()
	default:
		if o.others(); len(o.members) == 1 || !slices.Contains(avroPrimitives, kind) {
			return stringTree(t.name, w.use(kind, namespace))
		}
	}
	return tree{kind: jsonObject, name: t.name, items: o.members}
}

func (w *avroWriter) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

// use writes the name of a type that is already defined.
func (w *avroWriter) use(name, namespace string) string {
	if slices.Contains(avroPrimitives, name) {
		return name
	}
	full := qualify(name, namespace)
	if w.defined[full] == nil {
		full = name
	}
	if w.defined[full] == nil {
		w.fail(fmt.Errorf("the type %q is not defined: define it before it is used, or add a reference", name))
	}
	if w.form == avroBare {
		return bareName(full)
	}
	if space, short := splitName(full); space == namespace && !slices.Contains(avroPrimitives, short) {
		return short
	}
	return full
}

func qualify(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func splitName(full string) (namespace, short string) {
	dot := strings.LastIndexByte(full, '.')
	return full[:max(dot, 0)], full[dot+1:]
}

func bareName(full string) string {
	if strings.Contains(full, ".") {
		return full
	}
	return noNamespace + full
}

// avroObject is a type or a field that is being rewritten.
type avroObject struct {
	w       *avroWriter
	from    *tree
	style   treeStyle
	members []tree
	handled []string
}

func (o *avroObject) take(name string) *tree {
	o.handled = append(o.handled, name)
	return o.from.member(name)
}

func (o *avroObject) keep(name string) {
	if member := o.take(name); member != nil {
		o.members = append(o.members, *member)
	}
}

// annotate keeps an attribute that the encoding does not depend on.
func (o *avroObject) annotate(member *tree) {
	if member != nil && o.w.form != avroBare {
		o.members = append(o.members, tree{kind: jsonNull, name: member.name, text: string(member.appendTo(nil, o.style))})
	}
}

func (o *avroObject) doc() {
	if doc := o.take("doc"); doc != nil && doc.kind == jsonString {
		o.annotate(doc)
	}
}

func (o *avroObject) child(name, namespace string) {
	if member := o.take(name); member != nil {
		o.members = append(o.members, o.w.schema(member, namespace, o.style))
	}
}

// others keeps the attributes that have not been handled.
func (o *avroObject) others() {
	members := o.from.items
	if o.w.form == avroNormalized {
		members = sortedByName(members)
	}
	for i, member := range members {
		switch {
		case slices.Contains(o.handled, member.name):
		case o.w.form != avroBare:
			o.annotate(&members[i])
		case member.name == "logicalType" || member.name == "precision" || member.name == "scale":
			o.members = append(o.members, member)
		}
	}
}

func (o *avroObject) aliases(aliases *tree) {
	if aliases == nil {
		return
	}
	if aliases.kind != jsonArray || slices.ContainsFunc(aliases.items, func(t tree) bool { return t.kind != jsonString || len(t.text) > maxNameBytes }) {
		o.w.fail(errors.New(`"aliases" is not a list of names`))
	}
	listed := *aliases
	if o.w.form == avroNormalized {
		listed.items = slices.SortedFunc(slices.Values(listed.items), func(a, b tree) int { return strings.Compare(a.text, b.text) })
	}
	if len(listed.items) > 0 {
		o.annotate(&listed)
	}
}

func (o *avroObject) named(kind, enclosing string) {
	o.handled = append(o.handled, "name", "namespace")
	name, _ := o.from.stringMember("name")
	namespace, given := o.from.stringMember("namespace")
	if !given {
		namespace = enclosing
	}
	if name == "" || len(name)+len(namespace) > maxNameBytes {
		o.w.fail(fmt.Errorf("each %s needs a name, of at most %d bytes with its namespace", kind, maxNameBytes))
		return
	}
	full := qualify(name, namespace)
	o.w.defined[full] = o.from
	if namespace, name = splitName(full); o.w.form == avroBare {
		name = bareName(full)
	}
	if o.members = append(o.members, stringTree("name", name)); namespace != enclosing && o.w.form != avroBare {
		o.members = append(o.members, stringTree("namespace", namespace))
	}
	o.doc()
	switch kind {
	case "enum":
		o.keep("symbols")
		o.keep("default")
	case "fixed":
		o.keep("size")
	default:
		o.fields(full, namespace)
	}
	aliases := o.take("aliases")
	o.others()
	o.aliases(aliases)
}

func (o *avroObject) fields(record, namespace string) {
	given := o.take("fields")
	if given == nil || given.kind != jsonArray {
		o.w.fail(fmt.Errorf(`the record %s needs a list of "fields"`, record))
		return
	}
	fields := tree{kind: jsonArray, name: "fields"}
	for i := range given.items {
		f := avroObject{w: o.w, from: &given.items[i], style: o.style}
		f.keep("name")
		f.child("type", namespace)
		f.doc()
		f.annotate(f.take("default"))
		if order := f.take("order"); order != nil && !strings.EqualFold(order.text, "ascending") {
			f.members = append(f.members, stringTree("order", strings.ToLower(order.text)))
		}
		f.aliases(f.take("aliases"))
		f.others()
		fields.items = append(fields.items, tree{kind: jsonObject, items: f.members})
	}
	o.members = append(o.members, fields)
}
