package inspect

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxDatumBytes is how much is shown of a key or a value, and the largest that is decoded.
	maxDatumBytes = 64 << 10
	// maxHeaderBytes is how much is shown of a header's key, and of its value.
	maxHeaderBytes = 1 << 10
	maxHeaders     = 32
)

// Datum is a key, a value or a part of a header.
type Datum struct {
	Encoding    string `json:"encoding" enum:"text,base64,json" doc:"json is decoded by a schema, and is a string so that its numbers stay exact"`
	Data        string `json:"data"`
	Bytes       int    `json:"bytes" doc:"Its size as it was written"`
	Truncated   bool   `json:"truncated,omitempty" doc:"Data is only its beginning"`
	SchemaID    int32  `json:"schema_id,omitempty"`
	DecodeError string `json:"decode_error,omitempty" doc:"Why what names a schema is shown as it was written"`
}

// A decoder shows one page's records.
type decoder struct {
	namespace tenancy.NamespaceID
	schemas   *schemas.Service // Nil decodes nothing.
	known     map[schema.Name]registered
}

// registered has no schema for a name that the registry lacks.
type registered struct {
	schema *schema.Schema
	id     int32
}

// find asks the registry once for each name.
func (d decoder) find(ctx context.Context, name schema.Name) (found registered, err error) {
	found, asked := d.known[name]
	if !asked {
		if found.schema, found.id, err = d.schemas.Find(ctx, d.namespace, name); err == nil {
			d.known[name] = found
		}
	}
	return found, err
}

func (d decoder) show(ctx context.Context, record recordbatch.Record) Record {
	shown := Record{
		Offset: record.Offset, TimeMs: record.Timestamp, HeaderCount: len(record.Headers),
		Key:   d.decode(ctx, record.Key, lastHeader(record, schema.KeyHeader)),
		Value: d.decode(ctx, record.Value, lastHeader(record, schema.ValueHeader)),
	}
	for _, h := range record.Headers[:min(len(record.Headers), maxHeaders)] {
		shown.Headers = append(shown.Headers, Header{*asWritten([]byte(h.Key), maxHeaderBytes), asWritten(h.Value, maxHeaderBytes)})
	}
	return shown
}

func lastHeader(record recordbatch.Record, key string) []byte {
	for _, header := range slices.Backward(record.Headers) {
		if header.Key == key {
			return header.Value
		}
	}
	return nil
}

// decode takes bytes that name no schema of the namespace for plain ones: many begin with a zero.
func (d decoder) decode(ctx context.Context, data, header []byte) *Datum {
	datum := asWritten(data, maxDatumBytes)
	frame, err := schema.Unframe(data, header)
	if err != nil || datum == nil || d.schemas == nil {
		return datum
	}
	found, err := d.find(ctx, frame.Name)
	var payload, scratch, decoded []byte
	switch {
	case err != nil:
		found.id, err = frame.Name.ID, errors.New("the schema registry did not answer")
	case found.schema == nil:
		return datum
	case len(data) > maxDatumBytes:
		err = fmt.Errorf("it has more than %d KiB", maxDatumBytes>>10)
	default:
		if payload, err = found.schema.Payload(frame, &scratch); err == nil {
			decoded, err = found.schema.AppendJSON(nil, payload)
		}
	}
	if datum.SchemaID = found.id; err != nil {
		datum.DecodeError = err.Error()
		return datum
	}
	shown := beginning(decoded, maxDatumBytes)
	datum.Encoding, datum.Data, datum.Truncated = "json", string(shown), len(shown) < len(decoded)
	return datum
}

// asWritten gives text only where that shows every byte.
func asWritten(data []byte, limit int) *Datum {
	if data == nil {
		return nil
	}
	invisible := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\r' && r != '\t' }
	if text := beginning(data, limit); utf8.Valid(text) && !bytes.ContainsFunc(text, invisible) {
		return &Datum{Encoding: "text", Data: string(text), Bytes: len(data), Truncated: len(text) < len(data)}
	}
	encoded := base64.StdEncoding.EncodeToString(data[:min(len(data), limit)])
	return &Datum{Encoding: "base64", Data: encoded, Bytes: len(data), Truncated: len(data) > limit}
}

// beginning does not cut a character of UTF-8 in two.
func beginning(data []byte, limit int) []byte {
	if len(data) <= limit {
		return data
	}
	end := limit
	for end > limit-utf8.UTFMax+1 && !utf8.RuneStart(data[end]) {
		end--
	}
	return data[:end]
}
