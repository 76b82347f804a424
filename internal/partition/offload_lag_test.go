package partition_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace/terrace/offload/objectstore"
)

func (f *fixture) offloadLag() (bytes, seconds float64) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(f.broker.Partitions.OffloadLag())
	families, err := registry.Gather()
	f.check(err)
	return families[0].GetMetric()[0].GetGauge().GetValue(), families[1].GetMetric()[0].GetGauge().GetValue()
}

func TestOffloadLagCountsFromWhenASegmentIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		f := withOtherStore(t, nil, func(d objectstore.Driver) objectstore.Driver { return flakyStore{d, &down} })
		down.Store(true)
		f.set(policies{"ledger.max-size": "64KiB", "offload.store": "other", "offload.after-age": "10s"})
		f.fill(2)
		time.Sleep(5 * time.Second)
		if bytes, seconds := f.offloadLag(); bytes != 0 || seconds != 0 {
			t.Errorf("before it is due, the lag is %v bytes and %v s", bytes, seconds)
		}
		time.Sleep(15 * time.Second)
		if bytes, seconds := f.offloadLag(); bytes == 0 || seconds < 9 || seconds > 15 {
			t.Errorf("10 s after it was due, the lag is %v bytes and %v s", bytes, seconds)
		}
		down.Store(false)
		f.eventually("the lag ends", func() bool {
			bytes, seconds := f.offloadLag()
			return bytes == 0 && seconds == 0
		})
	})
}

func TestOffloadLagCountsSegmentsThatAreDueBySize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		f := withOtherStore(t, nil, func(d objectstore.Driver) objectstore.Driver { return flakyStore{d, &down} })
		down.Store(true)
		f.set(policies{"ledger.max-size": "64KiB", "offload.store": "other", "offload.after-age": "unlimited"})
		f.fill(2)
		time.Sleep(time.Minute) // Sealed, and not yet due.
		f.set(policies{"offload.after-size": "1KiB"})
		time.Sleep(20 * time.Second)
		if bytes, seconds := f.offloadLag(); bytes == 0 || seconds < 15 || seconds > 25 {
			t.Errorf("20 s after it was due, the lag is %v bytes and %v s", bytes, seconds)
		}
	})
}
