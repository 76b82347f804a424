package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

type recordPrinter func(out *bufio.Writer, record *kgo.Record) error

func (c *consumer) printer(cmd *cobra.Command) (recordPrinter, error) {
	switch asJSON := wantsJSON(cmd); {
	case asJSON && c.layout != "":
		return nil, usageError(cmd, "give either --format or --output json")
	case asJSON:
		return printRecordJSON, nil
	}
	formatter, err := kgo.NewRecordFormatter(cmp.Or(c.layout, `%v\n`))
	if err != nil {
		return nil, usageError(cmd, "--format: %v", err)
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

// printableLines is printable, but for line ends and tabs.
func printableLines(text string) string {
	var safe strings.Builder
	for {
		i := strings.IndexAny(text, "\n\t")
		if i < 0 {
			return safe.String() + printable(text)
		}
		safe.WriteString(printable(text[:i]) + text[i:i+1])
		text = text[i+1:]
	}
}

// printRecordJSON writes the form that `terrace archive cat` does.
func printRecordJSON(out *bufio.Writer, record *kgo.Record) error {
	line := archiveLine{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp.UnixMilli(),
		archivePair: newArchivePair(record.Key, record.Value), Headers: []archivePair{},
	}
	for _, header := range record.Headers {
		line.Headers = append(line.Headers, newArchivePair([]byte(header.Key), header.Value))
	}
	encoded, err := json.Marshal(line)
	if err != nil {
		return err
	}
	return writeJSON(out, encoded)
}
