package offload

import (
	"bytes"
	"context"
	"slices"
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
	_, err := s.Upload(ctx, Terms{}, object, SegmentInfo{Name: testName, EndOffset: 1 << 20}, source)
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
