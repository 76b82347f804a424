package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/geo"
)

func newGeoCommand() *cobra.Command {
	return group("geo", "Replicate namespaces between clusters", newRemoteCommand(), newGeoStatusCommand(), newPromoteCommand())
}

func geoPath(namespace string) (string, error) {
	path, err := namespacePath(namespace)
	return path + "/geo", err
}

func newGeoStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status [TENANT/NAMESPACE]", Short: "Show the backlog of each replicated namespace, to and from each remote", Args: arguments(0, 1),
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
		Use: "promote TENANT/NAMESPACE", Short: "Make the cluster at --server the primary of an active-passive namespace", Args: arguments(1, 1),
		Long: `Make the cluster at --server the primary of an active-passive namespace.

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
