// Terrace is a Kafka-compatible streaming server for many tenants, and the tool that administers it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

const (
	defaultServer  = "http://127.0.0.1:9680"
	serverVariable = "TERRACE_SERVER"
	// groupExamples of a group's commands lend it their first example.
	groupExamples = 4
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal asks for a clean stop, a second one ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run executes a command line, and returns the exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		// Further lines are indented, so that text inside an error cannot pass for a line of ours.
		lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
		for i := range lines {
			lines[i] = printable(strings.TrimSpace(lines[i]))
		}
		fmt.Fprintln(stderr, "terrace:", strings.Join(lines, "\n  "))
		return 1
	}
	return 0
}

func newRootCommand() *cobra.Command {
	root := group("terrace", "A Kafka-compatible streaming server for many tenants",
		newServeCommand(), newCertsCommand(), newTenantCommand(), newNamespaceCommand(), newClusterCommand(), newPoliciesCommand(), newRouteCommand(),
		newGeoCommand(), newStoreCommand(), newTopicCommand(), newOffloadCommand(), newArchiveCommand(), newUsageCommand(), newBookieCommand(), newMetaCommand(),
		newUserCommand(), newTokenCommand(), newOIDCCommand(), newApplyCommand(), newExportCommand(), newBenchCommand(),
		newProduceCommand(), newConsumeCommand(), newGroupCommand(), newDoctorCommand(), newVersionCommand(), newCompletionCommand(),
	)
	root.Example = `  terrace serve
  terrace tenant create acme
  terrace namespace create acme/prod retention.time=30d
  terrace produce acme/prod/orders hello
  terrace consume acme/prod/orders`
	root.Version = admin.Version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, "%v", err) })

	output := outputFormat(tableOutput)
	root.PersistentFlags().String("server", "", "a node's HTTP `URL` (default $"+serverVariable+", else "+defaultServer+")")
	root.PersistentFlags().VarP(&output, "output", "o", "table or json")
	addCredentialFlags(root)
	addCompletion(root)
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Example = "  terrace help namespace set"
	}
	return root
}

// group is a command that only holds others. Unlike cobra's own, it fails on a mistyped one.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return usageError(cmd, "unknown command %q (did you mean %s?)", args[0], strings.Join(similar, " or "))
			}
			return usageError(cmd, "unknown command %q", args[0])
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
