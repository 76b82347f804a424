package differential

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// fields describes a request by the names of kmsg's fields, at whatever depth they are, so that one description
// serves every version's layout. An array of structs gets one element if that has a field to set. To give it none or
// several, name it with nil or a []fields, whose elements inherit the fields around them.
type fields map[string]any

func (f fields) with(more ...fields) fields {
	merged := maps.Clone(f)
	for _, m := range more {
		maps.Copy(merged, m)
	}
	return merged
}

func buildRequest(key kmsg.Key, f fields) kmsg.Request {
	req := key.Request()
	root := reflect.ValueOf(req).Elem()
	for name := range f {
		if !hasField(root.Type(), name) {
			panic(fmt.Sprintf("%s has no field %s", key.Name(), name))
		}
	}
	f.fill(root)
	return req
}

func hasField(t reflect.Type, name string) bool {
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		return hasField(t.Elem(), name)
	}
	if t.Kind() != reflect.Struct {
		return false
	}
	for field := range t.Fields() {
		if field.Name == name || hasField(field.Type, name) {
			return true
		}
	}
	return false
}

func (f fields) fill(v reflect.Value) {
	v.Addr().Interface().(interface{ Default() }).Default()
	for field, into := range v.Fields() {
		if value, named := f[field.Name]; named {
			f.without(field.Name).set(into, value)
			continue
		}
		wanted := func(name string) bool { return hasField(field.Type, name) }
		if field.Type.Kind() == reflect.Slice && slices.ContainsFunc(slices.Collect(maps.Keys(f)), wanted) {
			f.set(into, fields{})
		}
	}
}

func (f fields) without(name string) fields {
	rest := maps.Clone(f)
	delete(rest, name)
	return rest
}

// set takes a single value for an array of one.
func (f fields) set(into reflect.Value, value any) {
	given := reflect.ValueOf(value)
	switch t := into.Type(); {
	case value == nil:
		into.SetZero()
	case given.Type() == t:
		into.Set(given)
	case t.Kind() == reflect.Pointer:
		into.Set(reflect.New(t.Elem()))
		f.set(into.Elem(), value)
	case t.Kind() == reflect.Struct:
		f.with(value.(fields)).fill(into)
	case t.Kind() != reflect.Slice || t == reflect.TypeFor[[]byte]():
		into.Set(given.Convert(t))
	case given.Kind() == reflect.Slice:
		into.Set(reflect.MakeSlice(t, given.Len(), given.Len()))
		for i := range given.Len() {
			f.set(into.Index(i), given.Index(i).Interface())
		}
	default:
		f.set(into, []any{value})
	}
}

// visit calls back for every exported field of every struct in v.
func visit(v reflect.Value, each func(holder reflect.Value, name string, field reflect.Value)) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		visit(v.Elem(), each)
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() == reflect.Struct; i++ {
			visit(v.Index(i), each)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				each(v, field.Name, value)
				visit(value, each)
			}
		}
	default:
	}
}

// A reply is Kafka's answer, or holds nil if Kafka closed the connection.
type reply struct{ kmsg.Response }

// get returns the first field of that name that is set, or else the zero value.
func get[T any](r reply, name string) (found T) {
	done := false
	visit(reflect.ValueOf(r.Response), func(_ reflect.Value, fieldName string, field reflect.Value) {
		if !done && fieldName == name && !field.IsZero() {
			found, done = reflect.Indirect(field).Interface().(T), true
		}
	})
	return found
}

func (r reply) code() int16 { return get[int16](r, "ErrorCode") }

// fillValue fills a struct of kmsg's that is no request, and passes over the fields that it lacks.
func (f fields) fillValue(pointer any) { f.fill(reflect.ValueOf(pointer).Elem()) }
