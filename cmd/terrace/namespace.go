package main

import (
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy"
)

const namespacesPath = "/v1/namespaces"

func namespacePath(name string) (string, error) {
	scope, err := tenancy.ParseNamespace(name)
	return namespacesPath + "/" + scope.String(), err
}

func newNamespaceCommand() *cobra.Command {
	level := policyLevel{noun: "namespace", argument: "TENANT/NAMESPACE", sample: "acme/prod", path: namespacePath}
	list := &cobra.Command{
		Use: "list [TENANT]", Short: "List the namespaces", Args: arguments(0, 1),
		Example: "  terrace namespace list\n  terrace namespace list acme",
		RunE: func(cmd *cobra.Command, args []string) error {
			path := namespacesPath
			if len(args) == 1 {
				path += "?tenant=" + url.QueryEscape(args[0])
			}
			return query(cmd, path, func(t *table, namespaces []admin.Namespace) {
				t.row("NAMESPACE", "TOPICS", "PARTITIONS", "KAFKA CLUSTER ID", "DEFAULT", "PAUSED")
				for _, n := range namespaces {
					t.row(n.Name, n.Topics, n.Partitions, n.ClusterID, when(n.Default, "yes"), when(n.Paused, "yes"))
				}
			})
		},
	}
	get := getCommand(level, func(t *table, n admin.Namespace) []admin.Setting {
		t.row("Namespace:", n.Name+when(n.Default, " (the default)"))
		t.row("Kafka cluster ID:", n.ClusterID)
		t.row("Topics:", n.Topics)
		if n.Paused && n.Usage == nil {
			t.row("Writes:", "paused")
		}
		if from := n.RestoredFrom; from != nil {
			t.row("Restored from:", from.Tenant+"/"+from.Namespace+" in store "+from.Store+when(from.ReadOnly, ", read-only"))
		}
		drawUsage(t, n.Usage, n.Warnings)
		return n.Policies
	})
	return group("namespace", "Manage namespaces, each a Kafka cluster of its own to its clients",
		level.createCommand(namespacesPath, "retention.time=30d"), list, get,
		level.setCommand("retention.time=7d offload.store=cold"), level.unsetCommand(),
		level.deleteCommand("Delete a namespace and all its data, in every tier"),
		newPauseCommand("pause", "Stop a namespace's writes at once; its consumers go on"),
		newPauseCommand("resume", "Let a paused namespace's producers go on"),
	)
}

func newPauseCommand(verb, short string) *cobra.Command {
	return &cobra.Command{
		Use: verb + " TENANT/NAMESPACE", Short: short, Args: arguments(1, 1), Example: "  terrace namespace " + verb + " acme/prod",
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := namespacePath(args[0])
			if err != nil {
				return err
			}
			return change(cmd, http.MethodPost, path+"/"+verb, nil)
		},
	}
}
