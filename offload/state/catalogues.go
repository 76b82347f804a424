package state

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/schema"
)

// Catalogues finds the saved schemas that a topic's records were written with. It keeps one
// namespace's at a time, so topics are best asked for in order. It has one user at a time.
type Catalogues struct {
	Store Reader

	dir       Dir
	states    []State
	digest    string
	catalogue *schema.Catalogue
}

// For returns an empty catalogue if none was saved. Clusters that wrote under one name may have
// given one ID to different schemas, so the last that had the topic counts.
func (c *Catalogues) For(ctx context.Context, dir Dir, topic uuid.UUID) (*schema.Catalogue, error) {
	if dir != c.dir {
		saved, err := dir.Load(ctx, c.Store)
		if err != nil {
			return nil, err
		}
		c.dir, c.states, c.catalogue = dir, saved.States, nil
	}
	var chosen State
	hadTopic := false
	for _, s := range c.states {
		has := slices.ContainsFunc(s.Topics, func(t Topic) bool { return t.ID == topic }) ||
			slices.ContainsFunc(s.Deleted, func(t DeletedTopic) bool { return t.ID == topic })
		if has || !hadTopic {
			chosen, hadTopic = s, has
		}
	}
	if c.catalogue == nil || c.digest != chosen.Schemas {
		saved, err := dir.Schemas(ctx, c.Store, chosen)
		if err != nil {
			return nil, err
		}
		var entries []schema.Entry
		for _, e := range saved.Entries {
			entries = append(entries, schema.Entry{ID: e.ID, GUID: e.GUID, Source: e.Source, Targets: e.Targets})
		}
		c.digest, c.catalogue = chosen.Schemas, schema.NewCatalogue(entries)
	}
	return c.catalogue, nil
}
