package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/archiving"
)

func newArchiveRestoreCommand() *cobra.Command {
	var request admin.RestoreRequest
	cmd := &cobra.Command{
		Use:   "restore STORE TENANT/NAMESPACE",
		Short: "Attach an archived namespace to this cluster, without copying it",
		Long: `Brings back a namespace's topics, settings and offsets, and the group offsets last saved, from a
store that ` + "`terrace store create`" + ` has defined. The namespace is made if need be, and must have no topics.

It is read-only, and so safe beside the cluster that still writes there. Running it again catches up.
--take-over stops that cluster from writing to the archive, and lets producers go on here.`,
		Example: "  terrace archive restore cold acme/prod\n" +
			"  terrace archive restore cold acme/prod --to acme/audit\n" +
			"  terrace archive restore cold acme/prod --take-over",
		Args: arguments(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Store, request.Namespace = args[0], args[1]
			restored, err := callAPI[archiving.Restored](cmd, http.MethodPost, "/v1/restores", request)
			if err != nil {
				return err
			}
			defer warn(cmd, restored.Warnings)
			return show(cmd, restored, func(t *table) { drawRestored(t, restored) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.To, "to", "", "the namespace here (default: the same as in the archive)")
	flags.BoolVar(&request.TakeOver, "take-over", false, "write and delete there from now on, and stop any other cluster from that")
	flags.StringVar(&request.Cluster, "cluster", "", "the ID of the cluster to restore, where several have written under this name")
	flags.BoolVar(&request.AllowGaps, "allow-gaps", false, "go ahead although segments are missing; consumers pass over their offsets")
	flags.BoolVar(&request.ApplyRetention, "apply-retention", false, "with --take-over, let retention delete at once what has expired")
	return cmd
}

func drawRestored(t *table, restored archiving.Restored) {
	if len(restored.Topics) > 0 {
		t.row("TOPIC", "PARTITIONS", "OFFSETS", "SEGMENTS", "SIZE")
		for _, topic := range restored.Topics {
			var offsets int64
			for i, end := range topic.EndOffsets {
				offsets += end - topic.StartOffsets[i]
			}
			t.row(topic.Name, len(topic.EndOffsets), offsets, topic.Segments, byteSize(topic.Bytes))
		}
		t.row()
	}
	if !restored.Saved.IsZero() {
		t.row(fmt.Sprintf("settings and the offsets of %s are as saved at %s",
			english.Plural(restored.Groups, "group", ""), restored.Saved.Format(time.RFC3339)))
	}
	if restored.ReadOnly {
		t.row(restored.Namespace + " is read-only: run this again to catch up, or with --take-over to write to it")
	} else {
		t.row(restored.Namespace + " has taken the archive over, and takes writes")
	}
}
