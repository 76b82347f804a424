package schemas

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// A candidate is a proposal that has been parsed. It outlives a view, so that a change which is
// overtaken need not parse and compare again.
type candidate struct {
	Proposal
	// basis has all that entry and parsed depend on, besides the proposal.
	basis  string
	entry  state.SchemaEntry // Without an ID.
	parsed *schema.Schema
	// refersToDeleted names a soft-deleted version that it refers to, if any.
	refersToDeleted *Use
	verdicts        map[verdictKey][]string
}

// prepare brings a candidate in line with a view.
func (v *View) prepare(ctx context.Context, subject string, c *candidate) error {
	e, err := v.resolve(subject, c)
	if err != nil {
		return err
	}
	normalize := c.Normalize || v.inherited(subject, settingNormalize) == "true"
	if basis := fmt.Sprint(normalize, e.References, e.Targets, v.guidOf(&e)); basis != c.basis {
		var source schema.Source
		late := v.service.work(ctx, v.namespace, func() {
			if c.parsed, err = v.parse(&e); err == nil && normalize {
				source = c.parsed.Normalized()
			} else if err == nil {
				source = c.parsed.Source()
			}
		})
		if late != nil {
			return late
		} else if err != nil {
			return Refuse(CodeInvalidSchema, "invalid schema: %v", err)
		}
		c.basis, c.verdicts = basis, map[verdictKey][]string{}
		c.entry = state.SchemaEntry{Source: source, Metadata: compact(c.Metadata), RuleSet: compact(c.RuleSet)}
		for _, ref := range source.References { // They may have been sorted.
			c.entry.Targets = append(c.entry.Targets, e.Targets[slices.Index(e.References, ref)])
		}
		c.entry.GUID = v.guidOf(&c.entry)
	}
	return nil
}

// resolve returns a proposal's source, with the version and the ID behind each reference.
func (t *table) resolve(subject string, c *candidate) (e state.SchemaEntry, err error) {
	e.Source = schema.Source{Type: schema.Type(strings.ToUpper(string(c.Type))), Text: c.Text, References: slices.Clone(c.References)}
	if e.Type == "" {
		e.Type = schema.Avro
	}
	if strings.TrimSpace(c.Text) == "" {
		latest, found := t.at(subject, Latest, Live)
		if !found || t.byID[latest.ID] == nil || c.Metadata == nil && c.RuleSet == nil {
			return e, Refuse(CodeInvalidSchema, `the schema is empty: send it as a string in the member "schema"`)
		}
		previous := t.byID[latest.ID]
		e.Source = schema.Source{Type: previous.Type, Text: previous.Text, References: t.references(previous)}
	}
	if len(e.Text) > schema.MaxBytes {
		return e, Refuse(CodeTooLarge, "the schema has %d bytes, and may have %d: move parts of it to references", len(e.Text), schema.MaxBytes)
	} else if len(e.References) > schema.MaxReferences {
		return e, Refuse(CodeInvalidSchema, "the schema has %d references, and may have %d", len(e.References), schema.MaxReferences)
	}
	c.refersToDeleted = nil
	for i := range e.References {
		ref := &e.References[i]
		ref.Subject = strings.TrimPrefix(ref.Subject, ":.:")
		target, found := t.at(ref.Subject, ref.Version, Live)
		if !found && ref.Version != Latest {
			target, found = t.at(ref.Subject, ref.Version, WithDeleted)
			c.refersToDeleted = &Use{ref.Subject, ref.Version}
		}
		if !found {
			return e, Refuse(CodeInvalidSchema, "the reference %s is to version %d of subject %s, which does not exist: register that first",
				tenancy.Quote(ref.Name), ref.Version, tenancy.Quote(ref.Subject))
		}
		ref.Version, e.Targets = target.number, append(e.Targets, target.ID)
	}
	return e, nil
}

// guidOf is a schema's identity. A reference counts by what it leads to, not by its version's number.
func (t *table) guidOf(e *state.SchemaEntry) uuid.UUID {
	data := fmt.Appendf(nil, "%q%q%q%q", e.Type, e.Text, e.Metadata, e.RuleSet)
	for i, ref := range e.References {
		if target := t.byID[e.Targets[i]]; target != nil {
			data = fmt.Appendf(data, "%q%q%s", ref.Name, ref.Subject, target.GUID)
		}
	}
	const customUUID = 8
	return uuid.NewHash(sha256.New(), uuid.Nil, data, customUUID)
}

// compact gives metadata or rules one form, whichever of their empty members a client sends.
func compact(object Object) json.RawMessage {
	object = maps.Clone(object)
	maps.DeleteFunc(object, func(_ string, member any) bool {
		switch member := member.(type) {
		case map[string]any:
			return len(member) == 0
		case []any:
			return len(member) == 0
		}
		return member == nil
	})
	if len(object) == 0 {
		return nil
	}
	data, _ := json.Marshal(object) // It came from JSON.
	return data
}

// inheriting returns a candidate's entry with the latest version's metadata and rules, where it names none.
func (t *table) inheriting(subject string, c *candidate) state.SchemaEntry {
	e := c.entry
	latest, found := t.at(subject, Latest, Live)
	if !found {
		return e
	}
	if previous := t.byID[latest.ID]; previous != nil && (previous.Metadata != nil || previous.RuleSet != nil) {
		if c.Metadata == nil {
			e.Metadata = previous.Metadata
		}
		if c.RuleSet == nil {
			e.RuleSet = previous.RuleSet
		}
		e.GUID = t.guidOf(&e)
	}
	return e
}
