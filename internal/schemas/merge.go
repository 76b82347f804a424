package schemas

import (
	"context"
	"fmt"
	"time"

	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// markLifetime is how long a cluster may be cut off before what was deleted for good meanwhile comes back.
const markLifetime = 30 * 24 * time.Hour

// Merge takes in what another cluster has changed. Of two changes to one version or setting the
// later stands, so clusters that merge each other's snapshots end up the same, in any order.
func (s *Service) Merge(ctx context.Context, namespace tenancy.NamespaceID, snapshot *state.Schemas) error {
	return s.takeIn(ctx, namespace, snapshot, (*edit).merge)
}

func (e *edit) merge(other *table) error {
	for id, theirs := range other.byID {
		if ours := e.byID[id]; ours != nil && ours.GUID != theirs.GUID {
			return fmt.Errorf("%w: ID %d means different schemas in the two clusters: delete it in one of them, with permanent=true", ErrConflict, id)
		}
	}
	e.expireMarks()
	var used []int32
	for key, r := range other.records {
		if r.Version == nil && r.Setting == nil || e.records[key] == nil && e.expired(r) || !r.beats(e.records[key]) {
			continue
		}
		if e.put(*r); r.Version != nil && !r.Version.Gone {
			used = append(used, r.Version.ID)
		}
	}
	for id := range other.reach(used) {
		if theirs := other.byID[id]; theirs != nil {
			e.put(record{Schema: theirs})
		}
	}
	if len(e.changes) > 0 {
		e.collect()
	}
	return nil
}

// beats decides between two versions or settings of one key, the same way in every cluster.
func (r *record) beats(other *record) bool {
	switch {
	case other == nil:
		return true
	case r.changedMs() != other.changedMs():
		return r.changedMs() > other.changedMs()
	case r.Setting != nil:
		return r.Setting.Value > other.Setting.Value
	case r.Version.Gone != other.Version.Gone:
		return r.Version.Gone
	}
	return r.Version.Deleted && !other.Version.Deleted
}

func (e *edit) expired(r *record) bool {
	return r.isMark() && e.nowMs-r.changedMs() > markLifetime.Milliseconds()
}

// expireMarks comes first in an edit, which may go on to use their keys.
func (e *edit) expireMarks() {
	for key, r := range e.records {
		if e.expired(r) {
			e.drop(key)
		}
	}
}
