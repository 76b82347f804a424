package schemas

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// View is a registry at one moment. Its methods take subjects that CleanSubject has passed.
type View struct {
	*table
	service   *Service
	namespace *tenancy.Namespace
}

// Read returns a view with every change that was made before the call.
func (s *Service) Read(ctx context.Context, n *tenancy.Namespace) (*View, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r := s.replicaOf(n.ID)
	t, err := s.catchUp(ctx, r, r.rounds.Load())
	if err != nil {
		return nil, err
	}
	return &View{t, s, n}, nil
}

// Subjects lists those with a prefix. One is deleted if all its versions are.
func (v *View) Subjects(prefix string, filter Filter) (names []string) {
	for name := range v.subjects {
		if strings.HasPrefix(name, prefix) && filter.passes(!v.has(name, Live)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Versions lists a subject's, in order.
func (v *View) Versions(subject string, filter Filter) (found []Registered, err error) {
	subject = v.aliased(subject)
	if !v.has(subject, min(filter, WithDeleted)) {
		return nil, noSubject(subject)
	}
	for _, version := range v.versions(subject, filter) {
		found = append(found, Registered{Subject: subject, Version: version.number, ID: version.ID, Deleted: version.Deleted})
	}
	return found, nil
}

// Uses lists the versions of the subjects with a prefix, in order, or only the latest of each.
func (v *View) Uses(prefix string, filter Filter, latestOnly bool) (uses []Use) {
	for _, subject := range v.Subjects(prefix, WithDeleted) {
		versions := v.versions(subject, filter)
		if latestOnly {
			versions = versions[max(0, len(versions)-1):]
		}
		for _, version := range versions {
			uses = append(uses, Use{subject, version.number})
		}
	}
	return uses
}

// Get returns the schema of one of the view's Uses.
func (v *View) Get(use Use) (Registered, error) {
	found, err := v.find(use.Subject, use.Version, WithDeleted)
	if err != nil {
		return Registered{}, err
	}
	return v.registered(found)
}

// Version returns one of a subject's, or the Latest.
func (v *View) Version(subject string, number int32, filter Filter) (Registered, error) {
	found, err := v.find(v.aliased(subject), number, filter)
	if err != nil {
		return Registered{}, err
	}
	return v.registered(found)
}

func (t *table) find(subject string, number int32, filter Filter) (version, error) {
	found, exists := t.at(subject, number, filter)
	switch {
	case exists:
		return found, nil
	case t.has(subject, filter):
		return found, noVersion(subject, number)
	}
	return found, noSubject(subject)
}

func (v *View) registered(of version) (Registered, error) {
	r, err := v.ByID(of.ID)
	r.Subject, r.Version, r.Deleted = of.Subject, of.number, of.Deleted
	return r, err
}

// ByID finds a schema until its last version is deleted for good.
func (v *View) ByID(id int32) (Registered, error) {
	if e := v.byID[id]; e != nil {
		return v.describe(e), nil
	}
	return Registered{}, noSchema(id)
}

// ByGUID is like ByID.
func (v *View) ByGUID(guid uuid.UUID) (Registered, error) {
	if e := v.byGUID[guid]; e != nil {
		return v.describe(e), nil
	}
	return Registered{}, noSchema(guid)
}

func (t *table) describe(e *state.SchemaEntry) Registered {
	r := Registered{ID: e.ID, GUID: e.GUID, Text: e.Text, References: t.references(e), Metadata: e.Metadata, RuleSet: e.RuleSet}
	if e.Type != schema.Avro {
		r.Type = e.Type
	}
	return r
}

// Serialized returns a schema's text as format=serialized has it.
func (v *View) Serialized(ctx context.Context, r Registered) (text string, err error) {
	if r.Type != schema.Protobuf {
		return r.Text, nil
	}
	parsed, err := v.parsedSchema(ctx, r.ID)
	if err == nil {
		err = v.service.work(ctx, v.namespace, func() { text = parsed.Serialized() })
	}
	return text, err
}

// UsesOf lists the versions that have an ID.
func (v *View) UsesOf(id int32, filter Filter) (uses []Use, err error) {
	if v.byID[id] == nil {
		return nil, noSchema(id)
	}
	for subject, versions := range v.subjects {
		for _, version := range versions {
			if version.ID == id && filter.passes(version.Deleted) {
				uses = append(uses, Use{subject, version.number})
			}
		}
	}
	slices.SortFunc(uses, func(a, b Use) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Version, b.Version))
	})
	return uses, nil
}

// ReferencedBy lists the IDs of the schemas that refer to a version.
func (v *View) ReferencedBy(subject string, number int32, filter Filter) (ids []int32, err error) {
	subject = v.aliased(subject)
	if number == Latest && v.has(subject, Live) {
		latest, _ := v.at(subject, Latest, Live)
		number = latest.number
	}
	target, err := v.find(subject, number, WithDeleted)
	if err != nil {
		return nil, err
	}
	ids = v.referrers(filter).ids[Use{subject, target.number}]
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// LatestWith returns the latest version whose metadata has some properties.
func (v *View) LatestWith(subject string, wanted map[string]string, filter Filter) (Registered, error) {
	subject = v.aliased(subject)
	if !v.has(subject, filter) {
		return Registered{}, noSubject(subject)
	}
	tried := map[int32]bool{}
	for _, version := range slices.Backward(v.versions(subject, filter)) {
		if tried[version.ID] {
			continue
		}
		tried[version.ID] = true
		has, fits := propertiesOf(v.byID[version.ID]), true
		for key, value := range wanted {
			fits = fits && has[key] == value
		}
		if fits {
			return v.registered(version)
		}
	}
	return Registered{}, noSchema("with that metadata")
}

func propertiesOf(e *state.SchemaEntry) map[string]string {
	var metadata struct{ Properties map[string]string }
	if e != nil && e.Metadata != nil {
		_ = json.Unmarshal(e.Metadata, &metadata) // What is not text is no property.
	}
	return metadata.Properties
}

// MaxID returns the greatest ID that was ever given out.
func (v *View) MaxID() (id int32) {
	for _, r := range v.records {
		id = max(id, r.LastID)
	}
	return id
}
