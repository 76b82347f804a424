package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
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

func showJSON(out io.Writer, reply any) error {
	encoded, err := json.MarshalIndent(reply, "", "  ")
	if err != nil {
		return err
	}
	return writeJSON(out, encoded)
}

// writeJSON ends the line, and escapes the characters above ASCII that JSON allows and a terminal would obey.
func writeJSON(out io.Writer, encoded []byte) error {
	var safe bytes.Buffer
	for _, r := range string(encoded) + "\n" {
		if r == '\n' || strconv.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := safe.WriteTo(out)
	return err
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
