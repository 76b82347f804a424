package schemas

import (
	"context"
	"errors"
	"math"

	"github.com/google/uuid"
	"github.com/maypok86/otter/v2"

	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// A parsedKey has the namespace, since a GUID from another cluster or an archive is taken on trust.
type parsedKey struct {
	namespace tenancy.NamespaceID
	guid      uuid.UUID
}

func newParsedCache(bytes int64) *otter.Cache[parsedKey, *schema.Schema] {
	return otter.Must(&otter.Options[parsedKey, *schema.Schema]{
		MaximumWeight: uint64(bytes),
		Weigher:       func(_ parsedKey, s *schema.Schema) uint32 { return uint32(min(s.Weight(), math.MaxInt32)) },
		Executor:      func(work func()) { work() },
	})
}

// forgetParsed drops the schemas of the registries that are no longer in use.
func (s *Service) forgetParsed() {
	for key := range s.parsed.Keys() {
		if _, used := s.replicas.Load(key.namespace); !used {
			s.parsed.Invalidate(key)
		}
	}
}

// Find returns a namespace's schema and its ID, or nil if it has none of that name or cannot parse it.
func (s *Service) Find(ctx context.Context, namespace tenancy.NamespaceID, name schema.Name) (*schema.Schema, int32, error) {
	n, err := s.namespaceOf(namespace)
	if err != nil {
		return nil, 0, err
	}
	v, err := s.Read(ctx, n)
	if err != nil {
		return nil, 0, err
	}
	e := v.named(name)
	if e == nil {
		return nil, 0, nil
	}
	parsed, err := v.parsedSchema(ctx, e.ID)
	if _, refused := errors.AsType[*Error](err); refused {
		err = nil
	}
	return parsed, e.ID, err
}

func (t *table) named(name schema.Name) *state.SchemaEntry {
	if name.GUID != uuid.Nil {
		return t.byGUID[name.GUID]
	}
	return t.byID[name.ID]
}

func (v *View) parsedSchema(ctx context.Context, id int32) (parsed *schema.Schema, err error) {
	e := v.byID[id]
	if e == nil {
		return nil, noSchema(id)
	}
	cache, key := v.service.parsed, parsedKey{v.namespace.ID, e.GUID}
	if parsed, found := cache.GetIfPresent(key); found {
		return parsed, nil
	}
	late := v.service.work(ctx, v.namespace, func() {
		var found bool
		if parsed, found = cache.GetIfPresent(key); !found { // Others may have waited for the same.
			if parsed, err = v.parse(e); err == nil {
				cache.Set(key, parsed)
			}
		}
	})
	if err != nil {
		return nil, Refuse(CodeInvalidSchema, "schema %d cannot be parsed: %v", id, err)
	}
	return parsed, late
}

// parse follows references by their IDs, so a schema means the same whatever becomes of their versions.
func (t *table) parse(e *state.SchemaEntry) (*schema.Schema, error) {
	targets := map[Use]int32{}
	sourceOf := func(e *state.SchemaEntry) schema.Source {
		source := schema.Source{Type: e.Type, Text: e.Text, References: t.references(e)}
		for i, ref := range source.References {
			targets[Use{ref.Subject, ref.Version}] = e.Targets[i]
		}
		return source
	}
	return schema.Parse(sourceOf(e), func(subject string, number int32) (schema.Source, error) {
		target := t.byID[targets[Use{subject, number}]]
		if target == nil {
			return schema.Source{}, noVersion(subject, number)
		}
		return sourceOf(target), nil
	})
}
