package offload

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
)

func TestReadBeginsAtTheOffsetAndKeepsToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newService(t, 0)
		batches := makeBatches(6, quarterBlock)
		object, size := upload(t, s, batches), len(batches[0])
		_, err := s.Read(t.Context(), object, 0, 1)
		must(t, err)
		synctest.Wait()
		for _, c := range []struct {
			offset             int64
			maxBytes, from, to int
		}{
			{0, 0, 0, 1}, {11, 1, 1, 2}, {12, size, 2, 3}, {32, 1, 4, 5}, {20, 3 * size, 2, 5}, {20, 3*size - 1, 2, 4},
			{0, 1 << 30, 0, 6}, {52, 1, 0, 0},
		} {
			if got, err := s.Read(t.Context(), object, c.offset, c.maxBytes); err != nil || !sameBatches(got, batches[c.from:c.to]) {
				t.Errorf("%+v: %d batches, %v", c, len(got), err)
			}
		}
	})
}

func TestReadAtTimeWhereTimesFall(t *testing.T) {
	s, m := newService(t, 0)
	batches := makeBatches(10, quarterBlock)
	batches[1].SetLogAppendTime(5000)
	batches[9].SetLogAppendTime(4000)
	object := upload(t, s, batches)
	for _, c := range []struct {
		time, from int64
		want       recordbatch.Batch
	}{{0, 0, batches[0]}, {1003, 0, batches[1]}, {1003, 12, batches[3]}, {4000, 12, batches[9]}, {4001, 12, nil}, {5001, 0, nil}} {
		if got, err := s.ReadAtTime(t.Context(), object, c.time, c.from); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("time %d from %d: %d bytes, %v", c.time, c.from, len(got), err)
		}
	}
	if got := m.count("get .log"); got != 2 {
		t.Errorf("%d blocks were read, though the middle one cannot match", got)
	}
}

func TestDownloadsAreSharedAndOutliveTheirReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		batches := makeBatches(11, wholeBlock)
		object := upload(t, s, batches)
		release := m.hold("get .log")
		var running sync.WaitGroup
		for range 5 {
			running.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				if _, err := s.Read(ctx, object, 0, 1); !errors.Is(err, context.DeadlineExceeded) {
					t.Error(err)
				}
			})
		}
		running.Wait()
		if m.count("get .idx") != 1 || m.count("get .log") != 1 {
			t.Errorf("under way: %q", m.operations)
		}
		release()
		if got, err := readAll(t.Context(), s, object); err != nil || !sameBatches(got, batches) || downloaded(m, object) != 1 {
			t.Errorf("%d batches in %d reads, %v", len(got), m.count("get .log"), err)
		}
	})
}

func TestCancelledReadWarmsTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		batches := makeBatches(6, wholeBlock)
		object := upload(t, s, batches)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		release := m.hold("get .idx")
		if _, err := s.Read(ctx, object, 20, 1); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		release()
		synctest.Wait()
		if got, err := s.Read(ctx, object, 20, 1); err != nil || !sameBatches(got, batches[2:3]) {
			t.Errorf("got %d batches, %v", len(got), err)
		}
		if synctest.Wait(); m.count("get .log") != 2 {
			t.Errorf("a seek read %d blocks", m.count("get .log"))
		}
	})
}

func TestCacheKeepsToItsSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, capacity := range []int64{1, 3 << 20} {
			s, m := newService(t, capacity)
			batches := makeBatches(10, wholeBlock)
			object := upload(t, s, batches)
			for i := range batches {
				got, err := s.Read(t.Context(), object, int64(10*i), 1)
				synctest.Wait()
				if limit := max(capacity, wholeBlock+4096); err != nil || !sameBatches(got, batches[i:i+1]) || s.cache.used > limit {
					t.Fatalf("batch %d: %d bytes in a cache of %d, %v", i, s.cache.used, capacity, err)
				}
			}
			if got := downloaded(m, object); got != 1 {
				t.Errorf("a cache of %d read each byte %v times: it evicts what it read ahead", capacity, got)
			}
			if must(t, s.Delete(t.Context(), object)); s.cache.used != 0 || s.cache.unread != 0 {
				t.Errorf("an empty cache counts %d and %d bytes", s.cache.used, s.cache.unread)
			}
		}
	})
}

func TestHungStoreHoldsUpNeitherAnotherNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		other := coldStore
		other.Name = "other"
		must(t, s.CreateStore(t.Context(), other))
		batches := makeBatches(1, 10)
		healthy, err := tryUpload(t.Context(), s, "other", sourceOf(batches))
		must(t, err)

		m.hold("get .idx")
		for range 2 * maxDownloads {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, err := s.Read(ctx, s.NewObject("cold", testName), 0, 1)
			if cancel(); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
		}
		if got := m.count("get .idx"); got != maxDownloads {
			t.Errorf("%d downloads are under way", got)
		}
		m.setHook(nil)
		began := time.Now()
		if got, err := readAll(t.Context(), s, healthy); err != nil || !sameBatches(got, batches) {
			t.Errorf("got %d batches, %v", len(got), err)
		}
		if s.Close(); time.Since(began) > 0 {
			t.Errorf("waited for %v", time.Since(began))
		}
	})
}

func TestDamageIsReportedByNameUntilItIsMended(t *testing.T) {
	flip := func(data []byte) []byte { data[len(data)-9]++; return data }
	cut := func(data []byte) []byte { return data[:len(data)-1] }
	for _, ext := range []string{".log", ".idx"} {
		for name, harm := range map[string]func([]byte) []byte{"flipped": flip, "cut": cut, "missing": nil} {
			synctest.Test(t, func(t *testing.T) {
				s, m := newService(t, 0)
				batches := makeBatches(2, wholeBlock)
				object := upload(t, s, batches)
				key := object.Stem + ext
				intact := m.objects[key]
				if delete(m.objects, key); harm != nil {
					m.objects[key] = harm(slices.Clone(intact))
				}
				got, err := readAll(t.Context(), s, object)
				if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), key) || !sameBatches(got, batches[:len(got)]) {
					t.Errorf("%s %s: %v", name, ext, err)
				}
				synctest.Wait()
				m.objects[key] = intact
				if got, err := readAll(t.Context(), s, object); err != nil || !sameBatches(got, batches) {
					t.Errorf("%s %s, mended: %v", name, ext, err)
				}
			})
		}
	}
}

func TestFailureReachesAReaderThatHadLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		object, outage := upload(t, s, makeBatches(1, 10)), errors.New("outage")
		m.setHook(func(context.Context, string) error { time.Sleep(time.Second); return outage })
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		for _, want := range []error{context.DeadlineExceeded, outage, context.DeadlineExceeded} {
			if _, err := s.Read(ctx, object, 0, 1); !errors.Is(err, want) || errors.Is(err, ErrDamaged) {
				t.Errorf("got %v, want %v", err, want)
			}
			time.Sleep(2 * time.Second)
		}
		m.setHook(nil)
		time.Sleep(failureLife)
		if _, err := s.Read(t.Context(), object, 0, 1); err != nil {
			t.Errorf("long after the outage: %v", err)
		}
	})
}

// downloaded is how many times an object's bytes have been read, if no other's have.
func downloaded(m *memory, object Object) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return float64(m.logBytesRead) / float64(len(m.objects[object.Stem+".log"]))
}
