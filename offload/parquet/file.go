package parquet

import (
	"bytes"
	"reflect"

	parquetgo "github.com/parquet-go/parquet-go"

	"github.com/terrace/terrace/offload/archive"
)

// typedPageBytes is the buffer of each column in a file that may have hundreds.
const typedPageBytes = 32 << 10

// columns gives the schema. Rows are built by hand, which keeps null apart from empty.
type columns struct {
	Partition int32  `parquet:"partition"`
	Offset    int64  `parquet:"offset,delta"`
	Timestamp int64  `parquet:"timestamp,optional,timestamp(millisecond)"`
	Key       []byte `parquet:"key,optional,plain"`
	Value     []byte `parquet:"value,optional,plain"`
	Headers   []struct {
		Key   string `parquet:"key,plain"`
		Value []byte `parquet:"value,optional,plain"`
	} `parquet:"headers,list"`
}

// The leaves of columns, in order.
const (
	partitionColumn = iota
	offsetColumn
	timestampColumn
	keyColumn
	valueColumn
	headerKeyColumn
	headerValueColumn
	plainColumns
)

// encodeFile adds the columns of typed, unless that is nil.
func encodeFile(partition int32, records []archive.Record, typed *table) ([]byte, error) {
	var out bytes.Buffer
	plain := parquetgo.SchemaOf(columns{})
	options := []parquetgo.WriterOption{plain}
	if typed != nil {
		options = typed.fileOptions(plain)
	}
	writer := parquetgo.NewWriter(&out, append(options, parquetgo.Compression(&parquetgo.Snappy),
		parquetgo.KeyValueMetadata("terrace.version", "1"), parquetgo.DataPageStatistics(false),
		// Bounds are whole values, which may be large, and nobody searches by their order.
		parquetgo.SkipPageBounds("key"), parquetgo.SkipPageBounds("value"), parquetgo.SkipPageBounds("headers", "list", "element", "value"))...)
	rows := make([]parquetgo.Row, 1)
	for _, record := range records {
		if rows[0] = appendRow(rows[0][:0], partition, record); typed != nil {
			rows[0] = typed.appendCells(rows[0], record)
		}
		if _, err := writer.WriteRows(rows); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return out.Bytes(), err
}

func appendRow(row parquetgo.Row, partition int32, record archive.Record) parquetgo.Row {
	timestamp := parquetgo.NullValue().Level(0, 0, timestampColumn)
	if ms, known := timeMs(record); known {
		timestamp = parquetgo.Int64Value(ms).Level(0, 1, timestampColumn)
	}
	row = append(row,
		parquetgo.Int32Value(partition).Level(0, 0, partitionColumn), parquetgo.Int64Value(record.Offset).Level(0, 0, offsetColumn),
		timestamp, optional(record.Key, 0, 0, keyColumn), optional(record.Value, 0, 0, valueColumn))
	if len(record.Headers) == 0 {
		return append(row, optional(nil, 0, 0, headerKeyColumn), optional(nil, 0, 0, headerValueColumn))
	}
	for i, header := range record.Headers {
		row = append(row, parquetgo.ByteArrayValue([]byte(header.Key)).Level(min(i, 1), 1, headerKeyColumn))
	}
	for i, header := range record.Headers {
		row = append(row, optional(header.Value, min(i, 1), 1, headerValueColumn))
	}
	return row
}

// optional is bytes that may be null, inside depth lists.
func optional(data []byte, repetition, depth, column int) parquetgo.Value {
	if data == nil {
		return parquetgo.NullValue().Level(repetition, depth, column)
	}
	return parquetgo.ByteArrayValue(data).Level(repetition, depth+1, column)
}

// widerSchema is a schema with more fields after its own. A parquetgo.Group would sort them all.
type widerSchema struct {
	parquetgo.Node
	fields []parquetgo.Field
}

func (s widerSchema) Fields() []parquetgo.Field { return s.fields }

func (s widerSchema) GoType() reflect.Type { return reflect.TypeFor[map[string]any]() }

// fileOptions returns the schema with the typed columns, and how to write those.
func (t *table) fileOptions(plain *parquetgo.Schema) []parquetgo.WriterOption {
	wider := widerSchema{plain, append([]parquetgo.Field(nil), plain.Fields()...)}
	options := []parquetgo.WriterOption{parquetgo.PageBufferSize(typedPageBytes)}
	add := func(name string, node parquetgo.Node) {
		if node.Type().Kind() == parquetgo.ByteArray {
			node, options = parquetgo.Encoded(node, &parquetgo.Plain), append(options, parquetgo.SkipPageBounds(name))
		}
		wider.fields = append(wider.fields, parquetgo.Group{name: parquetgo.Optional(node)}.Fields()...)
	}
	add("schema_id", parquetgo.Int(32))
	add("decode_error", parquetgo.String())
	for _, c := range t.columns {
		add(c.name, c.node())
	}
	return append(options, parquetgo.NewSchema(plain.Name(), wider))
}
