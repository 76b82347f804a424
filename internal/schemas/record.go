package schemas

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/terrace/terrace/offload/state"
)

// Keys and values begin with formatVersion. A value goes on with a record in JSON, and a null one
// removes its key. A key goes on with one of:
//
//	schema/<id>
//	version/<number>/<id>/<subject>
//	setting/<name>/<subject>
//	last/<block>
//
// Two clusters may give one number to different schemas, so a version's key has its ID too.
const (
	formatVersion = 1
	schemaKeys    = "schema/"
)

// A record has exactly one member, and never changes.
type record struct {
	Schema  *state.SchemaEntry   `json:"schema,omitempty"`
	Version *state.SchemaVersion `json:"version,omitempty"`
	Setting *state.SchemaSetting `json:"setting,omitempty"`
	LastID  int32                `json:"last_id,omitempty"`

	bytes int // In the log.
}

func settingKey(subject, name string) string { return "setting/" + name + "/" + subject }
func lastKey(block int32) string             { return fmt.Sprintf("last/%d", block) }

func (r *record) key() string {
	switch {
	case r.Schema != nil:
		return fmt.Sprint(schemaKeys, r.Schema.ID)
	case r.Version != nil:
		return fmt.Sprintf("version/%d/%d/%s", r.Version.Version, r.Version.ID, r.Version.Subject)
	case r.Setting != nil:
		return settingKey(r.Setting.Subject, r.Setting.Name)
	}
	return lastKey(blockOf(r.LastID))
}

// same compares two records of one key, of which either may be nil.
func (r *record) same(other *record) bool {
	switch {
	case r == nil || other == nil:
		return r == other
	case r.Schema != nil:
		return r.Schema.GUID == other.Schema.GUID
	case r.Version != nil:
		return *r.Version == *other.Version
	case r.Setting != nil:
		return *r.Setting == *other.Setting
	}
	return r.LastID == other.LastID
}

// changedMs is zero for a nil record, and for the kinds that clusters cannot disagree on.
func (r *record) changedMs() int64 {
	switch {
	case r != nil && r.Version != nil:
		return r.Version.ChangedMs
	case r != nil && r.Setting != nil:
		return r.Setting.ChangedMs
	}
	return 0
}

// isMark reports whether the record only tells other clusters of a removal.
func (r *record) isMark() bool {
	return r.Version != nil && r.Version.Gone || r.Setting != nil && r.Setting.Value == ""
}

var errMalformed = errors.New("a record of the schema registry is malformed")

// check holds for every record in a table, whichever cluster or archive it came from.
func (r *record) check() error {
	members, sound := 0, true
	if e := r.Schema; e != nil {
		members, sound = members+1, e.ID > 0 && len(e.Targets) == len(e.References)
	}
	if v := r.Version; v != nil {
		members, sound = members+1, v.ID > 0 && v.Version > 0 && isSubject(v.Subject)
	}
	if s := r.Setting; s != nil {
		members, sound = members+1, isSetting(s.Name) && (s.Subject == "" || isSubject(s.Subject))
	}
	if r.LastID != 0 {
		members, sound = members+1, r.LastID > 0
	}
	if members != 1 || !sound {
		return errMalformed
	}
	return nil
}

// A change gives a key a record, or none.
type change struct {
	key    string
	record *record
}

func (c change) encode() (key, value []byte, err error) {
	key = append([]byte{formatVersion}, c.key...)
	if c.record == nil {
		return key, nil, nil
	}
	value, err = json.Marshal(c.record)
	return key, append([]byte{formatVersion}, value...), err
}

func decodeChange(key, value []byte) (change, error) {
	for _, part := range [][]byte{key, value} {
		if len(part) > 0 && part[0] != formatVersion {
			return change{}, fmt.Errorf("a record of the schema registry has format version %d, and this release reads version %d", part[0], formatVersion)
		}
	}
	if len(key) == 0 || value != nil && len(value) == 0 {
		return change{}, errMalformed
	}
	c := change{key: string(key[1:])}
	if value == nil {
		return c, nil
	}
	c.record = &record{bytes: len(key) + len(value)}
	if json.Unmarshal(value[1:], c.record) != nil || c.record.check() != nil || c.record.key() != c.key {
		return change{}, errMalformed
	}
	return c, nil
}
