package main

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/inspect"
)

func newGroupCommand() *cobra.Command {
	lag := &cobra.Command{
		Use: "lag TENANT/NAMESPACE [GROUP]", Short: "Show how far each group is behind, or one group in each partition", Args: arguments(1, 2),
		Long: `Show how far each consumer group and share group is behind, or one group in each partition.
Lag counts offsets, so it includes the markers of transactions and records that compaction has removed.`,
		Example: "  terrace group lag acme/prod\n  terrace group lag acme/prod billing",
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := namespacePath(args[0])
			if err != nil {
				return err
			}
			filter, draw := url.Values{}, drawGroups
			if len(args) == 2 {
				if args[1] == "" {
					return usageError(cmd, "the group's name is empty")
				}
				filter.Set("group", args[1])
				draw = drawPositions
			}
			found, err := allGroups(cmd, path, filter)
			if err != nil {
				return err
			}
			defer warn(cmd, found.Warnings)
			return show(cmd, found, func(t *table) { draw(t, found.Groups) })
		},
	}
	return group("group", "Look at consumer groups and share groups; Kafka's own tools change them", lag)
}

// allGroups joins the pages of an answer.
func allGroups(cmd *cobra.Command, namespacePath string, filter url.Values) (inspect.Groups, error) {
	all := inspect.Groups{Groups: []inspect.Group{}}
	for {
		page, err := callAPI[inspect.Groups](cmd, http.MethodGet, namespacePath+"/groups?"+filter.Encode(), nil)
		all.Groups, all.Warnings = append(all.Groups, page.Groups...), append(all.Warnings, page.Warnings...)
		if err != nil || page.Next == "" {
			return all, err
		}
		filter.Set("after", page.Next)
	}
}

func drawGroups(t *table, groups []inspect.Group) {
	t.row("GROUP", "TYPE", "STATE", "MEMBERS", "PARTITIONS", "LAG")
	for _, g := range groups {
		t.row(g.ID, g.Type, g.State, g.MemberCount, g.PartitionCount, fmt.Sprint(g.Lag)+when(g.Error != "", " or more ("+g.Error+")"))
	}
}

func drawPositions(t *table, groups []inspect.Group) {
	known := func(number int64) string { return when(number >= 0, fmt.Sprint(number)) }
	drawGroups(t, groups)
	for _, g := range groups {
		t.row()
		t.row("TOPIC", "PARTITION", "OFFSET", "END", "LAG", "CLIENT")
		for _, p := range g.Partitions {
			t.row(p.Topic, p.Partition, known(p.Offset), known(p.EndOffset), known(p.Lag), p.ClientID+when(p.Held != "", "held: "+p.Held))
		}
		if more := g.PartitionCount - len(g.Partitions); more > 0 {
			t.row(fmt.Sprintf("and %d partitions with less lag", more))
		}
	}
}
