// Package schemas is each namespace's schema registry: subjects, versions and IDs as Confluent's
// registry has them, and the check of produced records against them.
//
// A registry is one compacted partition of its namespace, made by its first change. Its owner only
// reads and appends. Any node keeps a copy while it uses the registry, works a change out from that,
// and appends it on condition that the log has not grown. So no ID is given out twice, and a change
// of owner loses nothing.
//
// A change is on the disks of an ack quorum when its call returns nil, and every View that is read
// after that shows it, on any node. All but a Checker is safe for concurrent use.
package schemas

import (
	"encoding/json"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/schema"
)

// Proposal is a schema that a client sends.
type Proposal struct {
	// Text is empty to keep the latest version's schema, with other metadata or rules.
	Text       string             `json:"schema"`
	Type       schema.Type        `json:"schemaType"` // Avro if empty.
	References []schema.Reference `json:"references"`
	// Metadata and RuleSet are for clients. A new version without them gets the latest version's.
	Metadata Object `json:"metadata"`
	RuleSet  Object `json:"ruleSet"`
	// ID is for an import. It and Version count only above zero.
	ID        int32 `json:"id"`
	Version   int32 `json:"version"`
	Normalize bool  `json:"-"`
}

// Object is a schema's metadata, or its rules.
type Object map[string]any

// UnmarshalJSON implements json.Unmarshaler.
func (o *Object) UnmarshalJSON(data []byte) error {
	if len(data) > maxObjectBytes {
		return Refuse(CodeTooLarge, "metadata and rules may have %d bytes each", maxObjectBytes)
	}
	return json.Unmarshal(data, (*map[string]any)(o))
}

// Registered is a schema as a client gets it. One that was found by its ID has no subject.
type Registered struct {
	Subject    string             `json:"subject,omitempty"`
	Version    int32              `json:"version,omitempty"`
	ID         int32              `json:"id,omitempty"`
	GUID       uuid.UUID          `json:"guid"`
	Type       schema.Type        `json:"schemaType,omitempty"` // Empty for Avro, as old clients expect.
	References []schema.Reference `json:"references,omitempty"`
	Metadata   json.RawMessage    `json:"metadata,omitempty"`
	RuleSet    json.RawMessage    `json:"ruleSet,omitempty"`
	Text       string             `json:"schema,omitempty"`
	Deleted    bool               `json:"deleted,omitempty"`
}

// Use is a version of a subject.
type Use struct {
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

// Latest stands for a subject's greatest version.
const Latest int32 = -1

// Filter says how soft-deleted versions count.
type Filter uint8

// The filters.
const (
	Live Filter = iota
	WithDeleted
	OnlyDeleted
)

func (f Filter) passes(deleted bool) bool { return f == WithDeleted || deleted == (f == OnlyDeleted) }
