package cluster

import (
	"context"
	"sync"

	"github.com/terrace/terrace/internal/meta"
)

// view is the cache of the cluster's state, and tells this node's hooks of its changes.
type view struct {
	self claimRecord

	mu         sync.RWMutex
	state      *state
	lastChange meta.Revision // Of the newest change that state has.
	changed    chan struct{} // Closed and replaced after each update.

	// delivery is held from the start of an update until the hooks have heard of it.
	delivery sync.Mutex
	hooks    *Hooks
	held     map[PartitionID]Ownership // What the hooks believe that this broker owns.
}

func newView(self claimRecord) *view {
	return &view{self: self, state: newState(), changed: make(chan struct{}), held: map[PartitionID]Ownership{}}
}

// Reset implements meta.Sink.
func (v *view) Reset(all []meta.KV) error {
	v.delivery.Lock()
	defer v.delivery.Unlock()
	old, fresh, lastChange := v.state, newState(), v.lastChange
	var topics []*Topic
	for _, kv := range all {
		decoded, err := decodeChange(meta.Event{KV: kv})
		if err != nil {
			return err
		}
		if c, ok := decoded.(topicChange); ok {
			if known := old.topics[c.topic.ID]; known != nil && known.revision == c.revision {
				decoded = topicChange{known.Topic, c.revision}
			} else {
				topics = append(topics, c.topic)
			}
		}
		if decoded != nil {
			decoded.applyTo(fresh)
		}
		lastChange = max(lastChange, kv.Revision)
	}
	for id, t := range old.topics {
		if fresh.topics[id] == nil && !t.Deleted {
			gone := *t.Topic
			gone.Deleted = true
			topics = append(topics, &gone)
		}
	}
	v.update(lastChange, func() { v.state = fresh })
	v.announceTopics(topics)
	v.announceAllPartitions()
	return nil
}

// Apply implements meta.Sink.
func (v *view) Apply(events []meta.Event) error {
	changes := make([]change, 0, len(events))
	for _, event := range events {
		decoded, err := decodeChange(event)
		if err != nil {
			return err
		}
		if decoded != nil {
			changes = append(changes, decoded)
		}
	}
	v.delivery.Lock()
	defer v.delivery.Unlock()
	wasRegistered := v.registered()
	v.update(events[len(events)-1].Revision, func() {
		for _, c := range changes {
			c.applyTo(v.state)
		}
	})
	for _, c := range changes {
		switch c := c.(type) {
		case topicChange:
			if c.revision != 0 {
				v.announceTopics([]*Topic{c.topic})
			}
		case ownerChange:
			v.announcePartition(c.partition)
		}
	}
	if v.registered() != wasRegistered {
		v.announceAllPartitions()
	}
	return nil
}

func (v *view) update(revision meta.Revision, edit func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	edit()
	v.lastChange = revision
	close(v.changed)
	v.changed = make(chan struct{})
}

// setHooks announces the partitions that this broker has, and from then on every change.
func (v *view) setHooks(hooks Hooks) {
	v.delivery.Lock()
	defer v.delivery.Unlock()
	v.hooks = &hooks
	v.announceAllPartitions()
}

// registered reports whether this process is the one that its node ID stands for. Like the
// announce methods it needs only the delivery lock, since every writer of the state holds that.
func (v *view) registered() bool { return v.state.nodes[v.self.Node].Instance == v.self.Instance }

func (v *view) announceTopics(topics []*Topic) {
	if v.hooks == nil || v.hooks.TopicChanged == nil {
		return
	}
	for _, t := range topics {
		v.hooks.TopicChanged(t)
	}
}

func (v *view) announceAllPartitions() {
	for partition := range v.held {
		v.announcePartition(partition)
	}
	for id, t := range v.state.topics {
		for index, ownership := range t.owners {
			if ownership.Broker == v.self.Node {
				v.announcePartition(PartitionID{id, int32(index)})
			}
		}
	}
}

func (v *view) announcePartition(partition PartitionID) {
	if v.hooks == nil {
		return
	}
	ownership, assigned := v.state.owner(partition)
	mine := assigned && ownership.Broker == v.self.Node && v.registered()
	switch believed, held := v.held[partition]; {
	case mine && believed != ownership:
		v.held[partition] = ownership
		if v.hooks.Owned != nil {
			v.hooks.Owned(partition, ownership)
		}
	case !mine && held:
		delete(v.held, partition)
		if v.hooks.Released != nil {
			v.hooks.Released(partition)
		}
	}
}

// read shows the state to look, and returns a channel that is closed at its next change.
func (v *view) read(look func(*state)) <-chan struct{} {
	v.mu.RLock()
	defer v.mu.RUnlock()
	look(v.state)
	return v.changed
}

func (v *view) revision() meta.Revision {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.lastChange
}

// await returns once the state satisfies done, and the hooks have heard of that state.
func (v *view) await(ctx context.Context, done func(*state) bool) error {
	for {
		v.delivery.Lock()
		satisfied, changed := done(v.state), v.changed
		v.delivery.Unlock()
		if satisfied {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
