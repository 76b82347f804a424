package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

const (
	tableOutput = "table"
	jsonOutput  = "json"
)

// outputFormat is the value of --output, checked while the flags are parsed.
type outputFormat string

func (f *outputFormat) String() string { return string(*f) }
func (f *outputFormat) Type() string   { return "string" }

func (f *outputFormat) Set(text string) error {
	if text != tableOutput && text != jsonOutput {
		return errors.New("choose table or json")
	}
	*f = outputFormat(text)
	return nil
}

func wantsJSON(cmd *cobra.Command) bool { return cmd.Flag("output").Value.String() == jsonOutput }

// printable escapes what a terminal would obey or hide: control characters, direction marks, broken UTF-8.
func printable(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(r) && r != utf8.RuneError {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return safe.String()
}

// show prints a reply: as JSON, or as the table that draw makes of it.
func show(cmd *cobra.Command, reply any, draw func(*table)) error {
	if wantsJSON(cmd) {
		return showJSON(cmd.OutOrStdout(), reply)
	}
	t := &table{tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
	draw(t)
	return t.columns.Flush()
}

func showJSON(out io.Writer, reply any) error { return writeJSON(out, reply, "  ") }

// writeJSON ends the line, and escapes the characters that JSON allows and a terminal would obey.
func writeJSON(out io.Writer, value any, indent string) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	const lastPlain = '~' // The encoder has escaped what lies below a space.
	text := encoded.Bytes()
	if slices.Max(text) > lastPlain {
		text = escapeUnprintable(text)
	}
	_, err := out.Write(text)
	return err
}

func escapeUnprintable(encoded []byte) []byte {
	safe := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r == '\n' || strconv.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}

// table aligns rows. All text for a terminal passes through it, or through note.
type table struct{ columns *tabwriter.Writer }

// row adds a row, with a dash for each empty cell. A row of no cells starts a new table.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = printable(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t.columns, strings.Join(texts, "\t"))
}

// note writes a line to standard error, which keeps it out of JSON and pipes.
func note(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), printable(fmt.Sprintf(format, args...)))
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		note(cmd, "warning: %s", warning)
	}
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// when returns the text if the condition holds.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func words(parts ...string) string {
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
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
