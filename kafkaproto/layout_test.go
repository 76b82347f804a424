package kafkaproto

import (
	"errors"
	"reflect"
	"runtime"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fill gives every field a value, every array two elements and every struct an unknown tag.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Struct:
		if tags, ok := v.Addr().Interface().(*kmsg.Tags); ok {
			tags.Set(99, []byte("tag"))
			return
		}
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i))
		}
	case reflect.String:
		v.SetString("text")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Uint8:
		v.SetUint(7)
	case reflect.Float64:
		v.SetFloat(7)
	default:
		v.SetInt(7)
	}
}

func filledRequest(key kmsg.Key, version int16) kmsg.Request {
	req := key.Request()
	fill(reflect.ValueOf(req).Elem())
	req.SetVersion(version)
	return req
}

// decodedElements counts what decoding has allocated for.
func decodedElements(v reflect.Value) (n int) {
	switch {
	case v.Type() == reflect.TypeFor[kmsg.Tags]():
		return v.Addr().Interface().(*kmsg.Tags).Len()
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			n += decodedElements(v.Field(i))
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			n += 1 + decodedElements(v.Index(i))
		}
	}
	return n
}

func walkBody(a *api, req kmsg.Request, body []byte) walker {
	w := walker{rest: body, version: req.GetVersion(), flexible: req.IsFlexible(), limit: a.maxElements}
	w.walk(a.layout)
	return w
}

// wantCounted checks that the walker has seen every element that kmsg makes.
func wantCounted(t *testing.T, w walker, req kmsg.Request, body []byte) {
	t.Helper()
	if req.ReadFrom(body) != nil {
		return
	}
	if decoded := decodedElements(reflect.ValueOf(req).Elem()); w.elements < decoded {
		t.Fatalf("%T v%d: counted %d elements, and kmsg made %d", req, req.GetVersion(), w.elements, decoded)
	}
}

func TestLayoutsAgreeWithKmsg(t *testing.T) {
	for _, a := range apiTable() {
		for _, version := range servedVersions(a.key) {
			body := filledRequest(a.key, version).AppendTo(nil)
			req := a.key.Request()
			req.SetVersion(version)
			w := walkBody(a, req, body)
			if w.err != nil || len(w.rest) > 0 {
				t.Fatalf("%s v%d: error %v, %d bytes left", a.key.Name(), version, w.err, len(w.rest))
			}
			check(t, req.ReadFrom(body))
			wantCounted(t, w, req, body)
			for size := range body {
				if walkBody(a, req, body[:size]).err == nil {
					t.Fatalf("%s v%d: passed when cut to %d of %d bytes", a.key.Name(), version, size, len(body))
				}
			}
		}
	}
}

func TestDenseRequestsAreRefusedBeforeAnythingIsAllocated(t *testing.T) {
	manyTags := kbin.AppendUvarint([]byte{0, 0, 0}, maxElements+1) // No topics, and two flags.
	for tag := range uint32(maxElements + 1) {
		manyTags = append(kbin.AppendUvarint(manyTags, tag), 0)
	}
	manyTopics := (&kmsg.MetadataRequest{Version: 1, Topics: make([]kmsg.MetadataRequestTopic, maxElements+1)}).AppendTo(nil)

	for version, body := range map[int16][]byte{13: manyTags, 1: manyTopics} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		w := walkBody(onConn(kmsg.Metadata, 0, 13, nil), &kmsg.MetadataRequest{Version: version}, body)
		runtime.ReadMemStats(&after)
		if !errors.Is(w.err, errTooManyElements) || after.TotalAlloc-before.TotalAlloc > uint64(len(body)) {
			t.Errorf("v%d: error %v after allocating %d bytes", version, w.err, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func FuzzRequestLayouts(f *testing.F) {
	table := apiTable()
	for i, a := range table {
		for _, version := range []int16{a.minVersion, a.maxVersion} {
			f.Add(uint8(i), uint8(version-a.minVersion), filledRequest(a.key, version).AppendTo(nil))
		}
	}
	f.Fuzz(func(t *testing.T, row, version uint8, body []byte) {
		a := table[int(row)%len(table)]
		req := a.key.Request()
		req.SetVersion(a.minVersion + int16(version)%(a.maxVersion-a.minVersion+1))
		if w := walkBody(a, req, body); w.err == nil {
			wantCounted(t, w, req, body)
		}
	})
}
