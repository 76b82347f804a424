package parquet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	parquetgo "github.com/parquet-go/parquet-go"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/schema"
)

func framed(id byte, payload string) []byte { return append([]byte{0, 0, 0, 0, id}, payload...) }

// lookUp gives the sources the IDs from 1, and GUIDs that begin with those.
func lookUp(sources ...schema.Source) Lookup {
	return func(_ context.Context, name schema.Name) (*schema.Schema, int32, error) {
		id := name.ID + int32(name.GUID[0])
		if int(id) > len(sources) {
			return nil, 0, nil
		}
		s, err := schema.Parse(sources[id-1], nil)
		return s, id, err
	}
}

func runOf(t *testing.T, values ...[]byte) *Run {
	run, err := orders.Gather(generated(func(offset int64) archive.Record {
		return archive.Record{Time: noon, Value: values[offset]}
	}), Position{}, int64(len(values)))
	must(t, err)
	return run
}

func typedFile(t *testing.T, run *Run) []byte {
	records := run.byDay[noon.UnixMilli()/dayMs]
	data, err := encodeFile(3, records, run.decoder.newTable(records))
	must(t, err)
	return data
}

// typedCells returns the types of a file's typed columns, and each row's cells that are not null.
func typedCells(t *testing.T, data []byte) (types string, rows []string) {
	reader := parquetgo.NewReader(bytes.NewReader(data))
	paths := reader.Schema().Columns()[plainColumns:]
	for _, path := range paths {
		leaf, _ := reader.Schema().Lookup(path...)
		types += fmt.Sprintf("%s %s\n", path[0], leaf.Node.Type())
	}
	for {
		row := make([]parquetgo.Row, 1)
		if n, err := reader.ReadRows(row); n == 0 {
			if !errors.Is(err, io.EOF) {
				t.Fatal(err)
			}
			return types, rows
		}
		var cells []string
		for i, cell := range row[0][plainColumns:] {
			if text := cell.String(); cell.Kind() == parquetgo.FixedLenByteArray {
				cells = append(cells, fmt.Sprintf("%s=%x", paths[i][0], text))
			} else if !cell.IsNull() {
				cells = append(cells, paths[i][0]+"="+text)
			}
		}
		rows = append(rows, strings.Join(cells, " "))
	}
}

func TestTypedColumnsAcrossSchemas(t *testing.T) {
	run := runOf(t,
		framed(1, "\x0e"+"\x02\xfb"+"\x02"+"\x04"+"\x02\x02\x00"+"\x02n"+"\x02z"+"\x01"), framed(2, "\x00\x09\x00\x00\x00\x00\x00\x00\xf8\x3f\x12\x01x"),
		framed(3, `{"n":2.0,"ID":1,"id":1e30,"buyer":{"name":"o"}}`), framed(3, `{"n":"two"}`), framed(9, ""), []byte("plain"), nil)
	must(t, run.UseSchemas(t.Context(), lookUp(
		schema.Source{Type: schema.Avro, Text: `{"type":"record","name":"R","fields":[{"name":"n","type":"long"},
			{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
			{"name":"day","type":{"type":"int","logicalType":"date"}},{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
			{"name":"tags","type":{"type":"array","items":"int"}},{"name":"Buyer","type":{"type":"record","name":"B","fields":[{"name":"name","type":"string"}]}},
			{"name":"raw","type":"bytes"},{"name":"paid","type":"boolean"}]}`},
		schema.Source{Type: schema.Protobuf, Text: `syntax = "proto3"; message M { double n = 1; string at = 2; }`},
		schema.Source{Type: schema.JSON, Text: `{"properties":{"n":{"type":"integer"},"ID":{"type":"integer"},"id":{"type":"integer"},
			"buyer":{"properties":{"name":{"type":"string"}}}}}`})))
	const wantTypes = `schema_id INT(32,true)
decode_error STRING
value_n DOUBLE
value_price__decimal2 DECIMAL(38,2)
value_day__date DATE
value_at__timestamp TIMESTAMP(isAdjustedToUTC=true,unit=MICROS)
value_tags__json JSON
value_buyer_name STRING
value_raw__bytes BYTE_ARRAY
value_paid BOOLEAN
value_at STRING
value_id INT(64,true)
value_id_2 INT(64,true)
`
	want := []string{
		"schema_id=1 value_n=7 value_price__decimal2=fffffffffffffffffffffffffffffffb value_day__date=1 value_at__timestamp=2000 " +
			"value_tags__json=[1] value_buyer_name=n value_raw__bytes=z value_paid=true",
		"schema_id=2 value_n=1.5 value_at=x",
		"schema_id=3 value_n=2 value_buyer_name=o value_id=1",
		"schema_id=3 decode_error=at /n: got string, want integer",
		"schema_id=9 decode_error=no schema has this ID",
		"decode_error=it does not begin with a zero byte and a schema ID: use a schema registry's serializer",
		"",
	}
	data := typedFile(t, run)
	for _, file := range [][]byte{data, golden(t, "typed-v1.parquet", data)} {
		if types, rows := typedCells(t, file); types != wantTypes || !slices.Equal(rows, want) {
			t.Errorf("got\n%s%s", types, strings.Join(rows, "\n"))
		}
	}
}

