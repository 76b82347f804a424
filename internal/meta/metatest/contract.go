package metatest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
)

// RunContract checks what every meta.Store promises. The store starts empty, and compact makes it
// forget its history.
func RunContract(t *testing.T, store meta.Store, compact func()) {
	for _, test := range []struct {
		name string
		run  func(contract)
	}{
		{"conditions", contract.conditions},
		{"limits", contract.limits},
		{"independent commits", contract.independentCommits},
		{"contended commits", contract.contendedCommits},
		{"write skew", contract.writeSkew},
		{"long list", contract.longList},
		{"watch", contract.watch},
		{"follower", contract.follower},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(contract{t, store, compact, test.name + "/"}) })
	}
}

type contract struct {
	*testing.T
	store   meta.Store
	compact func()
	prefix  string
}

func (c contract) put(name, value string) meta.Op {
	return meta.Op{Key: c.prefix + name, Value: []byte(value)}
}

func (c contract) at(name string, revision meta.Revision) meta.Cond {
	return meta.Cond{Key: c.prefix + name, Revision: revision}
}

func (c contract) commit(want error, conds []meta.Cond, ops ...meta.Op) meta.Revision {
	c.Helper()
	revision, err := c.store.Commit(c.Context(), meta.Txn{If: conds, Then: ops})
	if !errors.Is(err, want) {
		c.Errorf("commit if %v: got %v, want %v", conds, err, want)
	}
	return revision
}

func (c contract) get(name string) meta.KV {
	c.Helper()
	kv, err := c.store.Get(c.Context(), c.prefix+name)
	if err != nil || kv.Key != c.prefix+name {
		c.Errorf("get %s: key %q, %v", name, kv.Key, err)
	}
	return kv
}

func (c contract) want(name, value string, revision meta.Revision) {
	c.Helper()
	if kv := c.get(name); string(kv.Value) != value || kv.Revision != revision {
		c.Errorf("%s is %q at %d, want %q at %d", name, kv.Value, kv.Revision, value, revision)
	}
}

func together(count int, do func(i int)) {
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() { do(i) })
	}
	all.Wait()
}

func (c contract) conditions() {
	c.want("a", "", 0)
	first := c.commit(nil, []meta.Cond{c.at("a", 0)}, c.put("a", "1"), c.put("b", "1"))
	c.commit(meta.ErrConflict, []meta.Cond{c.at("a", 0)}, c.put("b", "2"))
	c.commit(meta.ErrConflict, []meta.Cond{c.at("a", first), c.at("b", first+1)}, c.put("a", "2"))
	c.commit(nil, []meta.Cond{c.at("a", first)})
	c.want("a", "1", first)
	c.want("b", "1", first)

	second := c.commit(nil, []meta.Cond{c.at("a", first)}, meta.Delete(c.prefix+"a"), c.put("b", "2"))
	c.want("a", "", 0)
	c.want("b", "2", second)
	if second <= first || !c.store.Available() {
		c.Errorf("revision went from %d to %d, and available is %v", first, second, c.store.Available())
	}
}

func (c contract) limits() {
	together(8, func(i int) {
		var conds []meta.Cond
		var ops []meta.Op
		for j := range meta.MaxTxnItems {
			name := fmt.Sprint(i, "/", j)
			conds, ops = append(conds, c.at(name, 0)), append(ops, c.put(name, "x"))
		}
		c.commit(meta.ErrInvalidTxn, conds, append(slices.Clip(ops), c.put("extra", ""))...)
		c.commit(nil, conds, ops...)
	})
	together(3, func(i int) {
		largest := c.put(strconv.Itoa(i), "")
		largest.Value = make([]byte, meta.MaxTxnBytes-len(largest.Key))
		c.commit(meta.ErrInvalidTxn, nil, largest, c.put("extra", ""))
		c.commit(nil, nil, largest)
	})
	c.commit(meta.ErrInvalidTxn, nil, c.put("twice", "1"), meta.Delete(c.prefix+"twice"))

	ended, cancel := context.WithCancel(c.Context())
	cancel()
	_, err := c.store.Commit(ended, meta.Txn{Then: []meta.Op{c.put("late", "1")}})
	if !errors.Is(err, context.Canceled) || errors.Is(err, meta.ErrUnknownOutcome) {
		c.Errorf("commit after the context ended: %v", err)
	}
	c.want("late", "", 0)
}

func (c contract) independentCommits() {
	shared := c.commit(nil, nil, c.put("guard", ""))
	together(200, func(i int) {
		name := strconv.Itoa(i)
		if i%3 == 0 {
			c.commit(meta.ErrConflict, []meta.Cond{c.at("guard", shared-1)}, c.put(name, name))
			c.want(name, "", 0)
		} else {
			c.want(name, name, c.commit(nil, []meta.Cond{c.at("guard", shared)}, c.put(name, name)))
		}
	})
}

