package main

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/cluster"
)

const loseLocalStoreFlag = "lose-local-store"

func newClusterCommand() *cobra.Command {
	level := policyLevel{noun: "cluster", path: func(string) (string, error) { return "/v1/cluster/policies", nil }}
	status := &cobra.Command{
		Use: "status", Short: "Show every node, and any problems", Args: arguments(0, 0),
		Example: "  terrace cluster status\n  terrace cluster status --output json | jq -e .healthy",
		RunE:    func(cmd *cobra.Command, _ []string) error { return query(cmd, "/v1/cluster", drawStatus) },
	}
	forget := nodeCommand("cluster", "forget", http.MethodDelete, "/v1/cluster/nodes", "Take a retired node, which is down or stopped, off the list")
	forget.Flags().Bool(loseLocalStoreFlag, false, "go ahead though the node holds the store called local, whose segments are then lost")
	return group("cluster", "Show the cluster's state, and manage the policies that all tenants inherit",
		status, getCommand(level, func(_ *table, settings []admin.Setting) []admin.Setting { return settings }),
		level.setCommand("retention.max-time=90d ledger.age-floor=1m"), level.unsetCommand(),
		forget,
	)
}

// nodeCommand makes a change to one node of a collection.
func nodeCommand(noun, verb, method, collection, short string) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NODE", Short: short, Args: arguments(1, 1), Example: "  " + words("terrace", noun, verb, "2"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := strconv.ParseUint(args[0], 10, 31); err != nil {
				return fmt.Errorf("%q is not a node's ID: `terrace cluster status` lists them", args[0])
			}
			return change(cmd, method, collection+"/"+args[0]+when(switchedOn(cmd, loseLocalStoreFlag), "?lose_local_store=true"), nil)
		},
	}
}

func drawStatus(t *table, status admin.Status) {
	t.row("Cluster:", fmt.Sprintf("%s (%s)", status.Name, status.ID))
	if status.Healthy {
		t.row("Health:", "ok")
	}
	for _, problem := range status.Problems {
		t.row("Problem:", problem)
	}
	t.row("Tenants:", status.Tenants)
	t.row("Namespaces:", status.Namespaces)
	t.row("Topics:", status.Topics)
	t.row("Partitions:", status.Partitions)
	t.row()
	t.row("NODE", "STATE", "ROLES", "KAFKA", "PEER", "RACK", "PARTITIONS", "VERSION")
	for _, node := range status.Nodes {
		t.row(node.ID, node.State+when(node.Controller, ", controller"), strings.Join(node.Roles, ","),
			node.Listeners[cluster.DefaultListener], node.PeerAddr, node.Rack, node.Partitions, node.Version)
	}
	t.row()
	drawStorage(t, status.Storage)
}
