package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	minBatchBytes = 1 << 10
	maxBatchBytes = 64 << 20
	// jsonGrowth is the most that escaping adds: \u0000 for one byte.
	jsonGrowth = 6
)

// produceInput says how arguments or standard input become records.
type produceInput struct {
	form, key, separator string
	headers              []string
	batchBytes           sizeFlag
}

func (in *produceInput) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&in.form, "input", "lines", "the form of standard input: lines, whole or json")
	flags.StringVarP(&in.key, "key", "k", "", "the key of every record")
	flags.StringVarP(&in.separator, "key-separator", "K", "", "`text` that ends the key, in each line or VALUE; \\t is a tab")
	flags.StringArrayVarP(&in.headers, "header", "H", nil, "a header for every record, `NAME=VALUE`; repeats")
	flags.Var(&in.batchBytes, "max-batch", "the largest batch, and so the largest record (default 1MiB)")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator")
}

func (in *produceInput) maxBytes() int { return cmp.Or(int(in.batchBytes), defaultBatchBytes) }

// records checks the flags, and returns the input. That ends after its first error.
func (in *produceInput) records(cmd *cobra.Command, values []string) (iter.Seq2[*kgo.Record, error], error) {
	var headers []kgo.RecordHeader
	for _, text := range in.headers {
		name, value, found := strings.Cut(text, "=")
		if !found || name == "" {
			return nil, usageError(cmd, "--header %q is not NAME=VALUE", text)
		}
		headers = append(headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	texts, parse, unit := inputLines(cmd.InOrStdin(), in.maxBytes()), in.parseText, "line"
	switch in.form = strings.ToLower(in.form); {
	case in.maxBytes() < minBatchBytes || in.maxBytes() > maxBatchBytes:
		return nil, usageError(cmd, "--max-batch must be from %s to %s", byteSize(minBatchBytes), byteSize(maxBatchBytes))
	case !slices.Contains([]string{"lines", "whole", "json"}, in.form):
		return nil, usageError(cmd, "--input %q is not lines, whole or json", in.form)
	case in.form != "lines" && (len(values) > 0 || in.separator != ""):
		return nil, usageError(cmd, "--input %s takes neither a VALUE nor --key-separator", in.form)
	case len(values) > 0:
		texts, unit = inputValues(values), "value"
	case in.form == "whole":
		texts, unit = inputWhole(cmd.InOrStdin(), in.maxBytes()), "record"
	case in.form == "json":
		texts, parse = inputLines(cmd.InOrStdin(), jsonGrowth*in.maxBytes()), parseRecordJSON
	}
	keyed := cmd.Flags().Changed("key")
	return func(yield func(*kgo.Record, error) bool) {
		number := 0
		for text, err := range texts {
			if number++; err == nil && unit == "line" && len(text) == 0 {
				continue
			}
			var record *kgo.Record
			if err == nil {
				record, err = parse(text)
			}
			if err != nil {
				yield(nil, fmt.Errorf("%s %d: %w", unit, number, err))
				return
			}
			if record.Headers = append(record.Headers, headers...); keyed {
				record.Key = []byte(in.key)
			}
			if !yield(record, nil) {
				return
			}
		}
	}, nil
}

var errRecordTooLarge = errors.New("it is too large: raise --max-batch, and the topic's max.message.bytes")

// inputLines drops a byte order mark, and each line's LF or CRLF.
func inputLines(from io.Reader, maxBytes int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		scanner := bufio.NewScanner(from)
		scanner.Buffer(nil, maxBytes)
		for mark := []byte("\ufeff"); scanner.Scan(); mark = nil {
			if !yield(bytes.Clone(bytes.TrimPrefix(scanner.Bytes(), mark)), nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(nil, errRecordTooLarge)
		} else if err != nil {
			yield(nil, err)
		}
	}
}

func inputWhole(from io.Reader, maxBytes int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		all, err := io.ReadAll(io.LimitReader(from, int64(maxBytes)+1))
		if len(all) > maxBytes {
			err = errRecordTooLarge
		}
		yield(all, err)
	}
}

func inputValues(values []string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for _, value := range values {
			if !yield([]byte(value), nil) {
				return
			}
		}
	}
}

func (in *produceInput) parseText(text []byte) (*kgo.Record, error) {
	if in.separator == "" {
		return &kgo.Record{Value: text}, nil
	}
	key, value, found := bytes.Cut(text, []byte(strings.ReplaceAll(in.separator, `\t`, "\t")))
	if !found {
		return nil, fmt.Errorf("no %q ends its key", in.separator)
	}
	return &kgo.Record{Key: key, Value: value}, nil
}

// inputPair reads a recordPair.
type inputPair struct {
	Key         json.RawMessage `json:"key"`
	KeyBase64   []byte          `json:"key_base64"`
	Value       json.RawMessage `json:"value"`
	ValueBase64 []byte          `json:"value_base64"`
}

// parseRecordJSON ignores where a record was, and keeps its time.
func parseRecordJSON(text []byte) (*kgo.Record, error) {
	var line struct {
		inputPair
		Headers                  []inputPair
		Timestamp                int64
		Topic, Partition, Offset any
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&line)
	if err == nil && (decoder.More() || line.Value == nil && line.ValueBase64 == nil) {
		err = errors.New("it is not one object with a value")
	}
	if err != nil {
		return nil, fmt.Errorf(`%w: write {"key": "k", "value": "v"}, or use --input lines to send JSON as it is`, err)
	}
	record := &kgo.Record{Key: datum(line.Key, line.KeyBase64), Value: datum(line.Value, line.ValueBase64)}
	if line.Timestamp > 0 {
		record.Timestamp = time.UnixMilli(line.Timestamp)
	}
	for _, header := range line.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{
			Key: string(datum(header.Key, header.KeyBase64)), Value: datum(header.Value, header.ValueBase64),
		})
	}
	return record, nil
}

// datum is a string's text, nil for null, and any other JSON as it was written.
func datum(written json.RawMessage, binary []byte) []byte {
	var text string
	switch {
	case written == nil || string(written) == "null":
		return binary
	case json.Unmarshal(written, &text) == nil:
		return []byte(text)
	}
	return written
}
