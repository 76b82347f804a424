package offload

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/terrace/terrace/internal/recordbatch"
)

func TestLocalStoreHoldsTheBatchesByteForByte(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "archive")
	s := openService(t, Options{LocalDir: dir})
	batches := makeBatches(15, wholeBlock) // Two parts.
	object, aborted := NewObject(LocalStore, testName), []AbortedTxn{{ProducerID: 7, FirstOffset: 10, LastOffset: 500}}
	manifest, err := s.Upload(t.Context(), object, SegmentInfo{Name: testName, EndOffset: 150, Aborted: aborted}, sourceOf(batches))
	must(t, err)

	stored, err := os.ReadFile(filepath.Join(dir, object.Stem+".log"))
	if err != nil || !bytes.Equal(stored, slices.Concat(batches...)) || manifest.Log.Bytes != int64(len(stored)) || manifest.Records != 30 {
		t.Fatalf("%d bytes, %+v, %v", len(stored), manifest, err)
	}
	if got, err := readAll(t.Context(), s, object); err != nil || !sameBatches(got, batches) {
		t.Errorf("read %d batches, %v", len(got), err)
	}
	if got, err := s.Aborted(t.Context(), object); err != nil || !slices.Equal(got, aborted) {
		t.Errorf("aborted: %v, %v", got, err)
	}

	must(t, s.Delete(t.Context(), object))
	must(t, s.Delete(t.Context(), object))
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
	if _, err := s.Read(t.Context(), object, 0, 1); !errors.Is(err, ErrDamaged) {
		t.Errorf("a read after the delete: %v", err)
	}
}

func TestManifestIsWrittenLastAndDeletedFirst(t *testing.T) {
	s, m := newService(t, 0)
	must(t, s.Delete(t.Context(), upload(t, s, makeBatches(1, 10))))
	want := []string{"put .log", "put .idx", "put .json", "delete .json", "delete .idx", "delete .log", "abort .log"}
	if !slices.Equal(m.operations, want) {
		t.Errorf("got %q", m.operations)
	}
}

func TestSegmentWithoutBatches(t *testing.T) {
	s, _ := newService(t, 0)
	if got, err := readAll(t.Context(), s, upload(t, s, nil)); err != nil || len(got) > 0 {
		t.Errorf("got %d batches, %v", len(got), err)
	}
}

func TestFailedUploadPublishesAndLeaksNothing(t *testing.T) {
	s, m := newService(t, 0)
	batches, failure := makeBatches(1, partBytes), errors.New("refused")
	for _, failing := range []string{"begin .log", "part .log", "complete .log", "put .idx", "put .json"} {
		m.setHook(func(_ context.Context, operation string) error {
			if operation == failing {
				return failure
			}
			return nil
		})
		object, err := tryUpload(t.Context(), s, "cold", sourceOf(batches))
		st, _ := s.catalogue.get("cold")
		if _, published := m.objects[object.Stem+".json"]; !errors.Is(err, failure) || published || len(m.unfinished) > 0 || len(st.parts) > 0 {
			t.Errorf("%s: %v; published %t, %d unfinished, %d tokens", failing, err, published, len(m.unfinished), len(st.parts))
		}
		if must(t, s.Delete(t.Context(), object)); len(m.objects) > 0 {
			t.Errorf("%s: %d objects are left", failing, len(m.objects))
		}
	}
}

func TestUploadRefusesWhatItCouldNotReadBack(t *testing.T) {
	s, m := newService(t, 0)
	batches := makeBatches(2, 10)
	corrupt := slices.Clone(batches[0])
	corrupt[len(corrupt)-1]++
	for name, source := range map[string]Source{
		"out of order": sourceOf([]recordbatch.Batch{batches[1], batches[0]}),
		"corrupt":      sourceOf([]recordbatch.Batch{corrupt}),
		"unreadable":   func(context.Context) ([]Entry, error) { return nil, errors.New("no bookie") },
	} {
		if _, err := tryUpload(t.Context(), s, "cold", source); err == nil {
			t.Errorf("%s was taken", name)
		}
	}
	escaping := testName
	escaping.Topic = "../../x"
	for _, object := range []Object{NewObject("cold", escaping), NewObject("cold", testName)} {
		if _, err := s.Upload(t.Context(), object, SegmentInfo{Name: escaping}, sourceOf(nil)); err == nil {
			t.Errorf("%s was taken", object.Stem)
		}
	}
	if len(m.operations) > 0 {
		t.Errorf("the store saw %q", m.operations)
	}
}

func TestSlowStoreHoldsUploadsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		batches := makeBatches(40, partBytes/8)
		release := m.hold("part .log")
		var taken atomic.Int64
		var object Object
		var running sync.WaitGroup
		running.Go(func() {
			source := sourceOf(batches)
			var err error
			object, err = tryUpload(t.Context(), s, "cold", func(ctx context.Context) ([]Entry, error) {
				taken.Add(1)
				return source(ctx)
			})
			if err != nil {
				t.Error(err)
			}
		})
		synctest.Wait()
		if m.count("part .log") != maxPartsInFlight || taken.Load() != 8*(maxPartsInFlight+1) {
			t.Errorf("%d parts are in flight, and %d batches were taken", m.count("part .log"), taken.Load())
		}
		release()
		running.Wait()
		if !bytes.Equal(m.objects[object.Stem+".log"], slices.Concat(batches...)) {
			t.Error("the parts do not make the log")
		}
	})
}

func TestUploadsShareTheStoresMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		m.hold("put .log")
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		for range 2 * maxParts {
			running.Go(func() {
				if _, err := tryUpload(ctx, s, "cold", sourceOf(makeBatches(1, 10))); !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		if got := m.count("put .log"); got != maxParts {
			t.Errorf("%d uploads hold a part", got)
		}
		cancel()
		running.Wait()
	})
}
