package parquet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
	parquetgo "github.com/parquet-go/parquet-go"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/schema"
)

const (
	// A run uses at most so many schemas, and so much memory for them. It stops asking after so many
	// IDs that do not exist, since any value that begins with a zero byte seems to name one.
	maxRunSchemas, maxRunSchemaBytes, maxRunUnknownIDs = 256, 64 << 20, 16
	// maxRunDecodedBytes bounds a run's values as JSON, and so the time and memory that decoding takes.
	maxRunDecodedBytes = 256 << 20
	// maxFileRoots bounds the schemas, and Protobuf messages, that give one file its columns.
	maxFileRoots   = 1024
	maxFileColumns = 512
)

var (
	errUnknownID  = errors.New("no schema has this ID")
	errOverLimits = errors.New("the run has passed its limits on schemas or on decoded bytes")
)

// Lookup returns the schema of a name and its ID, or nil if there is none. An error fails the run,
// which is tried again.
type Lookup func(ctx context.Context, name schema.Name) (*schema.Schema, int32, error)

// decoder is what a run knows of its values' schemas.
type decoder struct {
	schemas         map[schema.Name]foundSchema
	decodedBytes    int
	scratch, joined []byte
}

// foundSchema has no schema for a name that does not exist.
type foundSchema struct {
	schema *schema.Schema
	id     int32
}

// UseSchemas finds the schemas that the run's values name, so that Write adds typed columns. It
// changes neither the run's bounds nor the names of its files.
func (r *Run) UseSchemas(ctx context.Context, lookup Lookup) error {
	r.decoder.schemas = map[schema.Name]foundSchema{}
	var known, unknown, weight int
	for _, name := range r.namesByUse() {
		if known == maxRunSchemas || unknown == maxRunUnknownIDs || weight > maxRunSchemaBytes {
			break
		}
		found, id, err := lookup(ctx, name)
		if err != nil {
			return fmt.Errorf("finding the schema with the %s: %w", name, err)
		}
		if r.decoder.schemas[name] = (foundSchema{found, id}); found == nil {
			unknown++
		} else {
			known, weight = known+1, weight+found.Weight()
		}
	}
	return nil
}

func frameOf(record archive.Record) (schema.Frame, error) {
	return schema.Unframe(record.Value, record.Header(schema.ValueHeader))
}

func mayExist(name schema.Name) bool { return name.ID > 0 || name.GUID != uuid.Nil }

// namesByUse puts the most used first, so that stray values do not use up the limits before them.
func (r *Run) namesByUse() []schema.Name {
	uses := map[schema.Name]int{}
	for _, records := range r.byDay {
		for _, record := range records {
			if frame, _ := frameOf(record); record.Value != nil && mayExist(frame.Name) {
				uses[frame.Name]++
			}
		}
	}
	return slices.SortedFunc(maps.Keys(uses), func(a, b schema.Name) int {
		return cmp.Or(uses[b]-uses[a], bytes.Compare(a.GUID[:], b.GUID[:]), cmp.Compare(a.ID, b.ID))
	})
}

// table is the typed columns of one file.
type table struct {
	*decoder
	columns []column
	byName  map[string]int
	// layouts says where each root's fields go.
	layouts map[schema.Root]*layout
	cells   []parquetgo.Value
}

// layout mirrors the objects of a decoded value. A leaf has no members.
type layout struct {
	column  int
	members map[string]*layout
}

// newTable returns nil if no value has a known schema: such a file has only the plain columns.
func (d *decoder) newTable(records []archive.Record) *table {
	t := &table{decoder: d, byName: map[string]int{}, layouts: map[schema.Root]*layout{}}
	typed := false
	for _, record := range records {
		frame, _ := frameOf(record)
		s := d.schemas[frame.Name].schema
		if s == nil || record.Value == nil {
			continue
		}
		typed = true
		payload, err := s.Payload(frame, &d.joined)
		if err != nil {
			continue
		}
		if root, err := s.Root(payload); err == nil && t.layouts[root] == nil && len(t.layouts) < maxFileRoots {
			t.layouts[root] = t.place(root.Columns())
		}
	}
	if !typed {
		return nil
	}
	t.cells = make([]parquetgo.Value, len(t.columns))
	return t
}

// place finds or adds the columns for one root's fields.
func (t *table) place(fields []schema.Column) *layout {
	root, taken := &layout{column: -1}, map[string]bool{}
	for _, field := range fields {
		name := columnName(field, taken)
		index, found := t.byName[name]
		switch {
		case found:
			t.columns[index].widen(field.Kind)
		case len(t.columns) == maxFileColumns:
			continue
		default:
			index, t.byName[name] = len(t.columns), len(t.columns)
			t.columns = append(t.columns, column{name, field.Kind, field.Scale})
		}
		at := root
		for _, step := range field.Path {
			if at.members == nil {
				at.members = map[string]*layout{}
			}
			if at.members[step] == nil {
				at.members[step] = &layout{column: -1}
			}
			at = at.members[step]
		}
		at.column = index
	}
	return root
}

// appendCells completes a row. A value that does not decode keeps its row, and says why.
func (t *table) appendCells(row parquetgo.Row, record archive.Record) parquetgo.Row {
	clear(t.cells)
	var idCell, faultCell parquetgo.Value
	if record.Value != nil {
		frame, err := frameOf(record)
		if err == nil {
			if id := cmp.Or(frame.Name.ID, t.schemas[frame.Name].id); id != 0 || frame.Name.GUID == uuid.Nil {
				idCell = parquetgo.Int32Value(id)
			}
			err = t.decode(frame)
		}
		if err != nil {
			faultCell = parquetgo.ByteArrayValue([]byte(err.Error()))
		}
	}
	index := plainColumns
	for _, cells := range [][]parquetgo.Value{{idCell, faultCell}, t.cells} {
		for _, cell := range cells {
			defined := 1
			if cell.IsNull() {
				defined = 0
			}
			row, index = append(row, cell.Level(0, defined, index)), index+1
		}
	}
	return row
}

func (t *table) decode(frame schema.Frame) error {
	found, asked := t.schemas[frame.Name]
	s := found.schema
	switch {
	case s == nil && (asked || !mayExist(frame.Name)):
		return errUnknownID
	case s == nil || t.decodedBytes > maxRunDecodedBytes:
		return errOverLimits
	}
	payload, err := s.Payload(frame, &t.joined)
	if err != nil {
		return err
	}
	t.scratch, err = s.AppendJSON(t.scratch[:0], payload)
	if t.decodedBytes += len(t.scratch); err != nil {
		return err
	}
	root, _ := s.Root(payload) // The payload is valid.
	if t.layouts[root] == nil {
		return errOverLimits
	}
	t.fill(t.layouts[root], t.scratch)
	return nil
}

func (t *table) fill(at *layout, value json.RawMessage) {
	if at.column >= 0 {
		t.cells[at.column] = t.columns[at.column].cell(value)
		return
	}
	var members map[string]json.RawMessage
	_ = json.Unmarshal(value, &members) // What is not an object has no members.
	for name, member := range members {
		if inner := at.members[name]; inner != nil {
			t.fill(inner, member)
		}
	}
}
