package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/inspect"
)

// completionTimeout bounds the wait of a shell for a server's names.
var completionTimeout = 2 * time.Second

func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "completion SHELL", Short: "Print the completion script for bash, zsh or fish", Args: arguments(1, 1),
		Long: `Print the completion script for bash, zsh or fish. That of bash needs the package bash-completion.

It completes commands, flags and policy keys, and asks the server for the names of tenants,
namespaces, topics, groups, stores and nodes.`,
		Example: `  terrace completion bash > ~/.local/share/bash-completion/completions/terrace
  terrace completion zsh > "${fpath[1]}/_terrace"
  terrace completion fish > ~/.config/fish/completions/terrace.fish`,
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var script strings.Builder
			switch root := cmd.Root(); strings.ToLower(args[0]) {
			case "bash":
				err = root.GenBashCompletionV2(&script, true)
			case "zsh":
				err = root.GenZshCompletion(&script)
			case "fish":
				err = root.GenFishCompletion(&script, true)
			default:
				err = usageError(cmd, "%q is not bash, zsh or fish", args[0])
			}
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				return showJSON(cmd.OutOrStdout(), map[string]string{"script": script.String()})
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), script.String())
			return err
		},
	}
}

// A completer lists what an argument may be. A name that ends in a slash is only the start of one.
type completer func(cmd *cobra.Command, args []string, typed string) []string

// completers are found by an argument's name in a command's form.
var completers = map[string]completer{
	"TENANT":                   completeTenants,
	"TENANT/USER":              starting(completeTenants),
	"TENANT[/NAMESPACE]/USER":  starting(completeTenants),
	"TENANT/NAMESPACE":         completeNamespaces,
	"TENANT/NAMESPACE[/TOPIC]": completeTopics(completeNamespaces),
	"TENANT/NAMESPACE/TOPIC":   completeTopics(starting(completeNamespaces)),
	"TENANT/NAMESPACE/]TOPIC":  completeTopics(starting(completeNamespaces)),
	"STORE":                    completeList(storesPath, func(s admin.Store) string { return s.Name }),
	"GROUP":                    completeGroups,
	"NODE":                     completeNodes,
	"NODE|ID":                  completeNodes,
}

// flagChoices are the flags, of any command, that take one of a few words.
var flagChoices = map[string][]string{
	"output": {tableOutput, jsonOutput}, "input": {"lines", "whole", "json"}, "driver": {"aws", "minio", "file"},
	"mechanism": {"SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"}, "roles": {"broker", "bookie", "meta"},
	"log-level": {"debug", "info", "warn", "error"}, "log-format": {"text", "json", "auto"},
}

// addCompletion completes the arguments and flags of a command, and of all below it.
func addCompletion(cmd *cobra.Command) {
	for name, choices := range flagChoices {
		if cmd.Flags().Lookup(name) != nil || cmd.PersistentFlags().Lookup(name) != nil {
			_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
		}
	}
	for _, inner := range cmd.Commands() {
		addCompletion(inner)
	}
	if cmd.HasSubCommands() || cmd.ValidArgs != nil {
		return
	}
	form, others := argumentNames(cmd.Use), cmd.ValidArgsFunction
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		var name string
		if len(args) < len(form) {
			name = form[len(args)]
		}
		switch complete := completers[name]; {
		case complete != nil && cmd.Name() == "create" && name == "TENANT/NAMESPACE":
			return offer(cmd, starting(completeTenants), args, typed)
		case complete != nil && (cmd.Name() != "create" || strings.Contains(name, "/")):
			return offer(cmd, complete, args, typed)
		case others != nil:
			return others(cmd, args, typed)
		case name == "FILE" || name == "URL":
			return nil, cobra.ShellCompDirectiveDefault
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// argumentNames reads a command's form, and leaves out its flags with their values.
func argumentNames(use string) (names []string) {
	fields := strings.Fields(use)
	for i := 1; i < len(fields); i++ {
		name := fields[i]
		if strings.HasPrefix(name, "-") {
			i++
			continue
		}
		if optional, is := strings.CutPrefix(name, "["); is {
			name = strings.TrimSuffix(optional, "]")
		}
		names = append(names, name)
	}
	return names
}

// offer leaves out the names that a shell or a terminal would not take for plain text.
func offer(cmd *cobra.Command, complete completer, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	cmd.SetContext(ctx)
	names := slices.DeleteFunc(complete(cmd, args, typed), func(name string) bool {
		return !strings.HasPrefix(name, typed) || printable(name) != name || strings.ContainsAny(name, "$`\\\"'")
	})
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, "/") }) {
		return names, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeList offers nothing where the server refuses or is away, like every completer.
func completeList[Item any](path string, nameOf func(Item) string) completer {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string) {
		items, _ := callAPI[[]Item](cmd, http.MethodGet, path, nil)
		for _, item := range items {
			names = append(names, nameOf(item))
		}
		return names
	}
}

var (
	completeTenants    = completeList(tenantsPath, func(t admin.Tenant) string { return t.Name })
	completeNamespaces = completeList(namespacesPath, func(n admin.Namespace) string { return n.Name })
)

func starting(complete completer) completer {
	return func(cmd *cobra.Command, args []string, typed string) []string {
		names := complete(cmd, args, typed)
		for i := range names {
			names[i] += "/"
		}
		return names
	}
}

func completeTopics(namespaces completer) completer {
	return func(cmd *cobra.Command, args []string, typed string) []string {
		path, topic, err := splitTopic(typed)
		if err != nil || strings.Count(typed, "/") < 2 {
			return namespaces(cmd, args, typed)
		}
		return completeList(path+"/topics", func(t admin.Topic) string { return strings.TrimSuffix(typed, topic) + t.Name })(cmd, args, typed)
	}
}

func completeGroups(cmd *cobra.Command, args []string, typed string) (names []string) {
	path, err := namespacePath(args[0])
	if err != nil {
		return nil
	}
	page, _ := callAPI[inspect.Groups](cmd, http.MethodGet, path+"/groups?contains="+url.QueryEscape(typed), nil)
	for _, g := range page.Groups {
		names = append(names, g.ID)
	}
	return names
}

func completeNodes(cmd *cobra.Command, _ []string, _ string) (ids []string) {
	cluster, _ := callAPI[admin.Status](cmd, http.MethodGet, "/v1/cluster", nil)
	for _, node := range cluster.Nodes {
		ids = append(ids, fmt.Sprint(node.ID))
	}
	return ids
}
