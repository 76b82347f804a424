package schemas

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// takeOverIDs are skipped when an archive is taken over. Its former cluster may have given them
// out since it last saved, and producers may still send them.
const takeOverIDs = 1000

// Export returns the whole registry and its position, which changes whenever it does and is never
// negative. If that is the given one, it returns no snapshot.
func (s *Service) Export(ctx context.Context, namespace tenancy.NamespaceID, since int64) (snapshot *state.Schemas, position int64, err error) {
	n, err := s.namespaceOf(namespace)
	if err != nil {
		return nil, 0, err
	}
	v, err := s.Read(ctx, n)
	switch {
	case err != nil:
		return nil, 0, err
	case v.end == since:
		return nil, since, nil
	}
	return v.snapshot(), v.end, nil
}

func (t *table) snapshot() *state.Schemas {
	snapshot := &state.Schemas{}
	for _, key := range slices.Sorted(maps.Keys(t.records)) {
		switch r := t.records[key]; {
		case r.Schema != nil:
			e := *r.Schema
			e.References = t.references(&e)
			snapshot.Entries = append(snapshot.Entries, e)
		case r.Version != nil && r.Version.Gone:
			snapshot.Versions = append(snapshot.Versions, *r.Version)
		case r.Setting != nil:
			snapshot.Settings = append(snapshot.Settings, *r.Setting)
		case r.LastID != 0:
			snapshot.LastIDs = append(snapshot.LastIDs, r.LastID)
		}
	}
	slices.SortFunc(snapshot.Entries, func(a, b state.SchemaEntry) int { return cmp.Compare(a.ID, b.ID) })
	for _, subject := range slices.Sorted(maps.Keys(t.subjects)) {
		for _, v := range t.subjects[subject] {
			shown := *v.SchemaVersion
			if v.number != v.Version {
				shown.Version, shown.Claimed = v.number, v.Version
			}
			snapshot.Versions = append(snapshot.Versions, shown)
		}
	}
	return snapshot
}

// tableOf checks a snapshot, which another cluster or an archive has supplied.
func tableOf(snapshot *state.Schemas) (*table, error) {
	var all []*record
	lastIDs := slices.Clone(snapshot.LastIDs)
	for _, e := range snapshot.Entries {
		all, lastIDs = append(all, &record{Schema: &e}), append(lastIDs, e.ID)
	}
	for _, v := range snapshot.Versions {
		v.Version, v.Claimed = cmp.Or(v.Claimed, v.Version), 0
		all = append(all, &record{Version: &v})
	}
	for _, setting := range snapshot.Settings {
		all = append(all, &record{Setting: &setting})
	}
	slices.Sort(lastIDs) // The greatest of each block stands.
	for _, id := range lastIDs {
		all = append(all, &record{LastID: id})
	}
	records := make(map[string]*record, len(all))
	for _, r := range all {
		if err := r.check(); err != nil {
			return nil, fmt.Errorf("%w: %s", err, tenancy.Quote(r.key()))
		}
		records[r.key()] = r
	}
	return newTable().with(records, 0), nil
}

func (s *Service) takeIn(ctx context.Context, namespace tenancy.NamespaceID, snapshot *state.Schemas, plan func(e *edit, other *table) error) error {
	n, err := s.namespaceOf(namespace)
	if err != nil {
		return err
	}
	other, err := tableOf(snapshot)
	if err != nil {
		return err
	}
	return s.change(ctx, n, copying, func(_ context.Context, e *edit) error {
		for _, r := range other.records {
			if r.LastID > e.lastID(blockOf(r.LastID)) {
				e.put(*r)
			}
		}
		err := plan(e, other)
		slices.SortStableFunc(e.changes, func(a, b change) int { return cmp.Compare(a.stage(), b.stage()) })
		return err
	})
}

// stage orders changes that take several batches, so that no version is ever without its schema.
func (c change) stage() int {
	switch r := c.record; {
	case r == nil && strings.HasPrefix(c.key, schemaKeys):
		return 4
	case r == nil:
		return 2
	case r.LastID != 0:
		return 0
	case r.Schema != nil:
		return 1
	}
	return 3
}

// Mirror makes the registry the same as a snapshot. A former primary keeps the IDs that it gave out
// and the other cluster never heard of, without their versions: the records that it set aside need them.
func (s *Service) Mirror(ctx context.Context, namespace tenancy.NamespaceID, snapshot *state.Schemas) error {
	return s.takeIn(ctx, namespace, snapshot, func(e *edit, other *table) error {
		block := blockIn(e.namespace)
		var unheardOf []int32
		for id := range e.byID {
			if block != 0 && blockOf(id) == block && id > other.lastID(block) {
				unheardOf = append(unheardOf, id)
			}
		}
		kept := e.reach(unheardOf)
		for key, r := range e.records {
			if other.records[key] == nil && r.LastID == 0 && (r.Schema == nil || !kept[r.Schema.ID]) {
				e.drop(key)
			}
		}
		for _, r := range other.records {
			if r.LastID == 0 {
				e.put(*r)
			}
		}
		return nil
	})
}

// TakeOver is Mirror for a registry that is about to take changes in place of the one that was saved.
func (s *Service) TakeOver(ctx context.Context, namespace tenancy.NamespaceID, snapshot *state.Schemas) error {
	ahead := *snapshot
	ahead.LastIDs = nil
	for _, id := range snapshot.LastIDs {
		_, last := blockBounds(blockOf(id))
		ahead.LastIDs = append(ahead.LastIDs, min(id, last-takeOverIDs)+takeOverIDs)
	}
	return s.Mirror(ctx, namespace, &ahead)
}
