package main

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy"
)

const kafkaKeyPrefix = "topic."

// policyLevel is the cluster, the tenants or the namespaces, as the commands that they share see it.
type policyLevel struct {
	noun     string
	argument string // How a command names one, or "" for the cluster.
	sample   string
	path     func(name string) (string, error)
}

// target splits the arguments into the API's path and the rest.
func (l policyLevel) target(args []string) (path string, rest []string, err error) {
	name := ""
	if l.argument != "" {
		name, args = args[0], args[1:]
	}
	path, err = l.path(name)
	return path, args, err
}

func (l policyLevel) changeCommand(verb, form, short, example string, parse func([]string) (admin.PolicyChange, error)) *cobra.Command {
	names := len(strings.Fields(l.argument))
	return confirming(&cobra.Command{
		Use: words(verb, l.argument, form), Short: short, Args: arguments(names+1, anyNumber),
		Long:    short + ".\n`terrace policies` lists the keys. A change that would delete data says how much, and asks first.",
		Example: "  " + words("terrace", l.noun, verb, l.sample, example),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) (keys []string, _ cobra.ShellCompDirective) {
			for _, key := range tenancy.Keys() {
				if len(args) >= names {
					keys = append(keys, key.Name+when(verb == "set", "="))
				}
			}
			return keys, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			path, rest, err := l.target(args)
			if err != nil {
				return err
			}
			request, err := parse(rest)
			if err != nil {
				return err
			}
			return askFirst(cmd, func(confirm bool) error {
				request.Confirm = confirm
				return change(cmd, http.MethodPatch, path, request)
			})
		},
	})
}

func (l policyLevel) setCommand(example string) *cobra.Command {
	return l.changeCommand("set", "KEY=VALUE...", "Set policies, all or none", example, func(args []string) (admin.PolicyChange, error) {
		policies, err := parsePolicies(args)
		return admin.PolicyChange{Set: policies}, err
	})
}

func (l policyLevel) unsetCommand() *cobra.Command {
	return l.changeCommand("unset", "KEY...", "Return policies to their inherited values", "retention.time", func(args []string) (admin.PolicyChange, error) {
		return admin.PolicyChange{Unset: args}, nil
	})
}

func (l policyLevel) createCommand(collection, example string) *cobra.Command {
	return &cobra.Command{
		Use: "create " + l.argument + " [KEY=VALUE...]", Short: "Create a " + l.noun + ", with policies if you like", Args: arguments(1, anyNumber),
		Example: fmt.Sprintf("  terrace %[1]s create %[2]s\n  terrace %[1]s create %[2]s %[3]s", l.noun, l.sample, example),
		RunE: func(cmd *cobra.Command, args []string) error {
			policies, err := parsePolicies(args[1:])
			if err != nil {
				return err
			}
			return change(cmd, http.MethodPost, collection, admin.Creation{Name: args[0], Policies: policies})
		},
	}
}

// getCommand shows one of a level. The reply's policies follow whatever draw puts first.
func getCommand[Reply any](l policyLevel, draw func(*table, Reply) []admin.Setting) *cobra.Command {
	var all bool
	names := len(strings.Fields(l.argument))
	cmd := &cobra.Command{
		Use: words("get", l.argument), Short: "Show each policy, and where its value comes from", Args: arguments(names, names),
		Example: "  " + words("terrace", l.noun, "get", l.sample),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, _, err := l.target(args)
			if err != nil {
				return err
			}
			return query(cmd, path, func(t *table, reply Reply) { drawSettings(t, draw(t, reply), all) })
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "also show the topic.* keys that have Kafka's default")
	return cmd
}

func drawSettings(t *table, settings []admin.Setting, all bool) {
	t.row("POLICY", "VALUE", "FROM")
	for _, s := range settings {
		if all || !strings.HasPrefix(s.Key, kafkaKeyPrefix) || s.Source != string(tenancy.SourceDefault) {
			t.row(s.Key+when(s.Operator, "*"), s.Value+when(s.Used != "", " ("+s.Used+" used)"), s.Source)
		}
	}
}

func parsePolicies(args []string) (map[string]string, error) {
	policies := map[string]string{}
	for _, arg := range args {
		key, value, found := strings.Cut(arg, "=")
		if !found {
			return nil, fmt.Errorf("%q is not KEY=VALUE: write, for example, retention.time=7d, and quote a value that has a space", arg)
		}
		if _, twice := policies[key]; twice {
			return nil, fmt.Errorf("%q is given twice: keep one", key)
		}
		policies[key] = value
	}
	return policies, nil
}
