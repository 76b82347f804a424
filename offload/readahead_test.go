package offload

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
)

const roundTrip = 30 * time.Millisecond

func (m *memory) delay() {
	m.setHook(func(context.Context, string) error { time.Sleep(roundTrip); return nil })
}

func uploadAs(t *testing.T, s *Service, namespace string, partition int32, batches []recordbatch.Batch) Object {
	name := testName
	name.Namespace, name.Partition = namespace, partition
	object := s.NewObject("cold", name)
	_, err := s.Upload(t.Context(), Terms{}, object, SegmentInfo{Name: name, EndOffset: 1 << 20}, sourceOf(batches))
	must(t, err)
	return object
}

// In a bubble only the store takes time, so these tests count serial round trips.
func TestReplayTakesFewRoundTripsAndRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		batches := makeBatches(40, wholeBlock)
		object := upload(t, s, batches)
		m.delay()
		began := time.Now()
		_, err := s.Read(t.Context(), object, 0, 1)
		if must(t, err); time.Since(began) != 2*roundTrip {
			t.Errorf("the first batch took %v", time.Since(began))
		}
		got, err := readAll(t.Context(), s, object)
		if trips, requests := int(time.Since(began)/roundTrip), m.count("get .log"); err != nil || !sameBatches(got, batches) ||
			trips > 6 || requests > len(batches)/3 || downloaded(m, object) != 1 {
			t.Errorf("%d blocks took %d round trips and %d requests, %v", len(got), trips, requests, err)
		}
	})
}

func TestReadAheadRunsOnIntoTheNextObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		var objects []Object
		for range 13 {
			objects = append(objects, upload(t, s, makeBatches(1, 10)))
		}
		m.delay()
		began := time.Now()
		for i, object := range objects {
			_, err := s.Read(t.Context(), object, 0, 1, objects[i+1:min(i+1+FollowingObjects, len(objects))]...)
			must(t, err)
		}
		if trips := int(time.Since(began) / roundTrip); trips > len(objects) {
			t.Errorf("%d objects took %d round trips, and would take two each with no reading ahead", len(objects), trips)
		}
	})
}

func TestDamageInARangeSparesItsOtherBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		batches := makeBatches(12, wholeBlock)
		object := upload(t, s, batches)
		m.objects[object.Stem+".log"][10*len(batches[0])+100]++
		m.delay()
		if got, err := readAll(t.Context(), s, object); !errors.Is(err, ErrDamaged) || !sameBatches(got, batches[:10]) {
			t.Errorf("read %d batches, %v", len(got), err)
		}
		synctest.Wait()
		time.Sleep(roundTrip)
	})
}

func TestBusyNamespaceDelaysAnothersReadsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		batches := makeBatches(1, 10)
		var flood []Object
		for partition := range int32(10 * maxDownloads) {
			flood = append(flood, uploadAs(t, s, "busy", partition, batches))
		}
		quiet := uploadAs(t, s, "quiet", 0, batches)
		m.delay()
		var running sync.WaitGroup
		for _, object := range flood {
			running.Go(func() {
				if _, err := s.Read(t.Context(), object, 0, 1); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		began := time.Now()
		_, err := s.Read(t.Context(), quiet, 0, 1)
		if took := time.Since(began); err != nil || took > 4*roundTrip {
			t.Errorf("behind %d reads of another namespace, one took %v, %v", len(flood), took, err)
		}
		running.Wait()
	})
}

func TestReplayDoesNotEvictAnotherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 6<<20)
		quiet, busy := uploadAs(t, s, "quiet", 0, makeBatches(2, wholeBlock)), uploadAs(t, s, "busy", 0, makeBatches(20, wholeBlock))
		for _, object := range []Object{quiet, busy} {
			_, err := readAll(t.Context(), s, object)
			must(t, err)
		}
		m.setHook(nil)
		if _, err := readAll(t.Context(), s, quiet); err != nil || len(m.operations) > 0 {
			t.Errorf("reading again took %q, %v", m.operations, err)
		}
	})
}

func TestRoomForReadingAheadReturnsWhenReadersLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newService(t, 0)
		left, other := uploadAs(t, s, "left", 0, makeBatches(3, wholeBlock)), upload(t, s, makeBatches(1, 10))
		_, err := s.Read(t.Context(), left, 0, 1)
		must(t, err)
		time.Sleep(2 * streamLife)
		if synctest.Wait(); s.cache.unread == 0 {
			t.Fatal("nothing was read ahead")
		}
		_, err = s.Read(t.Context(), other, 0, 1)
		if synctest.Wait(); err != nil || s.cache.unread != 0 || s.cache.active != 1 {
			t.Errorf("%d bytes are held for %d namespaces, %v", s.cache.unread, s.cache.active, err)
		}
	})
}
