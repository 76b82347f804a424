package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

type recordPrinter func(out *bufio.Writer, record *kgo.Record) error

// formatPrinter prints by a --format string. A pipe gets the bytes as they are, and a terminal gets them escaped.
func formatPrinter(cmd *cobra.Command, layout string) (recordPrinter, error) {
	formatter, err := kgo.NewRecordFormatter(layout)
	if err != nil {
		return nil, fmt.Errorf("--format: %w; `terrace archive cat --help` lists what it takes", err)
	}
	terminal := isTerminal(cmd.OutOrStdout())
	return func(out *bufio.Writer, record *kgo.Record) error {
		text := formatter.AppendRecord(out.AvailableBuffer(), record)
		if terminal {
			text = []byte(printableLines(string(text)))
		}
		_, err := out.Write(text)
		return err
	}, nil
}

// recordLine is a record in JSON Lines.
type recordLine struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp int64  `json:"timestamp"` // Unix milliseconds, or -1.
	recordPair
	Headers []recordPair `json:"headers"`
	Aborted bool         `json:"aborted,omitempty"`
	// With --decode, a key or value that has a schema ID is JSON of any type.
	KeySchemaID   int32  `json:"key_schema_id,omitempty"`
	ValueSchemaID int32  `json:"value_schema_id,omitempty"`
	DecodeError   string `json:"decode_error,omitempty"`
}

// recordPair is a key and a value. Each is a string or null, unless it is not UTF-8: then it
// is under the name that ends in _base64.
type recordPair struct {
	Key         any    `json:"key,omitempty"`
	KeyBase64   []byte `json:"key_base64,omitempty"`
	Value       any    `json:"value,omitempty"`
	ValueBase64 []byte `json:"value_base64,omitempty"`
}

func newRecordLine(record *kgo.Record) recordLine {
	line := recordLine{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp.UnixMilli(),
		recordPair: newRecordPair(record.Key, record.Value), Headers: []recordPair{},
	}
	for _, header := range record.Headers {
		line.Headers = append(line.Headers, newRecordPair([]byte(header.Key), header.Value))
	}
	return line
}

func (l recordLine) print(out io.Writer) error { return writeJSON(out, l, "") }

func newRecordPair(key, value []byte) (pair recordPair) {
	pair.Key, pair.KeyBase64 = textOrBinary(key)
	pair.Value, pair.ValueBase64 = textOrBinary(value)
	return pair
}

func textOrBinary(data []byte) (text any, binary []byte) {
	switch {
	case data == nil:
		return json.RawMessage("null"), nil
	case utf8.Valid(data):
		return string(data), nil
	}
	return nil, data
}
