// Terrace is a Kafka-compatible streaming server for many tenants, and the tool that administers it.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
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
	root := group("terrace", "A Kafka-compatible streaming server for many tenants")
	addSection(root, "Running a cluster:",
		newServeCommand(), newDoctorCommand(), newClusterCommand(), newBookieCommand(), newMetaCommand(), newGeoCommand(), newBenchCommand())
	addSection(root, "Tenants:",
		newTenantCommand(), newNamespaceCommand(), newPoliciesCommand(), newRouteCommand(), newUsageCommand(), newApplyCommand(), newExportCommand())
	addSection(root, "Records:", newProduceCommand(), newConsumeCommand(), newTopicCommand(), newGroupCommand())
	addSection(root, "The archive:", newStoreCommand(), newOffloadCommand(), newArchiveCommand())
	addSection(root, "Logins:", newCertsCommand(), newUserCommand(), newTokenCommand(), newOIDCCommand())
	root.AddCommand(newVersionCommand(), newCompletionCommand())
	root.Example = `  terrace serve
  terrace tenant create acme
  terrace namespace create acme/prod retention.time=30d
  terrace produce acme/prod/orders hello
  terrace consume acme/prod/orders`
	addVersionFlag(root)
	root.PersistentPreRunE = refuseEmptyAim
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, "%v", err) })

	output := outputFormat(tableOutput)
	root.PersistentFlags().VarP(&output, "output", "o", "table or json")
	addTargetFlags(root)
	addCompletion(root)
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Example = "  terrace help namespace set"
		help.Args = func(_ *cobra.Command, args []string) error {
			cmd, rest, err := root.Find(args)
			if err == nil && len(rest) > 0 && cmd.HasSubCommands() {
				return unknownCommand(cmd, rest[0])
			}
			return err
		}
	}
	return root
}
