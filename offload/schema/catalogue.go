package schema

import (
	"fmt"
	"sync"
)

// maxCatalogueWeight bounds the schemas that a Catalogue keeps parsed.
const maxCatalogueWeight = 256 << 20

// Entry is a schema with its ID in a namespace.
type Entry struct {
	ID int32
	Source
	// Targets has the ID behind each reference, since versions may be deleted or renumbered.
	Targets []int32
}

type versionKey struct {
	subject string
	version int32
}

// Catalogue is a namespace's schemas as they were saved. It parses each on first use.
type Catalogue struct {
	entries map[int32]Entry

	mu     sync.Mutex
	parsed map[int32]outcome
	weight int
}

type outcome struct {
	schema *Schema
	err    error
}

// NewCatalogue returns the catalogue of some schemas.
func NewCatalogue(entries []Entry) *Catalogue {
	c := &Catalogue{entries: map[int32]Entry{}, parsed: map[int32]outcome{}}
	for _, entry := range entries {
		c.entries[entry.ID] = entry
	}
	return c
}

// Len counts the schemas.
func (c *Catalogue) Len() int { return len(c.entries) }

// Schema returns the schema of an ID, or nil and no error if there is none.
func (c *Catalogue) Schema(id int32) (*Schema, error) {
	entry, found := c.entries[id]
	if !found {
		return nil, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	o, found := c.parsed[id]
	if found {
		return o.schema, o.err
	}
	if c.weight > maxCatalogueWeight {
		c.parsed, c.weight = map[int32]outcome{}, 0
	}
	if o.schema, o.err = c.parse(entry); o.err != nil {
		o.err = fmt.Errorf("the saved schema %d: %w", id, o.err)
	} else {
		c.weight += o.schema.Weight()
	}
	c.parsed[id] = o
	return o.schema, o.err
}

func (c *Catalogue) parse(entry Entry) (*Schema, error) {
	targets := map[versionKey]int32{}
	sourceOf := func(e Entry) Source {
		for i, reference := range e.References[:min(len(e.References), len(e.Targets))] {
			targets[versionKey{reference.Subject, reference.Version}] = e.Targets[i]
		}
		return e.Source
	}
	return Parse(sourceOf(entry), func(subject string, version int32) (Source, error) {
		target, found := c.entries[targets[versionKey{subject, version}]]
		if !found {
			return Source{}, fmt.Errorf("version %d of %q was not saved", version, subject)
		}
		return sourceOf(target), nil
	})
}
