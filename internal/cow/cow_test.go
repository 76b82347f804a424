package cow

import (
	"maps"
	"sync"
	"testing"
)

func TestForksChangeNeitherTheirOriginNorEachOther(t *testing.T) {
	const size = 5000
	var origin Map[int, int]
	want := map[int]int{}
	for key := range size {
		origin.Set(key, key)
		want[key] = key
	}
	check := func(m Map[int, int], want map[int]int) {
		if !maps.Equal(maps.Collect(m.All()), want) || m.Len() != len(want) || len(m.Values()) != len(want) || m.Get(-1) != 0 {
			t.Errorf("a map of %d keys differs from its model of %d", m.Len(), len(want))
		}
	}
	var forks sync.WaitGroup
	for step := 1; step <= 4; step++ {
		forks.Go(func() {
			fork, model := origin.Fork(), maps.Clone(want)
			for key := 0; key < size; key += step {
				fork.Delete(key)
				delete(model, key)
				fork.Set(key+size/2, -step)
				model[key+size/2] = -step
			}
			check(fork, model)
			check(origin, want)
		})
	}
	forks.Wait()
}
