package offload

import (
	"bytes"
	"context"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/objectstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// memory is a store whose operations a test can count, hold up and fail.
type memory struct {
	mu           sync.Mutex
	objects      map[string][]byte
	unfinished   map[string]*memoryUpload
	operations   []string // Such as "put .idx".
	logBytesRead int
	hook         func(ctx context.Context, operation string) error
}

func newMemory() *memory {
	return &memory{objects: map[string][]byte{}, unfinished: map[string]*memoryUpload{}}
}

func (m *memory) setHook(hook func(ctx context.Context, operation string) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook, m.operations = hook, nil
}

// hold blocks an operation until the function that it returns is called.
func (m *memory) hold(held string) (release func()) {
	gate := make(chan struct{})
	m.setHook(func(ctx context.Context, operation string) error {
		if operation == held {
			select {
			case <-gate:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return func() { close(gate) }
}

func (m *memory) count(operation string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(m.operations), func(done string) bool { return done != operation }))
}

func (m *memory) do(ctx context.Context, verb, key string, apply func() error) error {
	operation := verb + " " + key[max(0, strings.LastIndex(key, ".")):]
	m.mu.Lock()
	m.operations = append(m.operations, operation)
	hook := m.hook
	m.mu.Unlock()
	if hook != nil {
		if err := hook(ctx, operation); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return apply()
}

func (m *memory) Close() {}

func (m *memory) Get(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	err = m.do(ctx, "get", key, func() error {
		object, ok := m.objects[key]
		if !ok {
			return fs.ErrNotExist
		}
		size := int64(len(object))
		data = slices.Clip(bytes.Clone(object[min(offset, size):min(offset+length, size)]))
		if strings.HasSuffix(key, ".log") {
			m.logBytesRead += len(data)
		}
		return nil
	})
	return data, err
}

func (m *memory) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return m.keys(ctx, prefix, maps.Keys(m.objects))
}

func (m *memory) Unfinished(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return m.keys(ctx, prefix, maps.Keys(m.unfinished))
}

func (m *memory) keys(ctx context.Context, prefix string, all iter.Seq[string]) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var keys []string
		if err := m.do(ctx, "list", "", func() error { keys = slices.Sorted(all); return nil }); err != nil {
			yield("", err)
		}
		for _, key := range keys {
			if strings.HasPrefix(key, prefix) && !yield(key, nil) {
				return
			}
		}
	}
}

func (m *memory) Put(ctx context.Context, key string, data []byte) error {
	return m.do(ctx, "put", key, func() error { m.objects[key] = bytes.Clone(data); return nil })
}

func (m *memory) Delete(ctx context.Context, key string) error {
	return m.do(ctx, "delete", key, func() error { delete(m.objects, key); return nil })
}

func (m *memory) Abort(ctx context.Context, key string) error {
	return m.do(ctx, "abort", key, func() error { delete(m.unfinished, key); return nil })
}

func (m *memory) Begin(ctx context.Context, key string) (objectstore.Upload, error) {
	upload := &memoryUpload{store: m, key: key, parts: map[int]objectstore.Part{}}
	return upload, m.do(ctx, "begin", key, func() error { m.unfinished[key] = upload; return nil })
}

type memoryUpload struct {
	store *memory
	key   string
	parts map[int]objectstore.Part
}

func (u *memoryUpload) Put(ctx context.Context, part objectstore.Part) error {
	return u.store.do(ctx, "part", u.key, func() error {
		part.Data = bytes.Clone(part.Data)
		u.parts[part.Number] = part
		return nil
	})
}

func (u *memoryUpload) Complete(ctx context.Context) error {
	return u.store.do(ctx, "complete", u.key, func() error {
		var object []byte
		for number := 1; number <= len(u.parts); number++ {
			part := u.parts[number]
			if part.Offset != int64(len(object)) || (number < len(u.parts) && len(part.Data) < objectstore.MinPartBytes) {
				return fs.ErrInvalid
			}
			object = append(object, part.Data...)
		}
		u.store.objects[u.key] = object
		delete(u.store.unfinished, u.key)
		return nil
	})
}

var coldStore = StoreConfig{Name: "cold", URL: "s3://bucket/prefix", Driver: objectstore.MinIO, Endpoint: "http://s3.test"}

func openService(t *testing.T, options Options) *Service {
	t.Helper()
	if options.Store == nil {
		options.Store = metatest.NewStore()
	}
	s, err := Open(t.Context(), options)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

// newService returns a service that has the store "cold". Every store is the same memory.
func newService(t *testing.T, cacheBytes int64) (*Service, *memory) {
	t.Helper()
	m := newMemory()
	s := openService(t, Options{
		ClusterID: uuid.UUID{0: 1, 15: 1}, CacheBytes: cacheBytes,
		OpenDriver: func(context.Context, StoreConfig) (objectstore.Driver, error) { return m, nil },
	})
	must(t, s.CreateStore(t.Context(), coldStore))
	m.setHook(nil)
	return s, m
}

var testName = SegmentName{Tenant: "acme", Namespace: "prod", Topic: "orders", TopicID: uuid.UUID{2}}

// Batches with values of these sizes make a block each, and a block of four.
const (
	wholeBlock   = 600 << 10
	quarterBlock = 250 << 10
)

// makeBatches returns batches of two records each. Batch i begins at offset 10*i, so gaps lie
// between them, and has the time 1000+i.
func makeBatches(count, valueBytes int) []recordbatch.Batch {
	batches := make([]recordbatch.Batch, count)
	for i := range batches {
		at := int64(1000 + i)
		batches[i] = recordbatch.Build([]recordbatch.Record{
			{Timestamp: at, Value: bytes.Repeat([]byte{byte(i)}, valueBytes)}, {Timestamp: at},
		}, recordbatch.BuildOptions{})
		batches[i].SetBaseOffset(int64(10 * i))
	}
	return batches
}

func sourceOf(batches []recordbatch.Batch) Source {
	return func(context.Context) (entries []Entry, _ error) {
		if len(batches) > 0 {
			entries, batches = []Entry{{Batch: batches[0]}}, batches[1:]
		}
		return entries, nil
	}
}

func tryUpload(ctx context.Context, s *Service, store string, source Source) (Object, error) {
	object := s.NewObject(store, testName)
	_, err := s.Upload(ctx, object, SegmentInfo{Name: testName, EndOffset: 1 << 20}, source)
	return object, err
}

func upload(t *testing.T, s *Service, batches []recordbatch.Batch) Object {
	t.Helper()
	object, err := tryUpload(t.Context(), s, "cold", sourceOf(batches))
	must(t, err)
	return object
}

func sameBatches(a, b []recordbatch.Batch) bool {
	return slices.EqualFunc(a, b, func(a, b recordbatch.Batch) bool { return bytes.Equal(a, b) })
}

func readAll(ctx context.Context, s *Service, object Object) (all []recordbatch.Batch, _ error) {
	for offset := int64(0); ; offset = all[len(all)-1].LastOffset() + 1 {
		batches, err := s.Read(ctx, object, offset, 1<<20)
		if len(batches) == 0 {
			return all, err
		}
		all = append(all, batches...)
	}
}
