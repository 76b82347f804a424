package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/node"
)

func newMetaRestoreCommand() *cobra.Command {
	var config node.Config
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Fill an empty metadata store from a backup, with every node stopped", Args: arguments(1, 1),
		Long: `Fill an empty metadata store from a backup, with every node stopped.

Move each node's meta/ directory away first. Restore on one node and start that without
--meta-cluster; the others then --join it. The bookies keep their data.`,
		Example: "  terrace meta restore terrace.backup --data-dir /srv/terrace --node-id 1",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := applyVariables(cmd.LocalFlags()); err != nil {
				return err
			}
			if len(config.Etcd) == 0 {
				config.CertsDir = "" // The member opens no port, and the variable may name an operator's directory.
			}
			backup, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer backup.Close()
			log, err := newLogger(cmd.ErrOrStderr(), "warn", "auto")
			if err != nil {
				return err
			}
			stop := showProgress(cmd, func() string { return byteSize(position(backup)) + " of the backup read" })
			identity, err := node.Restore(cmd.Context(), config, backup, log)
			if stop(); err != nil {
				return err
			}
			outcome := admin.Outcome{Message: fmt.Sprintf("restored the metadata of cluster %s (%s)", identity.Name, identity.ClusterID)}
			return show(cmd, outcome, func(t *table) { t.row(outcome.Message) })
		},
	}
	cmd.Flags().StringVar(&config.DataDir, "data-dir", "./data", "the data directory of the node that is to hold the metadata")
	cmd.Flags().Int32Var(&config.NodeID, "node-id", 1, "that node's ID")
	cmd.Flags().StringSliceVar(&config.Etcd, "etcd", nil, "client URLs of an external etcd, to restore into instead")
	cmd.Flags().StringVar(&config.CertsDir, certsDirFlag, "", "a node's directory from terrace certs, to reach an external etcd with")
	cmd.Flags().BoolVar(&config.AllowAnonymous, "allow-anonymous", false, "with --certs-dir, reach an etcd beyond loopback without authentication")
	cmd.Flags().BoolVar(&config.AllowPlaintext, "allow-plaintext", false, "with --certs-dir, reach an etcd beyond loopback without encryption")
	return cmd
}
