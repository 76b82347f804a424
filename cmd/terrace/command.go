package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// groupExamples of a group's commands lend it their first example.
const groupExamples = 4

// group is a command that only holds others. Unlike cobra's own, it fails on a mistyped one.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			return unknownCommand(cmd, args[0])
		},
	}
	cmd.AddCommand(commands...)
	var examples []string
	for _, inner := range commands[:min(len(commands), groupExamples)] {
		if first, _, _ := strings.Cut(inner.Example, "\n"); !strings.HasSuffix(first, `\`) {
			examples = append(examples, first)
		}
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}

func unknownCommand(parent *cobra.Command, name string) error {
	if similar := parent.SuggestionsFor(name); len(similar) > 0 {
		return usageError(parent, "unknown command %q (did you mean %s?)", name, strings.Join(similar, " or "))
	}
	return usageError(parent, "unknown command %q", name)
}

// addSection adds commands, which the parent's help page lists under a title.
func addSection(parent *cobra.Command, title string, commands ...*cobra.Command) {
	parent.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		parent.AddCommand(cmd)
	}
}

func usageError(cmd *cobra.Command, format string, args ...any) error {
	return errors.New(fmt.Sprintf(format, args...) + ": see `" + cmd.CommandPath() + " --help`")
}

// anyNumber, as the most arguments that a command takes, sets no limit.
const anyNumber = -1

// arguments checks their number, and shows the command's form when it is wrong.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		form := cmd.Parent().CommandPath() + " " + cmd.Use
		switch {
		case len(args) < least:
			return fmt.Errorf("an argument is missing: the form is `%s`", form)
		case most != anyNumber && len(args) > most:
			return fmt.Errorf("%q is one argument too many: the form is `%s`", args[most], form)
		}
		return nil
	}
}
