package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy"
)

const tenantsPath = "/v1/tenants"

func newTenantCommand() *cobra.Command {
	level := policyLevel{noun: "tenant", argument: "TENANT", sample: "acme", path: func(name string) (string, error) {
		scope, err := tenancy.ParseTenant(name)
		return tenantsPath + "/" + scope.String(), err
	}}
	list := &cobra.Command{
		Use: "list", Short: "List the tenants", Args: arguments(0, 0), Example: "  terrace tenant list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return query(cmd, tenantsPath, func(t *table, tenants []admin.Tenant) {
				t.row("TENANT", "NAMESPACES", "TOPICS", "PARTITIONS")
				for _, tenant := range tenants {
					t.row(tenant.Name, len(tenant.Namespaces), tenant.Topics, tenant.Partitions)
				}
			})
		},
	}
	get := getCommand(level, func(t *table, tenant admin.Tenant) []admin.Setting {
		t.row("Tenant:", tenant.Name)
		t.row("Namespaces:", strings.Join(tenant.Namespaces, ", "))
		t.row("Topics:", tenant.Topics)
		t.row("Partitions:", tenant.Partitions)
		drawUsage(t, tenant.Usage, tenant.Warnings)
		return tenant.Policies
	})
	return group("tenant", "Manage tenants, whose namespaces inherit their policies",
		level.createCommand(tenantsPath, "quota.partitions=500"), list, get,
		level.setCommand("quota.partitions=500 retention.max-time=90d"), level.unsetCommand(),
		level.deleteCommand("Delete a tenant, its namespaces and all their data"),
	)
}
