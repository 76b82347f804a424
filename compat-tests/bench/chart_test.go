package main

import (
	"encoding/xml"
	"slices"
	"testing"
)

func TestBarsAreInProportionToMedians(t *testing.T) {
	o, err := parseOptions([]string{"-workloads", "small-24,failover,neighbour"})
	if err != nil {
		t.Fatal(err)
	}
	var drawn struct {
		Panels []struct {
			Bars []struct {
				Width float64 `xml:"width,attr"`
			} `xml:"rect"`
		} `xml:"g"`
	}
	err = xml.Unmarshal(chart(o, "a <small> machine", results{
		{"small-24", terrace, records}:      {1, 8000, 9000},
		{"small-24", kafka, records}:        {4000},
		{"small-24", durableKafka, records}: {1000},
		{failover, terrace, gapSeconds}:     {1},
		{failover, kafka, gapSeconds}:       {10},
	}), &drawn)
	var widths [][]float64
	for i, panel := range drawn.Panels {
		widths = append(widths, nil)
		for _, bar := range panel.Bars {
			widths[i] = append(widths[i], bar.Width)
		}
	}
	if want := [][]float64{{240, 120, 30}, {24, 240}}; err != nil || !slices.EqualFunc(widths, want, slices.Equal) {
		t.Errorf("got the bars %v, %v, want %v", widths, err, want)
	}
}
