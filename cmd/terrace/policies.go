package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

func newPoliciesCommand() *cobra.Command {
	return &cobra.Command{
		Use: "policies", Short: "List the policy keys, with their defaults and meanings", Args: arguments(0, 0),
		Long:    "List the policy keys of this release. Keys marked * are the operator's alone. No server is needed.",
		Example: "  terrace policies",
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys := admin.PolicyKeys()
			return show(cmd, keys, func(t *table) {
				t.row("KEY", "DEFAULT", "MEANING")
				for _, key := range keys {
					t.row(key.Key+when(key.Operator, "*"), key.Default, strings.ReplaceAll(key.Meaning, "`", ""))
				}
			})
		},
	}
}
