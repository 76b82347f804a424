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

	"github.com/terrace/terrace/offload/objectstore"
)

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
