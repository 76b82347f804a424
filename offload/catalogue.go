package offload

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	// storesPrefix is followed by a store's name. The record is its StoreConfig.
	storesPrefix       = "stores/"
	storeRecordVersion = 1
)

// catalogue is this node's copy of the stores in etcd, with the local one. It is a meta.Sink.
type catalogue struct {
	open func(context.Context, StoreConfig) (objectstore.Driver, error)

	mu     sync.RWMutex
	stores map[string]*store
}

func newCatalogue(open func(context.Context, StoreConfig) (objectstore.Driver, error)) *catalogue {
	return &catalogue{open: open, stores: map[string]*store{}}
}

func (c *catalogue) Reset(all []meta.KV) error {
	events := make([]meta.Event, 0, len(all))
	for _, kv := range all {
		events = append(events, meta.Event{KV: kv})
	}
	for _, config := range c.list() {
		key := storesPrefix + config.Name
		if config.Name != LocalStore && !slices.ContainsFunc(all, func(kv meta.KV) bool { return kv.Key == key }) {
			events = append(events, meta.Event{KV: meta.KV{Key: key}, Deleted: true})
		}
	}
	return c.Apply(events)
}

func (c *catalogue) Apply(events []meta.Event) error {
	for _, event := range events {
		if event.Deleted {
			c.remove(strings.TrimPrefix(event.Key, storesPrefix))
			continue
		}
		var config StoreConfig
		if err := meta.Decode(event.KV, storeRecordVersion, &config); err != nil {
			return err
		}
		c.set(config)
	}
	return nil
}

func (c *catalogue) set(config StoreConfig) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, ok := c.stores[config.Name]; ok {
		if old.config == config {
			return
		}
		old.disconnect()
	}
	c.stores[config.Name] = &store{config: config, open: c.open, drivers: map[string]objectstore.Driver{}}
}

func (c *catalogue) remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, ok := c.stores[name]; ok {
		old.disconnect()
		delete(c.stores, name)
	}
}

func (c *catalogue) get(name string) (*store, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if st, ok := c.stores[name]; ok {
		return st, nil
	}
	return nil, unknownStore(name)
}

func unknownStore(name string) error {
	if name == LocalStore {
		return fmt.Errorf("%w %q: only a single node has it; `terrace store create` defines one that every node can reach", ErrUnknownStore, name)
	}
	return fmt.Errorf("%w %q: `terrace store list` shows the stores, and `terrace store create` defines one", ErrUnknownStore, name)
}

// all returns the stores by name.
func (c *catalogue) all() []*store {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.stores), func(a, b *store) int { return strings.Compare(a.config.Name, b.config.Name) })
}

func (c *catalogue) list() []StoreConfig {
	configs := []StoreConfig{}
	for _, st := range c.all() {
		configs = append(configs, st.config)
	}
	return configs
}

func (c *catalogue) close() {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, st := range c.stores {
		st.disconnect()
	}
}
