package partition_test

import (
	"testing"
	"testing/synctest"
)

func TestTrafficCountsAppendsAndReadsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		batch := batchOf(nil, "a")
		want := func(what string, batches int) {
			t.Helper()
			if got, want := f.broker.Partitions.Hooks().Traffic()[f.id()], int64(batches*(len(batch)+2048)); got != want {
				t.Errorf("%s: got %d, want %d", what, got, want)
			}
		}
		f.append(batch)
		want("an append", 1)
		want("nothing since", 0)
		f.readFrom(0, 1<<20)
		want("a read from the tail", 1)
		f.restart()
		f.readFrom(0, 1<<20)
		want("a read from the bookies", 1)
	})
}
