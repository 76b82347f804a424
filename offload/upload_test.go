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
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/time/rate"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/objectstore"
)

func TestLocalStoreHoldsTheBatchesByteForByte(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "archive")
	s := openService(t, Options{LocalDir: dir})
	batches := makeBatches(15, wholeBlock) // Two parts.
	object, aborted := s.NewObject(LocalStore, testName), []AbortedTxn{{ProducerID: 7, FirstOffset: 10, LastOffset: 500}}
	manifest, err := s.Upload(t.Context(), Terms{}, object, SegmentInfo{Name: testName, EndOffset: 150, Aborted: aborted}, sourceOf(batches))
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
		if _, published := m.objects[object.Stem+".json"]; !errors.Is(err, failure) || published || len(m.unfinished) > 0 || len(s.spareParts) > 0 {
			t.Errorf("%s: %v; published %t, %d unfinished, %d tokens", failing, err, published, len(m.unfinished), len(s.spareParts))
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
	for _, object := range []Object{s.NewObject("cold", escaping), s.NewObject("cold", testName)} {
		if _, err := s.Upload(t.Context(), Terms{}, object, SegmentInfo{Name: escaping}, sourceOf(nil)); err == nil {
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
		if m.count("part .log") != maxPartsInFlight+1 || taken.Load() != 8*(maxPartsInFlight+1) {
			t.Errorf("%d parts are in flight, and %d batches were taken", m.count("part .log"), taken.Load())
		}
		release()
		running.Wait()
		if !bytes.Equal(m.objects[object.Stem+".log"], slices.Concat(batches...)) {
			t.Error("the parts do not make the log")
		}
	})
}

func TestUploadGoesOnWithoutSpareParts(t *testing.T) {
	s, m := newService(t, 0)
	for range maxSpareParts {
		s.spareParts <- struct{}{} // As if uploads to a store that hangs held them.
	}
	batches := makeBatches(9, partBytes/8)
	if object := upload(t, s, batches); !bytes.Equal(m.objects[object.Stem+".log"], slices.Concat(batches...)) {
		t.Error("the parts do not make the log")
	}
}

func TestUploadKeepsToItsTerms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, classes := newMemory(), []string{}
		s := openService(t, Options{OpenDriver: func(_ context.Context, config StoreConfig) (objectstore.Driver, error) {
			classes = append(classes, config.StorageClass)
			return m, nil
		}})
		must(t, s.CreateStore(t.Context(), coldStore))
		terms := Terms{StorageClass: "STANDARD_IA", Rate: rate.NewLimiter(100<<10, 1<<10)}
		began, info := time.Now(), SegmentInfo{Name: testName, EndOffset: 100}
		_, err := s.Upload(t.Context(), terms, s.NewObject("cold", testName), info, sourceOf(makeBatches(4, quarterBlock)))
		must(t, err)
		if took := time.Since(began).Round(time.Second); took != 10*time.Second || !slices.Equal(classes, []string{"", "STANDARD_IA"}) {
			t.Errorf("1,000 KiB at 100 KiB/s took %v, in drivers of the classes %q", took, classes)
		}
	})
}

func TestGuardIsAskedAgainBeforeTheManifest(t *testing.T) {
	s, m := newService(t, 0)
	s.SetGuard(func(context.Context, string, string) error {
		if m.count("put .log") > 0 {
			return ErrForeign
		}
		return nil
	})
	object, err := tryUpload(t.Context(), s, "cold", sourceOf(makeBatches(1, 10)))
	bucket := s.Bucket("cold")
	for i, err := range []error{err, s.Delete(t.Context(), object), bucket.Put(t.Context(), "a", nil), bucket.Delete(t.Context(), "a")} {
		if !errors.Is(err, ErrForeign) {
			t.Errorf("call %d: %v", i, err)
		}
	}
	if want := []string{"put .log", "put .idx"}; !slices.Equal(m.operations, want) {
		t.Errorf("the store saw %q", m.operations)
	}
}

func TestFailuresOfTheGuardAreCounted(t *testing.T) {
	s, _ := newService(t, 0)
	broken := errors.New("the store cannot be listed")
	s.SetGuard(func(context.Context, string, string) error { return broken })
	object, err := tryUpload(t.Context(), s, "cold", sourceOf(makeBatches(1, 10)))
	bucket := s.Bucket("cold")
	for i, err := range []error{err, s.Delete(t.Context(), object), bucket.Put(t.Context(), "a", nil), bucket.Delete(t.Context(), "a")} {
		if !errors.Is(err, broken) {
			t.Errorf("call %d: %v", i, err)
		}
	}
	for _, operation := range []string{"upload", "delete"} {
		if got := testutil.ToFloat64(s.metrics.errors.WithLabelValues("cold", operation)); got != 2 {
			t.Errorf("%v failures to %s were counted", got, operation)
		}
	}
}
