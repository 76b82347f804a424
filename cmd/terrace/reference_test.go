package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/terrace/terrace/internal/docstest"
)

// helpAsMarkdown keeps what help texts write as plain text from being taken for markup.
var helpAsMarkdown = strings.NewReplacer("<", `\<`, "*", `\*`, "__", `\_\_`, "$", `\$`)

func flagTable(flags *pflag.FlagSet) string {
	var rows strings.Builder
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		takes, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + strings.Replace(takes, "stringArray", "string...", 1))
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		fallback := ""
		if !slices.Contains([]string{"", "0", "0s", "0B", "false", "[]"}, flag.DefValue) {
			fallback = docstest.Code(strings.Trim(flag.DefValue, "[]"))
		}
		rows.WriteString(docstest.Row(docstest.Code(name), fallback, helpAsMarkdown.Replace(usage)))
	})
	if rows.Len() == 0 {
		return ""
	}
	return docstest.Header("Flag", "Default", "Meaning") + rows.String()
}

// description keeps the layout of the paragraphs that have indented lines.
func description(cmd *cobra.Command) string {
	paragraphs := strings.Split(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".")), "\n\n")
	for i, paragraph := range paragraphs {
		if paragraphs[i] = helpAsMarkdown.Replace(paragraph); strings.Contains("\n"+paragraph, "\n ") {
			paragraphs[i] = "```text\n" + paragraph + "\n```"
		}
	}
	return strings.Join(paragraphs, "\n\n")
}

func TestCommandsPage(t *testing.T) {
	root := newRootCommand()
	var index, page strings.Builder
	index.WriteString(docstest.Header("Command", "Does"))
	eachCommand(root, func(cmd *cobra.Command) {
		if cmd == root || !cmd.IsAvailableCommand() {
			return
		}
		level := "###"
		if cmd.Parent() == root {
			level = "##"
			index.WriteString(docstest.Row(fmt.Sprintf("[`%s`](#terrace-%[1]s)", cmd.Name()), cmd.Short))
		}
		fmt.Fprintf(&page, "\n%s %s\n\n", level, cmd.CommandPath())
		if !cmd.HasSubCommands() && cmd.Use != cmd.Name() {
			fmt.Fprintf(&page, "`%s %s`\n\n", cmd.Parent().CommandPath(), cmd.Use)
		}
		fmt.Fprintln(&page, description(cmd))
		own := cmd.LocalFlags()
		if table := flagTable(own); table != "" {
			page.WriteString("\n" + table)
		}
		if !cmd.HasSubCommands() {
			fmt.Fprintf(&page, "\n```sh%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
		}
	})
	docstest.Want(t, "commands.md", "index", index.String())
	docstest.Want(t, "commands.md", "global flags", flagTable(root.PersistentFlags()))
	docstest.Want(t, "commands.md", "commands", page.String())
}
