package main

import (
	"encoding/json"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
)

// archiveRecord is a record to print. A key or value that has a schema ID is decoded JSON.
type archiveRecord struct {
	archive.Record
	keySchema, valueSchema int32
	decodeErr              error // Why the value is as it was written.
}

// archiveDecoder turns keys and values into JSON with the archive's saved schemas. Nil leaves them alone.
type archiveDecoder struct {
	catalogues state.Catalogues
	catalogue  *schema.Catalogue
	partition  archive.Partition
	key, value []byte
	scratch    []byte

	undecoded int
	first     error
}

// begin readies it for a partition's records.
func (d *archiveDecoder) begin(cmd *cobra.Command, p archive.Partition) (err error) {
	if d == nil {
		return nil
	}
	previous := d.catalogue
	dir := state.Dir{Tenant: p.Tenant, Namespace: p.Namespace}
	if d.catalogue, err = d.catalogues.For(cmd.Context(), dir, p.TopicID); err != nil {
		return fmt.Errorf("--decode: %w", err)
	}
	if d.partition = p; d.catalogue != previous && d.catalogue.Len() == 0 {
		note(cmd, "note: %s has no saved schemas; `terrace offload run %s` saves those that it has", dir, dir)
	}
	return nil
}

// decode returns a record whose bytes are good until the next call. Keys are often plain, so one
// that does not decode is no fault.
func (d *archiveDecoder) decode(record archive.Record) archiveRecord {
	shown := archiveRecord{Record: record}
	if d == nil {
		return shown
	}
	if id, err := d.toJSON(&d.key, record.Key, record.Header(schema.KeyHeader)); err == nil && record.Key != nil {
		shown.Key, shown.keySchema = d.key, id
	}
	if record.Value == nil {
		return shown
	}
	id, err := d.toJSON(&d.value, record.Value, record.Header(schema.ValueHeader))
	if err == nil {
		shown.Value, shown.valueSchema = d.value, id
		return shown
	}
	if shown.decodeErr, d.undecoded = err, d.undecoded+1; d.first == nil {
		d.first = fmt.Errorf("offset %d of partition %d of %s: %w", record.Offset, d.partition.Index, archiveTopic(d.partition), err)
	}
	return shown
}

func (d *archiveDecoder) toJSON(into *[]byte, data, header []byte) (id int32, err error) {
	frame, err := schema.Unframe(data, header)
	if err != nil {
		return 0, err
	}
	s, id, err := d.catalogue.Find(frame.Name)
	if err != nil {
		return 0, err
	} else if s == nil {
		return 0, fmt.Errorf("no saved schema has the %s", frame.Name)
	}
	payload, err := s.Payload(frame, &d.scratch)
	if err == nil {
		*into, err = s.AppendJSON((*into)[:0], payload)
	}
	return id, err
}

// outcome is an error if any value was printed undecoded, since a pipeline that expects JSON has not had it.
func (d *archiveDecoder) outcome() error {
	if d == nil || d.undecoded == 0 {
		return nil
	}
	return fmt.Errorf("every record was printed, but %s as written, because decoding failed; the first is at %w",
		english.Plural(d.undecoded, "value", ""), d.first)
}

// showDecoded puts the decoded parts of a record into its line as JSON, and not as strings.
func (l *recordLine) showDecoded(record archiveRecord) {
	if l.KeySchemaID = record.keySchema; record.keySchema != 0 {
		l.Key = json.RawMessage(record.Key)
	}
	if l.ValueSchemaID = record.valueSchema; record.valueSchema != 0 {
		l.Value = json.RawMessage(record.Value)
	}
	if record.decodeErr != nil {
		l.DecodeError = record.decodeErr.Error()
	}
}
