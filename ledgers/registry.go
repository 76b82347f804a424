package ledgers

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

// registry follows the bookies' records. It is a meta.Sink.
type registry struct {
	client *Client
	list   atomic.Pointer[roster]
	luck   func() float64

	// generation rises whenever placement might decide differently.
	generation atomic.Uint64
	mu         sync.Mutex
	changed    chan struct{} // Closed and replaced with each generation.
}

// roster is an immutable list of bookies. None ever leaves it.
type roster struct {
	members           []*member // By node, then identity.
	byID              map[bookie.ID]*member
	replicationStored bool
	replicated        bool // Whether `auto` means three copies.
}

func newRegistry(c *Client) *registry {
	r := &registry{client: c, luck: rand.ExpFloat64, changed: make(chan struct{})}
	r.list.Store(&roster{byID: map[bookie.ID]*member{}})
	r.generation.Store(1)
	return r
}

func (r *registry) load() *roster { return r.list.Load() }

// Reset implements meta.Sink.
func (r *registry) Reset(all []meta.KV) error {
	events := make([]meta.Event, len(all))
	for i, kv := range all {
		events[i].KV = kv
	}
	return r.Apply(events)
}

// Apply implements meta.Sink.
func (r *registry) Apply(events []meta.Event) error {
	old := r.load()
	next := &roster{byID: maps.Clone(old.byID), replicationStored: old.replicationStored}
	defer r.publish(next) // Also after an error, so that no member is left without an owner.
	for _, event := range events {
		if event.Deleted {
			continue
		}
		if event.Key == replicatedKey {
			next.replicationStored = true
			continue
		}
		info, err := decodeBookie(event.KV)
		if err != nil {
			return err
		}
		if m := next.byID[info.ID]; m != nil {
			m.setInfo(info)
			continue
		}
		m := newMember(r.client, info)
		next.byID[info.ID] = m
		r.client.tasks.start(m.watch)
	}
	return nil
}

func decodeBookie(kv meta.KV) (BookieInfo, error) {
	id, err := uuid.Parse(strings.TrimPrefix(kv.Key, bookiePrefix))
	if err != nil || id == vacant {
		return BookieInfo{}, fmt.Errorf("metadata key %q does not name a bookie", kv.Key)
	}
	var record bookieRecord
	if err := meta.Decode(kv, recordVersion, &record); err != nil {
		return BookieInfo{}, err
	}
	if !slices.Contains([]BookieState{BookieActive, BookieDraining, BookieForgotten}, record.State) {
		return BookieInfo{}, fmt.Errorf("metadata record %s: unknown state %q", kv.Key, record.State)
	}
	return BookieInfo{
		ID: id, Node: record.Node, Addr: record.Addr, Rack: record.Rack, Pool: record.Pool, State: record.State,
	}, nil
}

func (r *registry) publish(next *roster) {
	next.members = slices.SortedFunc(maps.Values(next.byID), func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.info.Load().Node, b.info.Load().Node), bytes.Compare(a.id[:], b.id[:]))
	})
	next.replicated = next.replicationStored || next.nodes() >= autoReplicas
	r.list.Store(next)
	r.announce()
}

func (r *registry) announce() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.generation.Add(1)
	close(r.changed)
	r.changed = make(chan struct{})
}

// nextChange returns a channel that closes with the next generation.
func (r *registry) nextChange() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changed
}

func (r *registry) disconnect() {
	for _, m := range r.load().members {
		m.setService(nil)
	}
}

// nodes counts nodes rather than identities: wiping one bookie twice does not make three.
func (l *roster) nodes() int {
	nodes := map[int32]bool{}
	for _, m := range l.members {
		if info := m.info.Load(); info.State != BookieForgotten {
			nodes[info.Node] = true
		}
	}
	return len(nodes)
}

// replaced reports whether m is down while another identity answers in its place.
func (l *roster) replaced(m *member) bool {
	if m.condition() != down {
		return false
	}
	old := m.info.Load()
	return slices.ContainsFunc(l.members, func(other *member) bool {
		return other.condition().answers() && other.info.Load().inPlaceOf(old)
	})
}

// condition is forgotten for a vacant slot, and unknown for a bookie that is not listed yet.
func (l *roster) condition(id bookie.ID) condition {
	if m := l.byID[id]; m != nil {
		return m.condition()
	}
	if id == vacant {
		return forgotten
	}
	return unknown
}

// candidates describes the bookies to placement, with a fresh draw of luck.
func (r *registry) candidates() []candidate {
	l := r.load()
	all := make([]candidate, len(l.members))
	for i, m := range l.members {
		info := m.info.Load()
		all[i] = candidate{
			id: m.id, rack: info.Rack, pool: info.Pool, condition: m.condition(),
			freeBytes: placementWeight(m.health.Load().status), luck: r.luck(),
		}
		if l.replaced(m) {
			all[i].condition = forgotten
		}
	}
	return all
}
