package acl

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cow"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// The records in the metadata store, each a version byte and JSON:
//
//	acls/<namespace ID>/head     written by every change, which makes a namespace's changes serial
//	acls/<namespace ID>/<hash>   one ACL, with Kafka's numbers; the hash is the first 16 bytes of
//	                             the SHA-256 of the value, in hexadecimal
const (
	recordVersion = 1
	keyPrefix     = "acls/"
	headName      = "head"
)

type headRecord struct{}

type record struct {
	Kind       int8   `json:"resource_type"`
	Name       string `json:"resource_name"`
	Pattern    int8   `json:"pattern_type"`
	Principal  string `json:"principal"`
	Host       string `json:"host"`
	Operation  int8   `json:"operation"`
	Permission int8   `json:"permission"`
}

func keyOf(namespace tenancy.NamespaceID, name string) string {
	return fmt.Sprintf("%s%d/%s", keyPrefix, namespace, name)
}

func (b Binding) put(namespace tenancy.NamespaceID) meta.Op {
	op := meta.Put("", recordVersion, record{int8(b.Kind), b.Name, int8(b.Pattern), b.Principal, b.Host, int8(b.Operation), int8(b.Permission)})
	sum := sha256.Sum256(op.Value)
	op.Key = keyOf(namespace, fmt.Sprintf("%x", sum[:16]))
	return op
}

// decode refuses what it does not understand, since passing over a denial would grant access.
func decode(kv meta.KV) (Binding, error) {
	var r record
	if err := meta.Decode(kv, recordVersion, &r); err != nil {
		return Binding{}, err
	}
	b := Binding{
		Kind: Kind(r.Kind), Name: r.Name, Pattern: kmsg.ACLResourcePatternType(r.Pattern), Principal: r.Principal, Host: r.Host,
		Operation: Operation(r.Operation), Permission: kmsg.ACLPermissionType(r.Permission),
	}
	return b, b.Validate()
}

// sets has the namespaces that have any record. It is immutable.
type sets struct {
	cow.Map[tenancy.NamespaceID, *Set]
}

// after rebuilds only the sets that the events touch.
func (before sets) after(events []meta.Event) (sets, error) {
	touched := map[tenancy.NamespaceID]*Set{}
	for _, event := range events {
		idText, name, _ := strings.Cut(strings.TrimPrefix(event.Key, keyPrefix), "/")
		number, err := strconv.ParseUint(idText, 10, 64)
		if err != nil {
			return sets{}, fmt.Errorf("reading %s: %w", event.Key, err)
		}
		id := tenancy.NamespaceID(number)
		if touched[id] == nil {
			touched[id] = before.Get(id).draft()
		}
		if err := touched[id].apply(name, event); err != nil {
			return sets{}, fmt.Errorf("reading %s: %w", event.Key, err)
		}
	}
	next := sets{before.Fork()}
	for id, set := range touched {
		set.index()
		if next.Set(id, set); set.head == 0 && set.Len() == 0 {
			next.Delete(id)
		}
	}
	return next, nil
}

// draft returns a copy of the records, to be changed and then indexed.
func (s *Set) draft() *Set {
	if s == nil {
		return &Set{byKey: map[string]Binding{}}
	}
	return &Set{byKey: maps.Clone(s.byKey), head: s.head}
}

func (s *Set) apply(name string, event meta.Event) (err error) {
	switch {
	case name == headName && event.Deleted:
		s.head = 0
	case name == headName:
		s.head, err = event.Revision, meta.Decode(event.KV, recordVersion, new(headRecord))
	case event.Deleted:
		delete(s.byKey, event.Key)
	default:
		s.byKey[event.Key], err = decode(event.KV)
	}
	return err
}

// sink turns the store's changes into sets.
type sink struct{ current *atomic.Pointer[sets] }

func (s sink) Reset(all []meta.KV) error {
	events := make([]meta.Event, len(all))
	for i, kv := range all {
		events[i].KV = kv
	}
	return s.store(sets{}.after(events))
}

func (s sink) Apply(events []meta.Event) error { return s.store(s.current.Load().after(events)) }

func (s sink) store(next sets, err error) error {
	if err == nil {
		s.current.Store(&next)
	}
	return err
}
