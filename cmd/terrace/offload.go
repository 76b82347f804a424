package main

import (
	"net/http"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

func newOffloadCommand() *cobra.Command {
	var free bool
	now := &cobra.Command{
		Use: "run TENANT/NAMESPACE[/TOPIC]", Short: "Seal the open ledgers, offload everything now, and wait", Args: arguments(1, 1),
		Example: "  terrace offload run acme/prod\n  terrace offload run acme/prod/orders --free",
		RunE: func(cmd *cobra.Command, args []string) error {
			path, topic, err := splitTopic(args[0])
			if err != nil {
				return err
			}
			results, err := callAPI[[]admin.TopicOffloaded](cmd, http.MethodPost, path+"/offload", admin.OffloadRequest{Topic: topic, Free: free})
			if err != nil {
				return err
			}
			return show(cmd, results, func(t *table) {
				t.row("TOPIC", "SEGMENTS", "OFFLOADED", "FREED")
				for _, result := range results {
					t.row(result.Topic, result.Segments, byteSize(result.Bytes), byteSize(result.FreedBytes))
				}
			})
		},
	}
	now.Flags().BoolVar(&free, "free", false, "drop the bookies' copies too, without waiting for offload.deletion-lag")
	return group("offload", "Move data to the object store ahead of the policy", now)
}
