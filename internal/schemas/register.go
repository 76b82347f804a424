package schemas

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// Register returns the version of a subject that has a schema, and reports whether it had to be made.
func (s *Service) Register(ctx context.Context, n *tenancy.Namespace, subject string, p Proposal) (r Registered, made bool, err error) {
	c := &candidate{Proposal: p}
	err = s.change(ctx, n, adding, func(ctx context.Context, e *edit) (err error) {
		r, err = e.register(ctx, e.aliased(subject), c)
		made = len(e.changes) > 0
		return err
	})
	return r, made && err == nil, err
}

// Lookup returns the version of a subject that has a schema.
func (v *View) Lookup(ctx context.Context, subject string, p Proposal, filter Filter) (Registered, error) {
	subject, c := v.aliased(subject), &candidate{Proposal: p}
	if !v.has(subject, filter) {
		return Registered{}, noSubject(subject)
	}
	if err := v.prepare(ctx, subject, c); err != nil {
		return Registered{}, err
	}
	matches := v.matches(subject, c, filter)
	if len(matches) == 0 {
		return Registered{}, noSchema("under subject " + tenancy.Quote(subject))
	}
	return v.registered(matches[0])
}

// matches returns the versions that have a candidate, the latest first.
func (t *table) matches(subject string, c *candidate, filter Filter) []version {
	inheriting := t.inheriting(subject, c).GUID
	versions := slices.DeleteFunc(t.versions(subject, filter), func(v version) bool {
		e := t.byID[v.ID]
		return e == nil || e.GUID != c.entry.GUID && e.GUID != inheriting
	})
	slices.Reverse(versions)
	return versions
}

func (e *edit) register(ctx context.Context, subject string, c *candidate) (Registered, error) {
	if err := e.prepare(ctx, subject, c); err != nil {
		return Registered{}, err
	}
	// Serializers register whenever they start, so this works in every mode and on a passive copy.
	mode := e.mode(subject)
	for _, v := range e.matches(subject, c, Live) {
		if (c.ID <= 0 || c.ID == v.ID) && (c.Version <= 0 || c.Version == v.number) {
			return e.registered(v)
		} else if c.ID > 0 && c.ID != v.ID && mode != modeImport {
			return Registered{}, Refuse(CodeOtherID, "subject %s has this schema with ID %d, not %d", tenancy.Quote(subject), v.ID, c.ID)
		}
	}
	if err := e.mayRegister(subject, mode, c); err != nil {
		return Registered{}, err
	}
	number, err := e.numberFor(subject, mode, c)
	if err != nil {
		return Registered{}, err
	}
	entry := c.entry
	if mode != modeImport {
		entry = e.inheriting(subject, c)
		reasons, err := e.compare(ctx, subject, c, &entry, e.versions(subject, Live))
		if err != nil {
			return Registered{}, err
		} else if len(reasons) > 0 {
			return Registered{}, Refuse(CodeIncompatible, "the schema is incompatible with an earlier one of subject %s, whose compatibility is %s: %s",
				tenancy.Quote(subject), e.inherited(subject, settingCompatibility), strings.Join(reasons, "; "))
		}
	}
	if entry.ID, err = e.idFor(&entry, c.ID); err != nil {
		return Registered{}, err
	}
	if entry.ID > e.lastID(blockOf(entry.ID)) {
		e.put(record{LastID: entry.ID})
	}
	e.put(record{Schema: &entry})
	e.putVersion(state.SchemaVersion{Subject: subject, Version: number, ID: entry.ID})
	e.supersede(subject, number, entry.ID)
	r := e.describe(&entry)
	r.Subject, r.Version = subject, number
	return r, nil
}

func (e *edit) mayRegister(subject, mode string, c *candidate) error {
	if err := e.service.writable(e.namespace.ID, adding); err != nil {
		return err
	} else if err := e.mayChange(subject); err != nil {
		return err
	}
	switch quoted := tenancy.Quote(subject); {
	case mode == modeImport && c.ID <= 0:
		return Refuse(CodeNotPermitted, "subject %s is in mode IMPORT: give the schema's id, or set the mode to READWRITE", quoted)
	case mode != modeImport && c.ID > 0:
		return Refuse(CodeNotPermitted, "subject %s is not in mode IMPORT, so the request cannot choose an id", quoted)
	case mode != modeImport && c.refersToDeleted != nil:
		return Refuse(CodeInvalidSchema, "the schema refers to version %d of subject %s, which is deleted",
			c.refersToDeleted.Version, tenancy.Quote(c.refersToDeleted.Subject))
	case len(e.subjects[subject]) >= maxVersions:
		return Refuse(CodeNotPermitted, "a subject may have %d versions: delete some of %s with permanent=true", maxVersions, quoted)
	}
	return nil
}

func (e *edit) numberFor(subject, mode string, c *candidate) (int32, error) {
	latest, _ := e.at(subject, Latest, WithDeleted)
	switch {
	case c.Version > 0 && mode == modeImport:
		// An import may bring a soft-deleted version back, but gives no number a second meaning.
		if taken, found := e.at(subject, c.Version, WithDeleted); found && (taken.ID != c.ID || taken.Version != c.Version) {
			return 0, Refuse(CodeNotPermitted, "version %d of subject %s has schema %d already", c.Version, tenancy.Quote(subject), taken.ID)
		}
		return c.Version, nil
	case latest.number == math.MaxInt32:
		return 0, Refuse(CodeNotPermitted, "subject %s has used up its version numbers", tenancy.Quote(subject))
	case c.Version > 0 && c.Version != latest.number+1:
		return 0, Refuse(CodeInvalidSchema, "the next version of subject %s is %d, not %d", tenancy.Quote(subject), latest.number+1, c.Version)
	}
	return latest.number + 1, nil
}

// idFor gives no ID a second time, even once it has been deleted for good: records may still have it.
func (e *edit) idFor(entry *state.SchemaEntry, imported int32) (int32, error) {
	if imported > 0 {
		if other := e.byID[imported]; other != nil && other.GUID != entry.GUID {
			return 0, Refuse(CodeNotPermitted, "ID %d belongs to another schema, and cannot be overwritten", imported)
		}
		return imported, nil
	}
	if same := e.byGUID[entry.GUID]; same != nil {
		return same.ID, nil
	}
	block := blockIn(e.namespace)
	first, last := blockBounds(block)
	if e.lastID(block) == last {
		return 0, Refuse(CodeNotPermitted, "the registry has used up its IDs, from %d to %d: only imports are possible", first, last)
	}
	return max(first, e.lastID(block)+1), nil
}

// supersede removes the soft-deleted versions whose schema has been registered again.
func (e *edit) supersede(subject string, number, id int32) {
	old := slices.DeleteFunc(e.versions(subject, OnlyDeleted), func(v version) bool { return v.ID != id || v.number >= number })
	if len(old) == 0 {
		return
	}
	referrers := e.referrers(WithDeleted)
	e.erase(subject, slices.DeleteFunc(old, func(v version) bool { return len(referrers.ids[Use{subject, v.number}]) > 0 }))
}