func TestValuesWhoseSchemaIsInAHeader(t *testing.T) {
	headed := func(guid byte, indexes string, value []byte) archive.Record {
		name := append([]byte{1, guid, 16: 0}, indexes...)
		return archive.Record{Time: noon, Value: value, Headers: []archive.Header{{Key: schema.ValueHeader, Value: name}}}
	}
	records := []archive.Record{headed(1, "", []byte{14}), headed(2, "\x02\x02", []byte{8, 5}), headed(9, "", []byte{14}), headed(1, "", nil)}
	run, err := orders.Gather(generated(func(offset int64) archive.Record { return records[offset] }), Position{}, int64(len(records)))
	must(t, err)
	must(t, run.UseSchemas(t.Context(), lookUp(schema.Source{Type: schema.Avro, Text: `"long"`},
		schema.Source{Type: schema.Protobuf, Text: `syntax = "proto3"; message A {} message B { int32 n = 1; }`})))
	want := []string{"schema_id=1 value_decoded=7", "schema_id=2 value_n=5", "decode_error=no schema has this ID", ""}
	if _, rows := typedCells(t, typedFile(t, run)); !slices.Equal(rows, want) {
		t.Errorf("got %q", rows)
	}
}

func TestValuesWithoutSchemasGetNoColumns(t *testing.T) {
	run := runOf(t, framed(1, "a counter, perhaps"), []byte("plain"))
	must(t, run.UseSchemas(t.Context(), lookUp()))
	if types, rows := typedCells(t, typedFile(t, run)); types != "" || len(rows) != 2 {
		t.Errorf("got %q and %q", types, rows)
	}
	away := errors.New("the registry is away")
	if err := run.UseSchemas(t.Context(), func(context.Context, schema.Name) (*schema.Schema, int32, error) { return nil, 0, away }); !errors.Is(err, away) {
		t.Errorf("got %v", err)
	}
}

func TestTypedColumnsAreBoundedAndLoseNoRow(t *testing.T) {
	var (
		values  [][]byte
		sources []schema.Source
	)
	for id := range byte(100) {
		values = append(values, framed(100+id, ""))
	}
	for id := range byte(3) {
		var fields []string
		for i := range 200 {
			fields = append(fields, fmt.Sprintf("int32 s%df%d = %d;", id, i, i+1))
		}
		sources = append(sources, schema.Source{Type: schema.Protobuf, Text: `syntax = "proto3"; message M {` + strings.Join(fields, "") + "}"})
		values = append(values, framed(id+1, "\x00"), framed(id+1, "\x00"))
	}
	run, asked := runOf(t, values...), 0
	must(t, run.UseSchemas(t.Context(), func(ctx context.Context, name schema.Name) (*schema.Schema, int32, error) {
		asked++
		return lookUp(sources...)(ctx, name)
	}))
	run.decoder.decodedBytes = maxRunDecodedBytes - 10_000 // Enough for five values.
	types, rows := typedCells(t, typedFile(t, run))
	if asked != 3+maxRunUnknownIDs || strings.Count(types, "value_") != maxFileColumns || len(rows) != len(values) {
		t.Fatalf("%d IDs were asked for, and there are %d columns and %d rows", asked, strings.Count(types, "value_"), len(rows))
	}
	for row, want := range map[int]string{0: errUnknownID.Error(), 99: errOverLimits.Error(), 104: "value_s2f0=0", 105: errOverLimits.Error()} {
		if !strings.Contains(rows[row], want) {
			t.Errorf("row %d is %s, want %s", row, rows[row], want)
		}
	}
}
