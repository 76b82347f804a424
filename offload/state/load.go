package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/terrace/terrace/offload/internal/format"
)

// Saved is all that a directory's state/ says.
type Saved struct {
	// States has the latest of each writer's incarnations. Those that were taken over come first, then the older.
	States []State
	// Claims are in the order in which they were made.
	Claims []Claim
	// Unreadable names the objects that were passed over as damaged, or as too new.
	Unreadable []error
}

// Load reads the claims, and each directory's latest state that can be read.
func (d Dir) Load(ctx context.Context, store Reader) (Saved, error) {
	saved, err := d.load(ctx, store, d.prefix(), nil)
	slices.SortFunc(saved.States, func(a, b State) int {
		return cmp.Or(cmp.Compare(saved.lastClaimOf(a.Writer), saved.lastClaimOf(b.Writer)), a.Saved.Compare(b.Saved))
	})
	return saved, err
}

// Latest returns what a writer saved last, in any incarnation, or the zero State.
func (d Dir) Latest(ctx context.Context, store Reader, writer Writer) (State, error) {
	return d.latest(ctx, store, d.prefix(), writer)
}

// LatestOf is Latest for one incarnation.
func (d Dir) LatestOf(ctx context.Context, store Reader, writer Writer, incarnation uint64) (State, error) {
	return d.latest(ctx, store, d.prefixOf(writer, incarnation), writer)
}

func (d Dir) latest(ctx context.Context, store Reader, prefix string, writer Writer) (State, error) {
	saved, err := d.load(ctx, store, prefix, &writer)
	if err != nil || len(saved.States) == 0 {
		return State{}, err
	}
	return slices.MaxFunc(saved.States, func(a, b State) int { return a.Saved.Compare(b.Saved) }), nil
}

// load reads only one writer's states, unless that is nil.
func (d Dir) load(ctx context.Context, store Reader, prefix string, only *Writer) (saved Saved, err error) {
	versions, err := d.list(ctx, store, prefix)
	if err != nil {
		return Saved{}, err
	}
	found := map[string]bool{} // By directory.
	for _, v := range slices.Backward(versions) {
		if found[path.Dir(v.key)] || only != nil && (v.isClaim || v.writer != *only) {
			continue
		}
		data, err := store.Get(ctx, v.key, 0, maxObjectBytes)
		if errors.Is(err, fs.ErrNotExist) {
			continue // It has been deleted since it was listed.
		} else if err != nil {
			return Saved{}, err
		}
		if err := saved.add(v, data); err != nil {
			saved.Unreadable = append(saved.Unreadable, fmt.Errorf("%s: %w", v.key, err))
		} else if !v.isClaim {
			found[path.Dir(v.key)] = true
		}
	}
	slices.Reverse(saved.Claims)
	return saved, nil
}

func (s *Saved) add(v version, data []byte) error {
	if v.isClaim {
		var claim Claim
		err := format.Unseal(data, formatVersion, &claim)
		if err == nil {
			s.Claims = append(s.Claims, claim)
		}
		return err
	}
	decoded, err := decodeState(data, v.writer)
	if err == nil && decoded.Incarnation != v.incarnation {
		err = fmt.Errorf("%w: another incarnation saved it", format.ErrDamaged)
	}
	if err == nil {
		s.States = append(s.States, decoded)
	}
	return err
}
