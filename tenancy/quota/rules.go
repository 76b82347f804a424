package quota

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/terrace/terrace/internal/cow"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// Client quotas in etcd. The value is recordVersion, then a Rule as JSON.
//
//	client-quotas/<namespace ID>/<half of the SHA-256 of the entity, in hex>
const (
	keyPrefix     = "client-quotas/"
	recordVersion = 1

	// maxRules bounds the entities that have client quotas in one namespace.
	maxRules = 10_000
)

func ruleKey(namespace tenancy.NamespaceID, e Entity) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%t %t %q %t %t %q",
		e.User.Present, e.User.Default, e.User.Text, e.ClientID.Present, e.ClientID.Default, e.ClientID.Text))
	return fmt.Sprintf("%s%d/%x", keyPrefix, namespace, sum[:sha256.Size/2])
}

type storedRule struct {
	Rule
	key      string
	revision meta.Revision
	bytes    int64
}

// rules is the cache of all client quotas.
type rules struct {
	sets atomic.Pointer[ruleSets]
}

type ruleSets = cow.Map[tenancy.NamespaceID, *ruleSet]

func newRules() *rules {
	r := &rules{}
	r.sets.Store(&ruleSets{})
	return r
}

func (r *rules) of(namespace tenancy.NamespaceID) *ruleSet { return r.sets.Load().Get(namespace) }

// Reset implements meta.Sink.
func (r *rules) Reset(all []meta.KV) error {
	events := make([]meta.Event, len(all))
	for i, kv := range all {
		events[i].KV = kv
	}
	return r.apply(ruleSets{}, events)
}

// Apply implements meta.Sink.
func (r *rules) Apply(events []meta.Event) error { return r.apply(r.sets.Load().Fork(), events) }

func (r *rules) apply(sets ruleSets, events []meta.Event) error {
	edited := map[tenancy.NamespaceID]map[string]storedRule{} // By key, which is all that a deletion has.
	for _, event := range events {
		text, _, _ := strings.Cut(strings.TrimPrefix(event.Key, keyPrefix), "/")
		number, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return fmt.Errorf("key %q names no namespace: %w", event.Key, err)
		}
		id := tenancy.NamespaceID(number)
		if edited[id] == nil {
			edited[id] = map[string]storedRule{}
			for _, rule := range sets.Get(id).all() {
				edited[id][rule.key] = rule
			}
		}
		if delete(edited[id], event.Key); event.Deleted {
			continue
		}
		rule := storedRule{key: event.Key, revision: event.Revision, bytes: int64(len(event.Key) + len(event.Value))}
		if err := meta.Decode(event.KV, recordVersion, &rule.Rule); err != nil {
			return err
		}
		edited[id][event.Key] = rule
	}
	for id, byKey := range edited {
		set := &ruleSet{byEntity: make(map[Entity]storedRule, len(byKey))}
		for _, rule := range byKey {
			set.byEntity[rule.Entity], set.bytes = rule, set.bytes+rule.bytes
		}
		if sets.Set(id, set); len(byKey) == 0 {
			sets.Delete(id)
		}
	}
	r.sets.Store(&sets)
	return nil
}

// Rules returns a namespace's client quotas, in a fixed order. They show every change that was made
// before the call, unless etcd does not answer before the context ends.
func (s *Service) Rules(ctx context.Context, namespace tenancy.NamespaceID) []Rule {
	if s == nil {
		return nil
	}
	if s.options.Store.Available() {
		_ = s.follower.Sync(ctx) // The cache is then the best that there is.
	}
	stored := slices.SortedFunc(maps.Values(s.rules.of(namespace).all()), func(a, b storedRule) int { return strings.Compare(a.key, b.key) })
	all := make([]Rule, len(stored))
	for i, rule := range stored {
		all[i] = rule.Rule
	}
	return all
}

// Alter changes an entity's client quotas or, with checkOnly, says whether it could.
func (s *Service) Alter(ctx context.Context, namespace tenancy.NamespaceID, entity Entity, settings []Setting, checkOnly bool) error {
	if s == nil {
		return invalid("this server keeps no client quotas")
	}
	if err := validate(entity, settings); err != nil {
		return err
	}
	for {
		if err := s.follower.Sync(ctx); err != nil {
			return err
		}
		txn, err := s.planAlter(namespace, entity, settings)
		if err != nil || checkOnly || len(txn.Then) == 0 {
			return err
		}
		revision, err := s.options.Store.Commit(ctx, txn)
		if err == nil {
			return s.follower.Await(ctx, revision)
		}
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}

func (s *Service) planAlter(namespace tenancy.NamespaceID, entity Entity, settings []Setting) (meta.Txn, error) {
	all, key := s.rules.of(namespace).all(), ruleKey(namespace, entity)
	old, values := all[entity], map[string]float64{}
	maps.Copy(values, old.Values)
	for _, setting := range settings {
		if values[setting.Key] = setting.Value; setting.Remove {
			delete(values, setting.Key)
		}
	}
	op := meta.Put(key, recordVersion, Rule{entity, values})
	switch {
	case maps.Equal(values, old.Values):
		return meta.Txn{}, nil
	case len(values) == 0:
		op = meta.Delete(key)
	case old.revision == 0 && len(all) >= maxRules:
		return meta.Txn{}, fmt.Errorf("%w: a namespace may have client quotas for %d entities", ErrExceeded, maxRules)
	}
	txn := meta.Txn{If: []meta.Cond{{Key: key, Revision: old.revision}}, Then: []meta.Op{op}}
	return txn, s.AdmitMetadata(namespace, int64(len(key)+len(op.Value))-old.bytes)
}

// sweep deletes the client quotas of deleted namespaces. Every broker may, since their IDs never return.
func (s *Service) sweep(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sweepInterval)
	defer cancel()
	for id, set := range s.rules.sets.Load().All() {
		if !s.options.Tenancy.Gone(id) {
			continue
		}
		for doomed := range slices.Chunk(slices.Collect(maps.Values(set.byEntity)), meta.MaxTxnItems) {
			var txn meta.Txn
			for _, rule := range doomed {
				txn.Then = append(txn.Then, meta.Delete(rule.key))
			}
			if _, err := s.options.Store.Commit(ctx, txn); err != nil {
				s.options.Log.Debug().Err(err).Msg("cannot remove the client quotas of a deleted namespace yet")
				return
			}
		}
	}
}
