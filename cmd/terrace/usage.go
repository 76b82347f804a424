package main

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/usage"
)

func newUsageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "usage [TENANT]", Short: "Show who holds the disks, largest first, against their quotas", Args: arguments(0, 1),
		Example: "  terrace usage\n  terrace usage acme\n  terrace usage --bookie 2",
		RunE: func(cmd *cobra.Command, args []string) error {
			values, draw := url.Values{}, drawReport
			if len(args) == 1 {
				if args[0] == "" {
					return usageError(cmd, "the tenant's name is empty")
				}
				values.Set("tenant", args[0])
			}
			if bookie := cmd.Flag("bookie"); bookie.Changed {
				values.Set("bookie", bookie.Value.String())
				draw = drawHolders
			}
			return query(cmd, "/v1/usage?"+values.Encode(), draw)
		},
	}
	cmd.Flags().String("bookie", "", "show who holds one bookie, named by its `NODE` or its ID")
	return cmd
}

func drawReport(t *table, report usage.Report) {
	drawStorageQuotas(t, "NAMESPACE", report.Namespaces)
	t.row()
	drawStorageQuotas(t, "TENANT", report.Tenants)
	if len(report.Disks) > 0 {
		t.row()
		drawDisks(t, report.Disks)
	}
	reasons := slices.DeleteFunc(slices.Clone(report.Namespaces), func(u usage.Usage) bool { return u.Reason == "" })
	if len(reasons) > 0 {
		t.row()
	}
	for _, u := range reasons {
		t.row(u.Name+":", u.Reason)
	}
}

func drawStorageQuotas(t *table, heading string, all []usage.Usage) {
	t.row(heading, "HOT", "TOTAL", "BACKLOG", "STATE")
	for _, u := range all {
		cells := []any{u.Name}
		for _, quota := range u.Quotas[:min(len(u.Quotas), usage.StorageQuotas)] {
			cell := amount(quota.Used, quota.Unit)
			if quota.Limit != usage.NoLimit {
				cell += fmt.Sprintf(" of %s (%s)", amount(quota.Limit, quota.Unit), percent(quota.Used, quota.Limit))
			}
			cells = append(cells, cell)
		}
		t.row(append(cells, u.State)...)
	}
}

func drawDisks(t *table, disks []usage.Disk) {
	t.row("BOOKIE", "NODE", "POOL", "HEALTH", "CAPACITY", "FREE", "FULL")
	for _, d := range disks {
		known := d.CapacityBytes > 0
		t.row(d.ID[:min(len(d.ID), admin.ShortIDLength)], d.Node, d.Pool, when(d.Up, "up")+when(!d.Up, "down"),
			when(known, byteSize(d.CapacityBytes)), when(known, byteSize(d.FreeBytes)), percent(d.CapacityBytes-d.FreeBytes, d.CapacityBytes))
	}
}

func drawHolders(t *table, report usage.Report) {
	drawDisks(t, report.Disks)
	t.row()
	t.row("NAMESPACE", "LEDGERS", "LOCAL STORE", "OF CAPACITY")
	for _, d := range report.Disks {
		for _, h := range d.Holders {
			t.row(h.Name, byteSize(h.Bytes), when(h.ArchiveBytes > 0, byteSize(h.ArchiveBytes)), percent(h.Bytes+h.ArchiveBytes, d.CapacityBytes))
		}
	}
}

func drawQuotas(t *table, u *usage.Usage) {
	t.row("Writes:", string(u.State)+when(u.Reason != "", " ("+u.Reason+")"))
	t.row()
	t.row("QUOTA", "USED", "LIMIT", "FULL")
	for _, quota := range u.Quotas {
		limit := "unlimited"
		if quota.Limit != usage.NoLimit {
			limit = amount(quota.Limit, quota.Unit)
		}
		t.row(quota.Key, amount(quota.Used, quota.Unit), limit, percent(quota.Used, quota.Limit))
	}
}

// amount writes a number in one of the units of a usage.Quota.
func amount(value int64, unit string) string {
	kind, _, perSecond := strings.Cut(unit, "/")
	text := fmt.Sprint(value)
	if kind == "bytes" {
		text = byteSize(value)
	}
	return text + when(perSecond, "/s")
}

func percent(part, whole int64) string {
	return when(whole > 0, fmt.Sprintf("%.0f%%", 100*float64(part)/float64(whole)))
}

// drawUsage ends the head of a tenant or a namespace, before its policies.
func drawUsage(t *table, used *usage.Usage, warnings []string) {
	for _, warning := range warnings {
		t.row("Warning:", warning)
	}
	t.row()
	if used != nil {
		drawQuotas(t, used)
		t.row()
	}
}
