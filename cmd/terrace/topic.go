package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

// splitTopic reads tenant/namespace[/topic], and returns the namespace's path in the API.
func splitTopic(address string) (path, topic string, err error) {
	if parts := strings.SplitN(address, "/", 3); len(parts) == 3 {
		address, topic = parts[0]+"/"+parts[1], parts[2]
	}
	path, err = namespacePath(address)
	return path, topic, err
}

func newTopicCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list TENANT/NAMESPACE", Short: "List a namespace's topics, with their size in each tier", Args: arguments(1, 1),
		Example: "  terrace topic list acme/prod",
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := namespacePath(args[0])
			if err != nil {
				return err
			}
			return query(cmd, path+"/topics", func(t *table, topics []admin.Topic) {
				t.row("TOPIC", "PARTITIONS", "SEGMENTS", "HOT", "COLD")
				for _, topic := range topics {
					if topic.Error != "" {
						t.row(topic.Name, topic.Partitions, "?", "?", "? ("+topic.Error+")")
					} else {
						t.row(topic.Name, topic.Partitions, topic.Segments, byteSize(topic.HotBytes), byteSize(topic.ColdBytes))
					}
				}
			})
		},
	}
	describe := &cobra.Command{
		Use: "describe TENANT/NAMESPACE/TOPIC", Short: "Show a topic's segments, and the tier that holds each", Args: arguments(1, 1),
		Long: `Show a topic's segments, and the tier that holds each:

  open  a ledger on the bookies that is still written to
  hot   a sealed ledger on the bookies
  both  offloaded, while the bookies' copy waits out offload.deletion-lag
  cold  in the object store alone
  kept  dropped by retention, and in the object store for offload.keep`,
		Example: "  terrace topic describe acme/prod/orders",
		RunE: func(cmd *cobra.Command, args []string) error {
			path, topic, err := splitTopic(args[0])
			if err != nil || topic == "" {
				return fmt.Errorf("%q is not a topic's address: write tenant/namespace/topic, such as acme/prod/orders", args[0])
			}
			return query(cmd, path+"/topics"+pathElement(topic), drawTopic)
		},
	}
	return group("topic", "Look at topics; Kafka's own tools create and change them", list, describe)
}

func drawTopic(t *table, topic admin.Topic) {
	t.row("Topic:", topic.Name)
	t.row("ID:", topic.ID)
	t.row("Hot:", byteSize(topic.HotBytes))
	t.row("Cold:", byteSize(topic.ColdBytes))
	if topic.KeptBytes > 0 {
		t.row("Kept:", byteSize(topic.KeptBytes))
	}
	for _, name := range slices.Sorted(maps.Keys(topic.Configs)) {
		t.row("Config:", name+"="+topic.Configs[name])
	}
	t.row()
	t.row("PARTITION", "BROKER", "EPOCH", "START", "END", "SEGMENTS")
	for _, p := range topic.Details {
		t.row(p.Index, p.Broker, p.Epoch, p.StartOffset, p.EndOffset, len(p.Segments))
	}
	if topic.Segments == 0 && topic.KeptBytes == 0 {
		return
	}
	t.row()
	t.row("PARTITION", "OFFSETS", "SIZE", "NEWEST RECORD", "TIER", "STORE")
	for _, p := range topic.Details {
		for _, s := range slices.Concat(p.Kept, p.Segments) {
			newest := when(s.MaxTimeMs >= 0, time.UnixMilli(s.MaxTimeMs).UTC().Format(time.RFC3339))
			t.row(p.Index, fmt.Sprintf("%d-%d", s.BaseOffset, s.EndOffset-1), byteSize(s.Bytes), newest, s.Tier, s.Store)
		}
	}
}
