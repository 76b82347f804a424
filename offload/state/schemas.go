package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/schema"
)

// Schemas is a namespace's schema registry at one moment. It changes far less often than a State,
// which names it by its digest, so it is an object of its own, in sealed JSON:
//
//	<tenant>/<namespace>/state/<the State's directory>/schemas/<digest>.json
type Schemas struct {
	Version  int             `json:"version"`
	Entries  []SchemaEntry   `json:"schemas,omitempty"`
	Versions []SchemaVersion `json:"versions,omitempty"`
	Settings []SchemaSetting `json:"settings,omitempty"`
	// LastIDs has the greatest ID that was ever given out, for each block of IDs that has had one.
	LastIDs []int32 `json:"last_ids,omitempty"`
}

// SchemaEntry is what an ID means.
type SchemaEntry struct {
	ID int32 `json:"id"`
	// GUID is a digest of all the rest.
	GUID uuid.UUID `json:"guid"`
	schema.Source
	// Targets has the ID behind each of the references.
	Targets  []int32         `json:"targets,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
	RuleSet  json.RawMessage `json:"rule_set,omitempty"`
}

// SchemaVersion is one version of a subject.
type SchemaVersion struct {
	Subject string `json:"subject"`
	Version int32  `json:"version"`
	ID      int32  `json:"id"`
	Deleted bool   `json:"deleted,omitempty"`
	// Claimed is the number that it was registered under, if another cluster's version has taken that.
	Claimed int32 `json:"claimed,omitempty"`
	// Gone is no version: it tells other clusters that one was deleted for good.
	Gone bool `json:"gone,omitempty"`
	// ChangedMs decides between two clusters' changes.
	ChangedMs int64 `json:"changed_ms"`
}

// SchemaSetting is a mode or a config of a subject or, with no subject, of the registry.
type SchemaSetting struct {
	Subject string `json:"subject,omitempty"`
	Name    string `json:"name"`
	// Value is empty to tell other clusters that the setting was removed.
	Value     string `json:"value"`
	ChangedMs int64  `json:"changed_ms"`
}

// Empty reports whether the registry has no schema.
func (s *Schemas) Empty() bool { return len(s.Entries) == 0 }

// SealedSchemas is a Schemas as it is stored.
type SealedSchemas struct {
	// Digest is the SHA-256 of the object, in hex.
	Digest string
	data   []byte
}

// Seal returns the object that holds the registry.
func (s *Schemas) Seal() (SealedSchemas, error) {
	versioned := *s
	versioned.Version = formatVersion
	data, err := encode(versioned)
	if err != nil {
		return SealedSchemas{}, fmt.Errorf("the schemas: %w", err)
	}
	sum := sha256.Sum256(data)
	return SealedSchemas{hex.EncodeToString(sum[:]), data}, nil
}

func (d Dir) schemasPrefix(w Writer, incarnation uint64) string {
	return d.prefixOf(w, incarnation) + "schemas/"
}

func (d Dir) schemasKey(of State) string {
	return d.schemasPrefix(of.Writer, of.Incarnation) + of.Schemas + ".json"
}

// Schemas reads the registry that a state names. It is empty if the state names none.
func (d Dir) Schemas(ctx context.Context, store Reader, of State) (*Schemas, error) {
	if of.Schemas == "" {
		return &Schemas{}, nil
	}
	if strings.Trim(of.Schemas, "0123456789abcdef") != "" {
		return nil, fmt.Errorf("%w: the name of the schemas of %s is impossible", format.ErrDamaged, d)
	}
	key, saved := d.schemasKey(of), &Schemas{}
	data, err := store.Get(ctx, key, 0, maxObjectBytes)
	if err == nil {
		err = format.Unseal(data, formatVersion, saved)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return saved, nil
}

// SaveSchemas comes before the Save of a state, and does nothing if the previous one names the same
// object. It deletes those of that directory which neither names: someone may be reading the previous.
func (d Dir) SaveSchemas(ctx context.Context, store Store, previous, next State, sealed SealedSchemas) error {
	key := d.schemasKey(next)
	if next.Schemas == "" || key == d.schemasKey(previous) {
		return nil
	}
	if sealed.Digest != next.Schemas {
		return fmt.Errorf("the schemas of %s are not at hand, and its state cannot be saved in a new place without them", d)
	}
	stored, err := listSchemas(ctx, store, d.schemasPrefix(next.Writer, next.Incarnation))
	if err == nil && !slices.Contains(stored, version{key: key}) {
		err = store.Put(ctx, key, sealed.data)
	}
	if err != nil {
		return err
	}
	return deleteAll(ctx, store, slices.DeleteFunc(stored, func(v version) bool { return v.key == key || v.key == d.schemasKey(previous) }))
}

func listSchemas(ctx context.Context, store Reader, prefix string) (found []version, err error) {
	for key, err := range store.List(ctx, prefix) {
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return nil, err
		}
		found = append(found, version{key: key})
	}
	return found, nil
}

// schemasBeside lists the schemas in the directories of some states, and in a writer's first, which
// has no state if its first save was cut off.
func (d Dir) schemasBeside(ctx context.Context, store Reader, writer Writer, states []version) (found []version, err error) {
	prefixes := map[string]bool{d.schemasPrefix(writer, 0): true}
	for _, v := range states {
		prefixes[d.schemasPrefix(v.writer, v.incarnation)] = true
	}
	for prefix := range prefixes {
		stored, err := listSchemas(ctx, store, prefix)
		if err != nil {
			return nil, err
		}
		found = append(found, stored...)
	}
	return found, nil
}
