package schemas

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
)

// recordOverheadBytes is about what a record takes in a table, beyond its size in the log.
const recordOverheadBytes = 256

// A table is a registry as of a place in its log. It never changes, so it is read without a lock.
type table struct {
	end     int64
	records map[string]*record
	bytes   int // Of the records, in the log.

	byID     map[int32]*state.SchemaEntry
	byGUID   map[uuid.UUID]*state.SchemaEntry // The one with the least ID.
	subjects map[string][]version             // In order, and never empty.
}

// A version has the number that clients see. That is the stored one, unless two clusters gave it
// out at once: then the greater ID moves up, and every cluster works that out alike.
type version struct {
	*state.SchemaVersion
	number int32
}

func newTable() *table {
	return &table{
		records: map[string]*record{}, byID: map[int32]*state.SchemaEntry{},
		byGUID: map[uuid.UUID]*state.SchemaEntry{}, subjects: map[string][]version{},
	}
}

func (t *table) memoryBytes() int64 { return int64(t.bytes + len(t.records)*recordOverheadBytes) }

// with returns the table that follows from the last change of each of some keys.
func (t *table) with(changes map[string]*record, end int64) *table {
	next := &table{
		end: end, records: maps.Clone(t.records), bytes: t.bytes,
		byID: maps.Clone(t.byID), byGUID: maps.Clone(t.byGUID), subjects: maps.Clone(t.subjects),
	}
	added := map[string][]version{} // It has every subject that changes.
	lostSchema := false
	for key, r := range changes {
		if old := next.records[key]; old != nil {
			delete(next.records, key)
			next.bytes -= old.bytes
			if old.Schema != nil {
				delete(next.byID, old.Schema.ID)
				lostSchema = true
			} else if old.Version != nil {
				added[old.Version.Subject] = slices.Clip(added[old.Version.Subject])
			}
		}
		if r == nil {
			continue
		}
		next.records[key], next.bytes = r, next.bytes+r.bytes
		if r.Schema != nil {
			next.byID[r.Schema.ID] = r.Schema
			next.index(r.Schema)
		} else if r.Version != nil && !r.Version.Gone {
			added[r.Version.Subject] = append(added[r.Version.Subject], version{SchemaVersion: r.Version})
		}
	}
	if lostSchema {
		clear(next.byGUID)
		for _, e := range next.byID {
			next.index(e)
		}
	}
	for subject, versions := range added {
		for _, v := range t.subjects[subject] {
			if _, changed := changes[(&record{Version: v.SchemaVersion}).key()]; !changed {
				versions = append(versions, v)
			}
		}
		if next.subjects[subject] = numbered(versions); len(versions) == 0 {
			delete(next.subjects, subject)
		}
	}
	return next
}

func (t *table) index(e *state.SchemaEntry) {
	if other := t.byGUID[e.GUID]; other == nil || e.ID < other.ID {
		t.byGUID[e.GUID] = e
	}
}

func numbered(versions []version) []version {
	slices.SortFunc(versions, func(a, b version) int { return cmp.Or(cmp.Compare(a.Version, b.Version), cmp.Compare(a.ID, b.ID)) })
	var last int32
	for i := range versions {
		last = max(versions[i].Version, min(last, math.MaxInt32-1)+1)
		versions[i].number = last
	}
	return versions
}

// holds reports whether some changes have all been made.
func (t *table) holds(changes []change) bool {
	return !slices.ContainsFunc(changes, func(c change) bool { return !t.records[c.key].same(c.record) })
}

// versions returns those of a subject that pass a filter.
func (t *table) versions(subject string, filter Filter) []version {
	return slices.DeleteFunc(slices.Clone(t.subjects[subject]), func(v version) bool { return !filter.passes(v.Deleted) })
}

// at finds a version by its number, or Latest.
func (t *table) at(subject string, number int32, filter Filter) (version, bool) {
	versions := t.subjects[subject]
	if number == Latest {
		for _, v := range slices.Backward(versions) {
			if filter.passes(v.Deleted) {
				return v, true
			}
		}
		return version{}, false
	}
	i, found := slices.BinarySearchFunc(versions, number, func(v version, number int32) int { return cmp.Compare(v.number, number) })
	if !found || !filter.passes(versions[i].Deleted) {
		return version{}, false
	}
	return versions[i], true
}

func (t *table) has(subject string, filter Filter) bool {
	_, found := t.at(subject, Latest, filter)
	return found
}

// setting is empty unless it is set on that very subject.
func (t *table) setting(subject, name string) string {
	if r := t.records[settingKey(subject, name)]; r != nil {
		return r.Setting.Value
	}
	return ""
}

// lastID is zero for a block that has given out none.
func (t *table) lastID(block int32) int32 {
	if r := t.records[lastKey(block)]; r != nil {
		return r.LastID
	}
	return 0
}

// references returns a schema's, each with the number that its target has by now.
func (t *table) references(e *state.SchemaEntry) []schema.Reference {
	references := slices.Clone(e.References)
	for i, ref := range references {
		if v, found := t.at(ref.Subject, ref.Version, WithDeleted); found && v.ID == e.Targets[i] {
			continue
		}
		if at := slices.IndexFunc(t.subjects[ref.Subject], func(v version) bool { return v.ID == e.Targets[i] }); at >= 0 {
			references[i].Version = t.subjects[ref.Subject][at].number
		}
	}
	return references
}

// referrers says which versions refer to which, among those that pass a filter.
type referrers struct {
	ids   map[Use][]int32 // The schemas that refer to a version.
	users map[int32][]version
}

func (t *table) referrers(filter Filter) referrers {
	found := referrers{map[Use][]int32{}, map[int32][]version{}}
	for _, versions := range t.subjects {
		for _, v := range versions {
			if e := t.byID[v.ID]; e != nil && len(e.References) > 0 && filter.passes(v.Deleted) {
				found.users[v.ID] = append(found.users[v.ID], v)
			}
		}
	}
	for id := range found.users {
		for _, ref := range t.references(t.byID[id]) {
			to := Use{ref.Subject, ref.Version}
			found.ids[to] = append(found.ids[to], id)
		}
	}
	return found
}

// usedIDs returns those that versions have.
func (t *table) usedIDs() (ids []int32) {
	for _, versions := range t.subjects {
		for _, v := range versions {
			ids = append(ids, v.ID)
		}
	}
	return ids
}

// reach returns some IDs, and all that their schemas refer to.
func (t *table) reach(ids []int32) map[int32]bool {
	reached := make(map[int32]bool, len(ids))
	for pending := slices.Clone(ids); len(pending) > 0; {
		id := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if e := t.byID[id]; e != nil && !reached[id] {
			pending = append(pending, e.Targets...)
		}
		reached[id] = true
	}
	return reached
}
