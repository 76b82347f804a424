package state

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
)

// keptVersions leaves a reader something to fall back on, and time to read what it has listed.
const keptVersions = 3

// Save writes a state as the next version of its writer's incarnation, and deletes all but the last few of those.
func (d Dir) Save(ctx context.Context, store Store, s State) error {
	s.Version = formatVersion
	older, err := d.append(ctx, store, d.prefixOf(s.Writer, s.Incarnation), uuid.New(), s)
	if err != nil {
		return err
	}
	return deleteAll(ctx, store, older[:max(0, len(older)+1-keptVersions)])
}

func (d Dir) append(ctx context.Context, store Store, prefix string, id uuid.UUID, object any) (older []version, err error) {
	data, err := encode(object)
	if err != nil {
		return nil, fmt.Errorf("the state of %s: %w", d, err)
	}
	if older, err = d.list(ctx, store, prefix); err != nil {
		return nil, err
	}
	sequence := uint64(1)
	if len(older) > 0 {
		sequence = older[len(older)-1].sequence + 1
	}
	return older, store.Put(ctx, versionKey(prefix, sequence, id), data)
}

// Remove deletes a writer's states, of every incarnation. If it made the last claim, the states of the clusters that it
// has stopped go too, and last of all the claims.
func (d Dir) Remove(ctx context.Context, store Store, writer Writer) error {
	claims, err := d.Claims(ctx, store)
	if err != nil {
		return err
	}
	versions, err := d.list(ctx, store, d.prefix())
	if err != nil {
		return err
	}
	owns := len(claims) > 0 && claims[len(claims)-1].Writer == writer
	var first, last []version
	for _, v := range versions {
		switch {
		case v.isClaim && owns:
			last = append(last, v)
		case v.writer == writer || owns && v.writer.ClusterID != writer.ClusterID:
			first = append(first, v)
		}
	}
	schemas, err := d.schemasBeside(ctx, store, writer, first)
	if err != nil {
		return err
	}
	return deleteAll(ctx, store, slices.Concat(schemas, first, last))
}

func deleteAll(ctx context.Context, store Store, versions []version) error {
	for _, v := range versions {
		if err := store.Delete(ctx, v.key); err != nil {
			return err
		}
	}
	return nil
}
