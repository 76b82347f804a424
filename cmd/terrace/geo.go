package main

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/geo"
	"github.com/terrace/terrace/tenancy"
)

const remotesPath = "/v1/geo/remotes"

func newGeoCommand() *cobra.Command {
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
	remote := group("remote", "Link this cluster with others", newRemoteAddCommand(), list, newRemoteRemoveCommand())
	return group("geo", "Replicate namespaces between clusters", remote, newGeoStatusCommand(), newPromoteCommand())
}

func remotePath(name string) (string, error) {
	name, err := tenancy.ParseCluster(name)
	return remotesPath + segment(name), err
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
	cmd.Flags().StringVar(&authorityFile, "ca", "", "a file with that cluster's ca.crt")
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

func geoPath(namespace string) (string, error) {
	scope, err := tenancy.ParseNamespace(namespace)
	return "/v1/namespaces/" + scope.String() + "/geo", err
}

func newGeoStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status [NAMESPACE]", Short: "Show the backlog of each replicated namespace, to and from each remote", Args: arguments(0, 1),
		Example: "  terrace geo status\n  terrace geo status acme/prod --output json",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			path := "/v1/geo/status"
			if len(args) == 1 {
				if path, err = geoPath(args[0]); err != nil {
					return err
				}
			}
			return query(cmd, path, drawGeoStatus)
		},
	}
}

func drawGeoStatus(t *table, statuses []geo.NamespaceStatus) {
	if len(statuses) == 0 {
		t.row("nothing is replicated: see geo.clusters in `terrace policies`")
		return
	}
	var remarks []string
	t.row("NAMESPACE", "ROLE", "PRIMARY", "REMOTE", "STATE", "DIRECTION", "RECORDS", "BYTES", "SECONDS")
	for _, n := range statuses {
		for _, link := range n.Remotes {
			row := func(direction string, b *geo.LinkBacklog) {
				cells := []any{n.Namespace, n.Role, n.Primary, link.Cluster, link.State, direction, "", "", ""}
				if b != nil {
					cells = append(cells[:6], b.Records, byteSize(b.Bytes), fmt.Sprintf("%.1f", b.Seconds))
				}
				t.row(cells...)
			}
			if link.Cluster != n.Primary {
				row("out", &link.Outgoing)
			}
			if link.Cluster == n.Primary || n.Primary == "" {
				row("in", link.Incoming)
			}
			for _, remark := range remarksOn(link) {
				remarks = append(remarks, fmt.Sprintf("%s, %s: %s", n.Namespace, link.Cluster, remark))
			}
		}
		for _, warning := range n.Warnings {
			remarks = append(remarks, n.Namespace+": "+warning)
		}
	}
	if len(remarks) > 0 {
		t.row()
	}
	for _, remark := range remarks {
		t.row(remark)
	}
}

func remarksOn(link geo.LinkStatus) (remarks []string) {
	add := func(holds bool, format string, args ...any) {
		if holds {
			remarks = append(remarks, fmt.Sprintf(format, args...))
		}
	}
	add(link.Error != "", "%s", link.Error)
	add(link.State != geo.Linked && !link.LastContact.IsZero(), "last heard at %s", link.LastContact.UTC().Format(time.RFC3339))
	add(link.Outgoing.Problem != "", "not sending: %s", link.Outgoing.Problem)
	if link.Incoming != nil {
		add(link.Incoming.Problem != "", "not receiving: %s", link.Incoming.Problem)
	}
	for _, e := range link.Gaps {
		add(true, "gap at %s: offsets %d to %d of %s/%d were deleted before they were sent", e.Time.Format(time.RFC3339), e.From, e.To-1, e.Topic, e.Partition)
	}
	for _, e := range link.SetAside {
		add(true, "set aside at %s: offsets %d to %d of %s/%d are in topic %s", e.Time.Format(time.RFC3339), e.From, e.To-1, e.Topic, e.Partition, e.KeptIn)
	}
	return append(remarks, link.Notes...)
}

func newPromoteCommand() *cobra.Command {
	var request admin.PromoteRequest
	cmd := &cobra.Command{
		Use: "promote NAMESPACE", Short: "Make the cluster that is called the primary of an active-passive namespace", Args: arguments(1, 1),
		Long: `Make the cluster that is called the primary of an active-passive namespace.

It catches up, the present primary stops taking writes, and the last records, schemas and group offsets
are copied. Nothing is lost. With --force the present primary is not asked, and what it has not sent is missing.
The last transactions may then be committed in some partitions and not in others.`,
		Example: `  terrace geo promote acme/prod --server https://eu-west.example:9680
  terrace geo promote acme/prod --force`,
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := geoPath(args[0])
			if err != nil {
				return err
			}
			promoted, err := callAPI[admin.Promoted](cmd, http.MethodPost, path+"/promote", request)
			if err != nil {
				return err
			}
			defer warn(cmd, promoted.Warnings)
			return show(cmd, promoted, func(t *table) {
				if t.row(promoted.Message); promoted.Missing != nil && len(promoted.Missing.Partitions) > 0 {
					t.row()
					t.row("TOPIC", "PARTITION", "MISSING FROM", "THROUGH")
					for _, p := range promoted.Missing.Partitions {
						t.row(p.Topic, p.Partition, p.From, p.To-1)
					}
				}
			})
		},
	}
	cmd.Flags().BoolVar(&request.Force, "force", false, "fail over without the present primary, which is gone")
	cmd.Flags().StringVar(&request.Timeout, "timeout", "5m", "how long to wait for a planned switch")
	return cmd
}
