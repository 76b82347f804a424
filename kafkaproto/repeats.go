package kafkaproto

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"
)

// distinctBy drops repeats, so that a small request cannot ask for the same large answer many times.
func distinctBy[T any, K comparable](all []T, key func(T) K) []T {
	seen := make(map[K]bool, len(all))
	distinct := make([]T, 0, len(all))
	for _, element := range all {
		if k := key(element); !seen[k] {
			seen[k] = true
			distinct = append(distinct, element)
		}
	}
	return distinct
}

func distinctIDs(ids []string) []string {
	return distinctBy(ids, func(id string) string { return id })
}

// flagRepeats yields each item whose key comes for the first time, with an error if it comes again.
func flagRepeats[Item any, Key comparable](items []Item, key func(Item) Key) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		counts := make(map[Key]int, len(items))
		for _, item := range items {
			counts[key(item)]++
		}
		for _, item := range items {
			count := counts[key(item)]
			delete(counts, key(item))
			var err error
			if count > 1 {
				err = explain(kerr.InvalidRequest, "the request names this topic more than once")
			}
			if count > 0 && !yield(item, err) {
				return
			}
		}
	}
}
