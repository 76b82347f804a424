package groupconfig

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/terrace/terrace/internal/cow"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// A group that has any config set has one record in the metadata store: a version byte and JSON.
//
//	group-configs/<namespace ID>/<the first 16 bytes of the SHA-256 of the group ID, in hexadecimal>
const (
	keyPrefix     = "group-configs/"
	recordVersion = 1
)

type record struct {
	Group  []byte            `json:"group"` // In base64, since an ID need not be UTF-8.
	Values map[string]string `json:"configs"`
}

func keyOf(namespace tenancy.NamespaceID, group string) string {
	sum := sha256.Sum256([]byte(group))
	return fmt.Sprintf("%s%d/%x", keyPrefix, namespace, sum[:sha256.Size/2])
}

// An entry is one record. It never changes.
type entry struct {
	group    string
	values   map[string]string
	config   *Config
	revision meta.Revision
	bytes    int64
	hash     uint64
}

// decode passes over a value that this release does not take, which another may have stored.
func decode(kv meta.KV) (*entry, error) {
	var r record
	if err := meta.Decode(kv, recordVersion, &r); err != nil {
		return nil, err
	}
	config, _, _ := parse(r.Values)
	sum := sha256.Sum256(kv.Value)
	return &entry{
		group: string(r.Group), values: r.Values, config: config, revision: kv.Revision,
		bytes: int64(len(kv.Key) + len(kv.Value)), hash: binary.BigEndian.Uint64(sum[:]),
	}, nil
}

// A set is one namespace's entries. The zero value has none.
type set struct {
	mu             sync.RWMutex
	byKey, byGroup map[string]*entry
	bytes          int64
	digest         uint64
}

// replace returns how many entries are left. A nil entry removes.
func (s *set) replace(key string, next *entry) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.byKey[key]; old != nil {
		delete(s.byKey, key)
		delete(s.byGroup, old.group)
		s.bytes, s.digest = s.bytes-old.bytes, s.digest-old.hash
	}
	if next != nil {
		s.byKey[key], s.byGroup[next.group] = next, next
		s.bytes, s.digest = s.bytes+next.bytes, s.digest+next.hash
	}
	return len(s.byKey)
}

type sets = cow.Map[tenancy.NamespaceID, *set]

// A cache is a meta.Sink. Its readers share no lock with other namespaces.
type cache struct{ current atomic.Pointer[sets] }

// Reset implements meta.Sink.
func (c *cache) Reset(all []meta.KV) error {
	var fresh sets
	err := meta.Load(all, func(event meta.Event) error { return apply(&fresh, event) })
	if err == nil {
		c.current.Store(&fresh)
	}
	return err
}

// Apply implements meta.Sink.
func (c *cache) Apply(events []meta.Event) error {
	for _, event := range events {
		next := c.current.Load().Fork()
		if err := apply(&next, event); err != nil {
			return err
		}
		c.current.Store(&next)
	}
	return nil
}

func apply(all *sets, event meta.Event) error {
	text, _, _ := strings.Cut(strings.TrimPrefix(event.Key, keyPrefix), "/")
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return fmt.Errorf("key %q names no namespace: %w", event.Key, err)
	}
	var next *entry
	if !event.Deleted {
		if next, err = decode(event.KV); err != nil {
			return err
		}
	}
	id := tenancy.NamespaceID(number)
	if all.Get(id) == nil {
		all.Set(id, &set{byKey: map[string]*entry{}, byGroup: map[string]*entry{}})
	}
	if all.Get(id).replace(event.Key, next) == 0 {
		all.Delete(id)
	}
	return nil
}
