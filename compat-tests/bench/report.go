package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// diskRow stands for both the workload and the system in the disk limit's results.
const diskRow = "disk"

var systemTitles = map[string]string{terrace: "Terrace", kafka: "Kafka", durableKafka: "Durable Kafka"}

type resultKey struct{ workload, system, figure string }

// results holds each figure's value in every round.
type results map[resultKey]rounds

func (r results) add(workload, system string, measured figures) {
	for figure, value := range measured {
		key := resultKey{workload, system, figure}
		r[key] = append(r[key], value)
	}
}

type rounds []float64

// median is NaN for a figure that was not measured, and so is whatever is computed from it.
func (r rounds) median() float64 {
	if len(r) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(r))
	return (sorted[(len(r)-1)/2] + sorted[len(r)/2]) / 2
}

func (r rounds) String() string {
	if len(r) < 2 {
		return number(r.median())
	}
	return fmt.Sprintf("%s (%s to %s)", number(r.median()), number(slices.Min(r)), number(slices.Max(r)))
}

func (f figures) String() string {
	var parts []string
	for _, figure := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, figure+" "+number(f[figure]))
	}
	return strings.Join(parts, "; ")
}

func number(value float64) string {
	switch size := math.Abs(value); {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return ""
	case size >= 100:
		return humanize.Comma(int64(math.Round(value)))
	case size >= 10:
		return fmt.Sprintf("%.1f", value)
	case size >= 0.1:
		return fmt.Sprintf("%.2f", value)
	default:
		return fmt.Sprintf("%.3f", value)
	}
}

// target is what is asked of Terrace, as a multiple of default Kafka's figure. With no ratio it is a plain bound.
type target struct {
	ratio       float64
	atMost      bool    // The figure is a cost.
	orDiskShare float64 // If set, this share of the disk limit is enough too.
	ceiling     float64 // If set, the figure must not pass this either.
	floor       float64 // With no ratio, the figure must reach this.
}

func (t *target) String() string {
	switch {
	case t == nil:
		return ""
	case t.ratio == 0 && t.atMost:
		return fmt.Sprintf("≤ %g", t.ceiling)
	case t.ratio == 0:
		return fmt.Sprintf("≥ %g", t.floor)
	case t.orDiskShare > 0:
		return fmt.Sprintf("≥ %g x Kafka or %g x the disk limit", t.ratio, t.orDiskShare)
	case t.ceiling > 0:
		return fmt.Sprintf("≤ %g x Kafka and ≤ %g", t.ratio, t.ceiling)
	case t.atMost:
		return fmt.Sprintf("≤ %g x Kafka", t.ratio)
	default:
		return fmt.Sprintf("≥ %g x Kafka", t.ratio)
	}
}

// verdict is empty unless all that the target depends on was measured.
func (t *target) verdict(ours, kafkas, diskLimit float64) string {
	if t == nil {
		return ""
	}
	bound := t.ratio * kafkas
	if t.ratio == 0 {
		bound = max(t.ceiling, t.floor)
	}
	if t.orDiskShare > 0 {
		bound = min(bound, t.orDiskShare*diskLimit)
	}
	if t.ceiling > 0 {
		bound = min(bound, t.ceiling)
	}
	switch {
	case math.IsNaN(ours) || math.IsNaN(bound):
		return ""
	case t.atMost && ours <= bound, !t.atMost && ours >= bound:
		return "met"
	default:
		return "missed: needs " + number(bound)
	}
}

func report(o options, machine string, r results) string {
	var text strings.Builder
	fmt.Fprintf(&text, "\nMachine: %s.\n", machine)
	fmt.Fprintf(&text, "Rounds: %d, of %v each. A cell has the median, then the least and the greatest.\n", o.rounds, o.round)
	text.WriteString("CPU seconds (in a round) and resident memory (at its end) are the sums of the three servers'.\n")
	if len(o.kafkaModes()) > 0 && slices.ContainsFunc(o.workloads, func(w workload) bool { return w.steady != nil }) {
		fmt.Fprintf(&text, "Kafka was warmed up for %v.\n", o.warmUp)
		if o.warmUp < fullWarmUp {
			text.WriteString("That leaves it cold, so the comparison flatters Terrace.\n")
		}
	}
	if o.farDir != "" {
		fmt.Fprintf(&text, "The second cluster's data was in %s.\n", o.farDir)
	}
	if len(o.terraceFlags) > 0 {
		fmt.Fprintf(&text, "Terrace ran with `%s`.\n", strings.Join(o.terraceFlags, " "))
	}
	if slices.ContainsFunc(o.workloads, func(w workload) bool { return w.prepare != nil }) {
		fmt.Fprintf(&text, "Replays read %s from %d partitions.\n", humanize.IBytes(uint64(o.coldBytes)), o.coldPartitions)
	}
	if slices.ContainsFunc(o.workloads, func(w workload) bool { return w.name == "scale" }) {
		fmt.Fprintf(&text, "Scale has %d namespaces of %d partitions.\n", o.namespaces, partitionsPerNamespace)
	}
	disk := r[resultKey{diskRow, diskRow, megabytes}]
	if len(disk) > 0 {
		fmt.Fprintf(&text, "Disk limit: %s MB/s.\n", disk)
	}
	text.WriteString("\n")
	for _, cells := range table(o, r, disk.median()) {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
	}
	return text.String()
}

func table(o options, r results, diskLimit float64) [][]string {
	var rivals []string
	if slices.Contains(o.systems, terrace) {
		rivals = o.kafkaModes()
	}
	judged := slices.Contains(rivals, kafka) || slices.ContainsFunc(o.workloads, func(w workload) bool { return w.own != nil })

	header := []string{"Workload", "Figure"}
	for _, system := range o.systems {
		header = append(header, systemTitles[system])
	}
	for _, rival := range rivals {
		header = append(header, "Terrace / "+systemTitles[rival])
	}
	if judged {
		header = append(header, "Target", "Result")
	}
	lines := [][]string{header, slices.Repeat([]string{"---"}, len(header))}

	for _, w := range o.workloads {
		for _, row := range w.rows {
			of := func(system string) rounds { return r[resultKey{w.name, system, row.figure}] }
			cells := []string{w.name, row.figure}
			for _, system := range o.systems {
				cells = append(cells, of(system).String())
			}
			for _, rival := range rivals {
				cells = append(cells, number(of(terrace).median()/of(rival).median()))
			}
			if judged {
				cells = append(cells, row.target.String(), row.target.verdict(of(terrace).median(), of(kafka).median(), diskLimit))
			}
			lines = append(lines, cells)
		}
	}
	return lines
}
