package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// The chart's geometry, in pixels.
const (
	chartColumns   = 2
	panelWidth     = 430
	panelHeight    = 96
	barLabelWidth  = 104
	barLength      = 240
	barPitch       = 19
	chartMargin    = 16
	chartFootnotes = 20
)

var barColours = map[string]string{terrace: "#1a7f64", kafka: "#7d8590", durableKafka: "#b4bac2"}

// chart draws, as SVG, a panel of bars for each figure that has a target against Kafka. Each panel starts at zero.
func chart(o options, machine string, r results) []byte {
	var body bytes.Buffer
	panels := 0
	for _, w := range o.workloads {
		for _, row := range w.rows {
			if row.target == nil || row.target.ratio == 0 {
				continue
			}
			fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n", chartMargin+panels%chartColumns*panelWidth, chartMargin+panels/chartColumns*panelHeight)
			drawPanel(&body, o.systems, w.name, row, r)
			body.WriteString("</g>\n")
			panels++
		}
	}
	width := 2*chartMargin + chartColumns*panelWidth
	height := 2*chartMargin + (panels+chartColumns-1)/chartColumns*panelHeight + chartFootnotes
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Terrace beside Apache Kafka</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s<text x="%d" y="%d" fill="#59636e">Medians of %d rounds on %s.</text>
</svg>
`, width, height, &body, chartMargin, height-chartMargin, o.rounds, html.EscapeString(machine))
}

func drawPanel(out *bytes.Buffer, systems []string, workload string, row row, r results) {
	better := "more"
	if row.target.atMost {
		better = "less"
	}
	fmt.Fprintf(out, "<text y=\"13\"><tspan font-weight=\"bold\">%s</tspan>: %s (%s is better)</text>\n", workload, html.EscapeString(row.figure), better)
	var measured []string
	longest := math.SmallestNonzeroFloat64
	for _, system := range systems {
		if values := r[resultKey{workload, system, row.figure}]; len(values) > 0 {
			measured, longest = append(measured, system), max(longest, values.median())
		}
	}
	for i, system := range measured {
		value, top := r[resultKey{workload, system, row.figure}].median(), (i+1)*barPitch+3
		length := value / longest * barLength
		fmt.Fprintf(out, "<text y=\"%d\">%s</text><rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"14\" fill=\"%s\"/><text x=\"%.1f\" y=\"%[1]d\">%[8]s</text>\n",
			top+12, systemTitles[system], barLabelWidth, top, length, barColours[system], barLabelWidth+length+6, number(value))
	}
}
