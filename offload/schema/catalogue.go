package schema

import (
	"fmt"
	"sync"

	"github.com/google/uuid"
)

// maxCatalogueWeight bounds the schemas that a Catalogue keeps parsed.
const maxCatalogueWeight = 256 << 20

// Entry is a schema with its ID in a namespace.
type Entry struct {
	ID   int32
	GUID uuid.UUID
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
	byGUID  map[uuid.UUID]int32 // The least ID.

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
	c := &Catalogue{entries: map[int32]Entry{}, byGUID: map[uuid.UUID]int32{}, parsed: map[int32]outcome{}}
	for _, entry := range entries {
		c.entries[entry.ID] = entry
		if other, found := c.byGUID[entry.GUID]; !found || entry.ID < other {
			c.byGUID[entry.GUID] = entry.ID
		}
	}
	return c
}

// Len counts the schemas.
func (c *Catalogue) Len() int { return len(c.entries) }

// Find returns the schema of a name and its ID, or nil and no error if there is none.
func (c *Catalogue) Find(name Name) (s *Schema, id int32, err error) {
	if id = name.ID; name.GUID != uuid.Nil {
		id = c.byGUID[name.GUID]
	}
	s, err = c.schema(id)
	return s, id, err
}

func (c *Catalogue) schema(id int32) (*Schema, error) {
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
