package main

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/geo"
	"github.com/terrace/terrace/tenancy"
)

const remotesPath = "/v1/geo/remotes"

func newRemoteCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the remotes, and call each", Args: arguments(0, 0), Example: "  terrace geo remote list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return query(cmd, remotesPath, func(t *table, remotes []geo.RemoteStatus) {
				t.row("REMOTE", "URLS", "NAMESPACES", "STATE", "ERROR")
				for _, r := range remotes {
					t.row(r.Name, strings.Join(r.URLs, ","), r.Namespaces, r.State, r.Error)
				}
			})
		},
	}
	return group("remote", "Link this cluster with others", newRemoteAddCommand(), list, newRemoteRemoveCommand())
}

func remotePath(name string) (string, error) {
	name, err := tenancy.ParseCluster(name)
	return remotesPath + pathElement(name), err
}

func newRemoteAddCommand() *cobra.Command {
	var request admin.RemoteRequest
	var authorityFile string
	cmd := &cobra.Command{
		Use: "add CLUSTER --url URL", Short: "Add another cluster by its --cluster-name, or change how it is reached", Args: arguments(1, 1),
		Long: `Add another cluster by its --cluster-name, or change how it is reached. Do this on each side.

No secret is stored. A broker proves itself with a short-lived pass that it signs with its node key,
and which the other cluster accepts for replication alone.`,
		Example: `  terrace geo remote add eu-west --url https://eu-west.example:9680 --ca eu-west-ca.crt
  terrace geo remote add eu-west --url http://127.0.0.1:9681    # between clusters without certificates`,
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := remotePath(args[0])
			switch {
			case err != nil:
				return err
			case len(request.URLs) == 0:
				return usageError(cmd, "--url is missing")
			case authorityFile != "":
				if request.CA, err = certs.ReadForeign(authorityFile); err != nil {
					return fmt.Errorf("--ca: %w", err)
				}
			}
			return change(cmd, http.MethodPut, path, request)
		},
	}
	cmd.Flags().StringSliceVar(&request.URLs, "url", nil, "the HTTP address of any of its nodes, or of a proxy for them; repeat it to give spares")
	cmd.Flags().StringVar(&authorityFile, "ca", "", "a `file` with that cluster's ca.crt")
	return cmd
}

func newRemoteRemoveCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "remove CLUSTER", Short: "Stop calling a cluster, and stop accepting it", Args: arguments(1, 1),
		Example: "  terrace geo remote remove eu-west",
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := remotePath(args[0])
			if err != nil {
				return err
			}
			return change(cmd, http.MethodDelete, path+when(force, "?force=true"), nil)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "also if a namespace lists it; what is not sent then goes on counting as that namespace's backlog")
	return cmd
}
