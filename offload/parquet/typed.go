package parquet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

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

// Lookup returns the schema of an ID, or nil if there is none. An error fails the run, which is
// tried again.
type Lookup func(ctx context.Context, id int32) (*schema.Schema, error)

// decoder is what a run knows of its values' schemas.
type decoder struct {
	schemas      map[int32]*schema.Schema // Nil for an ID that does not exist.
	decodedBytes int
	scratch      []byte
}

// UseSchemas finds the schemas that the run's values name, so that Write adds typed columns. It
// changes neither the run's bounds nor the names of its files.
func (r *Run) UseSchemas(ctx context.Context, lookup Lookup) error {
	r.decoder.schemas = map[int32]*schema.Schema{}
	var known, unknown, weight int
	for _, id := range r.idsByUse() {
		if known == maxRunSchemas || unknown == maxRunUnknownIDs || weight > maxRunSchemaBytes {
			break
		}
		found, err := lookup(ctx, id)
		if err != nil {
			return fmt.Errorf("finding the schema %d: %w", id, err)
		}
		if r.decoder.schemas[id] = found; found == nil {
			unknown++
		} else {
			known, weight = known+1, weight+found.Weight()
		}
	}
	return nil
}

// idsByUse puts the most used first, so that stray values do not use up the limits before them.
func (r *Run) idsByUse() []int32 {
	uses := map[int32]int{}
	for _, records := range r.byDay {
		for _, record := range records {
			if id, _, err := schema.Split(record.Value); err == nil && id > 0 {
				uses[id]++
			}
		}
	}
	ids := slices.Sorted(maps.Keys(uses))
	slices.SortStableFunc(ids, func(a, b int32) int { return uses[b] - uses[a] })
	return ids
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
		id, payload, _ := schema.Split(record.Value)
		s := d.schemas[id]
		if s == nil {
			continue
		}
		typed = true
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
func (t *table) appendCells(row parquetgo.Row, value []byte) parquetgo.Row {
	clear(t.cells)
	var idCell, faultCell parquetgo.Value
	if value != nil {
		id, payload, err := schema.Split(value)
		if err == nil {
			idCell, err = parquetgo.Int32Value(id), t.decode(id, payload)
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

func (t *table) decode(id int32, payload []byte) (err error) {
	s, asked := t.schemas[id]
	switch {
	case s == nil && (asked || id <= 0):
		return errUnknownID
	case s == nil || t.decodedBytes > maxRunDecodedBytes:
		return errOverLimits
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
