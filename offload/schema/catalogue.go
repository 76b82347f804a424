package schema

import (
	"fmt"
	"sync"
)

// maxCatalogueWeight bounds the schemas that a Catalogue keeps parsed.
const maxCatalogueWeight = 256 << 20

// Entry is a schema with its ID in a namespace.
type Entry struct {
	ID int32 `json:"id"`
	Source
}

// Version says which schema a version of a subject is.
type Version struct {
	Subject string `json:"subject"`
	Version int32  `json:"version"`
	ID      int32  `json:"id"`
	Deleted bool   `json:"deleted,omitempty"`
}

type versionKey struct {
	subject string
	version int32
}

// Catalogue is a namespace's schemas as they were saved. It parses each on first use.
type Catalogue struct {
	sources  map[int32]Source
	versions map[versionKey]int32

	mu     sync.Mutex
	parsed map[int32]outcome
	weight int
}

type outcome struct {
	schema *Schema
	err    error
}

// NewCatalogue returns the catalogue of some schemas. The versions resolve their references.
func NewCatalogue(entries []Entry, versions []Version) *Catalogue {
	c := &Catalogue{sources: map[int32]Source{}, versions: map[versionKey]int32{}, parsed: map[int32]outcome{}}
	for _, entry := range entries {
		c.sources[entry.ID] = entry.Source
	}
	for _, v := range versions {
		c.versions[versionKey{v.Subject, v.Version}] = v.ID
	}
	return c
}

// Len counts the schemas.
func (c *Catalogue) Len() int { return len(c.sources) }

// Schema returns the schema of an ID, or nil and no error if there is none.
func (c *Catalogue) Schema(id int32) (*Schema, error) {
	source, found := c.sources[id]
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
	if o.schema, o.err = Parse(source, c.resolve); o.err != nil {
		o.err = fmt.Errorf("the saved schema %d: %w", id, o.err)
	} else {
		c.weight += o.schema.Weight()
	}
	c.parsed[id] = o
	return o.schema, o.err
}

func (c *Catalogue) resolve(subject string, version int32) (Source, error) {
	id, known := c.versions[versionKey{subject, version}]
	source, found := c.sources[id]
	if !known || !found {
		return source, fmt.Errorf("version %d of %q was not saved", version, subject)
	}
	return source, nil
}
