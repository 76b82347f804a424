package schemas

import (
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// An edit gathers the changes that follow from a view. It does no I/O.
type edit struct {
	*View
	nowMs   int64
	changes []change
}

func (e *edit) put(r record) {
	if key := r.key(); !e.records[key].same(&r) {
		e.changes = append(e.changes, change{key, &r})
	}
}

func (e *edit) drop(key string) {
	if e.records[key] != nil {
		e.changes = append(e.changes, change{key: key})
	}
}

// stamp is later than what a record replaces, whatever the clocks say.
func (e *edit) stamp(r record) int64 { return max(e.nowMs, e.records[r.key()].changedMs()+1) }

// marksRemovals reports whether another cluster would bring back what is simply removed.
func (e *edit) marksRemovals() bool {
	geo := e.namespace.Geo()
	return geo != nil && geo.Mode == tenancy.ActiveActive
}

func (e *edit) putVersion(v state.SchemaVersion) {
	r := record{Version: &v}
	if v.ChangedMs = e.stamp(r); v.Gone && !e.marksRemovals() {
		e.drop(r.key())
	} else {
		e.put(r)
	}
}

// set removes a setting if the value is empty.
func (e *edit) set(subject, name, value string) {
	if e.setting(subject, name) == value {
		return
	}
	r := record{Setting: &state.SchemaSetting{Subject: subject, Name: name, Value: value}}
	if r.Setting.ChangedMs = e.stamp(r); value == "" && !e.marksRemovals() {
		e.drop(r.key())
	} else {
		e.put(r)
	}
}

// outcome is the table that the changes so far would make.
func (e *edit) outcome() *table {
	last := make(map[string]*record, len(e.changes))
	for _, c := range e.changes {
		last[c.key] = c.record
	}
	return e.with(last, e.end)
}

// collect ends an edit that removes versions: it removes the schemas that only those needed.
func (e *edit) collect() {
	next, needed := e.outcome(), e.reach(e.usedIDs())
	roots := next.usedIDs()
	for id := range e.byID {
		if !needed[id] { // Mirror has kept it.
			roots = append(roots, id)
		}
	}
	stays := next.reach(roots)
	for id, entry := range e.byID {
		if !stays[id] {
			e.drop((&record{Schema: entry}).key())
		}
	}
}

// batches encodes the changes, and refuses them if they would pass a limit. It returns the registry's size after them.
func (e *edit) batches(why purpose) (batches []recordbatch.Batch, total int, err error) {
	var records []recordbatch.Record
	count, total, batchBytes := len(e.records), e.bytes, 0
	for _, c := range e.changes {
		key, value, err := c.encode()
		size := len(key) + len(value)
		if err != nil {
			return nil, 0, err
		} else if size > maxRecordBytes {
			return nil, 0, Refuse(CodeTooLarge, "the schema takes %d bytes with its references, metadata and rules, and may take %d", size, maxRecordBytes)
		}
		if old := e.records[c.key]; old != nil {
			count, total = count-1, total-old.bytes
		}
		if c.record != nil {
			count, total = count+1, total+size
		}
		if batchBytes += size; batchBytes > maxRecordBytes {
			batches, records, batchBytes = append(batches, recordbatch.Build(records, recordbatch.BuildOptions{})), nil, size
		}
		records = append(records, recordbatch.Record{Timestamp: e.nowMs, Key: key, Value: value})
	}
	slack := 1
	if why == copying {
		slack = copySlack
	}
	if why != removing && (count > max(slack*maxRecords, len(e.records)) || total > max(slack*maxRegistryBytes, e.bytes)) {
		return nil, 0, Refuse(CodeNotPermitted, "a registry may have %d IDs, versions and settings, of %d MiB in all: delete some versions with permanent=true",
			slack*maxRecords, slack*maxRegistryBytes>>20)
	}
	return append(batches, recordbatch.Build(records, recordbatch.BuildOptions{})), total, nil
}
