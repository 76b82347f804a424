package main

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestReportJudgesMedians(t *testing.T) {
	o, err := parseOptions([]string{"-workloads", "bulk,small-24,footprint,failover"})
	if err != nil {
		t.Fatal(err)
	}
	r := results{
		{diskRow, diskRow, megabytes}:      {100},
		{"bulk", terrace, megabytes}:       {300, 80, 90},
		{"bulk", kafka, megabytes}:         {120},
		{"bulk", durableKafka, megabytes}:  {45},
		{"small-24", terrace, records}:     {9000},
		{"small-24", kafka, records}:       {4000},
		{failover, terrace, gapSeconds}:    {2.2},
		{failover, kafka, gapSeconds}:      {10},
		{footprint, terrace, idleResident}: {50},
	}
	text := report(o, "a machine", r)
	for _, want := range []string{
		"| bulk | MB/s | 90.0 (80.0 to 300) | 120 | 45.0 | 0.75 | 2.00 | ≥ 2 x Kafka or 0.85 x the disk limit | met |",
		"| small-24 | records/s | 9,000 | 4,000 |  | 2.25 |  | ≥ 2.5 x Kafka | missed: needs 10,000 |",
		"| failover | longest gap, s | 2.20 | 10.0 |  | 0.22 |  | ≤ 0.25 x Kafka and ≤ 2 | missed: needs 2.00 |",
		"| footprint | idle resident MiB | 50.0 |  |  |  |  | ≤ 0.2 x Kafka |  |",
	} {
		if !strings.Contains(text, want+"\n") {
			t.Errorf("the report lacks\n%s\nin\n%s", want, text)
		}
	}
}

func TestNegativeNumbersAreRoundedLikeOthers(t *testing.T) {
	for value, want := range map[float64]string{-1234.4: "-1,234", -14.04: "-14.0", -3.8: "-3.80", -0.0123: "-0.012"} {
		if got := number(value); got != want {
			t.Errorf("number(%v) = %q, want %q", value, got, want)
		}
	}
}

func TestOptions(t *testing.T) {
	o, err := parseOptions([]string{"-round", "1s", "-quick", "-workloads", "latency"})
	if err != nil || !slices.Equal(o.systems, []string{terrace}) || o.rounds != 1 || o.round != time.Second || len(o.workloads) != 2 {
		t.Errorf("quick: got %+v, %v", o, err)
	}
	if o, err = parseOptions([]string{"-systems", "kafka"}); err != nil || !slices.Equal(o.systems, []string{kafka}) {
		t.Errorf("one mode of Kafka: got %v, %v", o.systems, err)
	}
	if _, err = parseOptions([]string{"-workloads", "bulky"}); err == nil || !strings.Contains(err.Error(), `"bulky"`) {
		t.Errorf("an unknown workload: got %v", err)
	}
}

func TestNeighbourIsJudgedWithoutKafka(t *testing.T) {
	o, err := parseOptions([]string{"-workloads", "neighbour"})
	if err != nil || !slices.Equal(o.systems, []string{terrace}) {
		t.Fatalf("got the systems %v, %v", o.systems, err)
	}
	for ratio, want := range map[float64]string{1.5: "| 1.50 | ≤ 2 | met |", 2.5: "| 2.50 | ≤ 2 | missed: needs 2.00 |"} {
		if text := report(o, "a machine", results{{"neighbour", terrace, tailRatio}: {ratio}}); !strings.Contains(text, want) {
			t.Errorf("the report lacks\n%s\nin\n%s", want, text)
		}
	}
}