func (c contract) contendedCommits() {
	const callers, each = 6, 8
	sequence := func() *meta.Sequence { return meta.NewSequence(c.store, c.prefix+"sequence", 2) }
	numbers := make([]uint64, callers*each)
	together(callers, func(i int) {
		own := sequence()
		for j := range each {
			var err error
			if numbers[i*each+j], err = own.Next(c.Context()); err != nil {
				c.Error(err)
			}
		}
	})
	slices.Sort(numbers)
	if numbers[0] != 1 || numbers[len(numbers)-1] != callers*each || len(slices.Compact(numbers)) != callers*each {
		c.Errorf("numbers are not 1 to %d, each once: %v", callers*each, numbers)
	}
}

// writeSkew races pairs of which each writes the key that the other requires to be absent.
func (c contract) writeSkew() {
	const pairs = 40
	var applied atomic.Int32
	together(2*pairs, func(i int) {
		txn := meta.Txn{If: []meta.Cond{c.at(strconv.Itoa(i^1), 0)}, Then: []meta.Op{c.put(strconv.Itoa(i), "")}}
		if _, err := c.store.Commit(c.Context(), txn); err == nil {
			applied.Add(1)
		}
	})
	if applied.Load() != pairs {
		c.Errorf("%d commits applied, want one of each of %d pairs", applied.Load(), pairs)
	}
}

// longList lists while a writer keeps the first and the last key equal.
func (c contract) longList() {
	const groups, each = 5, 60
	together(groups, func(i int) {
		var ops []meta.Op
		for j := range each {
			ops = append(ops, c.put(fmt.Sprintf("%03d", i*each+j), ""))
		}
		c.commit(nil, nil, ops...)
	})
	c.commit(nil, nil, meta.Op{Key: c.prefix[:len(c.prefix)-1] + "0"}) // The first key past the prefix.
	together(2, func(role int) {
		for round := range 10 {
			if role == 0 {
				c.commit(nil, nil, c.put("000", strconv.Itoa(round)), c.put("299", strconv.Itoa(round)))
				continue
			}
			all, revision, err := c.store.List(c.Context(), c.prefix)
			if err != nil || len(all) != groups*each {
				c.Errorf("listed %d keys: %v", len(all), err)
				return
			}
			first, last := all[0], all[len(all)-1]
			if last.Key != c.prefix+"299" || string(first.Value) != string(last.Value) || revision < last.Revision {
				c.Errorf("list at %d runs from %v to %v", revision, first, last)
			}
		}
	})
}

func (c contract) watch() {
	start := c.commit(nil, nil, c.put("before", ""))
	pair := c.commit(nil, nil, c.put("a", "1"), c.put("b", "2"), meta.Op{Key: "elsewhere"})
	deletion := c.commit(nil, nil, meta.Delete(c.prefix+"a"))

	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	var got []string
	err := c.store.Watch(ctx, c.prefix, start, func(events []meta.Event) {
		for _, e := range events {
			got = append(got, fmt.Sprintf("%s=%s %d %v", e.Key[len(c.prefix):], e.Value, e.Revision, e.Deleted))
		}
		if len(got) == 1 {
			c.Error("a transaction was split")
		}
		if len(got) >= 3 {
			cancel()
		}
	})
	want := []string{fmt.Sprint("a=1 ", pair, false), fmt.Sprint("b=2 ", pair, false), fmt.Sprint("a= ", deletion, true)}
	if !slices.Equal(got, want) || !errors.Is(err, context.Canceled) {
		c.Errorf("watch gave %q and %v, want %q", got, err, want)
	}

	c.compact()
	if err := c.store.Watch(c.Context(), c.prefix, start, func([]meta.Event) {}); !errors.Is(err, meta.ErrCompacted) {
		c.Errorf("watch of compacted history: %v", err)
	}
}

func (c contract) follower() {
	c.commit(nil, nil, c.put("old", "1"))
	var cache Cache
	follower, err := meta.Follow(c.Context(), c.store, c.prefix, &cache, zerolog.Nop())
	if err != nil {
		c.Fatal(err)
	}
	defer follower.Close()
	want := map[string]string{c.prefix + "old": "1"}
	for round := range 10 {
		name := strconv.Itoa(round)
		revision := c.commit(nil, nil, c.put(name, name))
		want[c.prefix+name] = name
		if round%2 == 0 {
			err = follower.Await(c.Context(), revision)
		} else {
			c.commit(nil, nil, meta.Delete(c.prefix+"old"))
			delete(want, c.prefix+"old")
			c.commit(nil, nil, meta.Op{Key: "elsewhere"})
			err = follower.Sync(c.Context())
		}
		if got := cache.Values(); err != nil || !maps.Equal(got, want) {
			c.Fatalf("cache has %v, want %v: %v", got, want, err)
		}
	}
}

// Cache is a meta.Sink that keeps plain values. The zero value is ready to use.
type Cache struct {
	mu     sync.Mutex
	values map[string]string
}

// Reset implements meta.Sink.
func (c *Cache) Reset(all []meta.KV) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values = map[string]string{}
	for _, kv := range all {
		c.values[kv.Key] = string(kv.Value)
	}
	return nil
}

// Apply implements meta.Sink.
func (c *Cache) Apply(events []meta.Event) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, event := range events {
		if event.Deleted {
			delete(c.values, event.Key)
		} else {
			c.values[event.Key] = string(event.Value)
		}
	}
	return nil
}

// Values returns a copy of the cache.
func (c *Cache) Values() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.values)
}
